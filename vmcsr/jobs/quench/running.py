"""The quench of a job in its run folder: its checkpoints, its log, its measurements, and its entry in the result."""

import functools
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from vmcsr.errors import InputError
from vmcsr.evolution.loop import TimeLoop, times_left
from vmcsr.evolution.points import is_summed_exactly
from vmcsr.evolution.state import Evolution, Measured, TimeState, restored
from vmcsr.evolution.stratified import StratifiedDraws
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.meter import Meter, Progress, Show
from vmcsr.jobs.opening import Opened
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.quench.ansatz import describe_evolving, evolving_variables, set_up_evolving
from vmcsr.jobs.quench.couplings import Quench
from vmcsr.jobs.quench.entry import entry_of
from vmcsr.jobs.quench.keys import QuenchKeys
from vmcsr.jobs.quench.refusals import refuse_unfit_quench
from vmcsr.jobs.result import Measurement
from vmcsr.jobs.stopping import Stopped, StopRequest
from vmcsr.measure import SPECTRUM
from vmcsr.measure.scope import lacking
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.parallel import announce
from vmcsr.parallel.leaves import checksum
from vmcsr.physics.usercode import UserCode
from vmcsr.sampling.blur import SHARE
from vmcsr.sampling.chunking import power_of_two
from vmcsr.schema import as_json
from vmcsr.storage.checkpoints import Checkpoint, read_checkpoint, write_durably
from vmcsr.storage.lock import locked
from vmcsr.storage.run_folder import RunFolder, to_json
from vmcsr.vmc import checkpoint
from vmcsr.vmc.chains import MetropolisChains
from vmcsr.vmc.estimate import estimate_energy
from vmcsr.vmc.loop import Pauses

# A measurement takes so many samples of single sites by default, which gives a mean over the sites to about 0.002.
_SITES_TO_SAMPLE = 800_000
_USUAL_OBSERVABLES = ("magnetisation", "correlations", "densities")


def require_same_quench(stage: Stage, folder: RunFolder) -> None:
    """Raise InputError if `folder` holds another quench than that of `stage`, whose figures would be lost."""
    content = read_checkpoint(folder.quench) if stage.quench else None
    if stage.quench is None or content is None:
        return
    stored = json.loads(content["quench"])
    asked = _identity(stage.quench.completed(stored["every"]))
    changed = [f"quench.{name}" for name in asked if asked[name] != stored[name]]
    if changed:
        raise InputError(
            f"{folder.path} holds a quench with another {' and '.join(changed)}. Undo that to go on. For another "
            f"quench, choose another --out and set ansatz.init to this run, or remove {folder.quench}"
        )


def _identity(keys: QuenchKeys) -> dict[str, Any]:
    """Return what makes the quench of these completed `keys` the one that it is. A sudden one may be made longer."""
    system = keys.system | ({"python": [keys.code.function, keys.code.text]} if keys.code else {})
    return {"system": system, "time": keys.time if keys.is_ramp else None, "every": keys.every, "samples": keys.samples}


@dataclass
class QuenchRun:
    """The quench of the `ground` state of the run in `folder`. All ranks must call its methods.

    Attributes:
        is_chosen: whether the ansatz was chosen by kind = "auto", so that it may be enlarged for the evolution.
        stop: may end the evolution early.
        progress: is shown each measurement.
    """

    ground: Opened
    folder: RunFolder
    is_chosen: bool
    stop: StopRequest
    progress: Progress | None

    def __post_init__(self) -> None:
        self._comm, self._stage = self.ground.setup.problem.comm, self.ground.setup.stage
        assert self._stage.quench is not None
        self._quench = Quench(self._stage.hamiltonian, self._stage.quench)
        with self._comm.together():
            self._setup = set_up_evolving(self._stage, self._comm, may_grow=self.is_chosen)
            refuse_unfit_quench(self._setup, is_chosen=self.is_chosen)
            symmetries = self._stage.sector.symmetries()
            self._symmetries = symmetries[self._quench.keeps(symmetries)]
        operator_at = functools.lru_cache(4)(lambda time: as_operator(self._quench.operator_at(time)))
        is_ramp = self._quench.keys.is_ramp
        n_sites = self._quench.n_sites_in_reach()
        self._evolution = Evolution(self._setup.problem, lambda time: operator_at(time * is_ramp), n_sites)

    def entries(self) -> dict[str, Any]:
        """Evolve the state to the end of the quench, and return the entry "quench" of the result.

        The evolution goes on from its checkpoint if that is of the same ground state. If it is asked to stop, it writes
        a checkpoint and raises `Stopped`.
        """
        with locked(self.folder.quench, self._comm):
            content = checkpoint.read(self.folder.quench, self._comm)
            keys, measure, state = self._begin(content)
            state = self._evolve(keys, measure, state)
        return {"quench": entry_of(state, self._setup)}

    def _begin(self, content: Checkpoint | None) -> tuple[QuenchKeys, MeasureKeys, TimeState]:
        """Return the completed keys, what to measure, and the state to go on from, given the newest checkpoint."""
        keys, measure = self._quench.keys, self._measure_keys()
        with self._comm.together():
            variables = evolving_variables(self._stage, self.ground.variables, self._setup)
            fresh = TimeState(variables, self.ground.chains)
            if content is None or content["state"] != checksum(self.ground.variables):
                return keys.completed(), measure, fresh
            with checkpoint.about_checkpoint(self.folder.quench):
                saved = restored(self._setup.problem, fresh, content)
        keys = keys.completed(json.loads(content["quench"])["every"])
        keys = structs.replace(keys, time=max(keys.time, saved.measured[-1]["time"]))
        before = json.loads(content["observed"])
        measure = _with_earlier_figures(measure, before)
        if _observed(measure) == before:
            return keys, measure, saved
        announce("The quench begins again at t = 0, since [measure] asks for figures that it has not taken.")
        return keys, measure, fresh

    def _measure_keys(self) -> MeasureKeys:
        """Return what to measure at each time: what [measure] asks of a state, or else the usual observables."""
        stage = self._stage
        keys = structs.replace(stage.measure, lanczos=False, gfmc=False)
        keys = structs.replace(keys, observables=tuple(name for name in keys.observables if name != SPECTRUM))
        if not keys.has_observables:
            usual = tuple(name for name in _USUAL_OBSERVABLES if not lacking(name, stage.hamiltonian))
            keys = structs.replace(keys, observables=usual)
        default = max(power_of_two(_SITES_TO_SAMPLE / stage.hamiltonian.n_sites), 4096)
        return structs.replace(keys, samples=stage.asked["measure"]["samples"] or default)

    def _evolve(self, keys: QuenchKeys, measure: MeasureKeys, first: TimeState) -> TimeState:
        """Take the steps from the state `first` to the end that `keys` give, and `measure` on the way."""
        times, output = keys.times(), self._stage.output
        if first.has_broken_down or not times_left(first, times):
            return first
        announce(f"quench: from t = {first.time:g} to {keys.time:g}, {describe_evolving(self._setup)}")
        self._begin_log(first)
        has_progressed = False

        def observe(state: TimeState) -> None:
            nonlocal has_progressed
            has_progressed = True
            if not state.has_broken_down:
                self._append_to_log(state)

        pauses = Pauses(self.folder.quench, output.checkpoint_every, output.checkpoint_seconds)
        pauses.stop = lambda: self.stop.reason(progressed=has_progressed) is not None
        identity = {"state": checksum(self.ground.variables), "quench": json.dumps(_identity(keys))}
        identity["observed"] = json.dumps(_observed(measure))
        done = len(first.measured)
        meter = Meter(self.progress, lambda: 0.0, may_end_sooner=False, is_modelled=False)
        with meter.stretch("measurement", done, done + len(times_left(first, times)), 1.0) as show:
            measure_at = functools.partial(self._measure, measure, show)
            state = TimeLoop(self._evolution, measure_at, pauses, identity, observe).run(first, times)
        if times_left(state, times) and not state.has_broken_down:
            evolved = f"the quench up to t = {state.time:.4g} of {keys.time:g}"
            raise Stopped(self.stop.agreed_reason(self._comm), evolved)
        return state

    def _measure(self, keys: MeasureKeys, show: Show, state: TimeState) -> Measured:
        """Return the energy of `state`, and all that the `keys` of [measure] ask for. `show` is told of it."""
        assert state.chains is not None
        with self._comm.together():
            problem = self._evolution.problem_at(state.time)
        chains = state.chains
        if is_summed_exactly(problem) and isinstance(chains, MetropolisChains):
            chains = StratifiedDraws.in_place_of(chains)
        opened = Opened(replace(self._setup, problem=problem), state.variables, chains)
        measurement = Measurement(opened, keys, {}, self._symmetries)
        measurement.take_others(np.nan)
        energy = estimate_energy(problem, measurement.samples(), blur=SHARE, step=state.step).statistics
        with self._comm.together():
            show(len(state.measured), energy)
        figures = {
            name: entry for name, entry in measurement.entries.items() if name not in ("measured", "wanted_errors")
        }
        return {"energy": {"mean": float(energy.mean.real), "error": float(energy.error_of_mean)}} | figures

    def _begin_log(self, state: TimeState) -> None:
        """Write the log anew, with the steps that `state` has taken."""
        with self._comm.together():
            if self._comm.rank == 0:
                write_durably(self.folder.quench_log_file, b"".join(to_json(each._asdict()) for each in state.log))

    def _append_to_log(self, state: TimeState) -> None:
        with self._comm.together():
            if self._comm.rank == 0:
                with self.folder.quench_log_file.open("ab") as log:
                    log.write(to_json(state.log[-1]._asdict()))


def _observed(keys: MeasureKeys) -> dict[str, Any]:
    """Return what the `keys` of [measure] ask for at each time, as JSON values."""
    code = keys.code and [keys.code.function, keys.code.text]
    return as_json({"observables": keys.observables, "region": keys.region, "fidelity": keys.fidelity, "code": code})


def _with_earlier_figures(keys: MeasureKeys, before: dict[str, Any]) -> MeasureKeys:
    """Return the `keys` of [measure] with all that was `_observed` `before`, so that no figure of a quench is lost."""
    return structs.replace(
        keys,
        observables=tuple(dict.fromkeys([*before["observables"], *keys.observables])),
        region=keys.region or (before["region"] and tuple(before["region"])),
        fidelity=keys.fidelity or before["fidelity"],
        code=keys.code or (before["code"] and UserCode("measure.python", *before["code"])),
    )
