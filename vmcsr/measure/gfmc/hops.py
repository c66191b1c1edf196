"""How walkers move between two resamplings: the local energy of each, how soon it hops, and where to."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.threads import map_threads
from vmcsr.errors import NonFiniteError
from vmcsr.sampling.connections import Connections, Operator
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import connect, rows_of_a_block
from vmcsr.sampling.streams import uniforms

# It gives g(σ')/g(σ) of the guide g, (moves,), for the moves from some configurations σ, (rows, n_sites).
GuideRatios = Callable[[np.ndarray, Connections], np.ndarray]

_LEAST_COSINE = 0.5  # A ratio of ψ whose phase has a smaller cosine than this counts as crossing a node.
_NEGLIGIBLE_PHASE = 1e-12


class Outlook(NamedTuple):
    """What B walkers see. Each array has one entry or row for each walker.

    Attributes:
        energies: the real part of the local energy.
        rates: the number of hops per unit of imaginary time, which is Σ |K| over the moves with K < 0.
        targets: the configuration after the next hop, (B, n_sites). A walker that cannot hop keeps its own.
        ratios: |g(σ')/g(σ)| of the guide g for that hop, or 1 if there is none.
        is_fixed: whether a move has been left out or has lost its phase, so that the walk is not that of H itself.
    """

    energies: np.ndarray
    rates: np.ndarray
    targets: np.ndarray
    ratios: np.ndarray
    is_fixed: np.ndarray


class Moved(NamedTuple):
    """B walkers after a stretch of imaginary time.

    Attributes:
        x: their places, (B, n_sites).
        log_weights: the logarithms of their weights, (B,).
        evaluations: the number of local energies that were computed for them.
        is_fixed: whether any has met a move that was left out or has lost its phase.
    """

    x: np.ndarray
    log_weights: np.ndarray
    evaluations: int
    is_fixed: bool


@dataclasses.dataclass(frozen=True)
class Guide:
    """A Hamiltonian together with the function g that guides its walkers. No method is collective.

    Attributes:
        operator: lists the elements of H, each σ' only once.
        ratios: gives the ratios of g.
        block: the most walkers that are evaluated at once.
        device: its threads share the blocks.
    """

    operator: Operator
    ratios: GuideRatios
    block: int
    device: Device

    @classmethod
    def of_state(cls, operator: Operator, evaluator: Evaluator, x: np.ndarray, *, takes_modulus: bool) -> "Guide":
        """Return the guide that is the ψ of `evaluator`, or |ψ| if it `takes_modulus`, for the moves of `operator`.

        `x` are configurations, (rows, n_sites), about as many as this rank has walkers.
        """
        evaluator.expect_rows(x)
        block = rows_of_a_block(operator, evaluator, x)
        most_moves = block * max(operator.max_connections, 1)

        def ratios(rows: np.ndarray, moves: Connections) -> np.ndarray:
            found = evaluator.ratios(rows, moves, block, most_moves)
            return abs(found) if takes_modulus else found

        return cls(operator, ratios, block, evaluator.device)

    def look(self, x: np.ndarray, picks: np.ndarray) -> Outlook:
        """Return the outlook of walkers at `x`, (B, n_sites). The uniform numbers `picks`, (B,), choose their hops."""

        def of_block(start: int) -> Outlook:
            rows = slice(start, start + self.block)
            moves = connect(self.operator, x[rows], self.block)
            with np.errstate(all="ignore"):
                return _outlook(x[rows], moves, self.ratios(x[rows], moves), picks[rows])

        parts = map_threads(of_block, range(0, len(x), self.block), self.device.threads)
        return Outlook._make(map(np.concatenate, zip(*parts, strict=True)))

    def walk(self, x: np.ndarray, seed: int, indices: np.ndarray, time: float, energy: float) -> Moved:
        """Move the walkers at `x`, (B, n_sites), for this imaginary `time`, and count local energies from `energy`.

        A walker's random numbers follow from the `seed` and from its entry of `indices`, (B,), alone.
        """
        x, log_weights, time_left = x.copy(), np.zeros(len(x)), np.full(len(x), time)
        active = np.arange(len(x))
        hop, evaluations, is_fixed = 0, 0, False
        while len(active):
            picks, for_waits = uniforms(seed, indices[active], hop, 1, 1).reshape(-1, 2).T
            outlook = self.look(x[active], picks)
            with np.errstate(divide="ignore", invalid="ignore"):  # A walker without any hop waits for ever.
                waits = -np.log(1 - for_waits) / outlook.rates
            hops = waits < time_left[active]
            waits = np.where(hops, waits, time_left[active])
            log_weights[active] -= waits * (outlook.energies - energy)
            time_left[active] -= waits
            evaluations += len(active)
            is_fixed |= bool(outlook.is_fixed.any())
            active = active[hops]
            x[active] = outlook.targets[hops]
            hop += 1
        return Moved(x, log_weights, evaluations, is_fixed)

    def crosses_nodes(self, x: np.ndarray) -> bool:
        """Return whether g is 0 or has another sign after any move from the configurations `x`, (B, n_sites)."""
        for start in range(0, len(x), self.block):
            rows = x[start : start + self.block]
            ratios = self.ratios(rows, connect(self.operator, rows, self.block))
            if not np.all(ratios.real > _LEAST_COSINE * abs(ratios)):
                return True
        return False


def require_finite(values: np.ndarray) -> None:
    """Raise NonFiniteError unless all the `values`, which follow from the guide's local energies, are finite."""
    if not np.isfinite(values).all():
        raise NonFiniteError(
            "measure.gfmc: the guide has a local energy that is not finite. Remove that key, or optimise the state for "
            "more steps"
        )


def _outlook(x: np.ndarray, moves: Connections, ratios: np.ndarray, picks: np.ndarray) -> Outlook:
    """Return the outlook of the walkers at `x`, from their `moves` and the guide's `ratios` for those."""
    terms = moves.elements * ratios
    energies = moves.diagonal.real + moves.total(terms.real)
    require_finite(energies)
    is_kept = terms.real < 0
    is_whole = is_kept & (abs(terms.imag) < _NEGLIGIBLE_PHASE * abs(terms)) if np.iscomplexobj(terms) else is_kept
    is_fixed = np.zeros(len(x), bool)
    is_fixed[moves.rows[~is_whole]] = True

    hops = np.maximum(-terms.real, 0, dtype=np.float64)
    rates = moves.total(hops)
    # Each walker's hops are scaled to add up to 1, so that one huge rate cannot swamp the running sum of the others.
    can_hop = rates > 0
    running = np.cumsum(hops / np.where(can_hop, rates, 1).take(moves.rows))
    (walkers,) = np.nonzero(can_hop)
    inside = picks[walkers].clip(1e-9, 1 - 1e-9)  # Rounding must not reach into the moves of a neighbour.
    chosen = np.searchsorted(running, np.arange(len(walkers)) + inside)
    targets, chosen_ratios = x.copy(), np.ones(len(x))
    targets[walkers[:, None], moves.sites[chosen]] = moves.values[chosen]
    chosen_ratios[walkers] = abs(ratios[chosen])
    return Outlook(energies, rates, targets, chosen_ratios, is_fixed)
