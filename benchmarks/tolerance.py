"""Does `tol = "auto"` cost energy? Whole RBM jobs that solve by CG, with that tolerance and with 1e-5.

No constant of the tolerance was chosen with these problems in view. Small ones are summed exactly, and the two large
ones are sampled and compared with their known ground-state energies.
"""

from benchmarks.small_jobs import SmallJob

# isort: split
import math
import sys
from statistics import geometric_mean, mean, stdev
from typing import Any, NamedTuple

from benchmarks.problems import HELD_OUT
from benchmarks.scale import sized
from benchmarks.tables import figure, table

STEPS, SEEDS, FINAL_SAMPLES = sized(300, 3), sized(3, 2), 2**17
TOLERANCES = ("1e-5", "auto")
_SMALL = ("ring of 11", "XXZ honeycomb 2×3, Δ = 2", "triangular Ising 3×4, J = −1, h = 1", "bosons on 3×3, U = 6")


class Problem(NamedTuple):
    job: SmallJob
    exact: float | None = None  # only where the system is too large to diagonalise


def _critical_ising_ring(sites: int) -> Problem:
    job = SmallJob(f'model = "ising", lattice = "chain", size = {sites}, h = 1', "kind = 'rbm'", 2048, 128)
    return Problem(job, -2 / math.sin(math.pi / (2 * sites)))  # from its free fermions


PROBLEMS = {name: Problem(SmallJob(HELD_OUT[name], "kind = 'rbm'", 2048, 128)) for name in sized(_SMALL, _SMALL[:1])}
PROBLEMS |= sized(
    {
        "Ising ring of 28, h = 1": _critical_ising_ring(28),
        # The exact energy is that of Schulz, Ziman and Poilblanc, J. Phys. I France 6, 675 (1996), in Pauli units.
        "Heisenberg 6×6": Problem(
            SmallJob('model = "heisenberg", lattice = "square", size = 6', "kind = 'rbm'", 2048, 128), -97.75759
        ),
    },
    {},
)


def _run(problem: Problem, tol: str, seed: int) -> tuple[float, int]:
    """Return the relative error of the energy, and the iterations of CG in the whole run."""
    keys = f"optimizer.steps={STEPS}", "optimizer.solver=cg", f"optimizer.tol={tol}", f"sampling.seed={seed}"
    driver, iterations = problem.job.driver(*keys), []

    def note(*_: Any) -> bool:
        iterations.append(driver.info.iterations)
        return True

    driver.run(STEPS, show_progress=False, callback=note)
    if problem.exact is None:
        error = problem.job.error(driver.state)
    else:
        driver.state.n_samples = FINAL_SAMPLES
        error = 1 - driver.state.expect(problem.job.problem[0]).mean.real / problem.exact
    print(f"{tol}, seed {seed}: {error:.2e}, {sum(iterations)} iterations", file=sys.stderr)
    return max(float(error), 1e-12), sum(iterations)


def main(*_: Any) -> None:
    rows, logarithms = [], []
    for name, problem in PROBLEMS.items():
        tight, auto = ([_run(problem, tol, seed) for seed in range(SEEDS)] for tol in TOLERANCES)
        logarithms += [math.log(one[0] / other[0]) for one, other in zip(auto, tight, strict=True)]
        errors = [f"{geometric_mean(run[0] for run in runs):.2e}" for runs in (tight, auto)]
        iterations = [figure(mean(run[1] for run in runs) / STEPS) for runs in (tight, auto)]
        rows.append([name, *errors, *iterations])
    spread = stdev(logarithms) / math.sqrt(len(logarithms))
    table(
        f"Jobs of {STEPS} steps, over {SEEDS} seeds. The error with auto is {math.exp(mean(logarithms)):.2f} "
        f"± {spread:.2f} times that with 1e-5.",
        ["system", "error, 1e-5", "error, auto", "iterations, 1e-5", "iterations, auto"],
        rows,
    )
