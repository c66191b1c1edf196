"""The branches that a GPU takes, run on the CPU: JAX is made to name another back end, and the CPU kernels to fail."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import optax
import pytest

import vmcsr
import vmcsr.netket as vnk
from tests import reference as ref
from tests.netket.adapters.cases import (
    MODELS,
    RING,
    N,
    evaluator_of,
    local_energies,
    log_psi,
    random_variables,
    reference_energies,
    sweep,
)
from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.models import CNN
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.samplers import initial_configurations
from vmcsr.qgt.fused import can_fuse
from vmcsr.qgt.moments import suits
from vmcsr.qgt.structure.plan import trace_model
from vmcsr.sampling import on_device
from vmcsr.sampling.blur import energies_and_densities
from vmcsr.sampling.full_pass import FullPass
from vmcsr.solve.build import row_chunk_size
from vmcsr.solve.tensor import system_of

SPINS = nk.hilbert.Spin(0.5, N)


class Convolution(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Conv(2, 3, padding="CIRCULAR", param_dtype=float)(x[..., None])).sum(axis=(-1, -2))


@pytest.fixture
def leave_the_cpu(monkeypatch):
    precision, proven = jax.default_matmul_precision.value, Kernel.proven

    def fail(*_, **__):
        raise AssertionError("a CPU kernel was called")

    def leave():
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(Kernel, "proven", lambda k, *how: proven(k, *how) if k.beside_any_device else fail())
        monkeypatch.setattr(jax.ffi, "ffi_call", fail)
        assert not Device.here().is_cpu and Device.here().threads == 1

    yield leave
    jax.config.update("jax_default_matmul_precision", precision)


@pytest.mark.parametrize(
    "model",
    [pytest.param(MODELS["rbm"], marks=pytest.mark.slow), MODELS["projected"], Convolution()],
    ids=lambda m: type(m).__name__,
)
def test_local_energies_equal_the_definition(leave_the_cpu, model):
    leave_the_cpu()
    variables = random_variables(model)
    x = np.asarray(nk.hilbert.Spin(0.5, N, total_sz=1).all_states())
    tabulated = nk.operator.Heisenberg(SPINS, RING)
    listed = nk.operator.PauliStringsJax(SPINS, ["XYZIII", "IIIZZI"], [1, 0.5])
    for operator, device in ((tabulated, None), (listed, Device.here(chunk_size=7))):
        expected = reference_energies(operator, model, variables, x)
        np.testing.assert_allclose(local_energies(operator, model, variables, x, device), expected, atol=1e-10)


def test_the_cnn_takes_its_ratios_in_jax(leave_the_cpu):
    leave_the_cpu()
    model, hilbert = CNN(extent=(26,), channels=2, depth=2), nk.hilbert.Spin(0.5, 26)
    assert not model.ratios(26, (-1.0, 1.0)).cpu
    operator, x = nk.operator.IsingJax(hilbert, nk.graph.Chain(26), h=0.7), ref.spins(5, 26).astype(np.int8)
    variables = random_variables(model, 26)
    expected = reference_energies(operator, model, variables, x)
    np.testing.assert_allclose(local_energies(operator, model, variables, x), expected, atol=1e-10)


@pytest.mark.filterwarnings(r"ignore:\s*WARNING. Initializing")
@pytest.mark.slow
def test_moves_in_slots_keep_fermion_signs_and_the_density_of_the_blur(leave_the_cpu):
    modes, model = nk.hilbert.SpinOrbitalFermions(3, s=0.5), MODELS["network"]
    terms, weights = ["0^ 4", "4^ 0", "5^ 3", "0^ 0 3^ 3", "2^ 4^ 1 3", "1^"], [1.0, 1.0, 0.3j, 4.0, 0.7, 0.2]
    x, variables = np.asarray(modes.all_states()), random_variables(model)
    operator = nk.operator.FermionOperator2ndJax(modes, terms, weights, constant=0.2)
    leave_the_cpu()
    listed = as_operator(operator)
    listed = listed._replace(connect=replace(listed.connect, on_host=None))
    found = energies_and_densities(
        listed, evaluator_of(model, modes, variables, Device.here(None, 7), True), x, 0.1, 1.5
    )

    targets, elements = map(np.asarray, operator.get_conn_padded(x))
    matrix = np.einsum("ic,icj->ij", elements, (targets[:, :, None] == x).all(axis=-1))
    psi = np.exp(log_psi(model, variables, x))
    sizes = abs(matrix - np.diag(np.diag(matrix)))
    density = 1 + 0.1 * (sizes @ abs(psi) ** 1.5 / abs(psi) ** 1.5 - sizes.sum(axis=1))
    np.testing.assert_allclose(found, [matrix @ psi / psi, density], atol=1e-10)


def test_chunks_follow_the_work_and_the_memory_of_the_device(leave_the_cpu, monkeypatch):
    leave_the_cpu()
    monkeypatch.setattr("vmcsr.backend.device._capacity_gb", lambda: 60)
    chunks = []
    monkeypatch.setattr(on_device, "summarise_slots", lambda _, chunk, *rest: chunks.append(chunk) or np.ones(rest[-1]))
    model, x = MODELS["network"], ref.spins(5000).astype(np.int8)
    variables, operator = random_variables(model), nk.operator.IsingJax(SPINS, RING, h=1.0)

    def chunk(samples, **options):
        local_energies(operator, model, variables, samples, Device.here(**options), unique=False)
        return chunks[-1]

    assert chunk(x) > 2048 >= chunk(x, memory_gb=1e-3)
    assert chunk(x[:10]) <= 2048  # not 32,768 passes for 70 configurations
    plan = trace_model(Convolution().apply, random_variables(Convolution())["params"], {}, x[0]).plan(
        "real", factored=False
    )
    assert Device.here().solve_bytes == 30e9 and row_chunk_size(plan, Device.here()) > 10**5


class Wide(nn.Module):
    """Worth taking in single precision, in which it overflows for one configuration."""

    @nn.compact
    def __call__(self, x):
        h = nn.softplus(nn.Dense(256, param_dtype=float)(x))
        h = jax.lax.fori_loop(0, 2, lambda _, h: 0.9 * h, h)
        return (
            nk.nn.activation.log_cosh(h + 0.1j).mean(axis=-1)
            + jnp.log(1 + jnp.exp(100.0 * (x.sum(axis=-1) == N))) / 100
        )


def test_single_precision_is_close_and_gives_way_where_it_overflows(leave_the_cpu):
    leave_the_cpu()
    x, variables = np.asarray(SPINS.all_states()), random_variables(Wide())
    evaluator, expected = evaluator_of(Wide(), SPINS, variables), log_psi(Wide(), variables, x)
    errors = abs(evaluator.rounded(1e-4).log_psi(x) - expected)
    assert 1e-9 < errors.max() < 1e-5 and errors[x.sum(axis=1) == N] < 1e-13
    assert type(evaluator.rounded(1e-10).full_pass().full_pass) is FullPass


def test_products_are_not_rounded_unless_the_user_asks(leave_the_cpu):
    a = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    leave_the_cpu()
    evaluator_of(MODELS["rbm"], SPINS, random_variables(MODELS["rbm"]))
    assert "HIGHEST" in str(jax.make_jaxpr(jnp.matmul)(a, a))
    assert abs(jnp.matmul(a, a) - a.astype(float) @ a).max() < 1e-3  # 2e-2 with 10 bits
    jax.config.update("jax_default_matmul_precision", "tensorfloat32")
    evaluator_of(MODELS["rbm"], SPINS, random_variables(MODELS["rbm"]))
    assert jax.default_matmul_precision.value == "tensorfloat32"


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it reads the events of the CPU's profiler")
@pytest.mark.slow
def test_the_calls_and_transfers_of_a_step_do_not_grow_with_its_chunks(leave_the_cpu, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("VMCSR_KERNELS", "0")
    leave_the_cpu()
    hilbert, options = nk.hilbert.Spin(0.5, 20), jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    hamiltonian = nk.operator.IsingJax(hilbert, nk.graph.Chain(20), h=1.0)
    state = vnk.MCState(nk.sampler.MetropolisLocal(hilbert, n_chains=64), Convolution(), n_samples=128, seed=0)

    def counts(chunk_size, discard):
        state.chunk_size, state.n_discard_per_chain = chunk_size, discard
        driver = vnk.VMC_SR(hamiltonian, optax.sgd(0.0), variational_state=state, diag_shift=1.0, solver="cg")
        driver.run(1, show_progress=False)
        capfd.readouterr()
        folder = tmp_path / f"{chunk_size}-{discard}"
        with jax.profiler.trace(folder, profiler_options=options), jax.transfer_guard_host_to_device("log_explicit"):
            driver.run(1, show_progress=False)
        (file,) = folder.rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(file)).planes
        names = [event.name for plane in planes for line in plane.lines for event in line.events]
        calls, reads = sum(name.endswith("::ExecutePrepare") for name in names), names.count("np.asarray(jax.Array)")
        return calls, capfd.readouterr().err.count("host-to-device transfer"), reads

    calls, sent, reads = counts(4096, 2)
    assert all(0 < count < 40 for count in (calls, sent, reads))
    assert counts(16, 2) == (calls, sent, reads)  # 168 chunks of local energies, and 8 of the Jacobian
    # A sweep is two calls, for its random numbers and its moves. Its samples and hits are read after the last.
    assert counts(16, 12) == (calls + 2 * 10, sent, reads + 2 * 10)


def test_chains_take_the_paths_that_they_take_on_a_cpu(leave_the_cpu):
    sampler, model, chains = nk.sampler.MetropolisLocal(SPINS), MODELS["rbm"], np.arange(9)
    arguments = (sampler, model, random_variables(model), initial_configurations(sampler, chains, 1), chains, 7)
    by_kernel = sweep(*arguments, length=12)
    leave_the_cpu()
    in_jax = sweep(*arguments, length=12)
    assert in_jax.accepted.all()
    np.testing.assert_array_equal(in_jax.samples, by_kernel.samples)


@pytest.mark.slow
def test_solves_that_have_kernels_on_a_cpu_equal_the_formula(leave_the_cpu, kernels_on):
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
