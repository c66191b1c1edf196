"""How far to trust the energy that a run ends on: from the evidence to a list of warnings."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# Chosen on the tuning problems of `python -m benchmarks suite`. The first two are values of `Evidence.score`.
LARGE_SCORE, NOTICEABLE_SCORE = 0.03, 0.015
UNSEEN_OVER_SEEN = 4.0
# Shares of `Evidence.unit`.
NEAR_EXACT, FAR_FROM_EXACT, STILL_FALLING = 1e-3, 1e-2, 2e-3
LARGEST_R_HAT, LONG_CHAIN, LEAST_ACCEPTANCE = 1.1, 16, 1e-3
_LEAST_STEPS = 10
REMEDY = "Try more steps or samples, a larger or a symmetric ansatz, or another seed."


class Evidence(NamedTuple):
    """A measurement of the final state, over all ranks.

    Attributes:
        energy: The estimate E of ⟨H⟩.
        error: The error bar of that estimate.
        variance: ⟨(H − E)²⟩, from blurred samples.
        seen_variance: The same variance as a usual block of samples of |ψ|² shows it: the median over several blocks.
        hot_energy: The energy at infinite temperature.
        particles: The number of spins, sites or fermions.
        r_hat: The R-hat of the chains, which is 1 for independent samples, however short the chains.
        tau: The autocorrelation time of the local energies along a chain.
        chain_length: The number of samples in each chain.
        acceptance: The share of moves that were accepted, or None without Markov chains.
        is_classical: True if H has no element off the diagonal in the rows of the samples.
        rounding: Energies that differ by less than this are equal. It matters for a level at `hot_energy`, which has no
            other scale.
        excitation: The energy of a local excitation, such as one move of H makes in a sample; or NaN.
    """

    energy: float
    error: float
    variance: float
    seen_variance: float
    hot_energy: float
    particles: int
    r_hat: float = math.nan
    tau: float = math.nan
    chain_length: int = 0
    acceptance: float | None = None
    is_classical: bool = False
    rounding: float = 0.0
    excitation: float = math.nan

    def excess(self, fall: float = 0.0) -> float:
        """Estimate how far the state lies above the ground state, without the noise of `energy`.

        A state with weights w on excitations ω lies Σ w ω too high, and has the variance Σ w ω². What training leaves
        are mostly local excitations, so the excess is about the variance over `excitation`. Slow modes add little to
        the variance, and show in the `fall` of the energy at the end of the run, as `recent_fall` gives it.
        """
        excitation = self.excitation if self.excitation > 0 else 4 * self.gain / self.particles
        return (self.variance / excitation if excitation else math.sqrt(self.variance)) + 2 * fall

    def estimated_error(self, fall: float = 0.0) -> float:
        """Estimate how far `energy` lies above the ground state: the `excess` at this `fall`, with the noise."""
        return math.hypot(self.excess(fall), self.error if math.isfinite(self.error) else 0.0, self.rounding)

    @property
    def size(self) -> float:
        """What a relative error refers to: |E|, unless a constant in H has made that huge or has cancelled it."""
        return min(max(abs(self.energy), self.gain / 1000), self.gain) or abs(self.energy) or self.rounding or 1.0

    @property
    def gain(self) -> float:
        """The distance of the energy from that of random configurations, or 0 if it is only rounding."""
        distance = abs(self.energy - self.hot_energy)
        return 0.0 if distance <= self.rounding else distance

    @property
    def v_score(self) -> float:
        """The V-score N Var(E) / (E − hot_energy)² of N particles, as in VarBench: Wu et al., Science 386, 296."""
        return self.particles * (math.sqrt(self.variance) / self.gain) ** 2 if self.gain else math.nan

    @property
    def unit(self) -> float:
        """The scale of errors in the energy: |E|, unless a constant in H has made that large or brought it near 0."""
        return min(max(abs(self.energy), self.gain / 10), self.gain)

    @property
    def score(self) -> float:
        """The V-score, which follows the error over `gain`, rescaled to follow the error over `unit`."""
        if self.gain:
            return self.v_score * self.gain / self.unit
        return 0.0 if self.variance <= self.rounding**2 else math.inf


def recent_fall(history: Sequence[float]) -> float:
    """Return how far the last quarter of the energies in `history` lies below the third, beyond their noise."""
    quarter = len(history) // 4
    if quarter < 3:
        return 0.0
    energies = np.asarray(history[-2 * quarter :], float)
    # Differences of neighbours show the noise without the trend. Medians pass over a step that went wrong.
    noise = float(np.std(np.diff(energies))) / math.sqrt(quarter)
    return max(float(np.median(energies[:quarter]) - np.median(energies[quarter:])) - 2.5 * noise, 0.0)


def verdict(
    found: Evidence, history: Sequence[float] = (), exact: float | None = None, remedy: str = REMEDY
) -> list[dict[str, str]]:
    """Return the doubts about a run's final energy, each as a dictionary with a "code" and a "message".

    `found` is the measurement of the final state, `history` has the energy of each step, and `exact` is the exact
    energy if it is known. A sharp energy that agrees with `exact` raises no doubt at all. `remedy` is a sentence
    that says how to get a better state.
    """
    is_sharp = not found.error > FAR_FROM_EXACT * found.unit + found.rounding
    if exact is not None and is_sharp and abs(found.energy - exact) <= NEAR_EXACT * found.unit + found.rounding:
        return []
    error = found.estimated_error(recent_fall(history))
    advice = f"The energy is probably {error:.2g} too high, or {error / found.size:.1%}. {remedy}"
    doubts = [*_of_the_state(found, advice), *_of_the_course(found, np.asarray(history, float), advice)]
    doubts += _of_the_chains(found)
    if exact is not None:
        doubts += _against_exact(found, exact, remedy)
    return [{"code": code, "message": message} for code, message in doubts]


def _of_the_state(found: Evidence, advice: str) -> Iterator[tuple[str, str]]:
    """Yield the doubt that the variance raises, if any, as a code and a message that may end with `advice`."""
    if found.score > NOTICEABLE_SCORE and found.variance > UNSEEN_OVER_SEEN * found.seen_variance:
        yield (
            "collapse",
            f"ψ has switched off configurations that H leads to: its variance is {found.variance:.3g}, of which its "
            f"own samples show {found.seen_variance:.2g}. The energy may be far above the ground state's. Start "
            'again with the learning rate, heat and blur on "auto" and an ansatz that can change sign; if that is '
            "so already, try another seed or more heat.",
        )
    elif not found.score <= LARGE_SCORE:
        yield "v_score", f"The state is far from an eigenstate: its V-score is {found.v_score:.2g}. {advice}"


def _of_the_course(found: Evidence, history: np.ndarray, advice: str) -> Iterator[tuple[str, str]]:
    """Yield the doubt that the energies of the steps raise, if any, as a code and a message."""
    if len(history) < _LEAST_STEPS:
        return
    fifth = len(history) // 5
    before = history[-2 * fifth : -fifth]
    last = history[-fifth:]
    # Differences of neighbours show the noise without the trend.
    noise = float(np.std(np.diff(history[-2 * fifth :]))) / math.sqrt(2)
    fall = before.mean() - last.mean()
    is_stuck = history[0] - last.mean() <= 2 * noise and not found.score <= LARGE_SCORE
    if is_stuck or found.energy > found.hot_energy + found.rounding:
        yield (
            "never_fell",
            f"The optimisation failed: the energy went from {history[0]:.6g} to {found.energy:.6g}, and random "
            f'configurations have {found.hot_energy:.3g}. Leave the learning rate and diag_shift on "auto", check the '
            "ansatz with vmcsr check or check_ansatz, or try another one.",
        )
    elif found.score > NOTICEABLE_SCORE and fall > STILL_FALLING * found.unit + 3 * noise * math.sqrt(2 / fifth):
        yield (
            "still_falling",
            f"The energy is still falling: the last {fifth} steps lie {fall:.2g} below the {fifth} before them. "
            f"{advice}",
        )


def _of_the_chains(found: Evidence) -> Iterator[tuple[str, str]]:
    """Yield the doubt that the Markov chains raise, if any, as a code and a message.

    In an eigenstate every sample gives the energy, so it does not matter there how the chains move.
    """
    if found.acceptance is None:
        return
    matters = found.score > NOTICEABLE_SCORE
    if found.acceptance < LEAST_ACCEPTANCE and (matters or found.is_classical):
        yield (
            "frozen",
            f"The chains are frozen: they accept {found.acceptance:.2%} of their moves, so the state may be stuck in "
            "a local minimum. Compare several seeds, and try other moves, a smaller learning rate or some heat.",
        )
    elif matters and found.r_hat > largest_r_hat(found.chain_length):
        yield (
            "mixing",
            f"The chains do not mix: each stays near an energy of its own (R-hat {found.r_hat:.2f}), so the mean "
            "depends on where they began. Discard more sweeps, or try other moves.",
        )


def largest_r_hat(chain_length: int) -> float:
    """Return the largest R-hat at which chains of `chain_length` samples still count as mixing.

    The samples of a short chain are all close in time, so they may be more alike.
    """
    return math.sqrt(1 + (LARGEST_R_HAT**2 - 1) * max(1, LONG_CHAIN // 2 / max(chain_length // 2, 1)))


def _against_exact(found: Evidence, exact: float, remedy: str) -> Iterator[tuple[str, str]]:
    """Yield the doubt that the distance from the `exact` energy raises, if any, as a code and a message."""
    gap = found.energy - exact
    error = found.error if math.isfinite(found.error) else 0.0
    size = f"{abs(gap / exact):.2%}" if abs(exact) > found.unit / 10 else f"{abs(gap):.3g}"
    if gap > FAR_FROM_EXACT * min(found.unit, abs(exact) or math.inf):
        yield "above_exact", f"The energy is {size} above the exact one, {exact:.8g}. {remedy}"
    elif -gap > max(NEAR_EXACT * found.unit, 4 * error):
        yield (
            "below_exact",
            f"The energy is {size} below {exact:.8g}, which no state can be if that is exact. Check the reference's "
            "units, lattice and sector. If they are right, the samples are biased: discard more sweeps, or try "
            "other moves.",
        )
