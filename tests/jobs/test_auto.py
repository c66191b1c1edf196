"""What kind = "auto" chooses, and how it paces a run. None of these jobs is run: test_default_jobs.py does that."""

import itertools
import tomllib

import netket as nk
import numpy as np
import pytest

from vmcsr.jobs.auto.magnetisation import lowest
from vmcsr.jobs.auto.pacing import Pacer, Spent
from vmcsr.jobs.auto.review import Symptoms
from vmcsr.jobs.cost import COMPILING
from vmcsr.jobs.duration import likely_plan, seconds_of
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import resolve
from vmcsr.jobs.search import candidates_by_stage, most_seconds, step_seconds_of
from vmcsr.physics.sectors import QuantumNumbers

RING = 'model = "heisenberg", lattice = "chain", size = 20'
SQUARE = 'lattice = "square", size = 6'
OWN = """
import netket as nk

RING = nk.graph.Chain(20, max_neighbor_order=2)

def ising():
    return nk.operator.Ising(nk.hilbert.Spin(0.5, 20), nk.graph.Chain(20), h=1.0, J=-1.0)

def frustrated():
    return nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 20, total_sz=0), RING, J=[1, 0.4], sign_rule=[True, False])

def hubbard():
    hilbert = nk.hilbert.SpinOrbitalFermions(12, s=0.5, n_fermions_per_spin=(5, 5))
    return nk.operator.FermiHubbardJax(hilbert, nk.graph.Chain(12), t=1.0, U=4.0)
"""


def plan_of(system, *overrides):
    return resolve(parse(f"system = {{ {system} }}", overrides=overrides))


def ansatz_of(plan, stage=0):
    return plan.stages[stage].tables()["ansatz"]


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        (RING, {"kind": "graph", "dtype": "float64"}),
        (f"{RING}, spin = 1, periodic = false", {"kind": "graph", "dtype": "float64"}),
        (f"{RING}, spin = 1, J2 = 0.2", {"kind": "graph", "dtype": "complex128"}),
        ('model = "heisenberg", lattice = "pyrochlore", size = [1, 2, 2], spin = 1', {"kind": "rbm"}),
        (f'model = "bose_hubbard", {SQUARE}, particles = 36, U = 20', {"kind": "graph"}),
        # The same model has no signs with one sign of J2, and is frustrated with the other.
        (f'model = "heisenberg", {SQUARE}, J2 = -0.5', {"kind": "graph"}),
        (f'model = "heisenberg", {SQUARE}, J2 = 0.5', {"kind": "pair", "pairs": "singlet", "cell": [2, 2]}),
        (f"{RING}, J2 = 0.5, delta = 0.5", {"kind": "pair", "pairs": "antiparallel", "cell": None}),
        (f"{RING}, J2 = 0.5, hx = 1", {"kind": "pair", "pairs": "any", "start": "mean_field"}),
        ('model = "kitaev", lattice = "honeycomb", size = 3, K = 1, J = 0.1', {"kind": "pair", "start": "majorana"}),
        (f'model = "hubbard", {SQUARE}, U = 8, n_up = 16, n_down = 16', {"kind": "bond_backflow"}),
        ('model = "hubbard", lattice = "square", size = 12, U = 8, n_up = 72, n_down = 72', {"kind": "bond_backflow"}),
        (f'model = "hubbard", {SQUARE}, U = -4, n_up = 13, n_down = 13', {"kind": "pair", "pairs": "singlet"}),
        ('model = "tj", lattice = "chain", size = 16, J = 1, n_up = 6, n_down = 6', {"start": "hartree_fock"}),
    ],
)
def test_the_ansatz_follows_from_the_structure_of_the_hamiltonian(system, expected):
    assert expected.items() <= ansatz_of(plan_of(system)).items()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            "n_up = 14, n_down = 14",
            [("hartree_fock", None), ("stripes", 1), ("stripes", 2), ("mean_field", None), ("d_wave", None)],
        ),
        ("n_up = 16, n_down = 16", []),
    ],
)
def test_the_mean_fields_that_may_suit_doped_electrons_are_all_tried(keys, expected):
    plan = plan_of(f'model = "hubbard", lattice = "square", size = [8, 4], periodic = [false, true], U = 8, {keys}')
    assert [tuple(each.values()) for each in plan.choice.starts] == expected


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("ising", {"kind": "graph"}),
        ("frustrated", {"kind": "pair", "pairs": "antiparallel"}),
        ("hubbard", {"kind": "pair", "start": "hartree_fock"}),
    ],
)
def test_an_operator_of_the_users_gets_the_same_ansatz(plan_from, function, expected):
    plan = plan_from(f'system.python = "own.py:{function}"', files={"own.py": OWN})
    assert expected.items() <= ansatz_of(plan).items()
    assert bool(plan.hamiltonian.permutations) == plan.choice.may_project == (function != "ising")
    if function == "hubbard":
        assert plan.hamiltonian.has_spin_flip()
        ring = np.roll(np.eye(12), 1, axis=0)
        np.testing.assert_allclose(plan.hamiltonian.hopping(), -ring - ring.T, atol=1e-8)
        assert plan.hamiltonian.on_site_repulsion() == pytest.approx(4)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["ansatz.dtype=float32"], {"kind": "graph", "dtype": "float32"}),
        (["ansatz.symmetry=full"], {"kind": "graph"}),
        (["ansatz.wave_vector=0"], {"kind": "graph"}),
        (
            ["ansatz.wave_vector=3"],
            {"kind": "pair", "symmetry": "translation", "wave_vector": [3], "sector": "default"},
        ),
        (["system.J2=0.5", "ansatz.symmetry=translation"], {"symmetry": "translation", "sector": "search"}),
        (["ansatz.alpha=1"], {"kind": "rbm"}),
        (["stage.1.optimizer.steps=5", "stage.2.ansatz.alpha=4"], {"kind": "rbm"}),
    ],
)
def test_a_common_key_constrains_the_choice_and_a_key_of_the_rbm_switches_it_off(overrides, expected):
    assert expected.items() <= ansatz_of(plan_of(RING, *overrides)).items()


def test_a_sector_that_a_theorem_gives_is_not_searched():
    plan = likely_plan(plan_of('model = "hubbard", lattice = "square", size = 4, U = 8, n_up = 8, n_down = 8'))
    assert not any(stage.searches for stage in plan.stages)
    assert (plan.stages[-1].sector.wave_vector, plan.stages[-1].sector.spin_flip) == ([0, 0], 1)


def test_a_diagonalisation_gives_the_sector_unless_the_job_forbids_it():
    system = 'model = "heisenberg", lattice = "chain", size = 10, J2 = 0.8'
    hilbert = nk.hilbert.Spin(0.5, 10, total_sz=0)
    h = nk.operator.Heisenberg(hilbert, nk.graph.Chain(10, max_neighbor_order=2), J=[1, 0.8], sign_rule=[False] * 2)
    ground = np.linalg.eigh(h.to_dense())[1][:, 0]
    is_odd = ground @ ground[hilbert.states_to_numbers(np.roll(hilbert.all_states(), 1, axis=1))] < 0
    plan = plan_of(system)
    assert (ansatz_of(plan)["wave_vector"], plan.stages[0].searches) == ([5 * is_odd], False)
    assert likely_plan(plan_of(system, "measure.exact=false", "resources.core_minutes=3")).stages[1].searches


@pytest.mark.parametrize(
    ("keys", "total_sz", "searches"),
    [
        ("size = 21", 0.5, False),
        ("size = 30, J = -1, delta = 1.5", 15, False),
        ("size = 8, hz = 5", 4, False),  # That is above the field of saturation, 4.
        ("size = 30, delta = 0.5", 0, False),
        ("size = 32, hz = 2", 8, True),
        ("size = 30, J = -1, J2 = 0.1, delta = 1.5", 0, True),
    ],
)
def test_total_sz_is_proven_or_searched_for(keys, total_sz, searches):
    plan = plan_of(f'model = "heisenberg", lattice = "chain", {keys}')
    assert (plan.hamiltonian.fixed_sz(), plan.choice.searches_sz) == (total_sz, searches)
    assert tomllib.loads(plan.chosen.job_file)["system"].get("total_sz", total_sz) == total_sz


@pytest.mark.parametrize("true_sz", [0, 3, 8, 13, 16])
def test_the_search_for_total_sz_finds_the_minimum_in_few_trials(true_sz):
    hamiltonian, tried = plan_of('model = "heisenberg", lattice = "chain", size = 32, hz = 2').hamiltonian, set()
    assert lowest(lambda sz: tried.add(sz) or abs(sz - true_sz) ** 1.5, hamiltonian) == true_sz
    assert len(tried) <= 9


def test_the_stages_keep_within_the_budget_and_the_searches_within_a_third():
    plans = [
        likely_plan(plan_of(f'model = "heisenberg", {SQUARE}, J2 = 0.5', f"resources.core_minutes={minutes}"))
        for minutes in (1.5, 10)
    ]
    for plan in plans:
        searching = sum(most_seconds(step_seconds_of(*each[:2]), each[2]) for each in candidates_by_stage(plan))
        assert 0 < searching <= plan.goal.seconds / 3
        assert 0.5 < (seconds_of(plan) - COMPILING * len(plan.stages)) / plan.goal.seconds < 0.85
    assert [plan.stages[1].ansatz.symmetry for plan in plans] == ["translation", "full"]


def test_a_search_that_the_job_wants_from_its_first_step_keeps_within_the_budget_too():
    plan = plan_of(f'model = "heisenberg", {SQUARE}, J2 = 0.5', "ansatz.symmetry=full", "resources.core_minutes=3")
    ((stage, candidates, steps),) = candidates_by_stage(plan)
    assert 0 < steps < 40 and most_seconds(step_seconds_of(stage, candidates), steps) <= 60


def test_a_frustrated_ferromagnet_is_a_singlet_only_where_the_diagonalisation_says_so():
    """The ring with J = −1 is a ferromagnet up to J2 = 1/4, and a singlet beyond."""
    system = 'model = "heisenberg", lattice = "chain", size = 8, J = -1, J2 ='
    assert [ansatz_of(plan_of(f"{system} {J2}"))["pairs"] for J2 in (0.2, 0.5)] == ["antiparallel", "singlet"]


def test_the_next_stage_treats_what_holds_the_run_back():
    plan = plan_of(RING)

    def next_stage(symptoms, seconds=10):
        longer = Pacer(plan, QuantumNumbers(), Spent(plan.steps, seconds)).longer_plan(symptoms)
        return longer and longer.stages[-1]

    first, grown, repeated = plan.stages[0], next_stage(Symptoms()), next_stage(Symptoms(is_still_falling=True))
    assert grown.ansatz.channels > first.ansatz.channels and grown.sampling.samples > first.sampling.samples
    assert (repeated.ansatz, repeated.sampling) == (first.ansatz, first.sampling)
    assert repeated.optimizer.steps > first.optimizer.steps
    assert next_stage(Symptoms(power=1.0)).sampling.power == 1
    assert next_stage(Symptoms(), seconds=600) is None


@pytest.mark.parametrize("steps", [0, 7, 151, 5000])
def test_a_job_that_gives_its_steps_takes_exactly_those(steps):
    plan = likely_plan(plan_of(RING, f"optimizer.steps={steps}", "resources.core_minutes=1"))
    assert (plan.steps, plan.goal.accuracy) == (steps, None)


def test_the_chosen_job_spells_out_every_stage(tmp_path):
    plan = likely_plan(plan_of(RING, "resources.core_minutes=2"))
    again = resolve(parse(plan.chosen.job_file))
    assert len(plan.stages) > 1 and again.goal is None and not again.doubts
    for one, other in itertools.zip_longest(plan.stages, again.stages):
        assert (one.ansatz, one.sampling, one.optimizer) == (other.ansatz, other.sampling, other.optimizer)


def test_a_budget_that_has_no_effect_is_warned_of():
    (doubt,) = plan_of(RING, "ansatz.kind=rbm", "resources.core_minutes=2").doubts
    assert doubt["code"] == "unused" and "resources.core_minutes" in doubt["message"]
