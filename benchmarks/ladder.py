"""How near does a job with nothing but a [system] come to the ground state, and does it know how near?

Each job runs alone on one core, with the default accuracy and budget, and is not told the exact energy. No constant of
vmcsr was chosen with the problems of `HELD_OUT` in view. Runs are kept in benchmarks/cache/ladder/.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.exact import hubbard_ring, ising_ring, mott_ring, xxz_ring
from benchmarks.one_core import costs_of_job
from benchmarks.scale import CACHE, sized
from benchmarks.tables import table


class Problem(NamedTuple):
    """The keys of a [system], its exact energy, and the relative error that a default job should stay below."""

    system: str
    exact: float
    target: float


NO_SIGNS, MOTT, FRUSTRATED, LARGE_FRUSTRATED, FERMIONS, HARDEST = 5e-4, 2e-3, 2e-3, 5e-3, 3e-3, 1e-2

_RING, _SQUARE = 'lattice = "chain", size =', 'lattice = "square", size ='
_SPINS, _ELECTRONS = 'model = "heisenberg",', 'model = "hubbard",'
_SHASTRY_SUTHERLAND = (
    "lattice = { basis = [[2, 0], [0, 2]], offsets = [[0, 0], [0, 1], [1, 0], [1, 1]] }, size = [3, 3], J = 0.8, "
    'units = "spin", term = [{ operators = "s s", on = [[0, 3], [2, 21]], coupling = 1.0, repeat = true }]'
)

# docs/results.md says where the exact energies are from.
TUNING = {
    "Heisenberg ring of 100": Problem(f"{_SPINS} {_RING} 100", 4 * xxz_ring(100), NO_SIGNS),
    "Heisenberg 6×6": Problem(f"{_SPINS} {_SQUARE} 6", -97.7575895972, NO_SIGNS),
    "Heisenberg 10×10": Problem(f"{_SPINS} {_SQUARE} 10", -268.621064, NO_SIGNS),
    "Heisenberg ring of 32, hz = 1": Problem(
        f'{_SPINS} {_RING} 32, units = "spin", hz = 1', xxz_ring(32, field=1), NO_SIGNS
    ),
    "spin-1 ring of 48": Problem(f'{_SPINS} {_RING} 48, spin = 1, units = "spin"', 48 * -1.401484039, NO_SIGNS),
    "Bose-Hubbard ring of 32, U = 10": Problem(
        f'model = "bose_hubbard", {_RING} 32, particles = 32, U = 10', mott_ring(32, 10), MOTT
    ),
    "J1-J2 ring of 16, J2 = 0.4": Problem(f"{_SPINS} {_RING} 16, J2 = 0.4", -24.4375222596, FRUSTRATED),
    "triangular 4×4": Problem(f'{_SPINS} lattice = "triangular", size = 4', -34.2220596701, FRUSTRATED),
    "J1-J2 6×6, J2 = 0.5": Problem(f"{_SPINS} {_SQUARE} 6, J2 = 0.5", -72.5485901603, FRUSTRATED),
    "Shastry-Sutherland 6×6, J = 0.8": Problem(f"{_SPINS} {_SHASTRY_SUTHERLAND}", -16.2631, FRUSTRATED),
    "Hubbard ring of 16, U = 4, 6 + 6": Problem(
        f"{_ELECTRONS} {_RING} 16, U = 4, n_up = 6, n_down = 6", hubbard_ring(16, 12, 4), FERMIONS
    ),
    "Hubbard 4×4, U = 8, 8 + 8": Problem(f"{_ELECTRONS} {_SQUARE} 4, U = 8, n_up = 8, n_down = 8", -8.468875, FERMIONS),
    "Hubbard 6×6, U = 6, 18 + 18": Problem(
        f"{_ELECTRONS} {_SQUARE} 6, twist = [0, 0.5], U = 6, n_up = 18, n_down = 18", -23.8392, FERMIONS
    ),
    "t-V 6×6, V = 10, 13 fermions": Problem(
        f'model = "tv", {_SQUARE} 6, particles = 13, V = 10', -7.928026241, FERMIONS
    ),
    "Hubbard 8×4 cylinder, U = 8, 14 + 14": Problem(
        f"{_ELECTRONS} {_SQUARE} [8, 4], periodic = [false, true], U = 8, n_up = 14, n_down = 14", -23.5645, HARDEST
    ),
    "Hubbard 4×4, U = 8, 4 + 4": Problem(
        f"{_ELECTRONS} {_SQUARE} 4, U = 8, n_up = 4, n_down = 4", -16.4606267537, HARDEST
    ),
    "Kitaev, 24 sites": Problem(
        'model = "kitaev", lattice = "honeycomb", cluster = [[2, 2], [-2, 4]], K = -1, units = "spin"',
        -4.7642983587,
        HARDEST,
    ),
}
HELD_OUT = {
    "Ising ring of 64, h = 1": Problem(f'model = "ising", {_RING} 64, h = 1', ising_ring(64, 1), NO_SIGNS),
    "Heisenberg 6×8": Problem(f"{_SPINS} {_SQUARE} [6, 8]", -129.7894394912, NO_SIGNS),
    "XXZ ring of 40, Δ = 0.5, hz = 0.6": Problem(
        f'{_SPINS} {_RING} 40, units = "spin", delta = 0.5, hz = 0.6', xxz_ring(40, 0.5, 0.6), NO_SIGNS
    ),
    "J1-J2 4×6, J2 = 0.5": Problem(f"{_SPINS} {_SQUARE} [4, 6], J2 = 0.5", -50.1623937953, FRUSTRATED),
    "triangular, 48 sites, J2 = 0.125": Problem(
        f'{_SPINS} lattice = "triangular", cluster = [[4, 4], [-4, 8]], J2 = 0.125', -99.3243731393, LARGE_FRUSTRATED
    ),
    "t-V 4×4, V = 10, 5 fermions": Problem(f'model = "tv", {_SQUARE} 4, particles = 5, V = 10', -4.052055274, FERMIONS),
    "t-V 8×8, V = 1, 32 fermions": Problem(f'model = "tv", {_SQUARE} 8, particles = 32, V = 1', -29.481927, FERMIONS),
    "Hubbard ring of 30, U = 6, 11 + 11": Problem(
        f"{_ELECTRONS} {_RING} 30, U = 6, n_up = 11, n_down = 11", hubbard_ring(30, 22, 6), FERMIONS
    ),
    "Hubbard 8×8, U = −4, 25 + 25": Problem(
        f"{_ELECTRONS} {_SQUARE} 8, U = -4, n_up = 25, n_down = 25", -153.363, FERMIONS
    ),
}
_TOY = {"Ising ring of 8": Problem(f'model = "ising", {_RING} 8, h = 1', ising_ring(8, 1), NO_SIGNS)}


def run(name: str, problem: Problem, free_cores: SimpleQueue) -> dict[str, Any]:
    """Return the result of the default job for `problem`, with its "kind" and its "cpu_seconds"."""
    folder = CACHE / "ladder" / name
    if not (folder / "row.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "job.toml").write_text(f"system = {{ {problem.system} }}\n")
        toy = sized([], ["--set", "resources.core_minutes=0.01"])
        # Without --out, a run that was cut short begins anew, so that all of its time is counted.
        with (folder / "output.txt").open("w") as output, TemporaryDirectory() as empty:
            # JAX's cache is on and empty, as it is in a user's first job.
            cache = {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": empty}
            surroundings = {"cwd": folder, "stdout": output, "stderr": output, "env": os.environ | cache}
            core = free_cores.get()
            try:
                costs = costs_of_job(core, folder / "job.toml", *toy, **surroundings)
            finally:
                free_cores.put(core)
        newest = max((folder / "runs").iterdir())
        row = json.loads((newest / "result.json").read_text())
        row["kind"] = json.loads((newest / "job.json").read_text())["ansatz"]["kind"]
        (folder / "row.json").write_text(json.dumps(row | costs))
    return json.loads((folder / "row.json").read_text())


def main(*_: Any) -> None:
    problems = sized(HELD_OUT | TUNING, _TOY)
    free_cores: SimpleQueue = SimpleQueue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)
    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        results = list(pool.map(lambda item: run(*item, free_cores), problems.items()))

    rows, ratios = [], []
    for (name, problem), result in zip(problems.items(), results, strict=True):
        error, bar, estimate = (
            each / abs(problem.exact)
            for each in (result["energy"] - problem.exact, result["energy_error"], result["estimated_error"])
        )
        minutes = result["cpu_seconds"] / 60
        met = "yes" if error <= problem.target and minutes <= 10 else "**no**"
        figures = [f"{error:.1e} ± {bar:.0e}", f"{problem.target:.0e}", met, f"{estimate:.1e}", f"{minutes:.1f}"]
        codes = ", ".join(doubt["code"] for doubt in result["warnings"])
        rows.append([name + "\\*" * (name in HELD_OUT), result["kind"], *figures, codes])
        ratios.append(estimate / abs(error))
    header = ["problem", "ansatz", "relative error", "target", "met", "estimated", "core-minutes", "warnings"]
    table("Jobs with only a [system]. A star marks those that were held out.", header, rows)
    counts = [len(ratios), sum(1 / 5 <= ratio <= 5 for ratio in ratios), sum(ratio < 1 / 10 for ratio in ratios)]
    table("The estimated error against the true one.", ["runs", "within a factor of 5", "10 times too small"], [counts])
