"""The pair amplitudes f of free fermions, from which a pair-product state starts. They are found in NumPy alone."""

import functools
from collections.abc import Sequence

import numpy as np

from vmcsr.models.constant import Constant
from vmcsr.models.pair.form import orbits
from vmcsr.physics.lattices import Lattice

_STRONG = 0.6  # Spinons hop on the bonds with at least this fraction of the largest exchange.
_MOST_WORK = 3e8  # of a search for fluxes, in sites³
_RESTARTS = 6
_TRIPLETS = 0.15  # relative to the singlets, for each unit by which the moments of two sites differ


def free_pairs(hopping: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """Return the matrix f whose determinants give the ground state of free fermions, which fill the lowest levels.

    With as many fermions of each spin, the levels of a shell that is partly filled all get half the weight, which keeps
    any symmetry.

    Args:
        hopping: the Hamiltonian of one fermion, (n_sites, n_sites).
        counts: the number of fermions of each spin, or a single number for spinless ones.

    Returns:
        f in the shape `Form.shape`. That is (n_sites, n_sites), with one more row or column for each unpaired fermion.
        Spinless fermions get their occupied orbitals, (n_sites, count).
    """
    levels, orbitals = np.linalg.eigh(hopping)
    if len(counts) == 1:
        return orbitals[:, : counts[0]]
    paired, most = sorted(counts)
    if paired < most:
        pairs = orbitals[:, :paired] @ orbitals[:, :paired].T
        others = orbitals[:, paired:most]
        return np.hstack([pairs, others]) if counts[0] == most else np.vstack([pairs, others.T])
    shell = abs(levels - levels[paired - 1]) <= 1e-8 * abs(levels).max()
    weights = np.where(shell, 0.5 if shell[paired:].any() else 1, levels < levels[paired - 1])
    return orbitals * weights @ orbitals.T


def with_triplets(pairs: np.ndarray, exchange: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the amplitudes `pairs` with a weak magnetic order, so that the state has a part with each low total spin.

    The order is the one that the antiferromagnetic `exchange`, (n_sites, n_sites), favours among those that repeat
    under the `shifts`, (G, n_sites), plus an irregular one.
    """
    n_sites = len(exchange)
    averaging = np.zeros((n_sites, n_sites))
    averaging[np.arange(n_sites), shifts] = 1 / len(shifts)
    irregular = averaging @ np.random.default_rng(0).normal(size=n_sites)
    levels, orders = np.linalg.eigh(averaging @ exchange @ averaging)
    lowest = orders[:, np.isclose(levels, levels[0])]
    favoured = lowest @ lowest.T @ irregular
    moments = favoured / (favoured.std() or 1) + 0.3 * irregular / (irregular.std() or 1)
    factors = np.ones(pairs.shape)
    factors[:n_sites, :n_sites] += _TRIPLETS * np.subtract.outer(moments, moments)
    return pairs * factors


def boundary_signs(lattice: Lattice, translations: np.ndarray, antiperiodic: Sequence[bool]) -> np.ndarray:
    """Return the sign that each translation gives each site: −1 across an odd number of antiperiodic boundaries.

    Args:
        lattice: the lattice of the sites.
        translations: the image of each site under each translation, (G, n_sites).
        antiperiodic: for each axis, whether its boundary is antiperiodic.

    Returns:
        The signs, (G, n_sites). Crossings are counted relative to site 0, whose sign is always +1.
    """
    positions = lattice.positions()
    moved = positions[translations] - positions
    crossings = np.rint((moved - moved[:, :1]) @ np.linalg.inv(lattice.axes))
    return 1 - 2 * (crossings @ np.array(antiperiodic, float) % 2)


def lowest_fluxes(
    exchange: np.ndarray, counts: Sequence[int], translations: np.ndarray, signs: np.ndarray
) -> tuple[float, np.ndarray]:
    """Search for the signs of the spinons' hopping that give the lowest energy, by descent from random starts.

    The signs repeat under the translations. This gives the flux π on the square lattice, and the Dirac state on the
    triangular one.

    Args:
        exchange: the exchange coupling of each pair of sites, (n_sites, n_sites). Spinons hop on the strong bonds, with
            the size of their exchange.
        counts: the number of spinons of each spin.
        translations: the image of each site under each translation, (G, n_sites).
        signs: the `boundary_signs` of those translations, (G, n_sites).

    Returns:
        The lowest energy that was found, in units of the largest exchange, and its hopping, (n_sites, n_sites).
    """
    return _lowest_fluxes(tuple(counts), *map(Constant.of, (exchange, translations, signs)))


@functools.lru_cache(maxsize=16)
def _lowest_fluxes(counts: tuple[int, ...], *arrays: Constant) -> tuple[float, np.ndarray]:
    """Do the search of `lowest_fluxes`, whose three `arrays` come as constants so that the result can be cached."""
    exchange, translations, signs = map(np.asarray, arrays)
    sizes = abs(exchange) * (1 - np.eye(len(exchange)))
    tied = orbits(sizes > _STRONG * sizes.max(), zip(translations, signs, strict=True), is_symmetric=True)
    random = np.random.default_rng(0)
    count = tied.behind.max() + 1  # the number of independent signs
    allowed = _MOST_WORK / len(sizes) ** 3 + 30  # the number of diagonalisations that are left

    def energy_of(hops: np.ndarray) -> float:
        nonlocal allowed
        allowed -= 1
        levels = np.linalg.eigvalsh(sizes * tied.of(hops))
        return round(sum(levels[:n].sum() for n in counts) / (sizes.max() or 1), 6)  # Rounding must not decide.

    found: list[tuple[float, np.ndarray]] = []
    while len(found) < _RESTARTS and allowed > 0:
        hops = random.choice([-1, 1], count)
        energy = energy_of(hops)
        hop = 0  # the sign to reverse next
        tried = 0  # the reversals since the energy last fell
        while tried < count and allowed > 0:
            other = np.where(np.arange(count) == hop, -hops, hops)
            hop = (hop + 1) % count
            tried += 1
            other_energy = energy_of(other)
            if other_energy < energy:
                energy, hops = other_energy, other
                tried = 0
        found.append((energy, sizes * tied.of(hops)))
    return min(found, key=lambda each: each[0])
