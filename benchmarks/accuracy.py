"""Seconds to a fixed accuracy: a job's defaults against NetKet with its best rate and shift.

Both sides have the same ansatz, sampler, samples and seeds. Neither compilation nor the scan is counted, nor
the exact sums that say how accurate a state is. NetKet runs until its state first reaches the accuracy. Step
control anneals towards a known end, so its run is doubled until it is accurate, and all of that counts.
The last column treats vmcsr like NetKet instead: a job of the default length is checked on its way.
"""

from benchmarks.small_jobs import SmallJob

# isort: split
import contextlib
import io
import itertools
import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import netket as nk
import optax

from benchmarks.control import CHAIN, RATES, SHIFTS, TOY
from benchmarks.scale import CACHE, sized
from benchmarks.tables import figure, table
from vmcsr.errors import NonFiniteError

PROBLEMS = sized(
    {
        "Heisenberg ring of 16": SmallJob(f"{CHAIN} = 16", "alpha = 2", 4096, 128),
        "Ising 4×4, h = 3": SmallJob('model = "ising", lattice = "square", size = 4, h = 3', "alpha = 2", 4096, 128),
        "J1-J2 ring of 14, J2 = 0.2": SmallJob(f"{CHAIN} = 14, J2 = 0.2", "alpha = 2", 4096, 128),
    },
    {"Heisenberg ring of 6": TOY},
)
ERRORS = sized((1e-4, 1e-5), (1e-1,))
SEEDS = sized((0, 1, 2), (0,))
SHORTEST_RUN, STEPS_BETWEEN_CHECKS, MOST_STEPS = 25, 5, sized(400, 25)
# NetKet is stopped once it has taken this many times as long as vmcsr.
PATIENCE = 10
# One optimizer for each rate, so that NetKet compiles its update once.
_OPTIMIZERS = {rate: optax.sgd(rate) for rate in RATES}


def _seconds(driver: Any, steps: int) -> float:
    start = time.perf_counter()
    driver.run(steps, show_progress=False)
    jax.block_until_ready(driver.state.parameters)
    return time.perf_counter() - start


def _course(
    job: SmallJob, driver: Any, goal: float, is_hopeless: Callable[..., bool], *, doubling: bool = False
) -> list[tuple]:
    """(steps, seconds, error) at each check, until the error is down to `goal`."""
    checks = [(0, 0.0, 1.0)]
    while checks[-1][2] > goal and driver.step_count < MOST_STEPS and not is_hopeless(*checks[-1]):
        seconds = _seconds(driver, max(driver.step_count, SHORTEST_RUN) if doubling else STEPS_BETWEEN_CHECKS)
        checks.append((driver.step_count, checks[-1][1] + seconds, job.error(driver.state)))
    return checks


def _on_its_way(job: SmallJob, seed: int) -> list[tuple]:
    """The same checks, during one run of a job's default length."""
    driver, checks, since = job.driver(f"sampling.seed={seed}"), [(0, 0.0, 1.0)], time.perf_counter()

    def is_accurate() -> bool:
        nonlocal since
        if driver.step_count == checks[-1][0] + STEPS_BETWEEN_CHECKS:
            jax.block_until_ready(driver.state.parameters)
            checks.append((driver.step_count, checks[-1][1] + time.perf_counter() - since, job.error(driver.state)))
            since = time.perf_counter()
        return checks[-1][2] <= ERRORS[-1]

    driver.run(job.job()["optimizer"]["steps"], show_progress=False, stop=is_accurate)
    return checks


def _reached(checks: list[tuple], error: float) -> tuple[float, float, bool]:
    """The steps and seconds to `error`, and True; or those spent in vain, and False."""
    steps, seconds, found = next((check for check in checks if check[2] <= error), checks[-1])
    return steps, seconds, found <= error


def best_settings(name: str) -> list[list[float]]:
    """For each of ERRORS, the rate and shift that reach it in the fewest steps, or else come nearest.

    With fixed settings vmcsr takes NetKet's steps, only sooner, so it does the scan.
    """
    path, job = CACHE / f"accuracy-{list(PROBLEMS).index(name)}.json", PROBLEMS[name]
    if not path.exists():
        scan: dict[tuple, list[tuple]] = {}

        def is_beaten(steps: int, _: float, error: float) -> bool:
            best = min([0.02, *(check[2] for checks in scan.values() for check in checks if check[0] <= steps)])
            return best <= ERRORS[-1] or (steps >= 75 and error > 5 * best)

        for rate, shift in itertools.product(RATES[::-1], SHIFTS[::-1]):
            driver = job.driver(f"optimizer.learning_rate={rate}", f"optimizer.diag_shift={shift}")
            with contextlib.suppress(NonFiniteError):
                scan[rate, shift] = _course(job, driver, ERRORS[-1], is_beaten)
                print(f"{name}: rate {rate}, shift {shift}: {scan[rate, shift][-1]}", file=sys.stderr)

        def rank(settings: tuple, error: float) -> tuple[float, float]:
            steps, _, found = _reached(scan[settings], error)
            return steps if found else math.inf, min(check[2] for check in scan[settings])

        path.write_text(json.dumps([min(scan, key=lambda s, e=error: rank(s, e)) for error in ERRORS]))
    return json.loads(path.read_text())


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
    solver = {"solver": nk.optimizer.solver.cholesky} if kind == "QGTJacobianDense" else {}
    sr = nk.optimizer.SR(getattr(nk.optimizer.qgt, kind), diag_shift=shift, holomorphic=holomorphic, **solver)
    return nk.driver.VMC(hamiltonian, optimizer, variational_state=state, preconditioner=sr)


def _fastest_kind(job: SmallJob, parameters: Any, rate: float, shift: float) -> str:
    def step_time(kind: str) -> float:
        driver = netket_driver(job, 0, rate, shift, kind)
        driver.state.parameters = parameters
        return [_seconds(driver, steps) for steps in (1, 3)][1]

    return min(sized(("VMC_SR", "QGTOnTheFly", "QGTJacobianDense"), ("VMC_SR",)), key=step_time)


def _rows(name: str, job: SmallJob) -> list[list[str]]:
    settings, ours, passing, theirs = [tuple(pair) for pair in best_settings(name)], [], [], {}

    def our_course(seed: int) -> tuple[list[tuple], Any]:
        driver = job.driver(f"sampling.seed={seed}")
        return _course(job, driver, ERRORS[-1], lambda *_: False, doubling=True), driver.state.parameters

    for seed in SEEDS:  # This compiles all that the timed runs need.
        _on_its_way(job, seed)
        _, trained = our_course(seed)
    kind = _fastest_kind(job, trained, *settings[-1])
    for seed in SEEDS:  # The sides alternate, since the machine's speed drifts.
        ours.append(our_course(seed)[0])
        passing.append(_on_its_way(job, seed))
        patience = PATIENCE * max(checks[-1][1] for checks in (*ours, *passing))
        for pair, goal in dict(zip(settings, ERRORS, strict=True)).items():
            _seconds(netket_driver(job, seed, *pair, kind), 1)
            driver = netket_driver(job, seed, *pair, kind)
            theirs[pair, seed] = _course(job, driver, goal, lambda _, seconds, __, most=patience: seconds > most)
    rows = []
    for error, pair in zip(ERRORS, settings, strict=True):
        mine, early, netket = (_median(runs, error) for runs in (ours, passing, [theirs[pair, seed] for seed in SEEDS]))
        cells = [_cell(mine), _cell(netket), f"`{kind}`, {pair[0]}, {pair[1]:g}", _gain(mine, netket)]
        rows.append([name, f"{error:.0e}", *cells, f"{_cell(early)} {_gain(early, netket)}"])
    return rows


def _cell(reached: tuple[float, float, bool]) -> str:
    steps, seconds, found = reached
    return f"{'' if found else 'over '}{figure(seconds)} ({steps})"


def _gain(mine: tuple[float, float, bool], netket: tuple[float, float, bool]) -> str:
    return f"**{'' if netket[2] else 'over '}{netket[1] / mine[1]:.1f}×**" if mine[2] else ""


def _median(runs: list[list[tuple]], error: float) -> tuple[float, float, bool]:
    return sorted((_reached(checks, error) for checks in runs), key=lambda r: (not r[2], r[1]))[len(runs) // 2]


def main(*_: Any) -> None:
    table(
        "Seconds (and steps) to a relative error of the energy: the median of three seeds.",
        ["problem", "error", "vmcsr", "NetKet", "its solver, rate and shift", "ratio", "vmcsr on its way"],
        [row for name, job in PROBLEMS.items() for row in _rows(name, job)],
    )
