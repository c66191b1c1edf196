"""Is a wrong answer ever given without a warning? Small problems of many kinds, three seeds each.

The jobs are not told the exact energy, so their warnings are those that a large system would get too. A run's
error is that of its final state, summed over all configurations, against the lowest energy of the whole space.
They have a plain RBM or backflow and no 120° rule, with which some runs fail, as the verdict needs for a test.
Runs are kept in benchmarks/cache/suite/, and one that has stopped goes on.
"""

from benchmarks.small_jobs import SmallJob

# isort: split
import json
import sys
from typing import Any, NamedTuple

import vmcsr
from benchmarks.problems import HELD_OUT, TUNING
from benchmarks.scale import CACHE, sized
from benchmarks.tables import table
from vmcsr.jobs.run import run_plan
from vmcsr.jobs.stopping import StopRequest
from vmcsr.parallel import SERIAL

PROBLEMS = sized(TUNING | HELD_OUT, {"ring of 7": TUNING["ring of 7"]})
# The usual examples of collapse get more seeds.
SEEDS = {name: sized(5 if name in ("ring of 7", "triangular 3×4") else 3, 1) for name in PROBLEMS}
WRONG, RIGHT = 2e-2, 1e-3
_TOY = ["optimizer.steps=5", "sampling.samples=256"]


class Run(NamedTuple):
    error: float
    codes: list[str]
    v_score: float

    def __str__(self) -> str:
        return " ".join([f"{self.error:.0e}" if self.error < RIGHT else f"{self.error:.1%}", *self.codes])


def run(name: str, job: SmallJob, seed: int) -> Run:
    folder = CACHE / "suite" / f"{name}, seed {seed}"
    if not (path := folder / "judged.json").exists():
        plan = job.plan(f"sampling.seed={seed}", "measure.exact=false", *sized([], _TOY))
        result = run_plan(plan, folder, SERIAL, StopRequest()).result
        error = max(abs(job.error(vmcsr.load(folder), physical=True)), 1e-15)
        path.write_text(json.dumps(Run(error, [doubt["code"] for doubt in result["warnings"]], result["v_score"])))
        print(f"{folder.name}: {path.read_text()}", file=sys.stderr, flush=True)
    return Run(*json.loads(path.read_text()))


def _without_120(system: str) -> str:
    return system + ", sign_rule = false" * ('"heisenberg", lattice = "triangular"' in system)


def main(*_: Any) -> None:
    jobs = {
        name: SmallJob(_without_120(system), "kind = 'backflow'" if "hubbard" in system else "kind = 'rbm'", 4096, 128)
        for name, system in PROBLEMS.items()
    }
    runs = {name: [run(name, job, seed) for seed in range(SEEDS[name])] for name, job in jobs.items()}
    rows = [[name, "held out" * (name in HELD_OUT), "; ".join(map(str, found))] for name, found in runs.items()]
    table("The relative error and the warnings of each seed.", ["problem", "", "runs"], rows)

    def counts(names: dict[str, str]) -> list[int]:
        found = [each for name in runs if name in names for each in runs[name]]
        wrong, right = [each for each in found if each.error > WRONG], [each for each in found if each.error <= RIGHT]
        missed, alarms = sum(not each.codes for each in wrong), sum(bool(each.codes) for each in right)
        return [len(found), len(wrong), missed, len(right), alarms]

    header = ["problems", "runs", "over 2% off", "of those, not warned", "within 0.1%", "of those, warned"]
    table("Verdicts.", header, [["tuning", *counts(TUNING)], ["held out", *counts(HELD_OUT)]])
