"""The end of a run: its last state is measured and judged, and the result is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vmcsr.errors import NonFiniteError
from vmcsr.jobs.auto.ending import Ending
from vmcsr.jobs.build import Setup
from vmcsr.jobs.doubts import Doubt, doubts_about_steps
from vmcsr.jobs.excited import compare_with_lower, doubts_about_lower
from vmcsr.jobs.gfmc import Projection
from vmcsr.jobs.judgement import judge, remedy_for
from vmcsr.jobs.ledger import Ledger
from vmcsr.jobs.lower_runs import LowerRun
from vmcsr.jobs.meter import Progress
from vmcsr.jobs.opening import Opened
from vmcsr.jobs.plan import Plan
from vmcsr.jobs.quench.running import QuenchRun
from vmcsr.jobs.result import measure
from vmcsr.jobs.stopping import StopRequest
from vmcsr.optim.verdict import Evidence
from vmcsr.storage.leaves import to_arrays
from vmcsr.storage.migrate import FORMAT
from vmcsr.storage.run_folder import RunFolder
from vmcsr.storage.trials import standings, standings_of_starts
from vmcsr.vmc.penalty import Penalty


@dataclass
class Finish:
    """The last work of a run whose stages are all over.

    Attributes:
        plan: the stages that were run.
        ledger: what happened in them.
        ending: why no other stage follows.
        lower: the runs that the state is orthogonal to.
        doubts: those that this command had before its first step.
        stop: may interrupt Green-function Monte Carlo and a quench.
        progress: is shown how far those two have come.
    """

    plan: Plan
    ledger: Ledger
    ending: Ending
    lower: list[LowerRun]
    doubts: Sequence[Doubt]
    stop: StopRequest
    progress: Progress | None

    def write_result(self, folder: RunFolder, final: Opened, penalty: Penalty | None) -> dict[str, Any]:
        """Measure the `final` state, judge it, and write the result into `folder`. All ranks must call it, and get it.

        `penalty` is what has kept an excited state orthogonal to the lower ones. If Green-function Monte Carlo or a
        quench is asked to stop, this raises `Stopped`.
        """
        setup, ledger = final.setup, self.ledger
        comm, parameters = setup.problem.comm, to_arrays(final.variables)
        with comm.together():
            earlier = folder.result_of_state(setup.stage.number, ledger.steps, parameters) if comm.rank == 0 else None
        earlier, keys = comm.host_broadcast(earlier) or {}, setup.stage.measure
        # These two come first, so that a run which stops within them does not repeat the other measurements.
        taken = Projection(final, keys, folder, self.stop, self.progress).entries(earlier) if keys.gfmc else {}
        if setup.stage.quench:
            taken |= QuenchRun(final, folder, self.plan.is_chosen, self.stop, self.progress).entries()
        result, evidence = measure(final, earlier, ledger.fall(comm), self.ending.energy_samples, taken)
        if not np.isfinite(result["energy"]):
            raise NonFiniteError(
                "the final energy is not finite. Raise optimizer.steps, with the same --out, to go on from the last "
                "sound state"
            )
        if penalty:
            result["orthogonal_to"] = compare_with_lower(final, penalty, self.lower, result)
        with comm.together():
            if comm.rank == 0:
                result = self._judged(result, setup, evidence) | self._course()
                result = folder.write_result(result | {"ranks": comm.size, "format": FORMAT}, parameters)
        return comm.host_broadcast(result)

    def _judged(self, measured: dict[str, Any], setup: Setup, evidence: Evidence) -> dict[str, Any]:
        """Return what has been `measured` with its sector, the comparison with an exact energy, and all warnings."""
        ledger, stages = self.ledger, self.plan.stages
        assert ledger.log is not None
        sectors = standings(ledger.trials) if any(stage.searches for stage in stages) else None
        judgement = judge(setup, evidence, ledger.history(), self.lower, sectors, remedy_for(self.plan))
        finds_its_rate = all(stage.optimizer.learning_rate == "auto" for stage in stages)
        warnings = [*judgement["warnings"], *self.doubts, *ledger.doubts_about_start, *self.ending.doubts]
        warnings += doubts_about_steps(ledger.log, ledger.steps, finds_its_rate=finds_its_rate)
        warnings += measured.pop("warnings", [])
        if self.lower:
            warnings += doubts_about_lower(self.lower, measured["orthogonal_to"], evidence)
        return measured | judgement | {"warnings": warnings}

    def _course(self) -> dict[str, Any]:
        """Return the entries of the result that tell how the run went."""
        ledger = self.ledger
        course: dict[str, Any] = {}
        for name, entries in ("starts", standings_of_starts(ledger.trials)), ("sectors", standings(ledger.trials)):
            if entries:
                course[name] = entries
        if self.plan.has_stages:
            course["stages"] = ledger.stages
        if self.ending.reason:
            course |= {"ended_by": self.ending.reason, "work": ledger.spent.seconds / 60}
        if ledger.log and ledger.log.repeated:
            course["diverged_steps"] = ledger.log.repeated
        return course | {"steps": ledger.steps}
