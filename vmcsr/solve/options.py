"""What may be asked of the tensor and of a solve. Importing this does not import JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from vmcsr.errors import InputError
from vmcsr.schema import Positive, Share, checked
from vmcsr.solve.solvers import SOLVERS

Method = Literal["auto", "matrix_free", "dense", "factored"]
Mode = Literal["auto", "real", "complex", "holomorphic"]
Preconditioning = Literal["auto", "none", "nystrom"]
Tolerance = float | Literal["auto"]

TOL = 1e-5  # the relative residual of a solve, unless it is told another


@dataclass
class Request:
    """The user's options for a solve, which are checked when it is made.

    Where an option needs a certain solver, that solver takes the place of "auto".

    Attributes:
        solver: A name in `SOLVERS`, or "auto".
        tol: The relative residual ‖b − Sx‖ / ‖b‖ to reach, or "auto" for one that follows the sampling noise.
        maxiter: The most iterations of CG or of a refinement, or None for the default.
        preconditioner: The preconditioner of CG by name: "auto", "none" or "nystrom".
        snr: The signal-to-noise ratio below which an eigenmode is damped, or None for no damping.
        given: A preconditioner of the user's own, or None.
    """

    solver: str
    tol: Tolerance
    maxiter: int | None
    preconditioner: str = "auto"
    snr: float | None = None
    given: Callable | None = None

    def __post_init__(self) -> None:
        checked("solver", self.solver, Literal[("auto", *SOLVERS)])
        checked("preconditioner", self.preconditioner, Preconditioning)
        self.tol = checked("tol", self.tol, Share | Literal["auto"])
        self.maxiter = checked("maxiter", self.maxiter, Annotated[int, Meta(ge=0)] | None)
        if checked("snr", self.snr, Positive | None):
            self._require("snr")
        if self.given or self.preconditioner == "nystrom":
            self._require("preconditioner")

    def _require(self, option: str) -> None:
        """Make sure that the solver is one that takes `option`."""
        able = [name for name in SOLVERS if option in SOLVERS[name].takes]
        if self.solver == "auto":
            self.solver = able[0]
        elif self.solver not in able:
            raise InputError(f"solver={self.solver!r} takes no {option}. Use solver={able[0]!r}, or drop it.")
