"""What the CPU kernel of a pair-product state reads: each image's matrices, relabelled and laid out in lanes."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from vmcsr.models.occupation_kernel import SMALLEST_PIVOT, Tabulated
from vmcsr.models.pair.form import Form, Matrices, Tied
from vmcsr.models.pair.free_form import AnyForm
from vmcsr.models.pair.skew import Skew
from vmcsr.physics.symmetry import Symmetry, signs_of_permutations

_REACH = {32: 20.0, 64: 150.0}  # the largest exponent that a factor may have, by the bits of a real number


class Lanes(NamedTuple):
    """The terms of ψ in groups. The last axis of each array is the lane, and the last group is padded."""

    sources: np.ndarray  # (groups, modes, lanes): the mode of the model that each mode of the configuration becomes
    is_flipped: np.ndarray  # (groups, 1, lanes): whether σ → −σ
    rows: np.ndarray  # (groups, height, lanes): where each row of the term's matrix begins in the flattened f
    columns: np.ndarray  # (groups, width, lanes): how far from that beginning each column lies
    row_factors: np.ndarray  # (groups, height, lanes)
    column_factors: np.ndarray  # (groups, width, lanes)
    coefficients: np.ndarray  # (groups, lanes), with the sign of reordering spins


@functools.lru_cache(maxsize=16)
def in_groups(form: AnyForm, images: Symmetry, lanes: int) -> Lanes:
    """Return the terms of a state of this `form`, summed over `images`, in groups of so many `lanes`."""
    sources, is_flipped = np.argsort(images.permutations), images.signs[:, None] < 0
    coefficients = images.coefficients * (1 if form.fermions else signs_of_permutations(images.permutations))
    if form.skew is None:
        assert isinstance(form, Form)
        lines = _lines_of_determinants(form, sources, is_flipped)
    else:
        lines = _lines_of_pfaffians(form, form.skew, sources, is_flipped)
        each_image = np.tile(np.arange(len(images)), len(form.skew.weights))
        sources, is_flipped = sources[each_image], is_flipped[each_image]
        coefficients = np.outer(form.skew.weights, coefficients).ravel()
    sources = np.hstack([sources, np.tile(np.arange(sources.shape[1], form.n_modes), (len(sources), 1))])

    count = len(coefficients)
    chosen = np.minimum(np.arange(-(-count // lanes) * lanes), count - 1).reshape(-1, lanes)
    by_lane = [array[chosen].swapaxes(1, 2) for array in (sources, is_flipped.astype(int), *lines)]
    return Lanes._make([*by_lane, np.pad(coefficients, (0, chosen.size - count)).reshape(-1, lanes)])


def _lines_of_determinants(form: Form, sources: np.ndarray, is_flipped: np.ndarray) -> list[np.ndarray]:
    """Return the rows, the columns and their factors of each image. If up and down swap, its matrix is −fᵀ."""
    n, (height, width) = form.n_sites, form.shape
    blocks = sources[:, :n] % n, (sources[:, n:] if form.fermions else sources) % n
    rows, columns = (
        np.hstack([block, np.tile(np.arange(block.shape[1], size), (len(block), 1))])
        for block, size in zip(blocks, form.shape, strict=True)
    )
    is_swapped = is_flipped | (sources[:, :1] >= n)
    factors = np.where(is_swapped, -1.0, np.ones(rows.shape)), np.ones(columns.shape)
    return [np.where(is_swapped, 1, width) * rows, np.where(is_swapped, height, 1) * columns, *factors]


def _lines_of_pfaffians(form: AnyForm, skew: Skew, sources: np.ndarray, is_flipped: np.ndarray) -> list[np.ndarray]:
    """Return the rows, the columns and their factors of each image, for one term of `skew` after another."""
    if not form.fermions:
        sources = (2 * sources[:, :, None] + (np.arange(2) ^ is_flipped[:, None])).reshape(len(sources), -1)
    modes = np.hstack([sources, np.tile(np.arange(sources.shape[1], len(skew.rows)), (len(sources), 1))])
    places = (np.tile(each[modes], (len(skew.weights), 1)) for each in (skew.rows * form.shape[1], skew.columns))
    return [*places, *(np.concatenate(each[:, modes]) for each in (skew.row_factors, skew.column_factors))]


def tabulate(cpu: ModuleType, form: AnyForm, images: Symmetry, matrices: Matrices, dtype: np.dtype) -> Tabulated | None:
    """Return the tables of the kernel `cpu` for the state with this `form` and these `matrices`, summed over `images`.

    The result is None if the numbers are out of the range of `dtype`.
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

    def laid_out(found: np.ndarray) -> np.ndarray:
        vectors = cpu.vectors(found[0].size // width, dtype, width, len(found))
        vectors[:] = (cpu.in_lanes(found, width) if dtype.kind == "c" else found).reshape(vectors.shape)
        return vectors

    signed = np.array([weights, -weights])
    both = np.exp(np.dstack([4 * signed, 4 * np.array([couplings] * 2), -4 * signed.sum(axis=2)]))
    origin = np.exp(2 * np.hstack([bias - signed.sum(axis=1), -signed.sum(axis=2) - couplings.sum(axis=1)]))
    constants = signed.sum(axis=(1, 2)) + couplings.sum() / 2 - bias.sum() - hidden * np.log(2)
    own = np.broadcast_to(np.arange(hidden + modes + 1)[:, None], (len(lanes.rows), hidden + modes + 1, width)).copy()
    own[:, hidden:-1] = hidden + lanes.sources
    terms = (pairs / unit).astype(dtype).ravel()[lanes.rows[:, :, None] + lanes.columns[:, None]]
    terms *= lanes.row_factors[:, :, None].astype(terms.real.dtype)
    if form.skew:
        terms *= lanes.column_factors[:, None].astype(terms.real.dtype)
        terms = terms - terms.swapaxes(1, 2)
    order = form.skew.order if form.skew else form.n_pairs
    reference = constants[np.unique(lanes.is_flipped)].real.max()
    coefficients = lanes.coefficients * np.exp(constants[lanes.is_flipped[:, 0]] - reference)
    tables = cpu.Tables(
        laid_out(terms),
        laid_out(both.astype(dtype)[lanes.is_flipped[:, None], lanes.sources[:, :, None], own[:, None]]),
        laid_out(origin.astype(dtype)[lanes.is_flipped, own[:, :-1]]),
        coefficients.astype(np.result_type(dtype, np.float64)),
        *(form.n_sites, modes, hidden, *terms.shape[1:3], order, form.n_first),
        *(not form.fermions, form.skew is not None, SMALLEST_PIVOT[bits]),
    )
    return Tabulated(tables, float(unit), reference + form.n_pairs * np.log(unit))


@functools.lru_cache(maxsize=16)
def ties_of(cpu: ModuleType, form: AnyForm, images: Symmetry, dtype: np.dtype) -> Any:
    """Return the `Ties` by which the kernel `cpu` adds up derivatives in `dtype`, for f in units of 1.

    They are those of a state of this `form` that is summed over `images`.
    """
    lanes, modes = in_groups(form, images, cpu.lanes_of(dtype)), form.n_modes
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
    real = np.finfo(dtype).dtype
    return cpu.Ties(
        *(
            _by_lane(each, np.dtype(np.int32))
            for each in (lanes.rows, lanes.columns, np.argsort(lanes.sources, axis=1))
        ),
        *(_by_lane(each, real) for each in (lanes.row_factors, lanes.column_factors)),
        np.array(1 - 2 * lanes.is_flipped[:, 0], real, order="C"),
        pairs.behind.size,
        np.append(pairs.behind, index[:used]).astype(np.int32),
        np.append(pairs.factors, factors[:used]).astype(float),
    )


def _by_lane(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return `array`, (groups, n, lanes), as (groups, lanes, n) in this `dtype`."""
    return np.array(array.swapaxes(1, 2), dtype, order="C")
