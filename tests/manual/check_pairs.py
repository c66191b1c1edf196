"""Pair-product states in every form and type: pytest tests/manual/check_pairs.py"""

import jax
import netket as nk
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from tests.jobs.conftest import request_from, run  # noqa: F401
from tests.jobs.running import read_log, read_result, vmcsr
from tests.models.pair_cases import assert_kernel_is_module, built, cases
from vmcsr.backend.device import Device
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.parallel import SERIAL
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.solve.build import TensorBuilder


@pytest.mark.parametrize("name", sorted(cases(float).keys() - {"tied", "unpaired"}))
def test_the_kernel_is_the_module(name):
    assert_kernel_is_module(name, float)


@pytest.mark.parametrize(
    ("name", "single"), [("spins", True), ("free", True), ("doublet", False), ("more up", False), ("unpaired", False)]
)
def test_with_complex_parameters(name, single):
    assert_kernel_is_module(name, complex, single=single)


def test_most_images_may_be_singular():
    """With pairs of near sites alone, most determinants are exactly 0."""
    apart = abs(np.subtract.outer(*[np.arange(12)] * 2))[~np.eye(12, dtype=bool)]
    near = np.isin(apart, [1, 3, 4])
    assert_kernel_is_module("spins", float, change=lambda p: p | {"pairs": p["pairs"] * near})


def test_most_pfaffians_may_be_singular():
    first, second = np.triu_indices(10, 1)
    assert_kernel_is_module("free", float, change=lambda p: p | {"pairs": p["pairs"] * np.isin(second - first, [1, 4])})


@pytest.mark.parametrize(
    ("name", "dtype", "mode"),
    [
        ("tied", float, "real"),
        ("tied", float, "complex"),
        ("more up", complex, "holomorphic"),
        ("more up", complex, "complex"),
    ],
)
def test_its_own_rows_give_the_tensor_of_automatic_differentiation(name, dtype, mode):
    _, model, variables, x = built(name, dtype)
    x = x[np.asarray(model.apply(variables, x)).real > -12]
    wave_function = wave_function_for(model, nk.hilbert.Spin(0.5, x.shape[1]))
    along, products = jax.tree.map(np.cos, variables["params"]), []
    for rows in None, Evaluator(wave_function, variables, x.dtype).jacobian():
        builder = TensorBuilder(model.apply, "dense", mode, Device.here(), SERIAL, keep_log_psi=False)
        tensor = builder.build(variables["params"], {}, x, None, 0.0, 0.0, rows)
        products.append(ravel_pytree(tensor @ along)[0])
    assert not np.array_equal(*products)
    np.testing.assert_allclose(*products, atol=1e-6 * abs(products[0]).max())


@pytest.mark.parametrize(
    ("system", "ansatz"),
    [
        ('model = "hubbard", size = 5, U = 4, n_up = 2, n_down = 1', 'sector = "search", symmetry = "translation"'),
        ('model = "tv", size = 8, V = 1, particles = 3', 'symmetry = "full"'),
        ('model = "heisenberg", size = 8, J2 = 0.4, total_sz = 1', 'sector = "search", symmetry = "translation"'),
    ],
    ids=["unpaired", "spinless", "magnetised"],
)
def test_a_job_finds_the_exact_energy(run, system, ansatz):  # noqa: F811
    text = f'system = {{ lattice = "chain", {system} }}\nansatz = {{ kind = "pair", {ansatz} }}'
    result = run("sampling.samples=256", "optimizer.steps=60", "optimizer.search_steps=10", text=text).result
    assert abs(result["relative_error"]) < 1e-3 and not result["warnings"]


def test_a_state_that_is_freed_in_stages_is_the_same_on_two_ranks(run, tmp_path):  # noqa: F811
    # The solve is tight, since an error of the default size can turn one Metropolis move, and the samples then differ.
    text = """
        system = { model = "hubbard", lattice = "chain", size = 6, U = 4, n_up = 3, n_down = 3 }
        ansatz = { kind = "pair", pairs = "singlet", cell = 2, jastrow = "gutzwiller", alpha = 0, symmetry = "full" }
        sampling = { samples = 256, precision = "full" }
        optimizer = { steps = 10, tol = 1e-10 }
        stage = [{ ansatz = { pairs = "antiparallel", cell = 6, jastrow = "full", alpha = 1 }, optimizer.steps = 40 }]
    """
    alone = run(text=text)
    vmcsr(2, "run", "job.toml", "--out", "two", cwd=tmp_path, timeout=600)
    energies = [[line["energy"] for line in read_log(folder)[:12]] for folder in (alone.folder, tmp_path / "two")]
    np.testing.assert_allclose(*energies, rtol=1e-6)
    assert abs(alone.result["relative_error"]) < 1e-3 and abs(read_result(tmp_path / "two")["relative_error"]) < 1e-3


def test_a_default_job_finds_the_lowest_triplet_at_no_magnetisation(run):  # noqa: F811
    system = 'system = { model = "heisenberg", lattice = "chain", size = 10, J2 = 0.2 }'
    result = run("ansatz.total_spin=1", "resources.core_minutes=1", text=system).result
    graph = nk.graph.Chain(10, max_neighbor_order=2)
    magnetised = nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 10, total_sz=1), graph, [1, 0.2], sign_rule=[False] * 2)
    assert result["energy"] == pytest.approx(nk.exact.lanczos_ed(magnetised)[0], rel=3e-4)
    assert result["sector"]["total_sz"] == 0 and not result["warnings"]
