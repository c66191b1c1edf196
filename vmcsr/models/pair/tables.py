"""What the CPU kernel of a pair-product state reads: each image's matrices, relabelled and laid out in lanes."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from vmcsr.models.pair.form import Form, Matrices, Tied
from vmcsr.physics.symmetry import Symmetry, signs_of_permutations

# By the bits of a real number: the largest exponent that a factor may have, and the smallest pivot.
_REACH, _FLOOR = {32: 20.0, 64: 150.0}, {32: 1e-4, 64: 1e-8}


class Lanes(NamedTuple):
    """The images in groups. The last axis of each array is the lane, and the last group is padded."""

    sources: np.ndarray  # (groups, modes, lanes): the mode of the model that each mode of the configuration becomes
    rows: np.ndarray  # (groups, height, lanes): likewise, the lines of f, or of its transpose if it is swapped
    columns: np.ndarray  # (groups, width, lanes)
    is_swapped: np.ndarray  # (groups, 1, lanes): whether up and down change their parts
    is_flipped: np.ndarray  # (groups, 1, lanes): whether σ → −σ
    coefficients: np.ndarray  # (groups, lanes), with the sign of reordering spins


@functools.lru_cache(maxsize=16)
def in_groups(form: Form, images: Symmetry, lanes: int) -> Lanes:
    """Return the `images` of a state of this `form` in groups of so many `lanes`."""
    count, n = len(images.signs), form.n_sites
    chosen = np.minimum(np.arange(-(-count // lanes) * lanes), count - 1)
    sources, is_flipped = np.argsort(images.permutations)[chosen], images.signs[chosen] < 0
    blocks = sources[:, :n] % n, (sources[:, n:] if form.fermions else sources) % n
    rows, columns = (
        np.hstack([block, np.tile(np.arange(block.shape[1], size), (len(chosen), 1))])
        for block, size in zip(blocks, form.shape, strict=True)
    )
    coefficients = images.coefficients * (1 if form.fermions else signs_of_permutations(images.permutations))
    arrays = sources, rows, columns, is_flipped | (sources[:, 0] >= n), is_flipped
    by_lane = [
        np.ascontiguousarray(a.reshape(len(chosen) // lanes, lanes, -1).swapaxes(1, 2), np.int32) for a in arrays
    ]
    return Lanes._make([*by_lane, np.pad(coefficients, (0, len(chosen) - count)).reshape(-1, lanes)])


def tabulate(
    cpu: ModuleType, form: Form, images: Symmetry, matrices: Matrices, dtype: np.dtype
) -> tuple[Any, ...] | None:
    """Return the tables of the kernel `cpu`, the unit of f in them, and the logarithm of the factor they leave out.

    They are of the state with this `form` and these `matrices`, summed over `images`. The result is None if the numbers
    are out of the range of `dtype`.
    """
    modes, bits, width = form.n_modes, np.finfo(dtype).bits, cpu.lanes_of(dtype)
    lanes, pairs = in_groups(form, images, width), matrices.pairs
    weights = np.zeros((modes, 0)) if matrices.weights is None else matrices.weights
    hidden = weights.shape[1]
    bias = np.zeros(hidden) + (0 if matrices.bias is None else matrices.bias)
    couplings = np.zeros((modes, modes)) if matrices.couplings is None else matrices.couplings
    angles = abs(bias.real) + abs(weights.real).sum(axis=0)
    fields = abs(weights.real.sum(axis=1)) + abs(couplings.real).sum(axis=1)
    unit = np.linalg.norm(pairs) / len(pairs) ** 0.5
    if not (2 * np.max(np.append(angles, fields)) < _REACH[bits] and 0 < unit < np.inf):
        return None

    def laid_out(source: np.ndarray, *index: np.ndarray) -> np.ndarray:
        found = source.astype(dtype)[index]
        vectors = cpu.vectors(found[0].size // width, dtype, width, len(found))
        vectors[:] = (cpu.in_lanes(found, width) if dtype.kind == "c" else found).reshape(vectors.shape)
        return vectors

    signed = np.array([weights, -weights])
    both = np.exp(np.dstack([4 * signed, 4 * np.array([couplings] * 2), -4 * signed.sum(axis=2)]))
    origin = np.exp(2 * np.hstack([bias - signed.sum(axis=1), -signed.sum(axis=2) - couplings.sum(axis=1)]))
    constants = signed.sum(axis=(1, 2)) + couplings.sum() / 2 - bias.sum() - hidden * np.log(2)
    own = np.broadcast_to(np.arange(hidden + modes + 1)[:, None], (len(lanes.rows), hidden + modes + 1, width)).copy()
    own[:, hidden:-1] = hidden + lanes.sources
    either = np.array([pairs, -pairs.T if form.is_balanced else pairs]) / unit
    reference = constants[np.unique(lanes.is_flipped)].real.max()
    coefficients = lanes.coefficients * np.exp(constants[lanes.is_flipped[:, 0]] - reference)
    tables = cpu.Tables(
        laid_out(either, lanes.is_swapped[:, None], lanes.rows[:, :, None], lanes.columns[:, None]),
        laid_out(both, lanes.is_flipped[:, None], lanes.sources[:, :, None], own[:, None]),
        laid_out(origin, lanes.is_flipped, own[:, :-1]),
        coefficients.astype(np.result_type(dtype, np.float64)),
        *(form.n_sites, modes, hidden, *form.shape, form.n_pairs, not form.fermions, _FLOOR[bits]),
    )
    return tables, unit, reference + form.n_pairs * np.log(unit)


@functools.lru_cache(maxsize=16)
def ties_of(cpu: ModuleType, form: Form, images: Symmetry, dtype: np.dtype) -> Any:
    """Return the `Ties` by which the kernel `cpu` adds up derivatives in `dtype`, for f in units of 1.

    They are those of a state of this `form` that is summed over `images`.
    """
    lanes, (height, width), modes = in_groups(form, images, cpu.lanes_of(dtype)), form.shape, form.n_modes
    sizes = [tied.behind.max() + 1 if tied else 0 for tied in form.ties]
    bias, couplings, weights, pairs = (
        tied and Tied(tied.behind + start, tied.factors)
        for tied, start in zip(form.ties, np.cumsum([0, *sizes]), strict=False)
    )
    hidden = weights.behind.shape[1] if weights else 0
    index, factors = (np.zeros((modes + 1, hidden + modes), kind) for kind in (np.int32, float))
    blocks = (bias, np.s_[-1, :hidden], 1), (weights, np.s_[:-1, :hidden], 1), (couplings, np.s_[:-1, hidden:], 0.5)
    for tied, place, factor in blocks:
        if tied:
            index[place], factors[place] = tied.behind, factor * tied.factors
    used = None if weights or couplings else 0
    rows, columns = (
        np.where(lanes.is_swapped, 1, width) * lanes.rows,
        np.where(lanes.is_swapped, height, 1) * lanes.columns,
    )
    signs = 1 - 2 * np.hstack([lanes.is_swapped, lanes.is_flipped])
    return cpu.Ties(
        *(np.ascontiguousarray(a.swapaxes(1, 2), np.int32) for a in (rows, columns, np.argsort(lanes.sources, axis=1))),
        np.ascontiguousarray(signs.swapaxes(1, 2), np.finfo(dtype).dtype),
        np.append(pairs.behind, index[:used]).astype(np.int32),
        np.append(pairs.factors, factors[:used]).astype(float),
    )
