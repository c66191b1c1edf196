"""A path through the zone of a lattice, and the wave vectors of a cluster that lie nearest to it."""

from typing import NamedTuple

import numpy as np

from vmcsr.cli.study import maps, zone
from vmcsr.cli.study.symbols import angle
from vmcsr.physics.lattices import Lattice

_POINTS = 2000  # along the path, each of which takes its nearest wave vector


class ZonePath(NamedTuple):
    """A path through the zone, cut into a stretch for each wave vector that is nearest to a part of it.

    Attributes:
        edges: the length of the path up to each end of a stretch, (stretches + 1,).
        places: the same up to where each stretch comes nearest to its wave vector, (stretches,).
        q: the Cartesian wave vector of each stretch, (stretches, dimension).
        entries: where each of those is among the wave vectors of a result, (stretches,).
        ticks: the label of each marked point of the path, by the length up to it.
    """

    edges: np.ndarray
    places: np.ndarray
    q: np.ndarray
    entries: np.ndarray
    ticks: dict[float, str]


def path_through(lattice: Lattice, known: np.ndarray) -> ZonePath:
    """Return the path through the extended zone of `lattice`, for a result with the wave vectors `known`."""
    corners = _corners(lattice)
    lengths = np.append(0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1)))
    along = np.linspace(0, lengths[-1], _POINTS)
    points = np.column_stack([np.interp(along, lengths, column) for column in corners.T])
    allowed = zone.grid(lattice, known[0], 1.5 * np.linalg.norm(corners, axis=1).max())
    entries = zone.find_points(allowed, known, lattice)
    allowed, entries = allowed[entries >= 0], entries[entries >= 0]

    distances = np.linalg.norm(points[:, None] - allowed, axis=-1).round(9)
    nearest = distances.argmin(axis=1)
    stretches = [each for each in np.split(np.arange(_POINTS), np.flatnonzero(np.diff(nearest)) + 1) if len(each) > 2]
    chosen = nearest[[each[0] for each in stretches]]
    places = along[[each[distances[each, own].argmin()] for each, own in zip(stretches, chosen, strict=True)]]
    edges = np.append(0, [*along[[each[0] for each in stretches[1:]]], lengths[-1]])
    return ZonePath(
        edges, places, allowed[chosen], entries[chosen], dict(zip(lengths, map(label_of, corners), strict=True))
    )


def label_of(q: np.ndarray) -> str:
    """Return the wave vector `q` as a label, in multiples of π where those are simple."""
    components = ",".join(angle(0.0 if abs(each) < 1e-9 else each) for each in q)
    return f"$({components})$" if len(q) > 1 else f"${components}$"


def _corners(lattice: Lattice) -> np.ndarray:
    """Return the marked points of the path, (points, dimension).

    A chain's path is one period. In a plane it goes from 0 to the middle of an edge of the zone, to a corner, and back.
    In three dimensions it goes on from there, to a corner in the plane (h, h, l).
    """
    periods = zone.periods(lattice)
    if lattice.dimension == 1:
        return np.linspace(0, periods[periods > 1e-9].min(), 5)[:, None]
    first, *others = (zone.cell_around_zero(periods, plane.axes) @ plane.axes for plane in maps.planes(lattice))
    towards = np.array([1, 0.1, 0.01])[: lattice.dimension]
    corner = np.argmax(first @ towards)
    middles = (first[corner] + first[[corner - 1, (corner + 1) % len(first)]]) / 2
    zero = np.zeros(lattice.dimension)
    further = [outline[np.argmax(outline @ towards)] for outline in others]
    return np.array([zero, middles[np.argmax(middles @ towards)], first[corner], zero, *further])
