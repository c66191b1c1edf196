"""Seconds to a fixed accuracy: a job's defaults against NetKet at its best, on problems that nothing was tuned on.

Both sides have the same ansatz, sampler, samples and seeds. Neither the search for NetKet's settings is counted,
nor the exact sums that say how accurate a state is. NetKet runs until its state first reaches the accuracy. Step
control anneals towards a known end, so its run is doubled until it is accurate, and all of that counts.
"""

from benchmarks.small_jobs import SmallJob

# isort: split
import contextlib
import functools
import io
import json
import math
import subprocess
import sys
import time
from typing import Any

import jax
import netket as nk

from benchmarks.best_settings import MOST_STEPS, STEPS_BETWEEN_CHECKS, Settings, optimizer_of, search
from benchmarks.control import CHAIN, TOY
from benchmarks.scale import CACHE, sized
from benchmarks.tables import figure, table

_HONEYCOMB = 'model = "ising", lattice = "honeycomb", size = [2, 4], h = 2.1'
PROBLEMS = sized(
    {
        "XXZ ring of 14, Δ = 0.5": SmallJob(f"{CHAIN} = 14, delta = 0.5", "alpha = 2", 4096, 128),
        "Ising honeycomb 2×4, h = 2.1": SmallJob(_HONEYCOMB, "alpha = 2", 4096, 128),
        "J1-J2 ring of 14, J2 = 0.3": SmallJob(f"{CHAIN} = 14, J2 = 0.3", "alpha = 2", 4096, 128),
    },
    {"Heisenberg ring of 6": TOY},
)
ERRORS = sized((1e-4,), (1e-1,))
SEEDS = sized((0, 1, 2), (0,))
SHORTEST_RUN = 25
# NetKet's solvers, by whether they go with SPRING's momentum. Its conjugate gradients start from the last solution.
# With far more samples than parameters, minSR is no rival.
KINDS = {True: ["VMC_SR"], False: ["QGTJacobianDense", "QGTOnTheFly"]}

Peer = tuple[str, Settings]
Arrival = tuple[bool, float, int]  # whether it failed to arrive, its seconds and its steps


def _seconds(driver: Any, steps: int, **options: Any) -> float:
    start = time.perf_counter()
    driver.run(steps, show_progress=False, **options)
    jax.block_until_ready(driver.state.parameters)
    return time.perf_counter() - start


def netket_driver(job: SmallJob, seed: int, kind: str, settings: Settings) -> Any:
    (hamiltonian, model, sampler), sampling = job.problem, job.job().sampling
    state = nk.vqs.MCState(sampler, model, n_samples=sampling.samples, n_discard_per_chain=sampling.discard, seed=seed)
    optimizer, shift = optimizer_of(settings), settings.shift
    if settings.spring:
        options = {"diag_shift": shift, "momentum": settings.momentum or None}
        with contextlib.redirect_stdout(io.StringIO()):
            return nk.driver.VMC_SR(hamiltonian, optimizer, variational_state=state, **options)
    holomorphic = jax.numpy.iscomplexobj(jax.tree.leaves(state.parameters)[0]) or None
    solver = {"solver": nk.optimizer.solver.cholesky} if kind == "QGTJacobianDense" else {"solver_restart": False}
    sr = nk.optimizer.SR(getattr(nk.optimizer.qgt, kind), diag_shift=shift, holomorphic=holomorphic, **solver)
    return nk.driver.VMC(hamiltonian, optimizer, variational_state=state, preconditioner=sr)


def race(job: SmallJob, seed: int, goal: float, peer: Peer | None = None) -> Arrival:
    """NetKet's run, or without a `peer` ours, from the making of the state on."""
    assert job.lowest  # found before the clock starts
    start = time.perf_counter()
    driver = netket_driver(job, seed, *peer) if peer else job.driver(f"sampling.seed={seed}")
    seconds, error = time.perf_counter() - start, 1.0
    while error > goal and driver.step_count < MOST_STEPS:
        if peer:
            seconds += _seconds(driver, STEPS_BETWEEN_CHECKS)
        else:
            seconds += _seconds(driver, max(driver.step_count, SHORTEST_RUN), verdict=False)
        error = job.error(driver.state)
    return error > goal, seconds, driver.step_count


def _first_race(name: str, goal: float, peer: Peer | None) -> Arrival:
    """In a new process, which has compiled nothing."""
    command = [sys.executable, "-m", "benchmarks.accuracy", json.dumps([name, goal, peer])]
    return tuple(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1]))


def _best_peers(name: str, job: SmallJob) -> list[Peer]:
    """For each of ERRORS, the solver and settings whose steps take the least time."""
    path = CACHE / f"settings-{list(PROBLEMS).index(name)}.json"
    if not path.exists():
        path.write_text(json.dumps([search(job, ERRORS, spring) for spring in KINDS]))
    trained = job.driver()
    trained.run(SHORTEST_RUN, show_progress=False)

    @functools.cache
    def step_time(kind: str, settings: Settings) -> float:
        driver = netket_driver(job, 0, kind, settings)
        driver.state.parameters = trained.state.parameters
        return [_seconds(driver, steps) for steps in (2, 3)][1]

    def cost(kind: str, settings: Settings, steps: float) -> tuple[bool, float]:
        return steps == math.inf, min(steps, MOST_STEPS) * step_time(kind, settings)

    peers = []
    for found in zip(*json.loads(path.read_text()), strict=True):
        options = [(kind, Settings(*each), steps) for each, steps in found for kind in KINDS[each[0]]]
        peers.append(min(sized(options, options[:1]), key=lambda option: cost(*option))[:2])
    return peers


def _rows(name: str, job: SmallJob) -> list[list[str]]:
    peers, rows = _best_peers(name, job), []
    for seed in SEEDS:  # This compiles all that our timed runs need.
        race(job, seed, ERRORS[-1])
    for goal, peer in zip(ERRORS, peers, strict=True):
        # The sides alternate, since the machine's speed drifts.
        pairs = [(race(job, seed, goal), race(job, seed, goal, peer)) for seed in SEEDS]
        ours, theirs = (sorted(side)[len(side) // 2] for side in zip(*pairs, strict=True))
        ratios = [b[1] / a[1] for a, b in pairs]
        gain = f"**{_gain(ours, theirs)}** ({min(ratios):.1f}–{max(ratios):.1f})"
        first = [_first_race(name, goal, side) for side in (None, peer)]
        compiling = f"{figure(first[0][1])} and {figure(first[1][1])}: {_gain(*first)}"
        rows.append([name, f"{goal:.0e}", _cell(ours), _cell(theirs), gain, compiling, f"`{peer[0]}`, {peer[1]}"])
        print(rows[-1], file=sys.stderr)
    return rows


def _cell(arrival: Arrival) -> str:
    failed, seconds, steps = arrival
    return f"{'over ' * failed}{figure(seconds)} ({steps})"


def _gain(ours: Arrival, theirs: Arrival) -> str:
    if ours[0] and theirs[0]:
        return "neither arrived"
    return f"{'under ' * ours[0]}{'over ' * theirs[0]}{theirs[1] / ours[1]:.1f}×"


def main(*_: Any) -> None:
    table(
        "Seconds (and steps) to a relative error of the energy: the median of three seeds.",
        ["problem", "error", "vmcsr", "NetKet", "ratio", "with compiling", "NetKet's best"],
        [row for name, job in PROBLEMS.items() for row in _rows(name, job)],
    )


if __name__ == "__main__":
    problem, wanted, rival = json.loads(sys.argv[1])
    print(json.dumps(race(PROBLEMS[problem], SEEDS[0], wanted, rival and (rival[0], Settings(*rival[1])))))
