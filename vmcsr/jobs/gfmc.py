"""The walk of measure.gfmc in a run folder: its budget, its checkpoints, and its entry in the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmcsr.jobs.cost import cost_of
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.meter import Meter, Progress
from vmcsr.jobs.opening import Opened
from vmcsr.jobs.stopping import Stopped, StopRequest
from vmcsr.measure import DIAGONAL_PARTS
from vmcsr.measure.gfmc.energy import energy_from, first_settled
from vmcsr.measure.gfmc.forward import ForwardMeans
from vmcsr.measure.gfmc.pilot import PILOT_SAMPLES, Pilot, design_for, fly_pilot, seconds_for
from vmcsr.measure.gfmc.population import Walkers
from vmcsr.parallel import announce
from vmcsr.parallel.leaves import checksum
from vmcsr.sampling.connections import Operator
from vmcsr.sampling.elements import with_distinct_moves
from vmcsr.sampling.statistics import Statistics
from vmcsr.storage.checkpoints import read_checkpoint, write_checkpoint
from vmcsr.storage.lock import locked
from vmcsr.storage.run_folder import RunFolder
from vmcsr.vmc.loop import Pauses

# With measure.gfmc = true, a walk aims at this relative error, within these seconds of work.
_RELATIVE_ERROR, _LEAST_SECONDS, _MOST_SECONDS = 1e-5, 10.0, 300.0
_GAIN_OF_A_NEW_WALK = 4  # A budget that pays for so many times the walkers of the stored walk begins another.
# Single precision may change the guide by this share of the relative spread of its local energy, and at most by this.
_ROUNDING_OVER_SPREAD, _MOST_ROUNDING = 1e-3, 1e-4
_LEAST_RELATIVE_ERROR = 1e-13  # If the guide is exact, the error bar is that of rounding.


def most_seconds_of(keys: MeasureKeys) -> float:
    """Return the work, in seconds of one core, that measure.gfmc in these `keys` may take."""
    return _MOST_SECONDS if keys.gfmc is True else 60 * keys.gfmc


@dataclass
class Projection:
    """Green-function Monte Carlo from the final `state` of the run in `folder`, by the `keys` of [measure].

    All ranks must call its methods. It ends early if `stop` asks for that, and `progress` is shown its generations.
    """

    state: Opened
    keys: MeasureKeys
    folder: RunFolder
    stop: StopRequest
    progress: Progress | None

    def __post_init__(self) -> None:
        self._stage, self._problem = self.state.setup.stage, self.state.setup.problem
        self._comm = self._problem.comm
        self._name_of_state = checksum(self.state.variables)

    def entries(self, earlier: dict[str, Any]) -> dict[str, Any]:
        """Walk until the budget is spent, and return the entries "gfmc" and "measured" of the result.

        The walk goes on from its checkpoint if that is of the same state. If it is asked to stop, it writes a
        checkpoint and raises `Stopped`. The observables of an `earlier` result of this state are measured again.
        """
        with self._comm.together():
            operator = with_distinct_moves(self._problem.elements, self._problem.space)
        with locked(self.folder.gfmc, self._comm):
            walkers = self._walkers(operator)
            self._walk(walkers, operator, walkers.design.generations(self._seconds(walkers.pilot)))
        names = [name for name in DIAGONAL_PARTS if name in (*self.keys.observables, *earlier.get("gfmc", ()))]
        with self._comm.together():
            entry = self._entry(walkers, names) if self._comm.rank == 0 else None
        return {"gfmc": self._comm.host_broadcast(entry), "measured": {"gfmc": walkers.evaluations}}

    def _seconds(self, pilot: Pilot) -> float:
        """Return the budget of a walk with this `pilot`."""
        if self.keys.gfmc is not True:
            return most_seconds_of(self.keys)
        needed = seconds_for(pilot, self._problem.space.n_sites, _RELATIVE_ERROR * abs(pilot.energy))
        return min(max(needed, _LEAST_SECONDS), _MOST_SECONDS)

    def _walkers(self, operator: Operator) -> Walkers:
        """Return the walkers of the checkpoint, or new ones if it has none that are worth going on with."""
        comm, n_sites = self._comm, self._problem.space.n_sites
        with comm.together():
            content = read_checkpoint(self.folder.gfmc) if comm.rank == 0 else None
        content = comm.host_broadcast(content)
        if content is not None and content["state"] == self._name_of_state:
            stored = Walkers.from_checkpoint(content)
            wanted = design_for(stored.pilot, n_sites, self._seconds(stored.pilot), ranks=1)
            if wanted.walkers < _GAIN_OF_A_NEW_WALK * stored.design.walkers:
                return stored

        chains = self.state.chains.total
        walk = self.state.walk(math.ceil(PILOT_SAMPLES / chains) * chains)
        with comm.together():
            samples = walk.draw()
        pilot, x = fly_pilot(operator, self._stage.sector, samples, cost_of(self._stage).local_energy)
        design = design_for(pilot, n_sites, self._seconds(pilot), comm.size)
        return Walkers.start(pilot, design, x, samples.seed // 4)

    def _walk(self, walkers: Walkers, operator: Operator, generations: int) -> None:
        """Advance the `walkers` by the moves of `operator` until so many `generations` are over, with checkpoints."""
        comm, pilot, design, first = self._comm, walkers.pilot, walkers.design, walkers.generation
        if first >= generations:
            return
        guided_by = "the state" if pilot.jastrow is None else "a Jastrow factor"
        announce(f"GFMC: {design.walkers} walkers, guided by {guided_by}, from generation {first} to {generations}")
        with comm.together():
            evaluator = self._problem.evaluator(self.state.variables, self.state.chains.dtype)
            if self._stage.sampling.precision == "auto" and pilot.rate:
                evaluator = evaluator.rounded(min(_ROUNDING_OVER_SPREAD * pilot.spread / pilot.rate, _MOST_ROUNDING))
            guide = pilot.guide(operator, evaluator, walkers.x[: len(comm.share(len(walkers.x))) + 1])

        pauses = Pauses(self.folder.gfmc, seconds=self._stage.output.checkpoint_seconds)
        pauses.stop = lambda: self.stop.reason(progressed=walkers.generation > first) is not None
        meter = Meter(self.progress, lambda: 0.0, may_end_sooner=False)
        with meter.stretch("generation", first, generations, design.generation_seconds) as show:
            while walkers.generation < generations:
                stops, is_due = pauses.look(walkers.generation, comm)
                if stops or is_due:
                    self._save(walkers, pauses)
                if stops:
                    walked = f"{walkers.generation} of {generations} generations of GFMC"
                    raise Stopped(self.stop.agreed_reason(comm), walked)
                walkers.advance(guide, comm)
                with comm.together():
                    show(walkers.generation - 1, _recent_energy(walkers))
        self._save(walkers, pauses)

    def _save(self, walkers: Walkers, pauses: Pauses) -> None:
        with self._comm.together():
            if self._comm.rank == 0:
                content = walkers.to_checkpoint() | {"state": self._name_of_state}
                write_checkpoint(self.folder.gfmc, walkers.generation, content)
        pauses.note_saved(walkers.generation)

    def _entry(self, walkers: Walkers, observables: Sequence[str]) -> dict[str, Any]:
        """Return the entry "gfmc" of the result, with the diagonal parts of these `observables`."""
        pilot, design, growths = walkers.pilot, walkers.design, np.array(walkers.growths)
        energy = energy_from(growths, design.interval, design.sweep)
        entry = {
            "energy": pilot.energy + energy.mean,
            "energy_error": max(energy.error, _LEAST_RELATIVE_ERROR * abs(pilot.energy)),
            "fixed_node": walkers.is_fixed,
            "statistical_error": energy.statistical_error,
            "population_bias": energy.population_bias,
            "guide": "state" if pilot.jastrow is None else "jastrow",
            "walkers": design.walkers,
            "imaginary_time": walkers.generation * design.interval,
            "forward_time": design.lag * design.sweep * design.interval,
            "work": walkers.generation * design.generation_seconds / 60,
        }
        if not observables:
            return entry
        symmetries = self._stage.sector.symmetries()
        means = ForwardMeans(self._stage.hamiltonian, symmetries, walkers.forward, growths[:, 0], design.sweep)
        return entry | {name: DIAGONAL_PARTS[name](means) for name in observables}


def _recent_energy(walkers: Walkers) -> Statistics:
    """Return a rough energy of the latest generations for the progress display. It has no error bar."""
    design = walkers.design
    recent = np.array(walkers.growths[-first_settled(0, design.sweep) :])[:, 0]
    unknown = np.float64(np.nan)
    return Statistics(walkers.pilot.energy - recent.mean() / design.interval, unknown, unknown, unknown, unknown)
