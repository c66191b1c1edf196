"""One Lanczos step, ψ → (1 + αH)ψ, and the extrapolation of the two energies to zero variance.

On the Lanczos vectors of ψ, H is tridiagonal, and its entries follow from the overlaps of ψ, Hψ and H²ψ. Samples of
|ψ|² cannot give those overlaps: Hψ and H²ψ are often largest where ψ is small or 0. So the samples are widened twice,
as `vmcsr.measure.widening` describes.

1. Every sample is blurred along H. Its density q then covers ψ and Hψ, so |Hψ|²/q is bounded. These samples give the
   energy and the variance of ψ, which carry nearly all the noise of the new energy.
2. A few of them are chosen, half of those in proportion to |(H − E)ψ|², and blurred again. Their density p covers H²ψ
   too, and takes no ratio that H²ψ does not. They give the slope of the line that fits H²ψ to Hψ, and the scatter
   around that line, which are the next two entries.

The extrapolation is not variational: it can lie below the ground state.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vmcsr.measure import OBSERVABLES
from vmcsr.measure.blurring import blur_along
from vmcsr.measure.double_moves import Applied, Local, squared
from vmcsr.measure.jackknife import error_of
from vmcsr.measure.stepped import Stepped
from vmcsr.measure.survey import Survey
from vmcsr.measure.widening import Few, Widened
from vmcsr.sampling.connections import Connections

_ROUNDING = 1e-10  # of the energy. A state with a smaller spread is an eigenstate.
_RESOLVED = 3  # error bars, by which the step has to lower the variance for the extrapolation to mean anything


class Step(NamedTuple):
    """The new state is (1 + size · (H − mean))ψ. Energies are counted from the centre of the moments."""

    mean: float
    size: float
    energy: float
    variance: float
    gain_in_variance: float
    extrapolated: float


def lanczos_step(survey: Survey, centre: float, count: int, observables: Sequence[str] = ()) -> dict[str, Any]:
    """Measure the state (1 + αH)ψ with the α of the lowest energy. All ranks must call it.

    Args:
        survey: the samples of ψ.
        centre: an energy near that of ψ. Moments are taken about it, so that their digits do not cancel.
        count: about how many samples get H², over all ranks.
        observables: the names of those to measure in the new state.

    Returns:
        The entries "lanczos" and "zero_variance" of result.json.
    """
    applied = Applied(survey.evaluator, survey.operator, survey.space)
    widened = Widened(survey, applied, count)
    vectors = np.column_stack([widened.at.psi, widened.at.shifted(centre)])
    of_all = widened.survey.groups.mean(vectors.__getitem__, 2, _overlaps).reshape(-1, 2, 2)
    mean, variance = _mean_and_variance(of_all[0])
    few = Few(widened, count, centre + mean, variance * of_all[0, 0, 0])
    of_few = _overlaps_of_few(few, applied, centre)

    steps = np.array([_step(*both, (_ROUNDING * centre) ** 2) for both in zip(of_all, of_few, strict=True)])
    step, errors = Step(*steps[0].tolist()), Step(*error_of(steps).tolist())
    # (1 + size · (H − E))ψ is a multiple of (1 + αH)ψ.
    constants = 1 - steps[:, 1] * (centre + steps[:, 0])
    alphas = steps[:, 1] / constants
    result: dict[str, Any] = {
        "energy": centre + step.energy,
        "energy_error": errors.energy,
        "variance": step.variance,
        "variance_error": errors.variance,
        "alpha": float(alphas[0]),
        "alpha_error": float(error_of(alphas)),
    }
    if observables and math.isfinite(step.size):
        stepped = Stepped(survey, applied, (constants[0], step.size), few)
        result |= {name: OBSERVABLES[name](stepped) for name in observables if name != "renyi"}
    extrapolated: dict[str, Any] = {"energy": centre + step.extrapolated, "energy_error": errors.extrapolated}
    if step.size and not step.gain_in_variance > _RESOLVED * errors.gain_in_variance:
        extrapolated |= {"energy": None, "energy_error": None}
    return {"lanczos": result, "zero_variance": extrapolated | {"variational": False}}


def _overlaps_of_few(few: Few, applied: Applied, centre: float) -> np.ndarray:
    """Blur the few samples again, and return the overlaps of the vectors (H − centre)ⁿψ, (replicates, 3, 3)."""
    survey = few.widened.survey
    x, rate = blur_along([applied.operator], survey.samples, survey.x[few.rows], few.numbers)

    def summarise(moves: Connections, own: Local, near: Local) -> np.ndarray:
        stays = np.maximum(1 - rate * own.couplings, 0) * few.density(own)
        arrives = abs(moves.elements) * np.minimum(rate, 1 / near.couplings) * few.density(near)
        vectors = np.column_stack([own.psi, own.shifted(centre), squared(moves, own, near, centre)])
        return vectors / np.sqrt(stays + moves.total(arrives))[:, None]

    groups = survey.groups.part(few.rows, np.ones(len(few.rows)))
    means = groups.mean(lambda rows: applied.after(applied.operator, x[rows], summarise), 3, _overlaps)
    return means.reshape(-1, 3, 3)


def _overlaps(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum Re conj(v_m) v_n over the rows of `vectors`. The exact overlaps are real, since H is Hermitian."""
    return (vectors.conj().T * weights @ vectors).real.ravel()


def _mean_and_variance(overlaps: np.ndarray) -> tuple[float, float]:
    """Return those of H − centre in ψ, from the overlaps of ψ and (H − centre)ψ."""
    mean = overlaps[0, 1] / overlaps[0, 0]
    return mean, overlaps[1, 1] / overlaps[0, 0] - mean**2


def _step(of_all: np.ndarray, of_few: np.ndarray, least: float) -> Step:
    """Find the best state from the overlaps over all samples, (2, 2), and over the few, (3, 3).

    A variance of at most `least` is rounding, and leaves the state as it is.
    """
    mean, variance = _mean_and_variance(of_all)
    # These are the overlaps of the parts of Hψ and H²ψ that are orthogonal to ψ.
    (once, mixed), (_, twice) = (of_few[1:, 1:] - np.outer(of_few[0, 1:], of_few[0, 1:]) / of_few[0, 0]) / of_few[0, 0]
    noise = max(least, 1e-12 * (variance + mean**2))
    if variance <= noise or once <= noise:
        return Step(mean, 0.0, mean, max(variance, 0.0), 0.0, mean)
    slope = mixed / once
    scatter = np.maximum(twice / once - slope**2, 0)
    half_gap = slope / 2 - mean  # between ψ and the next vector
    change = half_gap - math.hypot(half_gap, math.sqrt(variance))
    after = scatter * change**2 / (variance + change**2)
    extrapolated = mean + change * variance / (variance - after) if after < variance else math.nan
    return Step(mean, change / variance, mean + change, after, variance - after, extrapolated)
