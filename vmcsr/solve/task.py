"""One solve: what is asked and known before it, and how it went."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from vmcsr.errors import VmcsrWarning
from vmcsr.parallel import Communicator
from vmcsr.solve.experience import Experience
from vmcsr.solve.iteration import Solution
from vmcsr.solve.options import TOL, Request
from vmcsr.solve.sizes import Sizes


class SolveWarning(VmcsrWarning):
    """The warning that a solve fell back on a slower method, or missed its tolerance."""


@dataclass(frozen=True)
class SolveInfo:
    """A record of how a solve of S x = b went. It is the same on all ranks.

    Attributes:
        solver: The solver that gave the result, after the choice of `auto` and any fallback.
        iterations: The number of iterations of CG, or of refinements of a factorisation.
        residual: The true relative residual ‖b − Sx‖ / ‖b‖.
        converged: True if the residual reached `tol`, or the least that the parameters' precision allows.
        method: The way in which X was held: "matrix_free", "dense" or "factored".
        mode: The mode that was used: "real", "complex" or "holomorphic".
        diag_shift: The shift on the diagonal of S.
        fallbacks: What was tried after a factorisation failed: "float64", then "pinv" or "cg".
        preconditioner: The preconditioner of CG: "none", "recycled", "nystrom" or "given".
        learning_rate: The factor that step control gave the direction, or None without step control.
    """

    solver: str
    iterations: int
    residual: float
    converged: bool
    method: str
    mode: str
    diag_shift: float
    fallbacks: tuple[str, ...] = ()
    preconditioner: str = "none"
    learning_rate: float | None = None


@dataclass
class Task:
    """All that a solver is told about one solve, apart from the system and its vectors.

    Solvers add to its `experience` and its `fallbacks`.

    Attributes:
        request: The user's options.
        sizes: The sizes from which solvers estimate their costs.
        shift: The value of diag_shift.
        experience: What the earlier solves of the run have shown.
        step: The number of this solve in a series, counted from 0.
        warm_start: The last solution of the series, (P,), or None. Only CG gains by starting from it.
        damping: The filter of the option `snr`, or None. From X and the eigenvectors of X†X + D, it gives a factor for
            each eigenmode.
        force: This rank's e, (n, c), and F = X†e, (P,), if the right-hand side is F or not far from it.
        noise_tol: The tolerance that the sampling noise allows, which is taken if the request's is "auto".
        is_in_a_series: True if the next solve will be given this one's `experience`.
        is_regularised: True if the shift is positive or D is a vector.
        eps: The machine epsilon of the parameters' precision.
        tol: The requested tolerance, but at least 10 `eps`.
        maxiter: The requested limit on the iterations, or by default 10 P and at least 1000.
        fallbacks: What has been tried so far after a factorisation failed.
    """

    request: Request
    sizes: Sizes
    shift: float
    experience: Experience = Experience()  # noqa: RUF009 (it is immutable)
    step: int = 0
    warm_start: jax.Array | None = None
    damping: Callable | None = None
    force: tuple[np.ndarray, jax.Array] | None = None
    noise_tol: float = TOL

    def __post_init__(self) -> None:
        self.is_in_a_series = self.warm_start is not None
        self.is_regularised = self.shift > 0 or self.sizes.scaled
        self.eps = float(np.finfo(self.sizes.plan.layout.real_dtype).eps)
        self.tol = max(self.noise_tol if self.request.tol == "auto" else self.request.tol, 10 * self.eps)
        self.maxiter = max(1000, 10 * self.sizes.columns) if self.request.maxiter is None else self.request.maxiter
        self.fallbacks: list[str] = []

    def report(self, solver: str, found: Solution, preconditioner: str = "none") -> tuple[jax.Array, SolveInfo]:
        """Return the x of `found` and its `SolveInfo`, which names the `solver` and the `preconditioner` used."""
        converged = found.residual <= self.tol or (found.stalled and found.residual <= 3 * self.eps**0.5)
        used = (self.sizes.method, self.sizes.plan.mode, self.shift, tuple(self.fallbacks), preconditioner)
        return found.x, SolveInfo(solver, found.iterations, found.residual, converged, *used)

    def is_done(self, info: SolveInfo) -> bool:
        """Return whether nothing else is to be tried after the solve that `info` describes.

        A solve that has used up the user's own `maxiter` is done, since people limit the iterations in order to
        regularise.
        """
        return info.converged or info.iterations == self.request.maxiter


def warn_about(info: SolveInfo, comm: Communicator, said: set[str]) -> None:
    """Warn on rank 0 of `comm` if `info` shows a fallback or a missed tolerance.

    `said` holds the kinds of warning that were given before. Those are not repeated, and new ones are added to it.
    """
    messages = {}
    if info.fallbacks:
        messages[info.fallbacks[-1]] = (
            f"S is indefinite or singular at this precision; fell back to {', then '.join(info.fallbacks)}. "
            "A larger diag_shift avoids the extra work."
        )
    if not info.converged:
        messages["unconverged"] = (
            f"{info.solver} did not converge: the residual is {info.residual:.2g} after {info.iterations} "
            "iterations. Raise maxiter, tol or diag_shift."
        )
    for kind in sorted(messages.keys() - said):
        said.add(kind)
        if comm.rank == 0:
            warnings.warn(messages[kind], SolveWarning, stacklevel=3)
