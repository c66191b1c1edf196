"""The branches that a GPU takes, run on the CPU: JAX is made to name another back end, and the CPU kernels to fail."""

import flax.linen as nn
import jax
import netket as nk
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from tests.netket.adapters.cases import MODELS, RING, N, log_psi, random_variables, reference_energies
from vmcsr.backend.device import Device
from vmcsr.backend.kernels import KERNELS
from vmcsr.models import CNN
from vmcsr.netket import adapters
from vmcsr.netket.adapters.models import amplitude_of
from vmcsr.qgt.fused import can_fuse
from vmcsr.qgt.moments import suits
from vmcsr.sampling import local_energy
from vmcsr.solve.tensor import system_of

pytestmark = pytest.mark.usefixtures("kernels_on")

SPINS = nk.hilbert.Spin(0.5, N)


class Convolution(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Conv(2, 3, padding="CIRCULAR", param_dtype=float)(x[..., None])).sum(axis=(-1, -2))


@pytest.fixture
def leave_the_cpu(monkeypatch):
    def fail(*_, **__):
        raise AssertionError("a CPU kernel was called")

    def leave():
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        for name in ("cnn", "fused", "gram", "lanes", "pair_sums", "rbm", "rbm_sweeps"):
            monkeypatch.setattr(KERNELS[name], "proven", fail)
        monkeypatch.setattr(jax.ffi, "ffi_call", fail)
        assert not Device.here().is_cpu and Device.here().threads == 1

    return leave


@pytest.mark.parametrize("model", [MODELS["rbm"], MODELS["projected"], Convolution()], ids=lambda m: type(m).__name__)
def test_local_energies_equal_the_definition(leave_the_cpu, model):
    leave_the_cpu()
    variables = random_variables(model)
    x = np.asarray(nk.hilbert.Spin(0.5, N, total_sz=1).all_states())
    tabulated = nk.operator.Heisenberg(SPINS, RING)
    listed = nk.operator.PauliStringsJax(SPINS, ["XYZIII", "IIIZZI"], [1, 0.5])
    for operator, device in ((tabulated, None), (listed, Device.here(chunk_size=7))):
        expected = reference_energies(operator, model, variables, x)
        np.testing.assert_allclose(adapters.local_energies(operator, model, variables, x, device), expected, atol=1e-10)


def test_the_cnn_takes_its_ratios_in_jax(leave_the_cpu):
    leave_the_cpu()
    model, hilbert = CNN(extent=(26,), channels=2, depth=2), nk.hilbert.Spin(0.5, 26)
    assert not model.ratios(26, (-1.0, 1.0)).cpu
    operator, x = nk.operator.IsingJax(hilbert, nk.graph.Chain(26), h=0.7), ref.spins(5, 26).astype(np.int8)
    variables = random_variables(model, 26)
    expected = reference_energies(operator, model, variables, x)
    np.testing.assert_allclose(adapters.local_energies(operator, model, variables, x), expected, atol=1e-10)


def test_chunks_are_larger_than_on_a_cpu_and_follow_the_work_and_the_budget(leave_the_cpu, monkeypatch):
    leave_the_cpu()
    sizes, build_cache = [], local_energy.build_cache

    def watched(ratios, variables, x):
        sizes.append(len(x))
        return build_cache(ratios, variables, x)

    monkeypatch.setattr(local_energy, "build_cache", watched)
    model, x = MODELS["network"], ref.spins(5000).astype(np.int8)
    variables, operator = random_variables(model), nk.operator.IsingJax(SPINS, RING, h=1.0)
    logs = local_energy.log_amplitudes(amplitude_of(model, SPINS), variables, x, Device.here())
    np.testing.assert_allclose(logs, log_psi(model, variables, x), atol=1e-12)

    def largest_chunk(samples, **options):
        sizes.clear()
        found = adapters.local_energies(operator, model, variables, samples, Device.here(**options), unique=False)
        np.testing.assert_allclose(found, reference_energies(operator, model, variables, samples), atol=1e-10)
        return max(sizes)

    assert largest_chunk(x) > 2048
    assert largest_chunk(x, memory_gb=1e-3) <= 2048
    assert largest_chunk(x[:10]) <= 2048  # not 32,768 passes for 70 configurations


def test_chains_take_the_paths_that_they_take_on_a_cpu(leave_the_cpu):
    sampler, model, chains = nk.sampler.MetropolisLocal(SPINS), MODELS["rbm"], np.arange(9)
    arguments = (
        sampler,
        model,
        random_variables(model),
        adapters.initial_configurations(sampler, chains, 1),
        chains,
        7,
        0,
    )
    by_kernel = adapters.advance_chains(*arguments, chain_length=12)
    leave_the_cpu()
    in_jax = adapters.advance_chains(*arguments, chain_length=12)
    assert in_jax.accepted.all()
    np.testing.assert_array_equal(in_jax.samples, by_kernel.samples)


def test_solves_that_have_kernels_on_a_cpu_equal_the_formula(leave_the_cpu):
    model, samples = nk.models.RBM(alpha=2), ref.spins(9001, sites=16)
    params = random_variables(model, 16, scale=0.1)["params"]
    weight, hidden = (np.asarray(params["Dense"][name]) for name in ("kernel", "bias"))
    slopes = np.tanh(samples @ weight + hidden)
    rows = np.hstack([slopes, (samples[:, :, None] * slopes[:, None]).reshape(len(samples), -1), samples])
    energies = ref.energies_for(len(samples))
    bare, force = ref.tensor_and_force(rows, "real", energies)
    exact = np.linalg.solve(ref.regularised(bare, 1e-3), force)

    S = vmcsr.geometric_tensor(model.apply, params, samples, diag_shift=1e-3)
    jacobian = system_of(S).jacobian
    assert can_fuse(jacobian.plan, len(samples), jacobian.device) and suits(jacobian.blocks)
    leave_the_cpu()
    S = vmcsr.geometric_tensor(model.apply, params, samples, diag_shift=1e-3)
    for solver in ("cg", "cholesky", "auto"):
        x, info = S.solve(S.force(energies), solver=solver, tol=1e-10)
        assert info.converged and not info.fallbacks
        assert solver != "cholesky" or info.iterations <= 4  # refinement would hide a wrong factor, but slowly
        assert ref.error(ref.flat(x, "real"), exact) < 1e-7
