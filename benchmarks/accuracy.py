"""Seconds to a fixed accuracy: our defaults against NetKet with its best rate and shift.

python -m benchmarks.accuracy

Both sides have the same ansatz, sampler, samples and seeds. Neither compilation nor the scan is counted, nor
the exact sums that say how accurate a state is. NetKet runs until its state first reaches the accuracy. Step
control anneals towards a known end, so it gets runs of doubling length, and those that fall short count too.
"""

from benchmarks.small_jobs import SmallJob

# isort: split
import contextlib
import io
import itertools
import math
import sys
import time
from statistics import median
from typing import Any

import jax
import netket as nk
import optax

from benchmarks.control import CHAIN, RATES, SHIFTS
from benchmarks.tables import figure, table

PROBLEMS = {
    "Heisenberg ring of 16, RBM α = 2": (SmallJob(f"{CHAIN} = 16", "alpha = 2", 1024, 128), 2e-4),
    "Ising 4×4, h = 3, RBM α = 2": (
        SmallJob('model = "ising", lattice = "square", size = 4, h = 3', "alpha = 2", 1024, 128),
        2e-5,
    ),
    "J1-J2 ring of 14, J2 = 0.2, complex RBM α = 2": (
        SmallJob(f"{CHAIN} = 14, J2 = 0.2", "alpha = 2", 1024, 128),
        1e-3,
    ),
}
SEEDS = (0, 1, 2)
LONGEST, STEPS_BETWEEN_CHECKS, SHORTEST_RUN = 30.0, 10, 50


def _seconds(driver: Any, steps: int) -> float:
    start = time.perf_counter()
    driver.run(steps, show_progress=False)
    jax.block_until_ready(driver.state.parameters)
    return time.perf_counter() - start


def ours(job: SmallJob, target: float, seed: int) -> float:
    """One run, extended to twice its length until it is accurate."""
    driver = job.driver(f"sampling.seed={seed}")
    seconds = _seconds(driver, SHORTEST_RUN)
    while job.error(driver.state) > target and seconds < LONGEST:
        seconds += _seconds(driver, driver.step_count)
    return seconds if job.error(driver.state) <= target else math.inf


def netket_driver(job: SmallJob, seed: int, rate: float, shift: float, kind: str) -> Any:
    (hamiltonian, model, sampler), settings = job.problem, job.job()["sampling"]
    state = nk.vqs.MCState(
        sampler, model, n_samples=settings["samples"], n_discard_per_chain=settings["discard"], seed=seed
    )
    optimizer = _OPTIMIZERS[rate]
    if kind == "VMC_SR":
        with contextlib.redirect_stdout(io.StringIO()):
            return nk.driver.VMC_SR(hamiltonian, optimizer, variational_state=state, diag_shift=shift)
    holomorphic = jax.numpy.iscomplexobj(jax.tree.leaves(state.parameters)[0]) or None
    sr = nk.optimizer.SR(getattr(nk.optimizer.qgt, kind), diag_shift=shift, holomorphic=holomorphic)
    return nk.driver.VMC(hamiltonian, optimizer, variational_state=state, preconditioner=sr)


# One optimizer for each rate, so that NetKet compiles its update once.
_OPTIMIZERS = {rate: optax.sgd(rate) for rate in RATES}


def netket(job: SmallJob, target: float, limit: float, *settings: Any) -> float:
    _seconds(netket_driver(job, *settings), 2)
    driver, seconds = netket_driver(job, *settings), 0.0
    while seconds < limit:
        seconds += _seconds(driver, STEPS_BETWEEN_CHECKS)
        if (error := job.error(driver.state)) <= target:
            return seconds
        if not math.isfinite(error):
            break
    return math.inf


def _fastest_kind(job: SmallJob) -> str:
    trained = job.driver()
    trained.run(SHORTEST_RUN, show_progress=False)

    def step_time(kind: str) -> float:
        driver = netket_driver(job, 0, RATES[0], SHIFTS[1], kind)
        driver.state.parameters = trained.state.parameters
        return [_seconds(driver, steps) for steps in (2, 5)][1]

    return min(("VMC_SR", "QGTOnTheFly", "QGTJacobianDense"), key=step_time)


def _row(name: str, job: SmallJob, target: float) -> list[str]:
    ours(job, target, SEEDS[0])
    mine, kind = median(ours(job, target, seed) for seed in SEEDS), _fastest_kind(job)
    best = (math.inf, RATES[0], SHIFTS[0])
    for rate, shift in itertools.product(RATES[::-1], SHIFTS[::-1]):
        found = netket(job, target, min(best[0], LONGEST), SEEDS[0], rate, shift, kind), rate, shift
        print(f"{name}: NetKet with {kind}: {found}", file=sys.stderr)
        best = min(best, found)
    theirs = median([best[0], *(netket(job, target, LONGEST, seed, *best[1:], kind) for seed in SEEDS[1:])])
    shown = figure(theirs) if math.isfinite(theirs) else f"over {LONGEST:.0f}"
    gain = f"{theirs / mine:.1f}×" if math.isfinite(theirs) else f"over {LONGEST / mine:.0f}×"
    return [
        name,
        f"{target:.0e}",
        figure(mine),
        shown,
        f"`{kind}`, rate {best[1]}, shift {best[2]:g}",
        f"**{gain}**",
    ]


if __name__ == "__main__":
    table(
        "Seconds to a relative error of the energy, the median of three seeds.",
        ["problem", "error", "vmcsr", "NetKet", "NetKet's best settings", "ratio"],
        [_row(name, *problem) for name, problem in PROBLEMS.items()],
    )
