"""An array over the sites, as a map of the lattice and as a profile along its longest axis. Stripes show in both."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection

from vmcsr.cli.study.observed import Array
from vmcsr.physics.lattices import Lattice, neel_signs

_DIAMETER = 0.8  # of a site, in units of the shortest bond


class Shown(NamedTuple):
    """The values that are drawn for an array over the sites.

    Attributes:
        mean: (sites,), with NaN for the site that a correlation starts from, whose large value would hide the others.
        error: (sites,), their error bars.
        is_staggered: whether they have the sign of their sublattice, so that an antiferromagnet looks uniform.
        is_near: (sites,), which are that site or its first neighbours. Their colours may lie beyond the scale.
    """

    mean: np.ndarray
    error: np.ndarray
    is_staggered: bool
    is_near: np.ndarray


def shown_of(name: str, array: Array, lattice: Lattice) -> Shown:
    """Return what is drawn for the `array` that has this `name`. Spins on a bipartite `lattice` are staggered."""
    is_of_spins = "correlations" in name.split(".") and "densities" not in name.split(".")
    signs = neel_signs(lattice) if is_of_spins else None
    mean = array.mean * (1 if signs is None else signs * signs[array.origin or 0])
    is_near = np.zeros(len(mean), bool)
    if array.origin is not None:
        mean[array.origin] = np.nan
        bonds = lattice.links(1).sites
        is_near[bonds[(bonds == array.origin).any(axis=1)]] = True
        if is_near.all():  # The lattice is so small that the neighbours must set the scale.
            is_near = np.isnan(mean)
    return Shown(mean, array.error, signs is not None, is_near)


def draw_sites(panel: Axes, shown: Shown, lattice: Lattice, limits: tuple[float, float]) -> EllipseCollection:
    """Draw the values `shown` as coloured discs on the sites of a plane `lattice`, and return them for a colour bar.

    `limits` are the ends of the scale of all maps of the quantity. The longer side of the map is horizontal.
    """
    points = lattice.positions() @ lattice.basis
    order = [1, 0] if np.ptp(points[:, 1]) > np.ptp(points[:, 0]) + 1e-6 else [0, 1]
    points, links = points[:, order], lattice.links(1)
    spacing = np.linalg.norm(links.vectors, axis=1).min()
    bonds = points[links.sites[~links.crossings.any(axis=1)]]
    panel.add_collection(LineCollection(list(bonds), colors="0.75", linewidths=0.6, zorder=1))

    has_both_signs = limits[0] < 0 < limits[1]
    reach = max(map(abs, limits))
    size = _DIAMETER * spacing
    discs = EllipseCollection(size, size, 0, units="xy", offsets=points, offset_transform=panel.transData, zorder=2)
    discs.set(array=shown.mean, edgecolor="0.3", linewidth=0.4, cmap="RdBu_r" if has_both_signs else "viridis")
    discs.set_clim(*((-reach, reach) if has_both_signs else limits))
    panel.add_collection(discs)
    panel.plot(*points[np.isnan(shown.mean)].T, "k*", markersize=7, zorder=3)
    (left, bottom), (right, top) = points.min(axis=0) - 0.6 * spacing, points.max(axis=0) + 0.6 * spacing
    xlabel, ylabel = (("$x$", "$y$")[axis] for axis in order)
    panel.set(xlim=(left, right), ylim=(bottom, top), xlabel=xlabel, ylabel=ylabel, aspect="equal")
    panel.tick_params(direction="out", top=False, right=False)
    return discs


def profile_of(shown: Shown, lattice: Lattice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the places along the longest axis of `lattice`, in cells, and the mean and the error of `shown` at each.

    The sites of one slice are often copies of each other under a symmetry, so their errors do not average out.
    """
    counts = ~np.isnan(shown.mean)
    places, which = np.unique(lattice.positions()[counts, lattice.longest_axis()].round(6), return_inverse=True)
    mean, error = (np.bincount(which, each[counts]) / np.bincount(which) for each in (shown.mean, shown.error))
    return places, mean, error
