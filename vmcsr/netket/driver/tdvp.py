"""Evolution in real time for a NetKet state, on any number of ranks. It is an adapter to `vmcsr.evolution`."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import netket as nk
import numpy as np
from msgspec import Meta
from netket.observable import AbstractObservable
from netket.operator import DiscreteOperator
from netket.vqs import FullSumState, VariationalState

from vmcsr.errors import InputError, NonFiniteError, VmcsrWarning
from vmcsr.evolution.loop import TimeLoop
from vmcsr.evolution.state import Evolution, Measured, TimeState, restored
from vmcsr.netket.adapters.operators import as_operator, collected
from vmcsr.netket.agreement import Logger
from vmcsr.netket.insides import private
from vmcsr.netket.lockstep import Out, loggers_from
from vmcsr.netket.state.chains import NetKetChains
from vmcsr.netket.state.mc_state import MCState
from vmcsr.netket.state.problems import StateChains, communicator_of, problem_of, set_variables
from vmcsr.parallel import Ranks, announce
from vmcsr.sampling.connections import Operator
from vmcsr.schema import LARGEST, NotNegative, checked
from vmcsr.storage.lock import locked
from vmcsr.vmc import checkpoint as checkpoints
from vmcsr.vmc import fingerprint
from vmcsr.vmc.chains import SETTLING_SWEEPS
from vmcsr.vmc.loop import Pauses

_ENERGY = "Generator"  # NetKet's name for it in the log
_OF_STATS = ("error_of_mean", "variance", "tau_corr", "R_hat")


class TDVP:
    """Evolves `variational_state` in real time, by the time-dependent variational principle. All ranks must make one.

    It is the driver of a job's [quench]. It chooses its own time steps and regularisation, and takes the number of
    samples and the chains from the state. The model needs complex parameters, or real ones that give ψ a phase.

    Args:
        operator: the Hamiltonian, or a function that gives it at a time.
        variational_state: a `vmcsr.netket.MCState`, or NetKet's `FullSumState`. The driver changes its parameters.
        t0: the time of that state.
        comm: the ranks for a `FullSumState`. An `MCState` brings its own.

    Attributes:
        state: the variational state.
    """

    def __init__(
        self,
        operator: DiscreteOperator | Callable[[float], DiscreteOperator],
        variational_state: VariationalState,
        *,
        t0: float = 0.0,
        comm: Ranks = None,
    ) -> None:
        self.state = variational_state
        self.comm = communicator_of(variational_state, comm)
        self._operator, self._t0 = operator, checked("t0", t0, Annotated[float, Meta(ge=-LARGEST, le=LARGEST)])
        self._elements = functools.lru_cache(4)(lambda time: as_operator(self.generator(time)))
        self._now = TimeState(variational_state.variables, None, self._t0)
        with self.comm.together():
            self.generator(self._t0)

    @property
    def t(self) -> float:
        """The time of the state."""
        return self._now.time

    @property
    def step_count(self) -> int:
        """The number of steps in time so far."""
        return self._now.step

    @property
    def infidelity(self) -> float:
        """The integrated error of the evolution, which bounds 1 − |⟨ψ|exact⟩|²."""
        return self._now.infidelity

    @property
    def trusted_until(self) -> float:
        """The time up to which local observables are within about 0.01 of the exact ones. It is `t` while they are."""
        return self._now.trusted_until

    def generator(self, t: float) -> DiscreteOperator:
        """Return the Hamiltonian at the time `t`."""
        given = self._operator
        operator = collected(given if isinstance(given, AbstractObservable) or not callable(given) else given(t))
        if not isinstance(operator, DiscreteOperator) or operator.hilbert != self.state.hilbert:
            raise InputError(
                f"The Hamiltonian must be a discrete operator on the state's Hilbert space, {self.state.hilbert}, or a "
                "function that gives one at each time."
            )
        return operator

    def run(
        self,
        T: float,
        out: Out = (),
        obs: Mapping[str, AbstractObservable] | None = None,
        *,
        tstops: Sequence[float] | None = None,
        checkpoint: str | os.PathLike | None = None,
        checkpoint_every: int | None = None,
        checkpoint_seconds: float = 600.0,
        stop: Callable[[], bool] | None = None,
    ) -> tuple[Logger, ...]:
        """Evolve the state for the time `T`, and return the loggers. All ranks must call it.

        A `VmcsrWarning` says so if the state can no longer be trusted.

        Args:
            out: NetKet's loggers, or a file name. On rank 0 they get "Generator", which is the energy, "infidelity",
                and each observable.
            obs: the operators to measure, by their names.
            tstops: the times at which to measure. By default they are the start and ten more, up to the end.
            checkpoint: a folder to go on from and to save to. With it, `T` counts from `t0`, so the same call finishes
                an interrupted run and a larger `T` extends a finished one. The loggers get the earlier times too.
            checkpoint_every: save after every so many steps.
            checkpoint_seconds: save when the last checkpoint is this old. One is also saved at the end.
            stop: is asked on every rank between steps. If it is true on one, all save and return.
        """
        folder = None if checkpoint is None else Path(checkpoint)
        pauses = Pauses(folder, checkpoint_every, checkpoint_seconds, stop)
        with self.comm.together():
            times = _times(self.t if folder is None else self._t0, checked("T", T, NotNegative), tstops)
            given = loggers_from(out, 50, 50)
            loggers = given if self.comm.rank == 0 else ()
            evolution, ends = self._evolution(), [self._t0, times[-1]]
            prints = [_fingerprint(evolution, time) for time in ends]
        fingerprint.require_same_operators([evolution.problem.space.probes()] * 2, prints, self.comm)
        identity = {"probe_times": np.array(ends), "hamiltonians": np.array([each.values for each in prints])}
        first = dataclasses.replace(self._now, variables=self.state.variables, chains=self._own_chains(), measured=())
        self.comm.require_same("the times or the parameters", (times, first.variables))

        def measure(state: TimeState) -> Measured:
            self._take_over(state)
            operators = {_ENERGY: self.generator(state.time), **(obs or {})}
            figures = {"stats": {name: _numbers(self.state.expect(each)) for name, each in operators.items()}}
            self._log(loggers, {"time": state.time, "infidelity": state.infidelity} | figures)
            return figures

        with nullcontext() if folder is None else locked(folder, self.comm):
            first = first if folder is None else self._resumed(evolution, first, folder)
            for figures in first.measured:
                self._log(loggers, figures)
            self._take_over(TimeLoop(evolution, measure, pauses, identity).run(first, times))
        with self.comm.together():
            for logger in loggers:
                logger.flush(self.state)
        self._report_trust()
        return given

    def _evolution(self) -> Evolution:
        problem = problem_of(self.state, None, self.comm)
        if isinstance(self.state, FullSumState):  # With as many samples as configurations, the steps sum exactly.
            sampling = dataclasses.replace(problem.sampling, n_samples=self.state.hilbert.n_states)
            problem = dataclasses.replace(problem, sampling=sampling)
        is_constant = isinstance(self._operator, AbstractObservable)

        def hamiltonian_at(time: float) -> Operator:
            return self._elements(self._t0 if is_constant else time)

        return Evolution(problem, hamiltonian_at, self.state.hilbert.size)

    def _own_chains(self) -> NetKetChains | None:
        """Return the chains of the state as a value, so that the steps draw without changing the state."""
        chains = StateChains.of(self.state, self.comm)
        if chains is None:
            return None
        return NetKetChains(chains.sampler, chains.state, private.linen_model(self.state), self.comm, chains.requested)

    def _take_over(self, state: TimeState) -> None:
        """Give the variational state the parameters and the chains of `state`, and let those settle on |ψ|²."""
        self._now = state
        set_variables(self.state, state.variables)
        owned = StateChains.of(self.state, self.comm)
        if owned is not None and isinstance(state.chains, NetKetChains):
            dataclasses.replace(owned, sampler=state.chains.sampler, state=state.chains.state).give_to_owner()
            draw = self.state.sample_locally if isinstance(self.state, MCState) else self.state.sample
            with self.comm.together():
                draw(n_discard_per_chain=0 if owned.is_direct else SETTLING_SWEEPS)

    def _resumed(self, evolution: Evolution, fresh: TimeState, folder: Path) -> TimeState:
        """Return the state in the newest checkpoint in `folder`, or the `fresh` one of `evolution` if there is none."""
        content = checkpoints.read(folder, self.comm)
        if content is None:
            return fresh
        with self.comm.together(), checkpoints.about_checkpoint(folder):
            if "measured" not in content:
                raise InputError("It is of an optimisation, and not of an evolution in time.")
            stored = zip(content["probe_times"].tolist(), content["hamiltonians"], strict=True)
            if not all(_fingerprint(evolution, time).matches(values) for time, values in stored):
                raise InputError("The Hamiltonian differs.")
            saved = restored(evolution.problem, fresh, content)
        announce(f"Going on from t = {saved.time:g}, the last checkpoint in {folder}.")
        return saved

    def _log(self, loggers: Sequence[Logger], figures: Measured) -> None:
        data = {name: _stats(numbers) for name, numbers in figures["stats"].items()}
        with self.comm.together():
            for logger in loggers:
                logger(figures["time"], data | {"infidelity": figures["infidelity"]}, self.state)

    def _report_trust(self) -> None:
        if self._now.has_broken_down:
            raise NonFiniteError(
                f"The equation of motion ceased to be finite at t = {self.t:g}, where the state now is. Look for "
                "overflow in the model, or take more samples."
            )
        if self.trusted_until < self.t and self.comm.rank == 0:
            message = (
                f"The evolution can be trusted up to t = {self.trusted_until:.3g}. From then on, its integrated error "
                "allows a local observable to be off by 0.01 or more. Take a larger model, or more samples."
            )
            warnings.warn(message, VmcsrWarning, stacklevel=3)

    def __repr__(self) -> str:
        return f"TDVP(t={self.t}, state={self.state})"


def _fingerprint(evolution: Evolution, time: float) -> fingerprint.Fingerprint:
    """Return numbers that tell the Hamiltonian of `evolution` at this `time` from others."""
    return fingerprint.of_operator(evolution.hamiltonian_at(time), evolution.problem.space.probes())


def _times(start: float, duration: float, tstops: Sequence[float] | None) -> list[float]:
    """Return the rising times to measure at, for a run of this `duration` from `start`. The last is its end."""
    end = start + duration
    wanted = np.linspace(start, end, 11) if tstops is None else np.asarray(tstops, float).ravel()
    slack = 1e-9 * duration
    return [*sorted({max(time, start) for time in wanted.tolist() if start - slack <= time < end - slack}), end]


def _numbers(stats: nk.stats.Stats) -> list[float]:
    """Return NetKet's `stats` as plain numbers, which a checkpoint can hold."""
    mean = complex(stats.mean)
    return [mean.real, mean.imag, *(float(getattr(stats, name)) for name in _OF_STATS)]


def _stats(numbers: Sequence[float]) -> nk.stats.Stats:
    """Undo `_numbers`."""
    real, imaginary, *others = numbers
    return nk.stats.Stats(complex(real, imaginary), **dict(zip(_OF_STATS, others, strict=True)))
