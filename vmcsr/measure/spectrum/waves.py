"""The wave vectors of a spectrum. Those that a symmetry joins share one eigenproblem, and all its samples."""

import numpy as np

from vmcsr.measure.geometry import Zone
from vmcsr.physics.lattices import Lattice


class Waves:
    """The blocks into which the `symmetries`, (G, n_sites), divide the states at the wave vectors of `lattice`.

    Attributes:
        translations: those symmetries that are shifts, (T, n_sites), with the identity first.
        rotations: one symmetry of each coset of the translations, (R, n_sites).
        characters: the phases of the translations in each block, (T, blocks). Block 0 has the wave vector 0.
        of_q: the block of each wave vector q of the zone, (len(q),).
        phases: exp(iq·r) on each site, after the rotation that leads q into its block, (len(q), n_sites).
    """

    def __init__(self, lattice: Lattice, symmetries: np.ndarray) -> None:
        known = {row.tobytes() for row in symmetries.astype(int)}
        self.translations = np.array([row for row in lattice.translations().astype(int) if row.tobytes() in known])
        images = self.translations[:, symmetries[:, 0]]
        moved_to_the_first = np.take_along_axis(self.translations[images.argmin(axis=0)], symmetries, axis=1)
        self.rotations = np.unique(moved_to_the_first, axis=0)

        zone = Zone(lattice)
        blocks: dict[bytes, int] = {}
        characters: list[np.ndarray] = []
        of_q, phases = [], []
        for wave in np.exp(1j * zone.q @ zone.points.T):
            rotated = wave[self.rotations]
            of_rotations = rotated[:, self.translations[:, 0]] / rotated[:, :1]
            turns = np.rint(np.angle(of_rotations) / (2 * np.pi) * len(self.translations)).astype(int)
            names = [row.tobytes() for row in turns % len(self.translations)]
            chosen = names.index(min(names))
            if names[chosen] not in blocks:
                blocks[names[chosen]] = len(characters)
                characters.append(of_rotations[chosen])
            of_q.append(blocks[names[chosen]])
            phases.append(rotated[chosen])
        self.characters, self.of_q, self.phases = np.transpose(characters), np.array(of_q), np.array(phases)

    @property
    def n_blocks(self) -> int:
        """The number of eigenproblems."""
        return self.characters.shape[1]
