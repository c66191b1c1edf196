"""The tables of a job file beside [system], [ansatz] and [measure]."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.sampling.moves import MOVES
from vmcsr.schema import FileName, Fraction, Keys, Share, Switch, key, name_from
from vmcsr.solve.options import Method, Mode, Preconditioning
from vmcsr.solve.solvers import SOLVERS

Automatic = Literal["auto"]
AboveZero = Annotated[float, Meta(gt=0, le=1e12)]
FromZero = Annotated[float, Meta(ge=0, le=1e12)]
FromOne = Annotated[int, Meta(ge=1, le=10**9)]
_ABOUT_STEPS = "The number of steps. Raise it to extend a finished run. Unset with kind = auto, the run decides."


class Geometric(Struct, frozen=True):
    """A schedule that changes by the same factor in each step, from `start` to `end`."""

    start: AboveZero
    end: AboveZero

    def over(self, steps: int) -> Callable[[int], float]:
        """Return the value as a function of the step: `start` at step 0, and `end` at the last of so many `steps`."""
        return lambda step: self.start * (self.end / self.start) ** (step / max(steps - 1, 1))


Scheduled = Annotated[Geometric, Meta(title="a schedule { start = ..., end = ... } of two above 0")]


class SamplingKeys(Keys, frozen=True):
    """The keys of [sampling]."""

    samples: Annotated[int, key("The samples of a step, over all ranks.", ge=2, le=10**9)] = 4096
    chains: Annotated[FromOne | None, key("The Markov chains of all ranks. Unset, 128 or one for each sample.")] = None
    seed: Annotated[int, key("The seed of the first parameters and the chains.", ge=0, le=2**32 - 1)] = 0
    discard: Annotated[int, key("The sweeps that come before the samples of each step.", ge=0, le=10**6)] = 2
    moves: Annotated[str, name_from(MOVES), key("What the chains propose.")] = "auto"
    unique: Annotated[Switch, key("Evaluate repeated samples once.")] = "auto"
    power: Annotated[float, key("Sample from |ψ|^power, and reweight.", gt=0, le=4)] = 2.0
    precision: Annotated[
        Literal["auto", "full"],
        key("With auto, sampling uses single precision whenever its rounding is far below the Monte Carlo noise."),
    ] = "auto"

    def completed(self) -> Self:
        """Return these keys with the number of chains filled in. More chains than samples are refused."""
        if self.chains and self.chains > self.samples:
            raise InputError(f"sampling.chains = {self.chains}: expected at most sampling.samples = {self.samples}")
        return replace(self, chains=self.chains or min(128, self.samples))


class OptimizerKeys(Keys, frozen=True):
    """The keys of [optimizer]."""

    steps: Annotated[int, key(_ABOUT_STEPS, ge=0, le=10**9)] = 300
    accuracy: Annotated[
        Fraction, key("With kind = auto, the run ends once its estimated relative error is below this.")
    ] = 1e-4
    search_steps: Annotated[
        Annotated[int, Meta(ge=0, le=10**9)] | None,
        key("The steps in each sector of a search, at most steps. Unset, 60, or 20 from an earlier state."),
    ] = None
    orthogonal_to: Annotated[
        tuple[FileName, ...], key("Finished runs. Find the lowest state orthogonal to theirs.", examples=[["runs/001"]])
    ] = ()
    learning_rate: Annotated[AboveZero | Scheduled | Automatic, key("The factor that scales each step.")] = "auto"
    diag_shift: Annotated[FromZero | Scheduled | Automatic, key("It is added to the QGT's diagonal.")] = "auto"
    diag_scale: Annotated[FromZero | Scheduled, key("The QGT's diagonal is enlarged by this share.")] = 0.0
    momentum: Annotated[Share | Automatic, key("SPRING's μ. With auto, 0.7 if the shift adapts, else 0.")] = "auto"
    heat: Annotated[FromZero | Automatic, key("The first temperature, against collapse.")] = "auto"
    blur: Annotated[Share | Automatic, key("The largest chance of a sample to move along H.")] = "auto"
    norm_constraint: Annotated[AboveZero | None, key("A limit on the squared norm of a step.")] = None
    march: Annotated[Fraction | None, key("MARCH's β.")] = None
    snr: Annotated[AboveZero | None, key("Damp the directions with a lower signal-to-noise ratio.")] = None
    freeze: Annotated[Fraction | None, key("Hold parameters whose S_kk is below this share of the largest.")] = None
    clip: Annotated[AboveZero | None, key("Clip local energies at so many deviations.")] = None
    average: Annotated[FromOne | None, key("End on the mean of the last so many parameters.")] = None
    converged: Annotated[
        Fraction | None, key("End early once 50 steps gain less than this share of the energy.", examples=[1e-4])
    ] = None
    method: Annotated[Method, key("How the Jacobian is held.")] = "auto"
    mode: Annotated[Mode, key("How ψ is differentiated.")] = "auto"
    solver: Annotated[str, name_from(SOLVERS, "auto"), key("The solver of the linear system.")] = "auto"
    preconditioner: Annotated[Preconditioning, key("The preconditioner of conjugate gradients.")] = "auto"
    tol: Annotated[
        Fraction | Automatic,
        key("The relative residual at which a solve ends. With auto, it follows the sampling noise."),
    ] = 1e-5
    maxiter: Annotated[FromOne | None, key("The most iterations of a solve.")] = None
    chunk_size: Annotated[FromOne | None, key("Samples evaluated at once. Unset, it follows from the memory.")] = None

    def completed(self) -> Self:
        """Return these keys as they are, or raise InputError if the solver cannot do what the others ask for."""
        if self.solver == "minsr" and not (self.diag_shift or self.diag_scale):
            raise InputError('optimizer.solver = "minsr" needs optimizer.diag_shift > 0')
        if self.snr and self.solver not in ("auto", "pinv"):
            raise InputError('optimizer.snr needs optimizer.solver = "pinv" or "auto"')
        if self.preconditioner == "nystrom" and self.solver not in ("auto", "cg"):
            raise InputError('optimizer.preconditioner = "nystrom" needs optimizer.solver = "cg" or "auto"')
        return self


class OutputKeys(Keys, frozen=True):
    """The keys of [output]."""

    spectrum_every: Annotated[FromOne | None, key("Steps between spectra of the QGT in the log.", examples=[50])] = None
    checkpoint_every: Annotated[FromOne | None, key("Steps between checkpoints.", examples=[50])] = None
    checkpoint_seconds: Annotated[AboveZero, key("Seconds between checkpoints.")] = 600.0


class ResourcesKeys(Keys, frozen=True):
    """The keys of [resources]."""

    core_minutes: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)],
        key("With kind = auto, the run ends after this much work over all ranks, by the cost model and not the clock."),
    ] = 10.0
    memory_gb: Annotated[
        Annotated[float, Meta(gt=0, le=1e6)] | None,
        key("The solver's memory per rank. Unset, 4 on a CPU.", examples=[4]),
    ] = None
