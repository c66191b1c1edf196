"""How good the state at the end of a stage is. A run that adds its own stages goes by these figures."""

import math
from typing import NamedTuple

import numpy as np

from vmcsr.jobs.cost import cost_of
from vmcsr.jobs.doubts import Doubt, doubt
from vmcsr.jobs.opening import Opened
from vmcsr.jobs.plan import Stage
from vmcsr.measure.survey import MOST_PRODUCTS, Survey
from vmcsr.measure.total_spin import total_spin
from vmcsr.models.ansatze.pair import PairAnsatz
from vmcsr.optim.verdict import Evidence
from vmcsr.vmc.evidence import gather_evidence

REVIEW_STEPS = 8  # A review takes about as long as so many steps.

_DRAWS = 4  # steps' worth of samples
_MOST_SAMPLES_FOR_THE_SPIN = 512
_LEAST_MOVES = 1.0  # that a chain should accept in as many proposals as there are sites
_LEAST_POWER = 0.8
_LARGEST_ADMIXTURE = 0.05  # of the next multiplet


class Symptoms(NamedTuple):
    """What holds a run back.

    Attributes:
        is_still_falling: the end of the stage gained so much that more steps of the same kind will pay.
        power: a value of sampling.power below 2, if the fluctuations are so rare that the samples miss them.
    """

    is_still_falling: bool = False
    power: float | None = None


class Review(NamedTuple):
    """A measurement of the state after a stage.

    Attributes:
        evidence: its energy and its variance.
        fall: how far the energy fell at the end of the stage, beyond its noise.
        exact_energy: the lowest energy of the sector, if a diagonalisation has given it.
    """

    evidence: Evidence
    fall: float
    exact_energy: float | None

    @property
    def excess(self) -> float:
        """How far the state lies above the ground state: as estimated, or more if a diagonalisation shows that."""
        estimate = self.evidence.excess(self.fall)
        if self.exact_energy is None:
            return estimate
        return max(estimate, self.evidence.energy - 3 * self.evidence.error - self.exact_energy)

    @property
    def relative_excess(self) -> float:
        """The `excess` as a share of the energy."""
        return self.excess / self.evidence.size if self.excess > self.evidence.rounding else 0.0

    def symptoms(self, stage: Stage) -> Symptoms:
        """Return what this review says about how to go on after `stage`."""
        return Symptoms(self.fall > self.excess / 4, self._better_power(stage))

    def _better_power(self, stage: Stage) -> float | None:
        """Return a lower sampling.power if the chains of `stage` rarely leave a few configurations, and else None."""
        acceptance, wanted = self.evidence.acceptance, _LEAST_MOVES / stage.hamiltonian.hilbert().size
        if stage.sampling.power != 2 or not acceptance or acceptance > wanted / 2 or wanted > 0.5:
            return None
        # Such a chain accepts a move with the probability |ψ′ / ψ|^power.
        return max(round(2 * math.log(wanted) / math.log(acceptance), 1), _LEAST_POWER)


def review(state: Opened, fall: float, exact_energy: float | None, draws: int = _DRAWS) -> Review:
    """Measure `state` on the samples of so many steps, its `draws`. All ranks must call it.

    `fall` and `exact_energy` are as in the result.
    """
    problem, stage = state.setup.problem, state.setup.stage
    walk = state.walk(draws * state.walk().n_samples)
    with problem.comm.together():
        samples = walk.draw()
    hot_energy = stage.hamiltonian.hot_energy()
    evidence = gather_evidence(problem, samples, hot_energy=hot_energy, most_blurred=walk.n_samples // 2)
    return problem.comm.host_broadcast(Review(evidence, fall, exact_energy))


def doubt_about_spin(state: Opened, seconds: float) -> Doubt | None:
    """Return a doubt if H has SU(2) symmetry and `state` has no definite total spin. All ranks must call it.

    The measurement takes about so many `seconds` of work at most.
    """
    stage, comm = state.setup.stage, state.setup.problem.comm
    hamiltonian, ansatz = stage.hamiltonian, stage.ansatz
    is_a_singlet = isinstance(ansatz, PairAnsatz) and (ansatz.pairs, ansatz.jastrow, ansatz.alpha) == (
        "singlet",
        "none",
        0,
    )
    has_a_spin = is_a_singlet or ansatz.imposed_spin is not None
    if has_a_spin or not hamiltonian.has_spin_rotation() or hamiltonian.classical_energy() is not None:
        return None
    exchanges = min(hamiltonian.n_sites**2, MOST_PRODUCTS) / 2
    affordable = seconds / (exchanges * cost_of(stage).ratio) // state.chains.total * state.chains.total
    if not affordable:
        return None
    walk = state.walk(int(min(affordable, max(_MOST_SAMPLES_FOR_THE_SPIN, state.chains.total))))
    with comm.together():
        samples = walk.draw()
    found = total_spin(Survey(hamiltonian, np.arange(hamiltonian.n_sites)[None], samples))["squared"]
    squared, error = (found[name] / (2 * hamiltonian.spin_unit) ** 2 for name in ("mean", "error"))
    spin = hamiltonian.ground_state_spin()
    if spin is None:
        spin = _nearest_spin(squared, state)
    allowed = _LARGEST_ADMIXTURE * 2 * (spin + 1) + 2 * error
    message = (
        f"H has SU(2) symmetry, but the state does not: ⟨S²⟩ is {squared:.2f} ± {error:.2f}, where a total spin of "
        f"{spin:g} has {spin * (spin + 1):g}. So its spin correlations differ between the axes, and only their sum, "
        "correlations.dot, is to be trusted. Raise resources.core_minutes, and repeat the command with the same --out."
    )
    return comm.host_broadcast(doubt("total_spin", message) if abs(squared - spin * (spin + 1)) > allowed else None)


def _nearest_spin(squared: float, state: Opened) -> float:
    """Return the total spin S that the space of `state` allows, whose S (S + 1) is nearest to `squared`."""
    hamiltonian = state.setup.stage.hamiltonian
    least = abs(hamiltonian.fixed_sz() or np.ptp(hamiltonian.fermion_counts() or 0) / 2)
    return float(least + max(round(math.sqrt(max(squared, 0) + 0.25) - 0.5 - least), 0))
