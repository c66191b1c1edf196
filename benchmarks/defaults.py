"""How near does a job with nothing but a [system] come? One run of each model, on 10 to 16 sites.

No default was chosen with `PROBLEMS` in view. `FRUSTRATED` get three seeds each. The jobs are not told
the exact energy. Runs are kept in benchmarks/cache/defaults/, and one that has stopped goes on.
"""

from benchmarks.small_jobs import SmallJob

# isort: split
import json
import sys
import time
from typing import Any

import jax

from benchmarks.scale import CACHE, sized
from benchmarks.tables import table
from vmcsr.jobs.run import run_plan
from vmcsr.jobs.stopping import StopRequest
from vmcsr.measure.exact import Diagonalised
from vmcsr.parallel import SERIAL


def _system(model: str, lattice: str, keys: str, *terms: str) -> str:
    return f'model = "{model}", lattice = "{lattice}", {keys}, term = [{", ".join(f"{{ {term} }}" for term in terms)}]'


PROBLEMS = {
    "Ising 3×4, decay = 3, hz = 0.2": _system("ising", "square", "size = [3, 4], J = -1, h = 1.5, decay = 3, hz = 0.2"),
    "spin-1 ladder 5×2, D = 0.2": _system("heisenberg", "square", "size = [5, 2], periodic = false, spin = 1, D = 0.2"),
    "Heisenberg honeycomb 2×3, hz = 3": _system("heisenberg", "honeycomb", "size = [2, 3], hz = 3"),
    "Heisenberg square of 10, J2 = 0.4, hx = 2": _system(
        "heisenberg", "square", "cluster = [[3, 1], [-1, 3]], J2 = 0.4, hx = 2"
    ),
    "shuriken 1×2": _system("heisenberg", "shuriken", 'size = [1, 2], units = "spin"'),
    "triangular 3×4, twisted": _system("heisenberg", "triangular", "size = [3, 4], twist = [0.2, 0.1]"),
    "ring of 12 with Dzyaloshinskii-Moriya along x": _system(
        "heisenberg",
        "chain",
        "size = 12",
        'operators = "y z", on = 1, coupling = 0.3',
        'operators = "z y", on = 1, coupling = -0.3',
    ),
    "Kitaev 3×2, K = [1, 0.8, 0.6], Gamma = −0.3": _system(
        "kitaev", "honeycomb", "size = [3, 2], K = [1, 0.8, 0.6], Gamma = -0.3"
    ),
    "Hubbard ring of 10, U = 5, t2, V": _system(
        "hubbard", "chain", "size = 10, U = 5, t2 = 0.3, V = 1, n_up = 3, n_down = 3"
    ),
    "t-J ladder 5×2, 3 + 3": _system("tj", "square", "size = [5, 2], periodic = false, J = 0.5, n_up = 3, n_down = 3"),
    "t-V triangular 3×4, twisted": _system(
        "tv", "triangular", "size = [3, 4], V = 1.5, particles = 4, twist = [0.3, 0]"
    ),
    "bosons on 3×4, U = 8": _system("bose_hubbard", "square", "size = [3, 4], U = 8, particles = 9, n_max = 3"),
}
FRUSTRATED = {
    "kagome 2×2": _system("heisenberg", "kagome", "size = 2"),
    "kagome 2×3": _system("heisenberg", "kagome", "size = [2, 3]"),
    "triangular 3×4": _system("heisenberg", "triangular", "size = [3, 4]"),
}


def run(name: str, seed: int = 0) -> list[str]:
    system, name = (PROBLEMS | FRUSTRATED)[name], name + f", seed {seed}" * (name in FRUSTRATED)
    folder = CACHE / "defaults" / name
    if not (path := folder / "row.json").exists():
        toy = sized([], ["optimizer.steps=2", "sampling.samples=256"])
        start = time.process_time()
        plan = SmallJob(system, "").plan("measure.exact=false", f"sampling.seed={seed}", *toy)
        result = run_plan(plan, folder, SERIAL, StopRequest()).result
        seconds, exact = time.process_time() - start, Diagonalised(plan.hamiltonian.operator()).ground.energy
        error, bar = (result["energy"] - exact) / abs(exact), result["energy_error"] / abs(exact)
        codes = ", ".join(doubt["code"] for doubt in result["warnings"])
        kind = plan.stages[0].tables()["ansatz"]["kind"]
        path.write_text(json.dumps([name, kind, f"{error:.1e} ± {bar:.0e}", codes, f"{seconds:.0f}"]))
        jax.clear_caches()
        print(path.read_text(), file=sys.stderr, flush=True)
    return json.loads(path.read_text())


def main(*_: Any) -> None:
    rows = [run(name, seed) for seed in sized([0, 1, 2], []) for name in FRUSTRATED]
    rows = sorted(rows) + list(map(run, sized(list(PROBLEMS), list(PROBLEMS)[:1])))
    table("Jobs with only a [system].", ["problem", "ansatz", "relative error", "warnings", "CPU seconds"], rows)
