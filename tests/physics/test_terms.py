"""The Hamiltonian is the one that the user meant: the names, places and cut-offs of terms, and how H is printed."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.physics.test_models import job_of, term  # noqa: F401
from tests.physics.textbook import assert_matrix, spins
from vmcsr.errors import InputError
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.spaces import NetKetSpace
from vmcsr.physics.cells import UNIT_CELLS, OwnCell
from vmcsr.physics.description import describe_hamiltonian
from vmcsr.sampling.elements import matrix_of

RING = "model = heisenberg; lattice = chain; size = 4"
HUBBARD = "model = hubbard; lattice = chain; size = 4; U = 4; n_up = 2; n_down = 2"


@pytest.fixture
def read(job_of):  # noqa: F811
    return lambda keys: job_of(keys, "ansatz.dtype=float64").hamiltonian


def dense(hamiltonian):
    space = NetKetSpace(hamiltonian.hilbert())
    return matrix_of(as_operator(hamiltonian.operator(physical=True)), space, space.all_states()).toarray()


def pairs_of(hamiltonian):
    """The sets of sites of the first added term, with repeats."""
    return sorted(map(sorted, hamiltonian.placed_terms["term.0"][0].places.sites.tolist()))


# Names


@pytest.mark.parametrize("operators", ["Sz Sz", "SzSz", "S_z S^z", "sz*sz", "zz"])
def test_a_component_may_carry_the_letter_of_its_spin(read, operators):
    space, S = spins(4, 1.5)
    expected = sum(0.5 * z @ z for *_, z in S) + sum(
        a @ b for i in range(4) for a, b in zip(S[i], S[i - 1], strict=True)
    )
    hamiltonian = read(RING + "; spin = 1.5; units = spin" + term(operators, "sites", 0.5))
    assert_matrix(hamiltonian, space, expected, space.states.sum(axis=1) == 0)


@pytest.mark.parametrize(
    ("written", "plain"), [("S+ S-", "+ -"), ("σz σz", "z z"), ("sigma_x sigma_x", "x x"), ("SS", "s s")]
)
def test_other_spellings_in_pauli_units(read, written, plain):
    one, other = (read(RING + term(text, 1, 0.5, "add_conjugate = true")).terms for text in (written, plain))
    assert one.is_same_operator(other) and not one.is_same_operator(read(RING).terms)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (RING + term("Sz Sz", 1, 1), 'z is the Pauli matrix.*system.units = "spin"'),
        (RING + "; units = spin" + term("σz σz", 1, 1), 'z is S = σ / 2.*system.units = "pauli"'),
        (HUBBARD + term("Sz Sz", 1, 1), "z is the Pauli matrix"),
        (RING + term("ssz", "sites", 1), "expected 1 to 8 of"),
        (HUBBARD + term("c+ c+ c c", [[0, 0, 1, 1]], 1, "add_conjugate = true"), "c\\+_up c\\+_down c_down c_up"),
        (HUBBARD + term("c+ c+ c c", [[0, 1, 2, 3]], 1, "add_conjugate = true"), "Name the spins"),
        (HUBBARD + term("c+_up c+_up c_up c_up", [[0, 0, 1, 1]], 1), r"sites \[0, 0, 1, 1\] is 0"),
        (RING + term("+ +", [[0, 1], [2, 2]], 1, "add_conjugate = true"), r"term.0: .*sites \[2, 2\] is 0"),
        (RING + term("z z", 1, 1, "repeat = true"), "repeat needs a list of sites"),
        (RING + term("z z", "{ cells = [0, 1], every = 3 }", 1), "does not close"),
        (RING + term("z z", "{ cells = [[0, 0], [1, 0]] }", 1), r"such as \[\[0\], \[1\]\]"),
        (RING + term("z z", "[{ cells = [0, 1] }, [0, 2]]", 1), "mixes tables"),
        (RING + term("z z", "{ cell = [0, 1] }", 1), "no key cell"),
        (RING + "; periodic = false" + term("z z", "{ cells = [0, 4] }", 1), "fits nowhere"),
        (RING.replace("chain", "honeycomb") + term("z z", "{ cells = [[0, 0], [1, 0]] }", 1), "sites = unset"),
        (RING.replace("chain", "honeycomb") + term("z z", "{ sites = [0, 2] }", 1), "from 0 to 1"),
    ],
)
def test_a_term_with_another_reading_is_refused(read, keys, message):
    with pytest.raises(InputError, match=message):
        read(keys)


@pytest.mark.parametrize("count", [1, 2])
def test_bosons_are_cut_off_only_where_the_user_says_so(read, count):
    keys = f"model = bose_hubbard; lattice = chain; size = 3; U = -2; particles = {count}"
    added = term("b b+", "sites", 1) + term("b b b+ b+", [[0, 0, 0, 0]], 0.1) + term("b+ b+ b b", "sites", 0.25)
    n = np.asarray(read(keys).hilbert().all_states(), float)
    expected = (n + 1).sum(axis=1) + 0.1 * (n[:, 0] + 1) * (n[:, 0] + 2) + 0.25 * (n * (n - 1)).sum(axis=1)
    np.testing.assert_allclose(dense(read(keys + added)) - dense(read(keys)), np.diag(expected), atol=1e-12)
    cut = dense(read(keys + f"; n_max = {count}" + term("b b+", "sites", 1))) - dense(read(keys))
    np.testing.assert_allclose(cut, np.diag(((n + 1) * (n < count)).sum(axis=1)), atol=1e-12)


# Places


def test_repeat_goes_along_open_axes_and_asks_where_that_is_in_doubt(read):
    chain = "model = heisenberg; lattice = chain; size = 8; periodic = false"
    assert pairs_of(read(chain + term("z z", [[3, 4]], 1, "repeat = true"))) == [[i, i + 1] for i in range(7)]
    ladder = "model = heisenberg; lattice = square; size = [3, 2]; periodic = [true, false]"
    assert pairs_of(read(ladder + term("z z", [[0, 1]], 1, "repeat = true"))) == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(InputError, match=r"repeat = \[true, true\].*repeat = \[true, false\]"):
        read(ladder + term("z z", [[0, 2]], 1, "repeat = true"))
    one_leg = [[0, 2], [0, 4], [2, 4]]
    assert pairs_of(read(ladder + term("z z", [[0, 2]], 1, "repeat = [true, false]"))) == one_leg
    both_legs = sorted(one_leg + [[i + 1, j + 1] for i, j in one_leg])
    assert pairs_of(read(ladder + term("z z", [[0, 2]], 1, "repeat = [true, true]"))) == both_legs


HALDANE = """
model = tv; lattice = honeycomb; particles = 1; SHAPE
[[system.term]]; operators = "c+ c"; coupling = 0.2; phase = 0.15; add_conjugate = true
on = [
  { cells = [[0, 0], [1, 0]], sites = [0, 0] }, { cells = [[0, 0], [-1, 1]], sites = [0, 0] },
  { cells = [[0, 0], [0, -1]], sites = [0, 0] }, { cells = [[1, 0], [0, 0]], sites = [1, 1] },
  { cells = [[-1, 1], [0, 0]], sites = [1, 1] }, { cells = [[0, -1], [0, 0]], sites = [1, 1] },
]
[[system.term]]; operators = "n"; coupling = 0.3; on = { sites = 0 }
[[system.term]]; operators = "n"; coupling = -0.3; on = { sites = 1 }
"""


@pytest.mark.parametrize("axes", [[[2, 0], [0, 2]], [[3, 0], [0, 4]], [[2, 1], [-1, 3]]])
def test_the_haldane_model_has_its_bands_at_any_size_and_twist(read, axes):
    twist = np.array([0.1, -0.3])
    hamiltonian = read(HALDANE.replace("SHAPE", f"cluster = {axes}; twist = {twist.tolist()}"))
    bands = []
    for k in hamiltonian.lattice.wave_vectors():
        a, b = 2 * np.pi * np.linalg.solve(axes, k - twist)
        around = np.array([a, b - a, -b])
        first = 0.4 * np.cos(around + 0.3 * np.pi).sum() + 0.3
        second = 0.4 * np.cos(around - 0.3 * np.pi).sum() - 0.3
        between = -(1 + np.exp(1j * a) + np.exp(1j * b))
        bands += list(np.linalg.eigvalsh([[first, between], [between.conjugate(), second]]))
    np.testing.assert_allclose(np.linalg.eigvalsh(hamiltonian.hopping()), sorted(bands), atol=1e-12)


def test_the_shastry_sutherland_model_has_its_exact_dimer_state(read):
    dimers = "[{ cells = [[0, 0], [1, 1]], every = 2 }, { cells = [[2, 1], [1, 2]], every = 2 }]"
    keys = "model = heisenberg; lattice = square; J = 0.4; SHAPE" + term("s s", dimers, 1)
    small = read(keys.replace("SHAPE", "cluster = [[2, 2], [-2, 2]]"))
    assert np.linalg.eigvalsh(dense(small))[0] == pytest.approx(-3 * 4)
    assert sorted(itertools.chain(*pairs_of(read(keys.replace("SHAPE", "size = 10"))))) == list(range(100))


def test_a_pattern_stops_at_open_edges_wherever_it_starts(read):
    chain = "model = heisenberg; lattice = chain; size = 6; periodic = false"
    assert pairs_of(read(chain + term("z z", "{ cells = [5, 6], every = 2 }", 1))) == [[1, 2], [3, 4]]
    assert pairs_of(read(chain + term("z z z", "{ cells = [0, -1, 2] }", 1))) == [[0, 1, 3], [1, 2, 4], [2, 3, 5]]


@pytest.mark.slow
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.sampled_from(sorted(UNIT_CELLS.keys() - {"chain"})), st.randoms(use_true_random=False))
def test_a_skewed_basis_has_the_neighbours_and_rotations_of_its_lattice(name, random):
    plain = UNIT_CELLS[name]
    basis = plain.basis.copy()
    for _ in range(3):
        one, other = random.sample(range(len(basis)), 2)
        basis[one] += random.randint(-2, 2) * basis[other]
    offsets = (plain.offsets @ plain.basis @ np.linalg.inv(basis)).round(12) % 1 @ basis
    if abs(np.linalg.det(basis)) < 0.011 * np.linalg.norm(basis, axis=1).prod():
        return  # It is refused as dependent.
    skewed = OwnCell(tuple(map(tuple, basis)), tuple(map(tuple, offsets))).checked()
    assert len(skewed.rotations()) == len(plain.rotations())
    for order in (1, 2, 3):
        found, expected = (sorted(cell.shell(order).vectors.round(6).tolist()) for cell in (skewed, plain))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_skewed_cell_gives_the_same_hamiltonian(read):
    keys = "model = heisenberg; lattice = {{ basis = [[1, 0], [{}, 1]] }}; cluster = [[4, 0], [{}, 2]]; J2 = 0.3"
    skewed, plain = (np.linalg.eigvalsh(dense(read(keys.format(*numbers)))) for numbers in ((3, -6), (0, 0)))
    np.testing.assert_allclose(skewed, plain, atol=1e-10)


def test_a_bond_round_a_short_axis_counts_as_the_user_chooses_and_is_pointed_out(read):
    keys = "model = hubbard; lattice = square; size = [4, 2]; U = 0; n_up = 1; n_down = 1"
    along = -2 * np.cos(np.pi * np.arange(4) / 2)
    twice = "; short_axis = twice"
    for more, across in (("", 1), (twice, 2), (twice + "; twist = [0, 0.3]", 2 * np.cos(0.3 * np.pi))):
        levels = np.linalg.eigvalsh(read(keys + more).hopping())
        np.testing.assert_allclose(levels, sorted([*along - across, *along + across]), atol=1e-12)
    assert re.search(r'on 12 bonds.*\n.*counts once.*short_axis = "twice"', describe_hamiltonian(read(keys)))
    assert "on 16 bonds" in describe_hamiltonian(read(keys + "; short_axis = twice"))
    assert "short axis" not in describe_hamiltonian(read(keys.replace("[4, 2]", "[4, 3]")))


# What is known of H without a run


@pytest.mark.parametrize(
    "keys",
    [
        "model = tv; lattice = square; size = 3; particles = 4; V = 10" + term("n n n", [[0, 1, 2]], 0.7),
        "model = hubbard; lattice = chain; size = 4; U = 3; V = 2; n_up = 3; n_down = 1" + term("z z", 1, 0.3),
        "model = hubbard; lattice = chain; size = 4; U = 3; V = 2; n_up = 2; n_down = 0",
        "model = bose_hubbard; lattice = chain; size = 4; U = 3; particles = 5" + term("n n", 1, 0.3),
        "model = bose_hubbard; lattice = chain; size = 4; U = 3; particles = 5; n_max = 2",
    ],
)
def test_the_energy_at_infinite_temperature_is_that_of_the_fixed_numbers(read, keys):
    hamiltonian = read(keys)
    assert hamiltonian.hot_energy() == pytest.approx(dense(hamiltonian).diagonal().real.mean(), abs=1e-10)


def test_the_energy_at_infinite_temperature_is_varbenchs(read):
    assert read("model = tv; lattice = square; size = 4; particles = 5; V = 10").hot_energy() == pytest.approx(80 / 3)
    assert read("model = heisenberg; lattice = square; size = 4").hot_energy() == pytest.approx(0, abs=1e-12)


def test_the_hamiltonian_is_printed_as_it_was_read(read):
    keys = "model = heisenberg; lattice = chain; size = 8; J2 = 0.25; hz = 0.5; units = spin; total_sz = 1"
    keys += term("Sz Sz", [[0, 4]], 0.1, "repeat = true") + term("+ -", 3, 2, "phase = 0.1; add_conjugate = true")
    heading, *lines = describe_hamiltonian(read(keys)).splitlines()
    assert heading == "H is the heisenberg model of 8 spins 1/2 on a chain lattice of 8 cells, periodic:"
    assert [re.split(" {2,}", line.strip()) for line in lines] == [
        ["J", "+1 S(i)·S(j)", "on 8 bonds between first neighbours"],
        ["J2", "+0.25 S(i)·S(j)", "on 8 bonds between second neighbours"],
        ["hz", "-0.5 Sz(i)", "on 8 sites"],
        ["term.0", "+0.1 Sz(i) Sz(j)", "on 8 bonds, such as [0, 4]; only 4 of them differ in their sites"],
        ["term.1", "+2 exp(2πi·0.1) S+(i) S-(j) + h.c.", "on 8 bonds between third neighbours"],
    ]
    assert "-1 Σ_a c+_a(i) c_a(j) + h.c." in describe_hamiltonian(read(HUBBARD))
    many = "".join(term("z z", [[i % 4, (i + 1) % 4]], i + 1) for i in range(50))
    assert re.search(
        r"term.0 and 49 more +\(\+1 to \+50\) σz\(i\) σz\(j\) +on 50 bonds", describe_hamiltonian(read(RING + many))
    )
