"""Points with whole coordinates, which count as one where they differ by whole multiples of some axes."""

import numpy as np


class Torus:
    """The points with whole coordinates, modulo the rows of the integer matrix `axes`, (dimension, dimension).

    There are count = |det axes| different points.

    Attributes:
        points: those within the cell that the axes span, (count, dimension), in the order of their `fractions`.
        fractions: their coordinates along the axes, times count so that they are whole, (count, dimension).
    """

    def __init__(self, axes: np.ndarray) -> None:
        self._count = count = abs(round(np.linalg.det(axes)))
        self._inverse = np.rint(np.linalg.inv(axes) * count).astype(int)
        fractions = np.zeros((1, len(axes)), int)
        for step in self._inverse:  # Its multiples shift the points so far, until one is among them.
            multiples = np.arange(count + 1)[:, None] * step % count
            new = 1 + np.isin(self._names(multiples[1:]), self._names(fractions)).argmax()
            fractions = (fractions[:, None] + multiples[:new]).reshape(-1, len(axes)) % count
        self.fractions = fractions[np.argsort(self._names(fractions))]
        self.points = self.fractions @ axes // count

    def wrapped(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Wrap `points`, (..., dimension), round the torus.

        Returns:
            The index of each point's image in `self.points`, (...), and the multiple of each axis by which the point
            lies beyond that image, (..., dimension).
        """
        crossings, fractions = np.divmod(points @ self._inverse, self._count)
        return np.searchsorted(self._names(self.fractions), self._names(fractions)), crossings

    def _names(self, fractions: np.ndarray) -> np.ndarray:
        """Return a whole number for each row of `fractions`, which identifies the row and sorts like it."""
        return fractions @ self._count ** np.arange(fractions.shape[-1])[::-1]
