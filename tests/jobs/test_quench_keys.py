"""How [quench] is read, what auto chooses for it, and which quenches are refused. No test here takes a step."""

import netket as nk
import numpy as np
import pytest

from vmcsr.errors import InputError
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.quench.couplings import Quench
from vmcsr.jobs.refusals import require_quench_to_fit
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import resolve
from vmcsr.parallel import SERIAL

ISING = 'model = "ising", lattice = "chain", size = 6, h = 2'
RING = 'model = "heisenberg", lattice = "chain", size = 6'
HUBBARD = 'model = "hubbard", lattice = "chain", size = 4, U = 2, n_up = 1, n_down = 1'
BOSONS = 'model = "bose_hubbard", lattice = "chain", size = 4, U = 2, particles = 3'
ON_ONE_SITE = 'system.term = [{{ operators = "{}", on = [[0]], coupling = 0.5 }}]'
DIMERS = 'system.term = [{ operators = "s s", on = { cells = [[0], [1]], every = [2] }, coupling = 0.2 }]'


def plan_of(system, quench, *overrides):
    return resolve(parse(f"system = {{ {system} }}\n[quench]\ntime = 2\n{quench}", overrides=overrides))


def quench_of(*arguments):
    stage = plan_of(*arguments, "ansatz.kind=rbm").stages[-1]
    return Quench(stage.hamiltonian, stage.quench)


def test_a_sudden_change_and_a_ramp_give_netkets_hamiltonian_at_each_time():
    quench = quench_of(ISING, "system.J = 0.5\nsystem.h = { start = 1, end = 3 }")
    for time, h in ((0, 1), (0.5, 1.5), (2, 3)):
        expected = nk.operator.Ising(nk.hilbert.Spin(0.5, 6), nk.graph.Chain(6), h=h, J=-0.5)
        np.testing.assert_allclose(quench.operator_at(time).to_dense(), expected.to_dense(), atol=1e-12)


def test_the_new_hamiltonian_stays_in_the_basis_of_the_first_sign_rule():
    hilbert = nk.hilbert.Spin(0.5, 6, total_sz=0)
    expected = nk.operator.Heisenberg(hilbert, nk.graph.Chain(6), J=-1.0, sign_rule=True)
    np.testing.assert_allclose(quench_of(RING, "system.J = -1").operator_at(0).to_dense(), expected.to_dense())


@pytest.mark.parametrize(
    ("quench", "overrides"),
    [
        ("system.term.0.coupling = { start = 0.1, end = 0.5 }", []),
        ('[[quench.system.term]]\noperators = "x x"\non = 1\ncoupling = { Start = "0,1", End = 0.5 }', []),
        ("", ["quench.system.term.0.coupling.start=0.1", "quench.system.term.0.coupling.end=0.5"]),
    ],
)
def test_an_added_term_can_be_ramped_in_each_way_of_writing_it(quench, overrides):
    found = quench_of(ISING + ', term = [{ operators = "x x", on = 1, coupling = 0.3 }]', quench, *overrides)
    (term,) = found.at(0.5).term
    assert (term.operators, term.on, term.coupling) == ("x x", 1, pytest.approx(0.2))


def test_the_times_end_where_the_quench_does_and_the_keys_survive_the_run_folder():
    stage = plan_of(ISING, "system.h = 1\nsystem.size = 6\nevery = 0.7", "ansatz.kind=rbm").stages[-1]
    assert stage.quench.times() == [0, 0.7, 1.4, 2]
    assert Stage.from_record(stage.to_record()).quench == stage.quench


def test_a_local_quench_shares_its_error_among_few_sites():
    long_ring = ISING.replace("size = 6", "size = 20")
    assert [quench_of(long_ring, each).n_sites_in_reach() for each in ("system.h = 1", ON_ONE_SITE.format("x"))] == [
        20,
        8,
    ]


@pytest.mark.parametrize(
    ("system", "quench", "cause"),
    [
        (ISING, "", r"quench.system is missing.*system.J"),
        (ISING, "system.hh = 1", r"unknown key quench.system.hh. Did you mean h"),
        (ISING, "system.U = 1", r"unknown key quench.system.U. The couplings of this system are J, h"),
        (ISING, "system.size = 8", r"quench.system.size cannot change in time"),
        (ISING, 'system.h = "strong"', r'quench.system.h = "strong": expected a number'),
        (ISING, "system.h = { end = 1 }", r"quench.system.h: a ramp has the two keys start and end"),
        (ISING, "system.term.0.coupling = 1", r"quench.system.term.0: system.term has 0 entries"),
        (ISING, "system.h = 1\nevery = 1e-5", r"quench.every = 1e-05 gives over 10,000 measurements"),
        (ISING, ON_ONE_SITE.format("+"), r"quench.system.term.0: the Hamiltonian is not Hermitian"),
        (ISING, "system.h = 1\n[[stage]]\nquench.time = 3", r"stage 1: \[quench\] follows the last stage"),
        (RING, "system.hx = 0.3", r"quench.system.hx changes what system.total_sz fixes.*leave total_sz unset"),
        (RING, "system.hx = { start = 0, end = 1 }", r"quench.system.hx changes what system.total_sz fixes"),
        (HUBBARD, "system.n_up = 2", r"quench.system.n_up cannot change in time"),
        (HUBBARD, ON_ONE_SITE.format("x"), r"quench.system.term.0 changes what system.n_down fixes"),
    ],
)
def test_a_mistake_is_refused_with_its_key(system, quench, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(system, quench)


@pytest.mark.parametrize(
    ("system", "quench", "chosen"),
    [
        (ISING, "system.h = 1", {"kind": "tied_rbm", "symmetry": "full", "even": True}),
        (ISING, "system.hz = 1", {"kind": "tied_rbm", "symmetry": "full", "even": False}),
        (ISING, ON_ONE_SITE.format("x"), {"kind": "tied_rbm", "symmetry": "none"}),
        (RING, DIMERS, {"kind": "tied_rbm", "symmetry": "translation", "cell": [2]}),
        (RING + ", J2 = 0.3", DIMERS, {"kind": "pair", "symmetry": "none"}),
        (BOSONS, "system.U = 4", {"kind": "graph"}),
        (BOSONS, ON_ONE_SITE.format("n"), {"kind": "rbm", "symmetry": "none"}),
        (HUBBARD, "system.U = 4", {"kind": "pair", "symmetry": "full"}),
    ],
)
def test_auto_chooses_an_ansatz_that_can_follow(system, quench, chosen):
    plan = plan_of(system, quench)
    assert plan.stages[0].tables()["ansatz"].items() >= chosen.items()
    if chosen.get("symmetry") != "full":  # With all symmetries there is nothing to refuse.
        require_quench_to_fit(plan, SERIAL)


@pytest.mark.parametrize(
    ("system", "quench", "overrides", "cause"),
    [
        (ISING, "system.hz = 1", ["kind=rbm", "symmetry=full"], r"hz breaks the symmetry σ → −σ.*ansatz.spin_flip = 0"),
        (ISING, "system.hz = 1", ["kind=graph"], r'hz breaks the symmetry σ → −σ.*ansatz.kind = "auto"'),
        (RING, DIMERS, ["kind=tied_rbm"], r'term breaks a symmetry of the sites.*ansatz.symmetry = "none"'),
        (RING, DIMERS, ["kind=graph", "symmetry=none"], r'term breaks a symmetry, which.*ansatz.kind = "auto"'),
        (RING, "system.delta = 2", ["kind=pair", "total_spin=0"], r"total spin.*Remove ansatz.total_spin"),
        (HUBBARD, "system.U = 4", ["kind=backflow", "features=[2]"], r'"backflow" cannot follow.*phase.*"auto"'),
    ],
)
def test_a_quench_that_the_ansatz_cannot_follow_is_refused_with_the_key_to_change(system, quench, overrides, cause):
    plan = plan_of(system, quench, *(f"ansatz.{each}" for each in overrides))
    with pytest.raises(InputError, match=cause):
        require_quench_to_fit(plan, SERIAL)
