"""The means of a user's NetKet operators.

The local value of O is large where ψ is small and Oψ is not, and the chains may never come there. So the samples are
blurred along O and its adjoint. The weighted values are bounded, and still have no spread in an eigenstate of O.
"""

from typing import TYPE_CHECKING

import numpy as np

from vmcsr.measure.blurring import blur_along
from vmcsr.measure.double_moves import Applied
from vmcsr.measure.jackknife import ROUNDING, error_of
from vmcsr.measure.survey import Survey
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.state.estimators import has_fast_estimator

if TYPE_CHECKING:
    from netket.operator import AbstractOperator, DiscreteOperator

    from vmcsr.netket import MCState

_BLUR = 4  # the draw of `Survey.random`


def expectation(survey: Survey, physical: "MCState", operator: "AbstractOperator") -> dict[str, float]:
    """Return the "mean" of an operator, its "error", and any "imaginary" part. All ranks must call it.

    `physical` is the state of `survey` in the physical basis. An operator that does not list its elements and those
    of its adjoint gets NetKet's own estimator and error bar, on the samples of `physical`.
    """
    with physical.comm.together():
        is_listed = has_fast_estimator(physical, operator)
        listed = map(as_operator, _with_adjoint(operator) if is_listed else [])
        both_ways = [Applied(physical.evaluator, each, survey.space) for each in listed]
    if both_ways:
        means = _blurred_means(survey, both_ways)
        means = means.real if len(both_ways) == 1 else means
        mean, error = complex(means[0]), float(error_of(means, ROUNDING * abs(means[0])))
    else:
        stats = physical.expect(operator)
        mean = complex(stats.mean)
        # A conserved quantity has no spread, from which NetKet gets no error bar at all.
        error = 0.0 if stats.variance <= (ROUNDING * abs(mean)) ** 2 else float(stats.error_of_mean)
    return {"mean": mean.real, "error": error} | ({"imaginary": mean.imag} if mean.imag else {})


def _with_adjoint(operator: "DiscreteOperator") -> list["DiscreteOperator"]:
    """Return the operator, followed by its adjoint if that is another; or nothing if NetKet cannot form it."""
    if operator.is_hermitian:
        return [operator]
    try:
        return [operator, operator.conjugate(concrete=True).transpose(concrete=True)]
    except NotImplementedError:
        return []


def _blurred_means(survey: Survey, both_ways: list[Applied]) -> np.ndarray:
    x, rate = blur_along([each.operator for each in both_ways], survey.samples, survey.x, survey.random(_BLUR))

    def local(rows: slice) -> np.ndarray:
        found = [each.by_ratios(x[rows]) for each in both_ways]
        weights = 1 / np.mean([at.density(rate) for at in found], axis=0)
        values = np.column_stack([weights, weights * found[0].h_psi])
        # A node of ψ, or a configuration outside its space, adds nothing to ⟨ψ|O|ψ⟩.
        return np.where(np.isfinite(values).all(axis=1, keepdims=True), values, 0)

    norm, total = survey.groups.mean(local, x.shape[1]).T
    return total / norm.real
