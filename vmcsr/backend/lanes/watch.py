"""Compare a lane program with XLA: thoroughly before its first use, and in spot checks as its parameters change.

The user's own parameters may hide a fault. A layer that starts at 0 hides all that comes before it, and a huge one
saturates what comes after. So the first comparison is also made at random parameters of ordinary size.
"""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from vmcsr.parallel.leaves import is_key
from vmcsr.pytrees import PyTree, Variables

Result = TypeVar("Result")

# A spot check is due after so many uses at the latest.
USES_BETWEEN_CHECKS = 16
# It is due at once if an entry has moved by this share of its array's largest entry, plus this distance.
_SHARE, _DISTANCE = 0.1, 0.02
# A noisy optimisation moves that far in every step. So these extra checks draw on an allowance, which starts full
# and regains one in `USES_BETWEEN_CHECKS` uses. A move that is so many times as far is checked in any case.
_ALLOWANCE, _FAR = 8.0, 8.0
# A difference counts as rounding if XLA's own result moves by a tenth as much when the parameters are nudged.
_NUDGES, _ROUNDINGS_IN_A_NUDGE, _MARGIN = 4, 30, 10


class Watch:
    """The schedule of one program's comparisons. It counts and measures distances, and never reads a clock.

    Args:
        may_wander: whether the model can be run at parameters that have nothing to do with the user's. One with a
            `while` loop might never end there.
    """

    def __init__(self, *, may_wander: bool) -> None:
        self._may_wander = may_wander
        self._checked: list[np.ndarray] | None = None  # the variables at the last comparison
        self._limits: list[float] = []  # how far each of them may move without another
        self._uses = 0
        self._allowance = _ALLOWANCE

    @property
    def is_new(self) -> bool:
        """True while the lane program has yet to pass its first comparison with XLA."""
        return self._checked is None

    def passes(self, variables: Variables, agrees_at: Callable[[Variables], bool]) -> bool:
        """Count one use of the program with `variables`, and make the comparisons that are due.

        Returns False as soon as `agrees_at` does, for these variables or for others of the same shapes.
        """
        numeric = [leaf for leaf in jax.tree.leaves(variables) if not is_key(leaf)]
        leaves = [np.asarray(leaf) for leaf in numeric]
        if not self._is_due(leaves):
            return True
        points = [variables, *(self._revealing_points(variables) if self.is_new else ())]
        if not all(map(agrees_at, points)):
            return False
        self._checked = [leaf.astype(np.result_type(leaf.dtype, np.float32)) for leaf in leaves]
        self._limits = [_SHARE * abs(leaf).max(initial=0) + _DISTANCE for leaf in self._checked]
        self._uses = 0
        return True

    def _is_due(self, leaves: list[np.ndarray]) -> bool:
        """Count one use, and say whether the variables, whose arrays are `leaves`, need a comparison now."""
        self._uses += 1
        self._allowance = min(self._allowance + 1 / USES_BETWEEN_CHECKS, _ALLOWANCE)
        if self._checked is None or self._uses >= USES_BETWEEN_CHECKS:
            return True
        with np.errstate(all="ignore"):
            distances = [abs(new - old).max(initial=0) for new, old in zip(leaves, self._checked, strict=True)]
            moved = np.divide(distances, self._limits).max(initial=0)
        if moved > 1 and self._allowance >= 1:
            self._allowance -= 1
            return True
        return not moved <= _FAR  # also if it is NaN

    def _revealing_points(self, variables: Variables) -> Iterator[Variables]:
        """Yield other variables of the same shapes, at which a fault that `variables` hide would show."""
        random = np.random.default_rng(0)

        def filled_up(leaf: np.ndarray) -> np.ndarray:
            """Move every entry away from 0. None changes its sign, since the model may take its root."""
            noise = _ordinary_values(leaf, random)
            if leaf.dtype.kind == "c":
                return leaf + noise
            return np.where(leaf == 0, noise, leaf + np.sign(leaf) * abs(noise))

        yield _with_parameters(variables, filled_up)
        if self._may_wander:
            yield random_point(variables, 1.0)
            yield random_point(variables, 3.0)


def random_point(variables: Variables, scale: float) -> Variables:
    """Return `variables` with random parameters of the same shapes, `scale` times as large as ordinary ones."""
    random = np.random.default_rng(int(scale))
    return _with_parameters(variables, lambda leaf: scale * _ordinary_values(leaf, random))


def agrees(
    found: Result,
    by_xla: Callable[[Variables], Result],
    variables: Variables,
    errors: Callable[[Result, Result], np.ndarray],
    rounding: float,
) -> bool:
    """Say whether the result of a lane program differs from XLA's by rounding alone.

    Args:
        found: what the lane program has given at `variables`.
        by_xla: the function that computes the same with XLA, for any variables of these shapes.
        variables: the model's variables, at which the two are compared.
        errors: the function that gives an array of relative errors, from a result and XLA's. Each single error must be
            small.
        rounding: the relative error of the narrowest numbers that the model works with.
    """
    expected = by_xla(variables)
    error = errors(found, expected)
    is_wrong = error > rounding**0.5
    random = np.random.default_rng(0)

    def nudged(leaf: np.ndarray) -> np.ndarray:
        size = _ROUNDINGS_IN_A_NUDGE * max(rounding, float(jnp.finfo(leaf.dtype).eps))
        return leaf * (1 + size * random.normal(size=leaf.shape))

    # Near a node of ψ, or where large terms cancel, two right programs differ by far more than one rounding.
    for _ in range(_NUDGES):
        if not is_wrong.any():
            break
        is_wrong &= error > _MARGIN * errors(by_xla(_with_parameters(variables, nudged)), expected)
    return not is_wrong.any()


def log_psi_errors(found: ArrayLike, expected: ArrayLike, rounding: float) -> np.ndarray:
    """Return the error of the `found` log ψ of each configuration, relative to the largest `expected` |log ψ|.

    Both are (n,), like the result. Multiples of 2πi do not count. The error is 0 where XLA itself has no number, and
    where both find a node of ψ, at which only rounding is left. How small ψ must be to count as a node follows from
    `rounding`, the relative error of the model's narrowest numbers.
    """
    found, expected = np.asarray(found, complex), np.asarray(expected, complex)
    is_finite = np.isfinite(expected)
    top = expected.real[is_finite].max(initial=-np.inf)
    with np.errstate(all="ignore"):
        difference = found - expected
        distance = np.hypot(difference.real, (difference.imag + np.pi) % (2 * np.pi) - np.pi)
    depth = math.log(rounding) / 3
    is_node = (expected.real <= top + 2 * depth) & ~(found.real > top + depth)
    counts = (is_finite | np.isneginf(expected.real)) & ~is_node
    size = 1 + abs(expected[is_finite]).max(initial=0)
    return np.where(counts, np.where(np.isnan(distance), np.inf, distance), 0) / size


def _ordinary_values(leaf: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return random numbers in the shape of `leaf`, of the size at which a layer neither fades nor saturates."""
    scale = math.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else min(0.5, 4 / leaf.size**0.5)
    real, imaginary = scale * random.normal(size=(2, *leaf.shape))
    return (real + 1j * imaginary) / 2**0.5 if leaf.dtype.kind == "c" else real


def _with_parameters(variables: Variables, change: Callable[[np.ndarray], np.ndarray]) -> Variables:
    """Return `variables` with `change` applied to each array of floats among the parameters, and to nothing else."""

    def changed(path: tuple[object, ...], leaf: PyTree) -> PyTree:
        dtype = jax.typeof(leaf).dtype
        is_parameter = getattr(path[0], "key", None) == "params" and jnp.issubdtype(dtype, jnp.inexact)
        return np.asarray(change(np.asarray(leaf)), dtype) if is_parameter and np.size(leaf) else leaf

    return jax.tree.map_with_path(changed, variables)
