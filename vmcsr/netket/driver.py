"""The optimisation loop: NetKet's `VMC_SR`, on our solvers, on any number of ranks, with checkpoints."""

import math
import operator
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import jax
import netket as nk
import numpy as np
import optax
from netket.utils import struct

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.netket import checkpoint as checkpoints
from vmcsr.netket import measurement, options, private
from vmcsr.netket.batch import Batch, communicator_of
from vmcsr.netket.direction import Solver
from vmcsr.netket.evidence import warn_of_doubts
from vmcsr.netket.lockstep import as_tuple, loggers_from
from vmcsr.netket.measurement import Measurement
from vmcsr.netket.movement import Movement
from vmcsr.netket.precautions import Precautions, heated
from vmcsr.netket.recent import Recent
from vmcsr.netket.watch import Watch
from vmcsr.optim import StepControl
from vmcsr.optim.control import more_careful
from vmcsr.optim.course import WINDOW, Course
from vmcsr.optim.safeguard import Safeguard
from vmcsr.parallel import Communicator, announce
from vmcsr.solve.options import check_count, checked_number
from vmcsr.storage import checkpoints as store
from vmcsr.storage.leaves import is_finite

# A step that is not finite is tried again this often, each time with ten times the shift.
RETRIES = 3
_LEAST_RETRY_SHIFT = 1e-6
# The sweeps in which chains settle after the parameters have jumped.
SETTLING_SWEEPS = 16
_LEAST_STEPS_TO_JUDGE = 20
_SUBTRACT = optax.sgd(1.0)


def _setting() -> Any:
    return struct.field(pytree_node=False, serialize=False, default=None)


class VMC_SR(private.Driver):
    """Minimises the energy of `hamiltonian` by stochastic reconfiguration.

    It takes the arguments of `netket.driver.VMC_SR` (docs/netket.md says what each becomes), and those of
    `vmcsr.NaturalGradient`. `diag_shift`, `diag_scale` and `momentum` may be optax schedules, and may be
    changed between steps. `chunk_size` and `memory_gb` default to the state's. `comm` is for a
    `FullSumState`; an `MCState` brings its own.

    With `optimizer=None`, or a `vmcsr.StepControl` in its place, the steps control themselves. The shift
    adapts unless it is given. With `average`, a run ends on the mean of its last so many parameters. With
    `converged`, it ends early once 50 steps lower the energy by less than that share of it.

    `heat` is the first temperature of an entropy term that fades out in mid-run, and `blur` the largest chance
    of a sample to be moved along H and reweighted. Both prevent collapse. With "auto" they are on under step control,
    where ψ needs signs.

    Attributes:
        info: the last solve: solver, method, mode, iterations, residual, converged, diag_shift.
        seconds: what the last step spent on "sample", "local_energies" and "solve", on this rank.
    """

    diag_shift: Any = _setting()
    diag_scale: Any = _setting()
    momentum: Any = _setting()
    comm: Communicator = _setting()
    info: Any = _setting()
    seconds: dict[str, float] = _setting()
    solver: Solver = _setting()
    solver_memory: Any = struct.field(default=None)
    course: Course = _setting()
    _ending: tuple[Any, ...] = _setting()
    precautions: Precautions = _setting()
    _pending: Any = _setting()
    _last_set: list[Any] = _setting()
    _recent: Recent = _setting()
    _energies: list[float] = _setting()
    _movement: Movement = _setting()
    _figures: dict[str, Any] = _setting()

    def __init__(
        self,
        hamiltonian: Any,
        optimizer: Any = None,
        *,
        variational_state: Any,
        diag_shift: Any = "auto",
        momentum: Any = None,
        proj_reg: Any = None,
        linear_solver: Callable[..., Any] | None = None,
        linear_solver_fn: Callable[..., Any] | None = None,
        chunk_size_bwd: int | None = None,
        mode: Any = None,
        use_ntk: bool | None = None,
        on_the_fly: bool | None = None,
        diag_scale: Any = 0.0,
        march: float | None = None,
        snr: float | None = None,
        freeze: float | None = None,
        clip: float | None = None,
        average: int | None = None,
        converged: float | None = None,
        heat: float | str = "auto",
        blur: float | str = "auto",
        method: str = "auto",
        solver: str = "auto",
        tol: float | None = None,
        maxiter: int | None = None,
        preconditioner: str = "auto",
        chunk_size: int | None = None,
        memory_gb: float | None = None,
        comm: Any = None,
    ) -> None:
        state = variational_state
        self.comm = communicator_of(state, comm)
        control = StepControl() if optimizer is None else optimizer if isinstance(optimizer, StepControl) else None
        if control is not None:
            optimizer, momentum = _SUBTRACT, "auto" if momentum is None else momentum
        elif not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise InputError(
                f"optimizer must be an optax optimizer such as optax.sgd(0.01), or None for step control, "
                f"not {optimizer!r}."
            )
        check_count("average", average)
        if converged is not None:
            checked_number("converged", converged)
        if getattr(hamiltonian, "hilbert", None) != state.hilbert:
            raise InputError(f"The Hamiltonian must be an operator on the state's Hilbert space, {state.hilbert}.")
        if isinstance(state, nk.vqs.VariationalMixedState) and isinstance(hamiltonian, nk.operator.Squared):
            raise InputError(
                "VMC_SR minimises an energy. For a steady state, use netket.driver.SteadyState on the Liouvillian, "
                "with preconditioner=vmcsr.netket.SR(...)."
            )
        hamiltonian = hamiltonian.collect()
        super().__init__(hamiltonian, optimizer, state)
        # proj_reg lifts a null direction of XX† that e has no part in, so it cannot change d.
        del proj_reg
        self.diag_shift, self.diag_scale, self.momentum = diag_shift, diag_scale, momentum
        chunk_size = options.merge("chunk_size", chunk_size, None, chunk_size_bwd=chunk_size_bwd)
        held = options.choose(on_the_fly, "factored", "dense")
        tensor_options = {
            "method": options.merge("method", method, "auto", on_the_fly=held),
            "mode": options.mode_from(mode),
            "chunk_size": state.chunk_size if chunk_size is None else chunk_size,
            "memory_gb": getattr(state, "memory_gb", None) if memory_gb is None else memory_gb,
            "comm": self.comm,
        }
        self.solver = Solver(
            private.apply_function(state),
            self._settings(),
            tensor_options,
            {"step_control": control, "preconditioner": preconditioner}
            | {"march": march, "snr": snr, "freeze": freeze, "clip": clip},
            linear_solver=options.merge("linear_solver", linear_solver, None, linear_solver_fn=linear_solver_fn),
            use_ntk=use_ntk,
            solver=solver,
            tol=tol,
            maxiter=maxiter,
        )
        self.solver_memory = self.solver.init(state.parameters)
        self._movement = Movement()
        self.course, self._ending = Course(), (control, average, converged)
        self.precautions = Precautions.choose(state, hamiltonian, heat, blur, controlled=bool(control))
        self._recent, self._energies, self._last_set = Recent(), [], []

    @property
    def energy(self) -> Any:
        """The statistics of the energy in the last step, over all ranks."""
        return private.loss_statistics(self)

    @property
    def mode(self) -> str:
        """As in the last solve, like `use_ntk` and `on_the_fly`; before the first, as it was asked for."""
        return self.info.mode if self.info else self.solver.tensor_options["mode"]

    @property
    def use_ntk(self) -> bool:
        return (self.info.solver if self.info else self.solver.name) == "minsr"

    @property
    def on_the_fly(self) -> bool:
        return (self.info.method if self.info else self.solver.tensor_options["method"]) != "dense"

    @property
    def chunk_size_bwd(self) -> int | None:
        return self.solver.tensor_options["chunk_size"]

    def _settings(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("diag_shift", "diag_scale", "momentum")}
        return {
            name: value if options.is_auto(value) else options.value_at(value, self.step_count)
            for name, value in given.items()
        }

    def compute_loss_and_update(self) -> tuple[Any, Any]:
        """The energy and the direction of this step.

        Nothing but the chains has changed afterwards, unless step control had to go back to a sound state.
        """
        self.seconds = dict.fromkeys(("sample", "local_energies", "solve"), 0.0)
        settings, control = self._settings(), self._ending[0]
        progress = (
            self.step_count / control.steps if control and control.steps else self.course.progress(self.step_count)
        )
        hamiltonian = private.hamiltonian(self)
        end = control.steps if control and control.steps else self.course.end
        leaves = jax.tree.leaves(self.state.parameters)
        if not all(map(operator.is_, leaves, self._last_set)):
            # Parameters that the user has set are never undone.
            self.precautions = self.precautions._replace(safeguard=Safeguard())
        for retries in range(RETRIES + 1):
            found = self._measure()
            now = found.reading(getattr(self.state, "n_samples", math.inf))
            if not retries and self.precautions.safeguard.has_diverged(now):
                self._go_back()
                continue
            start = time.perf_counter()
            try:
                care = self.precautions.with_heat(hamiltonian, found.batch, now, self.step_count, end, self.comm)
                temperature = care.heat.temperature(self.step_count, end)
                energies = heated(self.state, found, temperature, self.comm)
                solved = self.solver.update(self.solver_memory, self.state, found.batch, energies, settings, progress)
                direction, memory, self.info = jax.block_until_ready(solved[0]), *solved[1:]
                break
            except NonFiniteError as error:
                is_auto = options.is_auto(settings["diag_shift"])
                shift = float(self.solver_memory.control.shift) if is_auto else settings["diag_shift"]
                if retries == RETRIES:
                    raise NonFiniteError(self._diagnosis(found.batch, found.energies, shift)) from error
                if self.precautions.safeguard.parameters is not None:
                    self._go_back()
                    continue
                settings["diag_shift"] = 10 * max(shift, _LEAST_RETRY_SHIFT)
                announce(
                    f"Step {self.step_count} is not finite; trying it again with fresh samples and "
                    f"diag_shift = {settings['diag_shift']:.3g}."
                )
                self.state.reset()
            finally:
                self.seconds["solve"] += time.perf_counter() - start
        if control:
            # Heat may rightly raise the energy. And after going back, this reading is the sound state's own.
            sound = care.safeguard.after(self.state.parameters, now, anew=temperature > 0 or retries > 0)
            care = care._replace(safeguard=sound)
        self._pending = memory, care
        is_sampled = not isinstance(self.state, nk.vqs.FullSumState)
        acceptance = self._movement.check(self.state, found.statistics, self.comm) if is_sampled else None
        self._figures = {"acceptance": acceptance, "retries": retries, "heat": temperature}
        return found.statistics, direction

    def _measure(self) -> Measurement:
        state, hamiltonian, start = self.state, private.hamiltonian(self), time.perf_counter()
        if isinstance(state, nk.vqs.FullSumState):
            sampled, found = start, measurement.exact(state, hamiltonian, self.comm)
        else:
            with self.comm.together():
                jax.block_until_ready(state.samples)
            sampled = time.perf_counter()
            if share := self.precautions.blur:
                found = measurement.on_blurred_samples(state, hamiltonian, self.comm, share, self.step_count)
            else:
                found = measurement.on_samples(state, hamiltonian, self.comm)
        self.seconds["sample"] += sampled - start
        self.seconds["local_energies"] += time.perf_counter() - sampled
        return found

    def _go_back(self) -> None:
        """Take up the last sound parameters again, with shorter steps. Collective."""
        announce(f"The run diverged at step {self.step_count}; going on from its last sound state, in shorter steps.")
        state, memory = self.state, self.solver_memory
        state.parameters = self.precautions.safeguard.parameters
        self._last_set = jax.tree.leaves(state.parameters)
        forgotten = self.solver.init(state.parameters)
        self.solver_memory = forgotten._replace(step=memory.step, control=more_careful(memory.control))
        self.course = self.course._replace(averaged=0, mean=None)
        if not isinstance(state, nk.vqs.FullSumState):
            with self.comm.together():
                state.sample(n_discard_per_chain=0 if state.sampler.is_exact else SETTLING_SWEEPS)

    def _diagnosis(self, batch: Batch, energies: np.ndarray, shift: float) -> str:
        counts = [batch.weights[~np.isfinite(energies)].sum(), batch.weights.sum()]
        bad, total = self.comm.host_sum(np.array(counts))
        if not is_finite(self.state.variables):
            cause = "The parameters themselves are not finite: check how they were initialised."
        elif bad != 0:
            cause = (
                f"{bad / total:.1%} of the local energies are NaN or infinite: the amplitudes overflow or "
                "vanish, or the Hamiltonian holds such a number. A smaller learning rate often helps."
            )
        else:
            cause = "The local energies are finite, but the direction is not: check the model's derivatives."
        return (
            f"Step {self.step_count} was not finite in {RETRIES + 1} attempts, the last with diag_shift = "
            f"{shift:.3g}, and was not applied. {cause}"
        )

    def update_parameters(self, dp: Any) -> None:
        """Apply the direction `dp` through the optimizer, unless the result is not finite."""
        before = private.optimizer_state(self)
        parameters, after = _advance(self.optimizer.update, dp, before, self.state.parameters)
        if self.comm.any(not is_finite(parameters)):
            raise NonFiniteError(
                f"The optimizer made the parameters of step {self.step_count} NaN or infinite, and they were "
                "not applied. Check the learning rate."
            )
        self.state.parameters = self._follow_course(parameters)
        self._last_set = jax.tree.leaves(self.state.parameters)
        private.set_optimizer_state(self, after)
        if self._pending is not None:
            (self.solver_memory, self.precautions), self._pending = self._pending, None
            self._energies.append(float(np.asarray(self.energy.mean).real))

    def _follow_course(self, parameters: Any) -> Any:
        """Note this step's energy and parameters. After the last step, their average takes their place."""
        (control, average, converged), step, energy = self._ending, self.step_count, self.energy
        # Frozen chains also give a steady energy.
        if converged is not None and energy is not None and not self._movement.frozen and not self._figures["heat"]:
            tail = max(WINDOW * bool(control and control.learning_rate == "auto"), average or 0)
            mean, error = self.comm.host_broadcast((float(energy.mean.real), float(energy.error_of_mean)))
            self.course = self.course.with_energy(step, mean, error, converged, tail)
        if average:
            self.course = self.course.with_parameters(step, parameters, average)
        return self.course.mean if average and step + 1 == self.course.end else parameters

    def add_log_data(self, log_data: dict[str, Any]) -> None:
        info = self.info
        if self._figures["acceptance"] is not None:
            log_data["acceptance"] = self._figures["acceptance"]
        if hasattr(self.state, "chain_length"):
            self._recent = self._recent.after(self.energy, self.state.chain_length)
            log_data["Energy_ema"] = self._recent.stats
        log_data["info"] = {
            "iterations": int(info.iterations),
            "residual": float(info.residual),
            "converged": bool(info.converged),
            "diag_shift": float(info.diag_shift),
            "retries": self._figures["retries"],
        }
        if self.precautions.first_temperature:
            log_data["info"]["heat"] = self._figures["heat"]
        if info.learning_rate is not None:
            log_data["info"]["learning_rate"] = info.learning_rate
        log_data["seconds"] = dict(self.seconds)

    def restore(self, checkpoint: str | os.PathLike) -> bool:
        """Take the state of the newest sound checkpoint in that folder, if there is one. Collective."""
        content = checkpoints.read(checkpoint, self.comm)
        if content is not None:
            self._take_up(content, checkpoint)
        return content is not None

    def _take_up(self, content: dict[str, Any], folder: str | os.PathLike) -> None:
        checkpoints.restore(self, content, folder)
        self._last_set, self._energies = jax.tree.leaves(self.state.parameters), []

    def run(
        self,
        n_iter: int,
        out: Any = (),
        obs: Any = None,
        step_size: int = 1,
        show_progress: bool = True,
        save_params_every: int = 50,
        write_every: int = 50,
        callback: Any = None,
        timeit: bool = False,
        *,
        checkpoint: str | os.PathLike | None = None,
        checkpoint_every: int | None = None,
        checkpoint_seconds: float = 600.0,
        stop: Callable[[], bool] | None = None,
        verdict: bool = True,
    ) -> tuple[Any, ...]:
        """Take `n_iter` steps, as NetKet's drivers do, and return the loggers. Collective.

        Args:
            checkpoint: a folder to go on from and to save to. With it, `n_iter` counts from step 0, so
                the same call finishes an interrupted run and a larger `n_iter` extends a finished one.
            checkpoint_every: save after every so many steps.
            checkpoint_seconds: save when the last checkpoint is this old. One is also saved at the end.
            stop: asked on every rank between steps. If it is true on one, all save and return.
            verdict: after a run of 20 steps or more, measure once more, and raise a `VmcsrWarning` for each
                reason to doubt the energy.
        """
        _check_run(n_iter, checkpoint, checkpoint_every, checkpoint_seconds)
        self.comm.require_same(
            "the steps and checkpoints", (n_iter, checkpoint is None, checkpoint_every or 0, verdict)
        )
        folder = None if checkpoint is None else Path(checkpoint)
        with nullcontext() if folder is None else store.locked(folder, self.comm):
            with self.comm.together():
                loggers = loggers_from(out, save_params_every, write_every)
            saved_step = None if folder is None else self._resume(folder, loggers)
            first = self.step_count
            last = n_iter + first if folder is None else n_iter
            if last < self.step_count:
                announce(f"Nothing to do: n_iter = {n_iter} counts from step 0, and {self.step_count} are done.")
            self.course = (self.course if folder else Course()).towards(last, self.step_count)
            watch = Watch(self, loggers, folder, saved_step, checkpoint_every, checkpoint_seconds, stop)
            shown = {"obs": obs, "step_size": step_size, "show_progress": show_progress, "timeit": timeit}
            callbacks = [watch.callback(), *as_tuple(callback)]
            try:
                super().run(max(self.course.end - self.step_count, 0), out=loggers, callback=callbacks, **shown)
            except NonFiniteError:
                if watch.step > 0:
                    watch.save()
                raise
            # NetKet does not count a step at whose end a callback stops the run.
            private.set_step_count(self, watch.step)
            if watch.step > 0 or last == 0:
                watch.save()
        if verdict and watch.step >= max(self.course.end, first + _LEAST_STEPS_TO_JUDGE):
            history = self._energies if len(self._energies) == self.step_count else []
            warn_of_doubts(self.state, private.hamiltonian(self), history, self.comm)
        return loggers

    def _resume(self, folder: Path, loggers: tuple[Any, ...]) -> int | None:
        """Catch up with the folder's checkpoint if it is ahead. Returns its step."""
        content = checkpoints.read(folder, self.comm)
        if content is None:
            return None
        ahead = content["step"] > self.step_count or self.step_count == 0
        if ahead:
            self._take_up(content, folder)
        else:
            checkpoints.restore(self, content, folder, apply=False)
        checkpoints.restore_logs(loggers, content, overwrite=ahead)
        if ahead:
            announce(f"Going on from step {self.step_count}, the last checkpoint in {folder}.")
        return content["step"]

    def __repr__(self) -> str:
        return f"VMC_SR(step_count={self.step_count}, state={self.state})"


def _check_run(n_iter: Any, checkpoint: Any, every: Any, seconds: float) -> None:
    if not isinstance(n_iter, int | np.integer) or n_iter < 0:
        raise InputError(f"n_iter must be a whole number of steps, not {n_iter!r}.")
    if every is not None and (checkpoint is None or not isinstance(every, int | np.integer) or every < 1):
        raise InputError("checkpoint_every must be a positive number of steps, and needs checkpoint=FOLDER.")
    if not seconds >= 0:
        raise InputError(f"checkpoint_seconds must not be negative, but is {seconds!r}.")


@partial(jax.jit, static_argnums=0)
def _advance(update: Callable[..., Any], direction: Any, optimizer_state: Any, parameters: Any) -> tuple[Any, Any]:
    change, optimizer_state = update(direction, optimizer_state, parameters)
    return optax.apply_updates(parameters, change), optimizer_state
