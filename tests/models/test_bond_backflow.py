"""The bond-backflow state: its formula, its kernel, its growth, and the mean fields that it starts from."""

import jax
import numpy as np
import pytest

from tests.models.backflow_cases import assert_kernel_is_module, roughened, setup_of
from vmcsr.errors import InputError
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import resolve
from vmcsr.jobs.search import candidates_of
from vmcsr.jobs.starting import variables_from
from vmcsr.physics.fermion_starts import start_of
from vmcsr.physics.symmetry import reordering_signs
from vmcsr.storage.leaves import to_arrays

LADDER = 'model = "hubbard", lattice = "square", size = [3, 2], periodic = [true, false], U = 8, n_up = 2, n_down = 2'
CYLINDER = (
    'model = "hubbard", lattice = "square", size = [8, 4], periodic = [false, true], U = 8, n_up = 14, n_down = 14'
)


def stage_of(system, ansatz):
    return resolve(parse(f'system = {{ {system} }}\nansatz = {{ kind = "bond_backflow", {ansatz} }}')).stages[0]


def psi_of(setup, variables, x):
    return np.exp(np.asarray(jax.jit(setup.model.apply)(variables, x)))


def test_it_follows_its_formula():
    setup = setup_of(LADDER, "channels = 2")
    variables, layout = roughened(setup.fresh_variables, 0.3), setup.model.layout
    params = variables["params"]
    orbitals = (variables["start"]["orbitals"] + params["orbitals"])[0]

    def activation(z):
        return np.where(z < -1, 0, np.where(z > 1, z, (z + 1) ** 2 / 4))

    def row(n, i):
        near = list(dict.fromkeys(layout.neighbours[i]))
        states = [n[k] + 2 * n[(k + 6) % 12] for k in near]
        total = orbitals[i].copy()
        for bond, j in enumerate(near):
            triples = layout.triples[i, bond, : len(near)]
            hidden = activation(params["hidden"][triples, states].sum(axis=0))
            eta = (
                params["linear"][triples, states[0] // 2, states].sum()
                + hidden @ params["readout"][layout.bonds[i, bond]]
            )
            total += eta * orbitals[j]
        return total

    x = setup.space.probes()[:4]
    expected = [
        np.exp(n @ params["jastrow"][layout.couplings] @ n / 2) * np.linalg.det([row(n, i) for i in np.flatnonzero(n)])
        for n in x
    ]
    np.testing.assert_allclose(psi_of(setup, variables, x), expected, rtol=1e-10)


@pytest.mark.slow
def test_the_kernel_is_the_module():
    """tests/manual/check_backflow.py has the other forms and types."""
    assert_kernel_is_module("stripes")


def test_a_closed_shell_has_every_symmetry_at_any_parameters():
    setup = setup_of('model = "tv", lattice = "honeycomb", size = 3, V = 1, particles = 7', "shells = 3")
    variables = setup.fresh_variables | {"params": roughened(setup.fresh_variables["params"], 0.2)}
    x = setup.space.probes()[0]
    group = setup.stage.hamiltonian.lattice.space_group()
    images = psi_of(setup, variables, x[group]) * reordering_signs(x, group)
    assert "orbitals" not in variables["params"] and len(group) == 108
    np.testing.assert_allclose(abs(images), abs(images[0]), rtol=1e-9)


@pytest.mark.parametrize("start", ["hartree_fock", "d_wave"])
def test_a_larger_network_starts_as_the_same_state(start):
    small = setup_of(LADDER, f'start = "{start}", channels = 2, shells = 1')
    large = setup_of(LADDER, f'start = "{start}", channels = 3, shells = 2, orbitals = "fixed"')
    variables, x = roughened(small.fresh_variables, 0.2), small.space.probes()
    grown = variables_from(small.stage, to_arrays(variables), large)
    np.testing.assert_allclose(psi_of(large, grown, x), psi_of(small, variables, x), rtol=1e-10)


def test_the_determinant_of_particles_and_holes_is_the_bcs_state():
    """(Σ f_ij c†_i↓ c†_j↑)ⁿ has the amplitudes det f[down, up], and the two forms of a start must agree on f."""
    setup = setup_of(LADDER.replace("U = 8", "U = -4"))
    variables = {"params": jax.tree.map(np.zeros_like, setup.fresh_variables["params"])}
    x, start = setup.space.probes(), start_of(setup.stage.hamiltonian, "hartree_fock", None)
    particles, holes = np.split(start.orbitals, 2)
    pairs = particles @ np.linalg.inv(holes)
    psi = psi_of(setup, setup.fresh_variables | variables, x)
    expected = np.array([np.linalg.det(pairs[np.ix_(n[:6] > 0, n[6:] > 0)]) for n in x])
    largest = abs(expected).argmax()
    np.testing.assert_allclose(psi / psi[largest], expected / expected[largest], atol=1e-8)
    np.testing.assert_allclose(-pairs, start.pairs(np.arange(6)[None], is_real=True), atol=0.02 * abs(pairs).max())


@pytest.mark.parametrize("stripes", [1, 2])
def test_stripes_hold_the_holes_and_reverse_the_antiferromagnet(stripes):
    hamiltonian = stage_of(CYLINDER, 'start = "stripes"').hamiltonian
    first, second = np.split(start_of(hamiltonian, "stripes", stripes).orbitals, 2)
    stagger = (-1.0) ** hamiltonian.lattice.cell_of_sites().sum(axis=1)
    moments = (stagger * (first * second).sum(axis=1)).reshape(8, 4).mean(axis=1)  # They lie along x.
    densities = (first**2 + second**2).sum(axis=1).reshape(8, 4).mean(axis=1)
    (walls,) = np.nonzero(moments[1:] * moments[:-1] < 0)
    assert len(walls) == stripes and densities.argmin() in {*walls, *(walls + 1)}


def test_an_order_follows_a_pinning_field():
    for field in (0.3, -0.3):
        pinned = f'{CYLINDER}, term = [{{ operators = "z", on = [[0]], coupling = {field} }}]'
        down, up = np.split(start_of(stage_of(pinned, "shells = 1").hamiltonian, "stripes", 1).orbitals, 2)
        assert field * (up[0] @ up[0] - down[0] @ down[0]) < -0.1


def test_a_search_tries_only_the_sector_of_the_order():
    """Short runs in all 20 sectors find this one lowest, by 0.3."""
    stage = stage_of(CYLINDER, 'start = "stripes", symmetry = "full"')
    assert [tuple(each) for each in candidates_of(stage)] == [((0, 2), "B2", 1)]


@pytest.mark.parametrize(
    ("system", "ansatz", "cause"),
    [
        ('model = "ising", lattice = "chain", size = 4, h = 1', "channels = 1", "does not suit"),
        ('model = "tv", lattice = "square", size = 4, V = 1, particles = 4', 'start = "stripes"', "both spins"),
        (LADDER, 'start = "d_wave", stripes = 1', "needs ansatz.start"),
        (LADDER, "stripes = 2", "at most 1"),
        (LADDER.replace("n_up = 2", "n_up = 3"), 'start = "d_wave"', "as many electrons"),
        (LADDER.replace("U = 8", "U = -8"), 'start = "stripes"', "repel"),
        (LADDER, 'start = "d_wave", symmetry = "full", spin_flip = 1', "no such projection"),
    ],
)
def test_refusals(system, ansatz, cause):
    with pytest.raises(InputError, match=cause):
        stage_of(system, ansatz)
