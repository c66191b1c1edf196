"""The rotations and reflections of a lattice that keep a wave vector, and their irreducible representations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vmcsr.physics.irreps import irreps
from vmcsr.physics.lattices import Lattice


class Irrep(NamedTuple):
    """Some point symmetries, and the factors that they give to a state of the representation."""

    permutations: np.ndarray
    characters: np.ndarray
    is_degenerate: bool


def little_group_irreps(lattice: Lattice, k: Sequence[int], keeps: Callable) -> dict[str, Irrep]:
    """Return, by name, the irreps of the symmetries of `lattice` that keep the wave vector `k` and pass `keeps`.

    `keeps` says for each of some permutations whether it may be used. The operation r → r R + τ has the character
    exp(−i q·τ) χ(R), where q is the momentum of `k`. That is a representation if the operations have a common centre,
    or q lies inside the zone. The centre is the origin or else a site. Where neither will do, as with glides at the
    edge of the zone, there are no names.
    """
    rotations, shifts, images = lattice.point_operations
    kept, steps = lattice.keeps_boundaries(), lattice.unit_shifts()
    kept &= np.isclose(lattice.wave(k, steps @ rotations), lattice.wave(k, steps)).all(axis=1) & keeps(images)
    rotations, shifts, images = rotations[kept], shifts[kept], images[kept]
    for centre in (np.zeros(lattice.dimension), *lattice.cell.offsets):
        # Such a shift is a fraction of a cell with a small denominator, and the cell is given with few digits.
        moved = np.rint(24 * (shifts + centre @ rotations - centre)) / 24
        phases = lattice.translation_characters(k, moved)
        if np.allclose(lattice.translation_characters(k, moved @ rotations), phases):
            named = irreps((np.linalg.inv(lattice.basis) @ rotations @ lattice.basis).mT)
            return {name: Irrep(images[c != 0], (phases * c)[c != 0], not c.all()) for name, c in named.items()}
    return {}
