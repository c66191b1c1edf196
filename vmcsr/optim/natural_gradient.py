"""Stochastic reconfiguration: from samples and local energies to the natural-gradient direction."""

from collections.abc import Callable

from jax.typing import ArrayLike

from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.optim.control import Control, StepControl
from vmcsr.optim.state import StepState
from vmcsr.optim.step import Coefficients, Sampled, Schedule, Step
from vmcsr.parallel import Ranks, get_communicator
from vmcsr.pytrees import PyTree, Variables
from vmcsr.solve import SolveInfo
from vmcsr.solve.build import TensorBuilder
from vmcsr.solve.options import TOL, Request, Tolerance


class _Unset(float):
    """A default that step control replaces by "auto"."""


_SHIFT, _MOMENTUM = _Unset(1e-3), _Unset(0.0)


class NaturalGradient:
    """Stochastic reconfiguration for a model in plain JAX, whose samples and local energies you compute yourself.

    Call `init` once, and then `update` in each step. It returns the natural-gradient direction d, which you hand to any
    optax optimizer in place of the gradient. The direction solves

        (S + D) d = F + μ D d_previous,    S = X†X,    F = X†e,    D = diag_shift·I + diag_scale·diag(S).

    Here X = √p (O − ⟨O⟩) is the centred Jacobian O = ∂ log ψ / ∂θ of samples with the weights p, and e = 2 √p (E − ⟨E⟩)
    holds their local energies E. So S is the quantum geometric tensor, and F is the gradient of the energy.

    Args:
        apply_fun: the model, where `apply_fun({"params": params, **model_state}, samples)` gives log ψ.
        diag_shift: the shift in D, as a number, a function of the step, or "auto" for a shift that adapts.
        diag_scale: the share by which D enlarges the diagonal of S, as a number or a function of the step.
        momentum: μ, the momentum of the SPRING algorithm. It is a number, a function of the step, or "auto", which
            means 0.7 if the shift adapts and 0 otherwise.
        step_control: True or a `StepControl` lets vmcsr choose the learning rate. `update` then returns a finished step
            in place of d, which you subtract from the parameters. `diag_shift` and `momentum` are then "auto" unless
            you give them.
        march: the decay β of the MARCH algorithm. For each parameter, the shift is multiplied by √v, where each step
            updates v as v ← βv + |d − d_previous|².
        snr: the eigenmodes of S are damped if the force on them has a signal-to-noise ratio below about this number.
        freeze: a parameter k does not move if S_kk is below this share of the largest diagonal element of S.
        clip: when F is computed, the local energies are clipped to within this many mean absolute deviations of their
            mean. None turns this option off, as it does `march`, `snr` and `freeze`.
        method, mode: how the Jacobian is held and how log ψ is differentiated, as for `geometric_tensor`.
        solver, tol, maxiter, preconditioner: how the linear system is solved, as for `GeometricTensor.solve`.
            `tol` may also be "auto", which ends each solve once its error is far below the sampling noise.
        chunk_size: the most samples that go through the model at a time.
        memory_gb: the memory that the solve may use on each rank, as for `geometric_tensor`.
        comm: an mpi4py communicator. None means all ranks under a launcher, and otherwise this process alone.
    """

    def __init__(
        self,
        apply_fun: Callable,
        *,
        diag_shift: Schedule = _SHIFT,
        diag_scale: Schedule = 0.0,
        momentum: Schedule = _MOMENTUM,
        step_control: StepControl | bool | None = None,
        march: float | None = None,
        snr: float | None = None,
        freeze: float | None = None,
        clip: float | None = None,
        method: str = "auto",
        mode: str = "auto",
        solver: str = "auto",
        tol: Tolerance = TOL,
        maxiter: int | None = None,
        preconditioner: str = "auto",
        chunk_size: int | None = None,
        memory_gb: float | None = None,
        comm: Ranks = None,
    ) -> None:
        if not isinstance(step_control, StepControl | bool | None):
            raise InputError(f"step_control is {step_control!r}. Give True, a vmcsr.StepControl, or None.")
        control = StepControl() if step_control is True else step_control or None
        self._schedules = [
            ("auto" if control else float(value)) if isinstance(value, _Unset) else value
            for value in (diag_shift, diag_scale, momentum)
        ]
        Coefficients.at(0, Control(), *self._schedules)
        builder = TensorBuilder(apply_fun, method, mode, Device.here(memory_gb, chunk_size), get_communicator(comm))
        self._step = Step(builder, Request(solver, tol, maxiter, preconditioner, snr), control, march, freeze, clip)

    def init(self, params: PyTree) -> StepState:
        """Return the state before the first step, for parameters like `params`. It is an opaque pytree."""
        return self._step.init(params)

    def update(
        self,
        state: StepState,
        params: PyTree,
        samples: ArrayLike,
        local_energies: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        model_state: Variables | None = None,
    ) -> tuple[PyTree, StepState, SolveInfo]:
        """Return the direction or step, the state after `state`, and how the solve went.

        All ranks must call it, outside `jit`. `params` and `model_state` are the same on all of them, while `samples`
        (..., n_sites), `local_energies` (...) and `weights` (...) are this rank's.
        Raises NonFiniteError on all ranks if a local energy or the direction is NaN or infinite.
        """
        step, control = int(state.step), self._step.step_control
        progress = step / control.steps if control and control.steps else 0.0
        data = Sampled(params, model_state, samples, weights, local_energies)
        return self._step.take(state, data, Coefficients.at(step, state.control, *self._schedules), progress)
