"""The moves of a user's own Hamiltonian, against exact sums over its Hilbert space."""

import jax
import netket as nk
import numpy as np
import pytest

import vmcsr
import vmcsr.netket as vnk
from tests.jobs.running import SMALL_JOB, read_result
from vmcsr.backend.device import Device
from vmcsr.cli.summary import describe_result
from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.jobs.build import Setup, set_up
from vmcsr.jobs.check import check_plan
from vmcsr.jobs.hermitian import check_hermitian
from vmcsr.jobs.judgement import diagonalise
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.netket.adapters.samplers import rule_of
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.netket.state.chains import start_chains
from vmcsr.parallel import SERIAL
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.metropolis import Metropolis, Sweeps

pytestmark = pytest.mark.filterwarnings(
    "ignore::netket.errors.UnoptimisedCustomConstraintRandomStateMethodWarning", r"ignore:\s*WARNING. Initializing"
)

SYSTEMS = """
import jax.numpy as jnp
import netket as nk
import numpy as np
from netket.hilbert import Fock, Spin, SpinOrbitalFermions
from netket.operator import LocalOperator, boson
from netket.operator.spin import sigmam, sigmap, sigmax, sigmay, sigmaz

def ring(n):
    return [(i, (i + 1) % n) for i in range(n)]

def dot(space, pairs):
    return sum(s(space, i, dtype=complex) @ s(space, j) for i, j in pairs for s in (sigmax, sigmay, sigmaz))

def hubbard_dimer():
    space = SpinOrbitalFermions(2, s=1 / 2, n_fermions_per_spin=(1, 1))
    hops = [((a, 1), (b, 0)) for a, b in ((0, 1), (1, 0), (2, 3), (3, 2))]
    doubles = [((i, 1), (i, 0), (i + 2, 1), (i + 2, 0)) for i in (0, 1)]
    return nk.operator.FermionOperator2nd(space, hops + doubles, [-1.0] * 4 + [4.0] * 2)

def spinless():
    hops = [((a, 1), (b, 0)) for i, j in ring(6) for a, b in ((i, j), (j, i))]
    pairs = [((i, 1), (i, 0), (j, 1), (j, 0)) for i, j in ring(6)]
    return nk.operator.FermionOperator2nd(SpinOrbitalFermions(6, n_fermions=3), hops + pairs, [-1.0] * 12 + [2.0] * 6)

def kitaev():
    space = Spin(0.5, 8)
    site = lambda a, b, within: 2 * (2 * (a % 2) + b % 2) + within
    bonds = [(s, site(a, b, 1), site(a + da, b + db, 0)) for a in (0, 1) for b in (0, 1)
             for s, da, db in ((sigmax, 1, 0), (sigmay, 0, 1), (sigmaz, 0, 0))]
    return sum(-s(space, i, dtype=complex) @ s(space, j) for s, i, j in bonds)

def free_heisenberg(n=6):
    return dot(Spin(0.5, n), ring(n))

def large_heisenberg():
    return free_heisenberg(20)

def diagonal():
    space = Spin(0.5, 4, total_sz=0)
    return sum((i + 1.0) * sigmaz(space, i) for i in range(4))

def bosons():
    return nk.operator.BoseHubbard(Fock(3, 4, n_particles=4), nk.graph.Chain(4), U=4.0)

def spin_one():
    return dot(Spin(1, 4, total_sz=0), ring(4))

def ring_exchange():
    space = Spin(0.5, 6, total_sz=0)
    term = sigmap(space, 0) @ sigmam(space, 1) @ sigmap(space, 2) @ sigmam(space, 3)
    return term + term.H.collect()

def spins_and_a_mode():
    space = Fock(2, 1) * Spin(0.5, 4, total_sz=0)
    field = boson.create(space, 0) + boson.destroy(space, 0)
    return dot(space, [(1, 2), (3, 4)]) + field @ sigmaz(space, 1)

class NoNeighbours(nk.hilbert.constraint.DiscreteHilbertConstraint):
    def __call__(self, x):
        return ~jnp.any((x > 0) & (jnp.roll(x, 1, axis=-1) > 0), axis=-1)
    def __hash__(self):
        return 1
    def __eq__(self, other):
        return type(other) is type(self)

class Walls(NoNeighbours):
    counts: tuple = nk.utils.struct.field(pytree_node=False)
    def __init__(self, *counts):
        self.counts = counts
    def __call__(self, x):
        return jnp.isin(jnp.sum(x > 0, axis=-1), jnp.array(self.counts))
    def __hash__(self):
        return hash(self.counts)
    def __eq__(self, other):
        return type(other) is type(self) and other.counts == self.counts

def blockade(n=6):
    down, flip = np.diag([0.0, 1.0]), np.array([[0.0, 1.0], [1.0, 0.0]])
    sites = [[(i - 1) % n, i, (i + 1) % n] for i in range(n)]
    return LocalOperator(Spin(0.5, n, constraint=NoNeighbours()), [-np.kron(np.kron(down, flip), down)] * n, sites)

def large_blockade():
    return blockade(24)

def two_islands():
    return dot(Spin(0.5, 6, constraint=Walls(1, 5)), ring(6))

def nowhere():
    return dot(Spin(0.5, 6, constraint=Walls(7)), ring(6))

def leaking():
    space = Spin(0.5, 4, total_sz=0)
    return dot(space, ring(4)) + sigmax(space, 2)

def lopsided():
    space = Spin(0.5, 40)
    return sum(sigmax(space, i) for i in range(40)) + 0.01 * sigmap(space, 17)
"""


def own(name):
    return f'system.python = "own.py:{name}"\nsampling = {{ samples = 512, chains = 32 }}\nmeasure.samples = 2048\n'


@pytest.fixture
def problem(job_from):
    def read(name, *overrides):
        job = job_from(own(name), *overrides, files={"own.py": SYSTEMS})
        return job, job.hamiltonian.operator()

    return read


def assert_samples_follow(state, probabilities):
    """Pearson's test on the ends of independent chains, which all start from one configuration."""
    hilbert = state.hilbert
    start = hilbert.all_states()[np.argmax(probabilities)].astype(state.sampler.dtype)
    state.sampler_state = state.sampler_state.replace(σ=np.tile(start, (state.n_chains, 1)))
    ends = np.asarray(state.sample(chain_length=1, n_discard_per_chain=100))[:, 0]
    counts = (ends[:, None] == np.asarray(hilbert.all_states())).all(axis=-1).sum(axis=0)
    assert counts.sum() == len(ends)
    expected = len(ends) * probabilities / probabilities.sum()
    assert counts[expected < 1e-3].sum() == 0
    counts, expected = counts[expected >= 1e-3], expected[expected >= 1e-3]
    assert ((counts - expected) ** 2 / expected).sum() < len(counts) + 5 * (2 * len(counts)) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "is_fast"),
    [
        ("spinless", True),
        pytest.param("free_heisenberg", True, marks=pytest.mark.slow),
        ("diagonal", True),
        pytest.param("bosons", True, marks=pytest.mark.slow),
        ("spin_one", True),
        ("ring_exchange", True),
        pytest.param("spins_and_a_mode", False, marks=pytest.mark.slow),
        pytest.param("blockade", False, marks=pytest.mark.slow),
    ],
)
def test_chains_sample_the_square_of_psi(problem, name, is_fast):
    job, hamiltonian = problem(name, "sampling.samples=4096", "sampling.chains=4096")
    model = nk.models.RBM(alpha=1, kernel_init=jax.nn.initializers.normal(0.15))
    setup = set_up(job, SERIAL)
    sampler = setup.netket_sampler()
    assert (rule_of(sampler) is not None) == is_fast
    assert setup.moves.doubt is None
    assert check_hermitian(hamiltonian).status == "passed"
    state = vnk.MCState(sampler, model, n_samples=4096, seed=1, comm=SERIAL)
    x, weights = np.asarray(state.hilbert.all_states(), float), jax.device_get(state.parameters)
    angles = x @ weights["Dense"]["kernel"] + weights["Dense"]["bias"]
    assert_samples_follow(state, (np.exp(x @ weights["visible_bias"]) * np.cosh(angles).prod(axis=1)) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bosons", "spin_one", "spins_and_a_mode", "blockade"])
def test_the_states_and_the_exact_energy_are_netkets(problem, name):
    job, hamiltonian = problem(name)
    assert sorted(space_of(hamiltonian.hilbert).all_states().tolist()) == sorted(
        hamiltonian.hilbert.all_states().tolist()
    )
    exact = np.linalg.eigvalsh(hamiltonian.to_sparse().toarray())[0]
    assert diagonalise(job).ground.energy == pytest.approx(exact)


@pytest.mark.slow
def test_chains_move_within_the_parities_that_kitaevs_model_conserves(problem):
    job, hamiltonian = problem("kitaev", "sampling.samples=4096", "sampling.chains=4096")
    energies, vectors = np.linalg.eigh(hamiltonian.to_dense())
    assert energies[0] == pytest.approx(-6.9282, abs=1e-4)
    psi = abs(vectors[:, 0]) + 1e-30
    assert np.sum(psi > 1e-8) <= 128
    model = nk.models.LogStateVector(hamiltonian.hilbert, param_dtype=float)
    state = vnk.MCState(set_up(job, SERIAL).netket_sampler(), model, n_samples=4096, seed=1, comm=SERIAL)
    state.parameters = {"logstate": np.log(psi)}
    assert_samples_follow(state, psi**2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bosons", "ring_exchange", "projected"])
def test_the_kernel_follows_the_paths_of_jax(problem, name):
    job, hamiltonian = problem(name.replace("projected", "free_heisenberg"))
    hilbert, model = hamiltonian.hilbert, nk.models.RBM(alpha=1, kernel_init=jax.nn.initializers.normal(0.3))
    if name == "projected":
        model = vmcsr.models.SymmetricRBM([np.roll(np.arange(6), k) for k in range(6)], init_scale=0.3)
    start = np.asarray(hilbert.random_state(jax.random.key(0), 8))
    metropolis = Metropolis(set_up(job, SERIAL).moves.rule.move, 12, 1.5)
    arguments = wave_function_for(model, hilbert), model.init(jax.random.key(1), start), start.dtype
    evaluators = [Evaluator(*arguments, Device("cpu", kernels)) for kernels in (True, False)]
    paths = [evaluator.sweep(metropolis, start, Sweeps(np.arange(8), 3, 40)) for evaluator in evaluators]
    np.testing.assert_array_equal(paths[0].samples, paths[1].samples)
    assert paths[0].accepted.min() > 20


@pytest.mark.parametrize(
    ("name", "exact"), [pytest.param("hubbard_dimer", 2 - 8**0.5, marks=pytest.mark.slow), ("diagonal", -4)]
)
@pytest.mark.filterwarnings("ignore:The chains are frozen")
def test_a_run_reaches_the_ground_state(run, name, exact):
    result = run("optimizer.steps=60", text=own(name), files={"own.py": SYSTEMS}).result
    assert result["energy"] == pytest.approx(exact, abs=0.02)
    assert "moves" not in [warning["code"] for warning in result["warnings"]]


@pytest.mark.parametrize(
    ("name", "moves", "cause"),
    [
        ("spin_one", "flip", "leaves the sector"),
        ("spin_one", "exchange", "more than two states"),
        ("free_heisenberg", "exchange", "only at a fixed magnetisation"),
        ("free_heisenberg", "hamiltonian", "in 7 sets"),
        ("diagonal", "hamiltonian", "H is diagonal"),
        ("leaking", "auto", "leads out of its Hilbert space"),
        ("nowhere", "auto", "no configuration obeys"),
    ],
)
def test_check_and_run_refuse_moves_that_cannot_work(plan_from, run, tmp_path, name, moves, cause):
    arguments = f"sampling.moves={moves}", "measure.exact=false"
    with pytest.raises(InputError, match=cause):
        check_plan(plan_from(own(name), *arguments, files={"own.py": SYSTEMS}))
    with pytest.raises(InputError, match=cause):
        run(*arguments, text=own(name))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "moves", "doubt"),
    [
        ("large_blockade", "auto", "too large"),
        ("large_heisenberg", "hamiltonian", "too large"),
        ("free_heisenberg", "flip", "may freeze"),
        ("ring_exchange", "exchange", "may freeze"),
        ("blockade", "flip", None),
        ("bosons", "hamiltonian", None),
        ("diagonal", "exchange", None),
    ],
)
def test_reach_that_cannot_be_ensured_is_doubted(problem, name, moves, doubt):
    job, _ = problem(name, f"sampling.moves={moves}")
    found = set_up(job, SERIAL).moves.doubt
    assert doubt in found if doubt else found is None


def test_moves_can_be_chosen_for_a_model(job_from, plan_from):
    job = job_from(SMALL_JOB, "sampling.moves=exchange")
    assert len(set_up(job, SERIAL).netket_sampler().rule.clusters) == 8
    with pytest.raises(InputError, match="leaves the sector"):
        check_plan(plan_from(SMALL_JOB, "sampling.moves=flip"))


@pytest.mark.slow
def test_check_run_and_the_result_tell_of_configurations_out_of_reach(plan_from, run):
    report = check_plan(plan_from(own("two_islands"), files={"own.py": SYSTEMS}))
    assert [finding.status for finding in report.findings if finding.check == "moves"] == ["warning"]
    with pytest.warns(VmcsrWarning, match="in 2 sets"):
        result = read_result(run("optimizer.steps=1", text=own("two_islands")).folder)
    assert "moves" in [warning["code"] for warning in result["warnings"]]
    assert "warning          the moves leave the configurations in 2 sets" in describe_result(result)


@pytest.mark.slow
def test_one_small_term_without_its_conjugate_is_refused(run, tmp_path):
    with pytest.raises(InputError, match="not Hermitian"):
        run(text=own("lopsided"), files={"own.py": SYSTEMS})
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_run_that_had_netkets_hamiltonian_sampler_goes_on(run, monkeypatch):
    def released(setup):
        sampler = nk.sampler.MetropolisHamiltonian(setup.space.hilbert, setup.operator, n_chains=32)
        return start_chains(sampler, setup.model, setup.fresh_variables, 0, SERIAL)

    with monkeypatch.context() as patch:
        patch.setattr(Setup, "fresh_chains", released)
        folder = run("optimizer.steps=1", text=own("bosons"), files={"own.py": SYSTEMS}).folder
    assert rule_of(vmcsr.load(folder).sampler) is not None
    assert run("optimizer.steps=2", text=own("bosons")).step == 2
