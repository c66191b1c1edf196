"""`check_ansatz`: is everything that SR will compute from this model right?"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from vmcsr.diagnostics import derivatives
from vmcsr.diagnostics.derivatives import Direction, Leaves, Precision, ReverseMode
from vmcsr.diagnostics.fast_paths import check_ratios, check_tensor
from vmcsr.diagnostics.findings import AnsatzReport, Finding, judge
from vmcsr.diagnostics.subject import Subject
from vmcsr.errors import InputError
from vmcsr.models.ratios import Ratios, declared_ratios
from vmcsr.parallel import SERIAL
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.schema import checked
from vmcsr.solve import geometric_tensor
from vmcsr.solve.options import Mode

if TYPE_CHECKING:
    import flax.linen as nn

_WRONG_DERIVATIVE = (
    "disagrees with finite differences. Look for a custom_vjp, custom_jvp or stop_gradient between the "
    "parameters and log ψ."
)


def check_ansatz(
    model: "nn.Module | ApplyFunction",
    params: PyTree,
    samples: ArrayLike,
    *,
    model_state: Variables | None = None,
    mode: str = "auto",
    local_states: Sequence[float] | None = None,
    ratios: Ratios | None = None,
    seed: int = 0,
) -> AnsatzReport:
    """Check a model's derivatives and fast paths, leaf by leaf. It runs on this rank alone.

    Args:
        model: a flax module, or ``apply_fun({"params": params, **model_state}, samples) -> log ψ``.
        params: the parameters. Most checks run at a random point near them, in double precision.
        samples: configurations, (..., n_sites). Up to 32 different ones are used.
        model_state: the model's other variables.
        mode: the mode that the optimiser will be asked for.
        local_states: the values that a site takes, for random moves; by default those in `samples`.
        ratios: the fast ratios to check; by default those that the module declares.
        seed: fixes the point, the directions and the moves.

    A fault in the numbers is a finding of the report. `InputError` means that nothing could be checked.
    """
    checked("mode", mode, Mode)
    apply_fun = getattr(model, "apply", model)
    if not callable(apply_fun):
        raise InputError(f"model must be a flax module or an apply function, not {type(model).__name__}.")
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        subject = Subject(apply_fun, params, samples, model_state, rng)
        per_sample = ReverseMode(subject.log_psi, subject.x, alone=True)
        findings = _check_finite(subject, per_sample)
        if any(finding.status == "failed" for finding in findings):
            return AnsatzReport(tuple(findings), None, derivatives.DOUBLE.tolerance)

        point = subject.generic_point(rng)
        slopes = _Slopes(subject, point, derivatives.draw_directions(rng, point), per_sample)
        tolerance = slopes.precision.tolerance
        findings.append(_check_independence(subject, point, slopes.precision))
        findings += slopes.check_derivatives()
        findings += slopes.check_holomorphy(required=mode == "holomorphic")
        findings += _check_dead(subject, point, per_sample, slopes.precision)
        found_mode = None
        for method in "dense", "factored":
            try:
                tensor = geometric_tensor(
                    apply_fun,
                    subject.variables(point)["params"],
                    subject.x,
                    model_state=model_state,
                    method=method,
                    mode=found_mode or mode,
                    comm=SERIAL,
                )
            except InputError as refusal:
                findings.append(Finding(method, None, "failed", str(refusal)))
                break
            found_mode = tensor.mode
            findings += check_tensor(
                method, tensor, subject, point, slopes.directions, slopes.jacobian, slopes.scales, tolerance
            )

        states = tuple(map(float, np.unique(samples) if local_states is None else local_states))
        if ratios is None:
            ratios = declared_ratios(getattr(apply_fun, "__self__", model), subject.x.shape[1], states)
        if ratios is None:
            findings.append(Finding("ratios", None, "skipped", "the model declares no fast ratios"))
        else:
            findings += check_ratios(ratios, subject, point, states, rng, tolerance)
    return AnsatzReport(tuple(findings), found_mode, tolerance)


class _Slopes:
    """The derivatives along the directions, (directions, samples), by every route, and their comparison."""

    def __init__(self, subject: Subject, point: Leaves, directions: list[Direction], per_sample: ReverseMode) -> None:
        f, x = subject.log_psi, subject.x
        self.directions, self.names, self.point = directions, subject.names, point
        self.owners = np.array([direction.leaf for direction in directions])
        self.precision = eps, steps, tolerance = derivatives.measure_precision(f, point, x, directions)
        self.differences = derivatives.by_differences(f, point, x, directions, steps)
        self.jvp = derivatives.by_jvp(f, point, x, directions)
        self.vjp = ReverseMode(f, x, alone=False).along(point, directions)
        self.jacobian = per_sample.along(point, directions)
        # Errors are relative to a direction's largest slope, or to the least that differences can resolve.
        resolution = 20 * eps * (1 + float(abs(f(point, x)).max())) / steps[1] / tolerance
        typical = np.nan_to_num(np.nanmedian(abs(self.differences), axis=0), posinf=0)
        self.scales = np.maximum(typical.max(axis=1), resolution)

    def _by_leaf(self, check: str, errors: np.ndarray, fault: str) -> list[Finding]:
        errors = errors / self.scales[:, None]
        return [
            judge(check, self.names[leaf], errors[self.owners == leaf], self.precision.tolerance, fault)
            for leaf in np.unique(self.owners)
        ]

    def check_derivatives(self) -> list[Finding]:
        findings = []
        for check, slopes in ("jvp", self.jvp), ("vjp", self.vjp), ("jacobian", self.jacobian):
            if slopes is None:
                findings.append(Finding(check, None, "skipped", "a custom_vjp has no forward mode"))
            else:
                errors = np.fmin.reduce(abs(self.differences - slopes), axis=0)
                findings += self._by_leaf(check, errors, _WRONG_DERIVATIVE)
        if self.jvp is None:
            return [*findings, Finding("adjoint", None, "skipped", "there is no jvp")]
        return findings + self._by_leaf("adjoint", abs(self.jvp - self.vjp), "vjp is not jvp's transpose")

    def check_holomorphy(self, *, required: bool) -> list[Finding]:
        """Cauchy-Riemann: the slope along i·v is i times that along v. It is a fault only if `required`."""
        findings = []
        for leaf in np.unique(self.owners):
            name, own = self.names[leaf], self.owners == leaf
            if np.iscomplexobj(self.point[leaf]):
                slopes = self.jacobian[own]
                errors = abs(slopes[1::2] - 1j * slopes[::2]) / self.scales[own][::2, None]
                finding = judge("holomorphy", name, errors, self.precision.tolerance, "not holomorphic")
            else:
                finding = Finding("holomorphy", name, "failed", "real")
            if finding.status == "failed":
                detail = f'{finding.detail}, so mode="holomorphic" does not apply'
                finding = Finding("holomorphy", name, "failed" if required else "passed", detail)
            findings.append(finding)
        if not required and not any(map(np.iscomplexobj, self.point)):
            return [Finding("holomorphy", None, "skipped", "all parameters are real")]
        return findings


def _check_finite(subject: Subject, per_sample: ReverseMode) -> list[Finding]:
    """At the given parameters, where the optimiser starts."""
    bad = [not np.isfinite(leaf).all() for leaf in subject.given]
    fault = "holds NaN or infinity"
    if not any(bad):
        count = np.sum(~np.isfinite(subject.log_psi(subject.given, subject.x)))
        if count:
            detail = f"log ψ is NaN or infinite for {count} of {len(subject.x)} samples"
            return [Finding("finite", None, "failed", detail)]
        rows = [[not np.isfinite(part).all() for part in row] for row in per_sample.rows(subject.given)]
        bad = list(np.any(rows, axis=0))
        fault = "has a NaN or infinite gradient, as from sqrt(0), log(0) or the unused side of a where"
    names = [name for name, is_bad in zip(subject.names, bad, strict=True) if is_bad]
    return [Finding("finite", name, "failed", fault) for name in names] or [Finding("finite", None, "passed")]


def _check_independence(subject: Subject, point: Leaves, precision: Precision) -> Finding:
    together = np.asarray(subject.log_psi(point, subject.x))
    alone = np.concatenate([np.ravel(subject.log_psi(point, row[None])) for row in np.asarray(subject.x)])
    errors = abs(derivatives.log_difference(alone, together)) / (1 + abs(together))
    fault = "a sample's log ψ depends on the others in its batch. Look for a sum or mean over the batch axis."
    return judge("batch", None, errors, precision.eps**0.5, fault)


def _check_dead(subject: Subject, point: Leaves, per_sample: ReverseMode, precision: Precision) -> list[Finding]:
    """An entry is dead if its gradient is the same for all samples: it can at most rescale ψ."""
    rows = per_sample.rows(point)
    first = next(rows)
    spreads = [np.zeros(leaf.shape) for leaf in point]
    for row in rows:
        spreads = [np.maximum(s, abs(r - f).max(axis=0)) for s, r, f in zip(spreads, row, first, strict=True)]
    rounding = 20 * precision.eps * max(abs(part).max(initial=0) for part in first)
    findings = []
    for name, spread in zip(subject.names, spreads, strict=True):
        dead = int(np.sum(spread <= rounding))
        if dead and dead == spread.size:
            detail = "changes at most the norm and global phase of ψ, so it will not be trained"
            findings.append(Finding("dead parameters", name, "warning", detail))
        else:
            detail = f"{dead} of {spread.size} entries have no effect on these {len(subject.x)} samples"
            findings.append(Finding("dead parameters", name, "passed", detail if dead else ""))
    return findings
