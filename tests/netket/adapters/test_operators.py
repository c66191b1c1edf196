"""Local energies equal NetKet's, for every kind of operator and along every path."""

import gc
import tracemalloc

import flax.linen as nn
import jax
import netket as nk
import numpy as np
import pytest
import scipy.sparse

from tests.netket.adapters.cases import (
    MODELS,
    RING,
    N,
    compilations,
    local_energies,
    random_variables,
    reference_energies,
)
from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.netket.adapters import operators
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.sampling.elements import has_signs

SPINS, BOSONS = nk.hilbert.Spin(0.5, N), nk.hilbert.Fock(2, N)
FERMIONS = nk.hilbert.SpinOrbitalFermions(3, s=0.5)
SAMPLER = nk.sampler.MetropolisLocal(SPINS)
MIXED = nk.hilbert.Spin(0.5, 3) * nk.hilbert.Fock(2, 3)


pytestmark = pytest.mark.filterwarnings(r"ignore:\s*WARNING. Initializing `netket.operator.Fermion")


def random_terms(hilbert, cls=nk.operator.LocalOperatorNumba):
    """Complex, not Hermitian, dense and sparse, on one to three sites in no particular order."""
    rng = np.random.default_rng(2)
    supports = [[4], [5, 0], [1, 2], [3, 0, 2]]
    matrices = []
    for support in supports:
        shape = (np.prod([hilbert.shape[site] for site in support]),) * 2
        matrices.append((rng.normal(size=shape) + 1j * rng.normal(size=shape)) * (rng.random(shape) < 0.6))
    matrices[2] = scipy.sparse.coo_matrix(matrices[2])
    return cls(hilbert, matrices, supports, constant=0.5 - 1j)


def hopping(cls):
    terms = ["0^ 1", "1^ 0", "0^ 2", "5^ 3", "0^ 0 3^ 3", "2^ 4^ 1 3"]
    return cls(FERMIONS, terms, [1.0, 1.0, -0.5, 0.3j, 4.0, 0.7], constant=0.2)


def random_products():
    """Of one to six operators, in any order, with repeated modes, and without a conserved number."""
    rng = np.random.default_rng(4)
    terms = [tuple(map(tuple, rng.integers((N, 2), size=(1 + k % 6, 2)).tolist())) for k in range(60)]
    return nk.operator.FermionOperator2ndJax(FERMIONS, terms, list(rng.normal(size=(60, 2)) @ [1, 1j]))


def ising(**options):
    return nk.operator.IsingJax(SPINS, RING, **{"h": 1.3, "J": -0.7} | options)


def heisenberg():
    return nk.operator.Heisenberg(SPINS, RING)


def strings():
    return nk.operator.PauliStringsJax(SPINS, ["XYZIII", "IIIZZI", "IIIIIY", "XXXXYI"], [1, 0.5, 0.2, 0.3])


TABULATED = {
    "ising": ising,
    "ising without field": lambda: ising(h=0),
    "ising numba": lambda: nk.operator.IsingNumba(SPINS, RING, h=0.4),
    "ising on qubits": lambda: nk.operator.IsingJax(nk.hilbert.Qubit(N), RING, h=0.4),
    "heisenberg": heisenberg,
    "random terms": lambda: random_terms(SPINS, nk.operator.LocalOperatorJax),
    "random terms on bosons": lambda: random_terms(BOSONS),
    "fermions": lambda: hopping(nk.operator.FermionOperator2ndJax),
    "fermions numba": lambda: hopping(nk.operator.FermionOperator2ndNumba),
    "random products of fermions": random_products,
    "fermions rebuilt from their leaves": lambda: jax.tree.map(lambda leaf: leaf, random_products()),
}
LISTED = {
    "pauli strings": strings,
    "long product of fermions": lambda: nk.operator.FermionOperator2ndJax(FERMIONS, "0^ 1 2^ 3 4^ 5 1^ 1"),
    "bose hubbard": lambda: nk.operator.BoseHubbardJax(BOSONS, RING, U=2.0, V=0.3, mu=0.1),
    "mixed space": lambda: random_terms(MIXED),
    "sum": lambda: nk.operator.SumOperator(ising(), strings(), coefficients=[2.0, 1j]),
    "product": lambda: nk.operator.ProductOperator(ising(), strings()),
    "rebuilt from its leaves": lambda: jax.tree.map(lambda leaf: leaf, heisenberg()),
    "constant": lambda: nk.operator.LocalOperatorNumba(SPINS, constant=2.0),
}


def samples_of(hilbert, count=40):
    states = np.asarray(hilbert.all_states())
    return states[np.random.default_rng(3).integers(len(states), size=count)]


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-10, equal_nan=False)


# NetKet compiles its own connections for these, which are the reference.
SLOW = {"ising numba", "fermions numba", "mixed space", "random products of fermions", "random terms on bosons"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.slow if kind in SLOW else ()) for kind in TABULATED | LISTED]
)
def test_every_operator_on_every_path(kind):
    operator = (TABULATED | LISTED)[kind]()
    assert operators.can_estimate(operator)
    assert (operators.tabulated(operator) is not None) == (kind in TABULATED)
    x = samples_of(operator.hilbert)
    for name in ("rbm", "jastrow complex", "network"):  # Two kernels or their twins, and full passes.
        model, variables = MODELS[name], random_variables(MODELS[name])
        expected = reference_energies(operator, model, variables, x)
        got = local_energies(operator, model, variables, x)
        assert got.dtype == expected.dtype
        assert_close(got, expected)


@pytest.mark.parametrize("name", [pytest.param("rbm complex", marks=pytest.mark.slow), "projected"])
def test_equal_to_the_local_estimators_of_netket(name):
    model, operator = MODELS[name], heisenberg()
    state = nk.vqs.MCState(SAMPLER, model, n_samples=64, variables=random_variables(model), sampler_seed=0)
    expected = np.asarray(state.local_estimators(operator).data)
    assert_close(local_energies(operator, model, state.variables, state.samples), expected)
    without_kernels = Device("cpu", kernels=False)
    assert_close(local_energies(operator, model, state.variables, state.samples, without_kernels), expected)


def test_moves_too_large_for_the_ratios_take_full_passes():
    operator = nk.operator.PauliStringsJax(nk.hilbert.Spin(0.5, 10), ["X" * 10, "Y" + "I" * 9], [1, 0.5])
    model, x = MODELS["jastrow"], samples_of(operator.hilbert)
    variables = random_variables(model, 10)
    expected = reference_energies(operator, model, variables, x)
    assert_close(local_energies(operator, model, variables, x), expected)


@pytest.mark.parametrize("name", ["rbm", "jastrow complex", "network"])
def test_options_change_nothing(name):
    model, variables, x = MODELS[name], random_variables(MODELS[name]), samples_of(SPINS)
    for operator in (heisenberg(), ising() + strings()):
        expected = reference_energies(operator, model, variables, x).reshape(4, 10)
        for options in ((Device.here(chunk_size=7),), (Device.here(chunk_size=10**6), False), (Device.here(1e-9),)):
            assert_close(local_energies(operator, model, variables, x.reshape(4, 10, N), *options), expected)
        assert local_energies(operator, model, variables, np.zeros((0, 3, N), np.int8)).shape == (0, 3)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU pads its blocks, and merges only samples")
def test_only_distinct_non_zero_elements_reach_the_model():
    seen = []

    class Spy(nn.Module):
        def __call__(self, x):
            jax.debug.callback(lambda x: seen.append(np.array(x)), x)
            return 0.1 * x[:, 0]

    x = np.tile(np.int8([1, 1, 1, -1, -1, -1]), (5, 1))  # Two of its six bonds can flip.
    for unique, evaluations in (("auto", 3), (False, 15)):
        seen.clear()
        local_energies(heisenberg(), Spy(), {}, x, Device.here(chunk_size=1), unique=unique)
        jax.effects_barrier()
        assert [len(batch) for batch in seen] == [1] * evaluations


@pytest.mark.parametrize("name", ["jastrow complex", "network"])
@pytest.mark.parametrize("kind", ["heisenberg", "fermions", "fermions numba"])
def test_varying_counts_compile_nothing(kind, name):
    operator, model = (TABULATED | LISTED)[kind](), MODELS[name]
    x, variables = samples_of(operator.hilbert), [random_variables(model, seed=seed) for seed in range(2)]
    with compilations() as compiled:
        local_energies(operator, model, variables[0], x, Device.here(chunk_size=12))
        assert compiled or (kind, name) != ("heisenberg", "network")  # The counter works.
        compiled.clear()
        for distinct in (31, 17, 9, 2):
            local_energies(operator, model, variables[1], x[np.arange(40) % distinct], Device.here(chunk_size=12))
    assert compiled == []


def test_memory_follows_the_budget():
    operator = nk.operator.IsingJax(nk.hilbert.Spin(0.5, 200), nk.graph.Chain(200), h=1.0)
    model, x = MODELS["network"], np.random.default_rng(0).choice(np.int8([-1, 1]), (400, 200))
    arguments = (operator, model, random_variables(model, 200), x)  # Its connected configurations take 16 MB.
    local_energies(*arguments, Device.here(2e-3))
    tracemalloc.start()
    try:
        local_energies(*arguments, Device.here(2e-3))
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_tables_follow_an_operator_that_changes_and_go_with_it():
    model, variables = MODELS["rbm"], random_variables(MODELS["rbm"])
    local, special = heisenberg().to_numba_operator(), nk.operator.IsingNumba(SPINS, RING, h=1.0)
    fermions = hopping(nk.operator.FermionOperator2ndNumba)
    for change in (
        lambda: None,
        lambda: local.__imul__(2.0),
        lambda: local.__iadd__(3.0),
        lambda: local.__iadd__(nk.operator.spin.sigmax(SPINS, 0)),
        lambda: special.__iadd__(nk.operator.IsingNumba(SPINS, RING, h=0.5)),
        lambda: fermions.__iadd__(nk.operator.FermionOperator2ndNumba(FERMIONS, "4^ 0")),
    ):
        change()
        for operator in (local, special, fermions):
            x = samples_of(operator.hilbert)
            expected = reference_energies(operator, model, variables, x)
            assert_close(local_energies(operator, model, variables, x), expected)

    passing = heisenberg()
    assert operators.tabulated(passing) is operators.tabulated(passing)
    key = id(passing)
    del passing
    gc.collect()
    assert key not in operators._tables


@pytest.mark.parametrize("name", ["rbm", "network"])
def test_parameters_that_are_not_finite_show_in_the_energies(name):
    variables = jax.tree.map(lambda leaf: leaf * np.nan, random_variables(MODELS[name]))
    assert np.isnan(local_energies(ising(), MODELS[name], variables, samples_of(SPINS))).all()


def test_bad_input_is_refused():
    model, variables, x = MODELS["rbm"], random_variables(MODELS["rbm"]), samples_of(SPINS)
    liouvillian = nk.operator.LocalLiouvillian(heisenberg().to_numba_operator(), [])
    assert not any(map(operators.can_estimate, [nk.operator.Squared(heisenberg()), liouvillian]))
    for operator, samples, limits, message in [
        (ising(), x[:, 1:], {}, "have 6 sites"),
        (ising(), x + 1, {}, "take the values"),
        (ising(), x, {"unique": "yes"}, "unique is"),
        (ising(), x, {"chunk_size": 0}, "chunk_size"),
        (ising(), x, {"memory_gb": -1}, "memory_gb"),
    ]:
        unique = limits.pop("unique", "auto")
        with pytest.raises(InputError, match=message):
            local_energies(operator, model, variables, samples, Device.here(**limits), unique)


@pytest.mark.parametrize(
    ("xx", "yy", "signs"),
    [pytest.param(-1, -1, False, marks=pytest.mark.slow), (-1, 0.5, False), (1, 1, True), (-1, 2, True)],
)
def test_signs_are_judged_on_whole_elements(xx, yy, signs):
    """σˣσˣ and σʸσʸ have the same element between opposite spins, and opposite ones between parallel spins."""
    x, y = nk.operator.spin.sigmax, nk.operator.spin.sigmay
    terms = [xx * x(SPINS, 0, dtype=complex) @ x(SPINS, 1), yy * y(SPINS, 0) @ y(SPINS, 1)]
    matrix = (terms[0] + terms[1]).to_dense()
    operator = operators.as_operator(nk.operator.SumOperator(*terms))
    assert has_signs(operator, space_of(SPINS)) == (matrix.real > 0).any() == signs
