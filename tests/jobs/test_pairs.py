"""What kind = "auto" makes of pair products, and the sectors that their ties allow. None of these jobs is run."""

import numpy as np
import pytest

from vmcsr.errors import InputError
from vmcsr.models.pair.mean_field import free_pairs

SPINS, ELECTRONS = 'model = "heisenberg", lattice =', 'model = "hubbard", U = 4, lattice = "square", size ='


@pytest.mark.parametrize(
    ("system", "symmetries", "cell", "dtype"),
    [
        (f'{SPINS} "kagome", size = [2, 3]', ["full", "full"], None, "complex128"),
        (f'{SPINS} "triangular", size = 6', ["translation", "full"], None, "float64"),
        (f'{SPINS} "square", size = 8, J2 = 0.5', ["translation", "full"], [2], "float64"),
        (f'{SPINS} "triangular", size = 9, total_sz = 0.5', ["translation", "translation"], None, "float64"),
        (f'{SPINS} "triangular", size = [6, 5], periodic = false', ["full", "full"], None, "float64"),
        (f"{ELECTRONS} 8, n_up = 25, n_down = 25", ["translation", "full"], [2], "float64"),
    ],
)
def test_auto_takes_the_symmetries_that_it_can_afford(plan_from, system, symmetries, cell, dtype):
    first, last = stages = plan_from(f"system = {{ {system} }}").stages
    assert [stage.ansatz.symmetry for stage in stages] == symmetries and first.searches
    assert (last.tables()["ansatz"]["cell"], last.ansatz.dtype) == (cell, dtype)
    assert first.optimizer.heat == 0 and last.optimizer.blur == "auto" and not last.hamiltonian.uses_120()


@pytest.mark.parametrize("keys", ["cell = 2, wave_vector = [1, 0]", 'pairs = "singlet", spin_flip = -1'])
def test_a_sector_against_the_ties_is_refused(job_from, keys):
    job = job_from(
        f'system = {{ {SPINS} "square", size = 4 }}\nansatz = {{ kind = "pair", symmetry = "full", {keys} }}'
    )
    with pytest.raises(InputError, match=r"leaves nothing.*remove those keys"):
        job.ansatz.module(job.hamiltonian, job.sector)


@pytest.mark.parametrize("counts", [(2, 2), (3, 1), (1, 3)])
def test_fermions_start_as_their_fermi_sea(counts):
    random = np.random.default_rng(0)
    hopping = (hopping := random.normal(size=(6, 6))) + hopping.T
    pairs, orbitals, ratios = free_pairs(hopping, counts), np.linalg.eigh(hopping)[1], []
    for _ in range(4):
        sites = [np.sort(random.permutation(6)[:count]) for count in counts]
        rows, columns = (np.append(used, np.arange(6, size)) for used, size in zip(sites, pairs.shape, strict=True))
        slater = np.prod([np.linalg.det(orbitals[used, : len(used)]) for used in sites])
        ratios.append(np.linalg.det(pairs[np.ix_(rows, columns)]) / slater)
    np.testing.assert_allclose(ratios, np.sign(ratios[0]))
