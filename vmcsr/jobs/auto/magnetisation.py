"""The search for total_sz, where a field or an easy axis decides it. Each value that is tried gets a short run."""

import math
from collections.abc import Callable

from vmcsr.jobs.auto.pacing import FOR_SEARCHES
from vmcsr.jobs.build import set_up
from vmcsr.jobs.plan import Plan
from vmcsr.jobs.resolve import with_magnetisation
from vmcsr.jobs.trials import TrialRunner, trials_within
from vmcsr.parallel import announce
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sites import Spins

_LEAST_STEPS, _MOST_STEPS = 20, 100


def planned_search(plan: Plan) -> tuple[int, float]:
    """Return the steps of each trial in the search for the magnetisation of `plan`, and about how much work it is."""
    n_trials = 3 + 2 * math.log2(2 * _first_stride(plan.hamiltonian))
    return trials_within(plan.stages[0], FOR_SEARCHES, n_trials, _LEAST_STEPS, _MOST_STEPS)


def search_magnetisation(plan: Plan, runner: TrialRunner) -> float:
    """Return the total_sz of the lowest energy for `plan`, from the trials of `runner`. All ranks must call it."""
    hamiltonian, number = plan.hamiltonian, plan.stages[0].number
    earlier = runner.earlier({"round": 0})
    steps = earlier["planned"] if earlier else planned_search(plan)[0]
    announce(f"searching for total_sz, with {steps} steps for each value")

    def energy_at(sz: float) -> float:
        parallel = hamiltonian.near_sz(sz).classical_energy()
        if parallel is not None:
            return parallel
        name = {"stage": number, "round": 0, "keys": {"total_sz": sz}}
        trial = runner.earlier(name)
        if trial is None:
            with runner.comm.together():
                setup = set_up(with_magnetisation(plan, sz).stages[0], runner.comm)
            trial = runner.run(name, setup, None, steps)
        return math.inf if trial["energy"] is None else trial["energy"] + trial["energy_error"]

    return lowest(energy_at, hamiltonian)


def lowest(energy_at: Callable[[float], float], hamiltonian: Hamiltonian) -> float:
    """Return the total_sz of `hamiltonian` at which `energy_at` is lowest.

    The energy is mostly convex. So the search starts at the classical value, and walks downhill in ever shorter
    strides. It also looks at the ends, to which the magnetisation can jump.
    """

    def possible(sz: float) -> float:
        return hamiltonian.near_sz(sz).fixed_sz() or 0.0

    most = possible(math.copysign(math.inf, hamiltonian.classical_sz()))
    best, stride = possible(hamiltonian.classical_sz()), _first_stride(hamiltonian)
    if not hamiltonian.has_estimated_sz():  # Without a field, the rival of the ferromagnet has no moment.
        best = min(best, possible(0), key=energy_at)
    while stride:
        # Quantum fluctuations lower the moment, so the side towards 0 is tried first.
        neighbours = sorted((possible(best - stride), possible(best + stride)), key=abs)
        lower = next((sz for sz in neighbours if energy_at(best) > energy_at(sz)), None)
        if lower is None:
            stride //= 2
        else:
            best = lower
    return min(best, most, key=energy_at)


def _first_stride(hamiltonian: Hamiltonian) -> int:
    """Return the power of two that is nearest to an eighth of the largest magnetisation."""
    assert isinstance(hamiltonian.sites, Spins)
    return 2 ** max(round(math.log2(hamiltonian.sites.spin * hamiltonian.n_sites / 8)), 0)
