"""NetKet's `VMC_SR` on any number of ranks, with checkpoints. It is an adapter to the step of `vmcsr.vmc`."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import netket as nk
import optax
from msgspec import Meta
from netket.observable import AbstractObservable
from netket.stats import Stats
from netket.utils import struct
from netket.vqs import VariationalState

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.netket import options
from vmcsr.netket.adapters.operators import collected
from vmcsr.netket.agreement import Logger
from vmcsr.netket.driver import logs
from vmcsr.netket.driver.direction import build_step
from vmcsr.netket.driver.watch import Watch
from vmcsr.netket.insides import private
from vmcsr.netket.lockstep import Callbacks, Out, as_tuple, loggers_from, run_in_lockstep
from vmcsr.netket.state.estimators import as_stats
from vmcsr.netket.state.problems import StateChains, communicator_of, problem_of, set_variables
from vmcsr.optim import StepControl
from vmcsr.optim.course import Course
from vmcsr.optim.safeguard import Safeguard
from vmcsr.optim.state import StepState
from vmcsr.optim.step import Schedule
from vmcsr.parallel import Communicator, Ranks, announce
from vmcsr.parallel.leaves import are_same_arrays
from vmcsr.pytrees import PyTree
from vmcsr.schema import checked
from vmcsr.solve import SolveInfo
from vmcsr.solve.options import Tolerance
from vmcsr.storage.lock import locked
from vmcsr.vmc import checkpoint as checkpoints
from vmcsr.vmc import stepping
from vmcsr.vmc.evidence import LEAST_STEPS_TO_JUDGE, warn_of_doubts
from vmcsr.vmc.loop import Pauses
from vmcsr.vmc.movement import warn_of_frozen_chains
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.settings import SUBTRACT, Settings, control_in
from vmcsr.vmc.state import RunState

_SCHEDULED = ("diag_shift", "diag_scale", "momentum")


def _setting() -> Any:
    return struct.field(pytree_node=False, serialize=False, default=None)


class VMC_SR(private.BaseDriver):
    """Minimises the energy of `hamiltonian` by stochastic reconfiguration.

    It takes the arguments of `netket.driver.VMC_SR` (docs/netket.md says what each becomes), and those of
    `vmcsr.NaturalGradient`. `diag_shift`, `diag_scale` and `momentum` may be optax schedules, and may be
    changed between steps. `chunk_size` and `memory_gb` default to the state's. `comm` is for a
    `FullSumState`; an `MCState` brings its own.

    With `optimizer=None`, or a `vmcsr.StepControl` in its place, the steps control themselves. The shift
    adapts unless it is given. With `average`, a run ends on the mean of its last so many parameters. With
    `converged`, it ends early once 50 steps lower the energy by less than that share of it.

    `heat` is the first temperature of an entropy term that fades out in mid-run, and `blur` the largest chance
    of a sample to be moved along H and reweighted. Both prevent collapse. With "auto" they are on only under step
    control, and only if ψ can change sign and H has an off-diagonal element that is positive or complex.

    Set `has_signs=True` if ψ has signs although H calls for none, as a determinant has. Such a state can collapse too,
    so "auto" then turns heat and blur on under step control, whatever the elements of H are.

    Attributes:
        info: the last solve: solver, method, mode, iterations, residual, converged, diag_shift.
        seconds: what the last step spent on "sample", "local_energies" and "solve", on this rank.
    """

    diag_shift: Schedule | None = _setting()
    diag_scale: Schedule | None = _setting()
    momentum: Schedule | None = _setting()
    comm: Communicator = _setting()
    info: SolveInfo | None = _setting()
    seconds: dict[str, float] = _setting()
    solver_memory: StepState = struct.field(default=None)
    _settings: Settings = _setting()
    _last_state: RunState = _setting()  # as the driver has last left it
    _report: stepping.Report | None = _setting()
    _pending: RunState | None = _setting()  # the state after the step that has been computed, until it is applied
    _recent: logs.Recent = _setting()
    _energies: list[float] = _setting()

    def __init__(
        self,
        hamiltonian: AbstractObservable,
        optimizer: optax.GradientTransformation | StepControl | None = None,
        *,
        variational_state: VariationalState,
        diag_shift: Schedule | None = "auto",
        momentum: Schedule | None = None,
        proj_reg: Schedule | None = None,
        linear_solver: Callable[..., Any] | None = None,
        linear_solver_fn: Callable[..., Any] | None = None,
        chunk_size_bwd: int | None = None,
        mode: object = None,
        use_ntk: bool | None = None,
        on_the_fly: bool | None = None,
        diag_scale: Schedule | None = 0.0,
        march: float | None = None,
        snr: float | None = None,
        freeze: float | None = None,
        clip: float | None = None,
        average: int | None = None,
        converged: float | None = None,
        heat: float | str = "auto",
        blur: float | str = "auto",
        has_signs: bool = False,
        method: str = "auto",
        solver: str = "auto",
        tol: Tolerance | None = None,
        maxiter: int | None = None,
        preconditioner: str = "auto",
        chunk_size: int | None = None,
        memory_gb: float | None = None,
        comm: Ranks = None,
    ) -> None:
        state = variational_state
        self.comm = communicator_of(state, comm)
        control = control_in(optimizer)
        _require_an_energy(hamiltonian, state)
        super().__init__(collected(hamiltonian), SUBTRACT if control else optimizer, state)
        del proj_reg  # It lifts a null direction of XX† that e has no part in, so it cannot change d.
        self.diag_shift, self.diag_scale = diag_shift, diag_scale
        self.momentum = "auto" if control and momentum is None else momentum
        problem = self.problem
        step = build_step(
            problem,
            options.merge("linear_solver", linear_solver, None, linear_solver_fn=linear_solver_fn),
            use_ntk,
            tol,
            adaptive=[name for name in _SCHEDULED if isinstance(getattr(self, name), str)],
            building={
                "method": options.merge(
                    "method", method, "auto", on_the_fly=options.choose(on_the_fly, "factored", "dense")
                ),
                "mode": options.mode_from(mode),
                "chunk_size": options.merge("chunk_size", chunk_size, None, chunk_size_bwd=chunk_size_bwd),
                "memory_gb": memory_gb,
            },
            solving={"solver": solver, "maxiter": maxiter, "preconditioner": preconditioner}
            | {"step_control": control, "march": march, "snr": snr, "freeze": freeze, "clip": clip},
        )
        precautions = {"heat": heat, "blur": blur, "has_signs": has_signs, "average": average, "converged": converged}
        given: dict[str, Any] = self._schedules() | precautions
        self._settings = Settings.choose(problem, state.variables, control or optimizer, solver=step, **given)
        self._last_state = RunState.start(self._settings, state.variables, self.chains)
        self.solver_memory = self._last_state.solver
        self._recent, self._energies = logs.Recent(), []

    # The driver as the loop sees it. A user may change the state, the schedules or the optimizer between steps.

    @property
    def problem(self) -> Problem:
        """What is minimised, with the present settings of the state."""
        return problem_of(self.state, private.hamiltonian(self), self.comm)

    @property
    def settings(self) -> Settings:
        """How the next step is taken."""
        return replace(self._settings, optimizer=self.optimizer, **self._schedules())

    @property
    def chains(self) -> StateChains | None:
        """This rank's chains as they are now, or None for a `FullSumState`."""
        return StateChains.of(self.state, self.comm)

    @property
    def course(self) -> Course:
        """Where the run is on its way to its last step."""
        return self._last_state.course

    @property
    def run_state(self) -> RunState:
        """All that the next step starts from."""
        last, variables = self._last_state, self.state.variables
        is_ours = are_same_arrays(variables["params"], last.parameters)
        return replace(
            last,
            variables=variables,
            chains=self.chains,
            optimizer=private.optimizer_state(self),
            solver=self.solver_memory,
            step=self.step_count,
            safeguard=last.safeguard if is_ours else Safeguard(),  # Parameters that the user has set are never undone.
        )

    def _take_over(self, state: RunState) -> None:
        """Make the driver what `state` is, but for the chains and the number of the step."""
        set_variables(self.state, state.variables)
        private.set_optimizer_state(self, state.optimizer)
        self._last_state, self.solver_memory = state, state.solver

    def _schedules(self) -> dict[str, Any]:
        return {name: 0.0 if getattr(self, name) is None else getattr(self, name) for name in _SCHEDULED}

    # What NetKet's driver has

    @property
    def energy(self) -> Stats | None:
        """The statistics of the energy in the last step, over all ranks."""
        return private.loss_statistics(self)

    @property
    def mode(self) -> str:
        """The mode of the last solve, or before the first the one that was asked for."""
        return self.info.mode if self.info else self._settings.solver.builder.mode

    @property
    def use_ntk(self) -> bool:
        """True if the last solve was in the space of the samples, or before the first if that was asked for."""
        return (self.info.solver if self.info else self._settings.solver.request.solver) == "minsr"

    @property
    def on_the_fly(self) -> bool:
        """True unless the last solve held a dense Jacobian, or before the first unless that was asked for."""
        return (self.info.method if self.info else self._settings.solver.builder.method) != "dense"

    @property
    def chunk_size_bwd(self) -> int | None:
        """The most samples that are differentiated at once, if there is a limit."""
        return self._settings.solver.builder.device.chunk_size

    def compute_loss_and_update(self) -> tuple[Stats, PyTree]:
        """Return the energy and the direction of this step. All ranks must call it.

        Nothing but the chains has changed afterwards, unless step control had to go back to a sound state.
        """
        proposal = stepping.propose(self.problem, self.settings, self.run_state)
        self._take_over(proposal.before)
        report = proposal.report
        if report.is_frozen and not (self._report and self._report.is_frozen):
            warn_of_frozen_chains(self.comm)
        self._report, self._pending = report, proposal.after
        self.info, self.seconds = report.info, report.seconds
        return as_stats(report.energy, report.estimate.by_chain, self.comm), proposal.direction

    def update_parameters(self, dp: PyTree) -> None:
        """Apply the direction `dp` through the optimizer, unless the result is not finite. All ranks must call it."""
        state, pending, report = self.run_state, self._pending, self._report
        if pending is not None:
            state = replace(state, solver=pending.solver, heat=pending.heat, safeguard=pending.safeguard)
        self._take_over(stepping.apply(self.settings, state, dp, report))
        if pending is not None and report is not None:
            self._energies.append(float(report.energy.mean.real))
        self._pending = None

    def add_log_data(self, log_data: dict[str, Any]) -> None:
        """Add our figures of the step that has just been computed to `log_data`."""
        report = self._report
        assert report is not None
        if report.movement.acceptance is not None:
            log_data["acceptance"] = report.movement.acceptance
        if report.samples is not None:
            self._recent = self._recent.after(self.energy, report.samples.chain_length)
            log_data["Energy_ema"] = self._recent.stats
        log_data["info"] = report.figures(has_heat=bool(self._settings.heat))
        log_data["seconds"] = dict(report.seconds)

    # Checkpoints

    def restore(self, checkpoint: str | os.PathLike) -> bool:
        """Take the state of the newest sound checkpoint in the folder `checkpoint`, and return whether there is one.

        All ranks must call it. A checkpoint that does not fit is refused, and leaves the driver as it was.
        """
        content = checkpoints.read(Path(checkpoint), self.comm)
        if content is not None:
            self._go_on_from(
                checkpoints.restore(self.problem, self.settings, self.run_state, content, Path(checkpoint))
            )
        return content is not None

    def _go_on_from(self, state: RunState) -> None:
        self._take_over(state)
        if isinstance(state.chains, StateChains):
            state.chains.give_to_owner()
        private.set_step_count(self, state.step)
        self._energies = []

    def _resume(self, folder: Path, loggers: Sequence[Logger]) -> int | None:
        """Bring the driver and its loggers up to the folder's checkpoint, if that is ahead, and return its step."""
        content = checkpoints.read(folder, self.comm)
        if content is None:
            return None
        is_ahead = content["step"] > self.step_count or self.step_count == 0
        # A checkpoint that is not ahead is only checked, for which its chains are not needed.
        fresh = self.run_state if is_ahead else replace(self.run_state, chains=None)
        needed = content if is_ahead else content | {"chains": None}
        saved = checkpoints.restore(self.problem, self.settings, fresh, needed, folder)
        logs.restore_histories(loggers, content["logs"], replace=is_ahead)
        if is_ahead:
            self._go_on_from(saved)
            announce(f"Going on from step {self.step_count}, the last checkpoint in {folder}.")
        return saved.step

    def run(
        self,
        n_iter: int,
        out: Out = (),
        obs: dict[str, AbstractObservable] | None = None,
        step_size: int = 1,
        show_progress: bool = True,
        save_params_every: int = 50,
        write_every: int = 50,
        callback: Callbacks = None,
        timeit: bool = False,
        *,
        checkpoint: str | os.PathLike | None = None,
        checkpoint_every: int | None = None,
        checkpoint_seconds: float = 600.0,
        stop: Callable[[], bool] | None = None,
        verdict: bool = True,
    ) -> tuple[Logger, ...]:
        """Take `n_iter` steps and return the loggers. All ranks must call it.

        `out`, `obs`, `step_size`, `show_progress`, `save_params_every`, `write_every`, `callback` and `timeit` are as
        for NetKet's drivers.

        Args:
            checkpoint: a folder to go on from and to save to. With it, `n_iter` counts from step 0, so
                the same call finishes an interrupted run and a larger `n_iter` extends a finished one.
            checkpoint_every: save after every so many steps.
            checkpoint_seconds: save when the last checkpoint is this old. One is also saved at the end.
            stop: asked on every rank between steps. If it is true on one, all save and return.
            verdict: after a run of 20 steps or more, measure once more, and raise a `VmcsrWarning` for each
                reason to doubt the energy.
        """
        checked("n_iter", n_iter, Annotated[int, Meta(ge=0)])
        folder = None if checkpoint is None else Path(checkpoint)
        pauses = Pauses(folder, checkpoint_every, checkpoint_seconds, stop)
        self.comm.require_same("the steps and checkpoints", (n_iter, folder is None, checkpoint_every or 0, verdict))
        with nullcontext() if folder is None else locked(folder, self.comm):
            with self.comm.together():
                loggers = loggers_from(out, save_params_every, write_every)
            pauses.before_writing = functools.partial(logs.save_histories, loggers, self.state)
            pauses.saved_step = None if folder is None else self._resume(folder, loggers)
            first = self.step_count
            last = n_iter + first if folder is None else n_iter
            if last < first:
                announce(f"Nothing to do: n_iter = {n_iter} counts from step 0, and {first} are done.")
            course = (self.course if folder else Course()).towards(last, first)
            self._last_state = replace(self._last_state, course=course)
            watch = Watch(self, pauses)
            given = {"n_iter": max(course.end - first, 0), "obs": obs, "step_size": step_size}
            given |= {"show_progress": show_progress, "timeit": timeit}
            given |= {"out": loggers, "callback": [watch.callback(), *as_tuple(callback)]}
            try:
                run_in_lockstep(self, self.comm, super().run, given)
            except NonFiniteError:
                if watch.step > 0:
                    watch.save()
                raise
            # NetKet does not count a step at whose end a callback stops the run.
            private.set_step_count(self, watch.step)
            if watch.step > 0 or last == 0:
                watch.save()
        if verdict and watch.step >= max(self.course.end, first + LEAST_STEPS_TO_JUDGE):
            history = self._energies if len(self._energies) == self.step_count else []
            warn_of_doubts(self.problem, self.run_state, history)
        return loggers

    def __repr__(self) -> str:
        return f"VMC_SR(step_count={self.step_count}, state={self.state})"


def _require_an_energy(hamiltonian: AbstractObservable, state: VariationalState) -> None:
    if getattr(hamiltonian, "hilbert", None) != state.hilbert:
        raise InputError(f"The Hamiltonian must be an operator on the state's Hilbert space, {state.hilbert}.")
    if isinstance(state, nk.vqs.VariationalMixedState) and isinstance(hamiltonian, nk.operator.Squared):
        raise InputError(
            "VMC_SR minimises an energy. For a steady state, use netket.driver.SteadyState on the Liouvillian, "
            "with preconditioner=vmcsr.netket.SR(...)."
        )
