"""An array over the zone of a lattice in two or three dimensions, as a map with a tile for each wave vector."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from vmcsr.cli.study import zone
from vmcsr.cli.study.observed import Array
from vmcsr.physics.lattices import Lattice

_MARGIN = 1.12


class Plane(NamedTuple):
    """A plane through reciprocal space, which one map shows.

    Attributes:
        axes: Two orthonormal rows that span it, (2, dimension).
        labels: The labels of the horizontal and the vertical axis.
        scale: The length of a step that adds 1 to the first label's quantity.
    """

    axes: np.ndarray
    labels: tuple[str, str]
    scale: float = 1.0


def planes(lattice: Lattice) -> list[Plane]:
    """Return the planes to draw for `lattice`.

    In two dimensions there is only one. In three they are (h, k, 0) and (h, h, l), as in neutron scattering.
    """
    if lattice.dimension == 2:
        return [Plane(np.eye(2), (r"$q_x/\pi$", r"$q_y/\pi$"))]
    diagonal = np.array([[0.5**0.5, 0.5**0.5, 0], [0, 0, 1]])
    return [
        Plane(np.eye(2, 3), (r"$q_x/\pi$, at $q_z = 0$", r"$q_y/\pi$")),
        Plane(diagonal, (r"$q_x/\pi = q_y/\pi$", r"$q_z/\pi$"), 2**0.5),
    ]


def draw_map(panel: Axes, array: Array, lattice: Lattice, plane: Plane, limits: tuple[float, float]) -> PolyCollection:
    """Draw an array over the zone, with the first zone outlined and the extended one dashed.

    Args:
        panel: The axes to draw on.
        array: The values, with their wave vectors.
        lattice: The lattice of the run that measured them.
        plane: The plane of reciprocal space to show.
        limits: The values at the two ends of the scale of colours.

    Returns:
        The coloured tiles, which a colour bar needs.
    """
    assert array.q is not None
    first, extended = (zone.cell_around_zero(each(lattice), plane.axes) for each in (zone.reciprocals, zone.periods))
    reach = _MARGIN * abs(extended).max(axis=0)
    origin = array.q[0]  # A twist shifts it from 0.

    def in_plane(points: np.ndarray) -> np.ndarray:
        apart = points - origin
        return points[abs(apart - apart @ plane.axes.T @ plane.axes).max(axis=1) < 1e-6]

    points = in_plane(zone.grid(lattice, origin, 2 * float(np.linalg.norm(reach))))
    # Round an uneven cluster's wave vectors few lie in the plane. Those of one cell bound the tile in any case.
    tile = zone.cell_around_zero(np.vstack([points - origin, zone.reciprocals(lattice)]) @ plane.axes.T, np.eye(2))
    points = points[(abs(points @ plane.axes.T) < reach + abs(tile).max(axis=0)).all(axis=1)]
    found = zone.find_points(points, array.q, lattice)
    unit = np.pi * np.array([plane.scale, 1])
    corners = ((points[found >= 0] @ plane.axes.T)[:, None] + tile) / unit
    tiles = PolyCollection(list(corners), array=array.mean[found[found >= 0]], clim=limits, cmap="viridis")
    tiles.set(edgecolor="face", linewidth=0.3)
    panel.add_collection(tiles)
    for outline, style in ((extended, "--"), (first, "-")):
        panel.fill(*(outline / unit).T, fill=False, edgecolor="black", linewidth=1.8, alpha=0.35, linestyle="-")
        panel.fill(*(outline / unit).T, fill=False, edgecolor="white", linewidth=1.0, linestyle=style)
    width, height = reach / unit
    xlabel, ylabel = plane.labels
    panel.set(xlim=(-width, width), ylim=(-height, height), xlabel=xlabel, ylabel=ylabel, aspect=1 / plane.scale)
    panel.tick_params(direction="out", top=False, right=False)
    return tiles
