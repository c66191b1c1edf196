"""Blurred samples, which also visit the configurations that ψ has switched off.

A sample σ of |ψ|^a moves to a connected σ' with probability c |H(σ, σ')|. Since |H| is symmetric, the result
follows |ψ(σ)|^a · r(σ), with

    r(σ) = 1 + c Σ |H(σ, σ')| (|ψ(σ')/ψ(σ)|^a − 1),

and the weight 1 / r undoes the blur. It needs no ratio that the local energy does not. For a = 2 the weighted
|E(σ)|² is bounded however small ψ(σ) is, so neither the variance nor the gradient can overlook σ.
"""

from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from vmcsr.backend.device import Device
from vmcsr.sampling.connections import Connections, Operator, Slots
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import Array, energies_of, over_connections, over_moves

# The chance to move of the sample with the most moves. About 30% of all then do.
SHARE = 0.45


class Neighbours(NamedTuple):
    """Where each of N samples would move to."""

    targets: np.ndarray  # (N, n_sites): a σ' for each sample, drawn in proportion to |H(σ, σ')|; σ if there is none
    couplings: np.ndarray  # (N,): Σ |H(σ, σ')| over all σ' ≠ σ


def draw_neighbours(operator: Operator, x: np.ndarray, uniforms: np.ndarray, device: Device) -> Neighbours:
    """Pick a move of `operator` for each sample in `x` (N, n_sites), on `device`, by its entry of the `uniforms`."""
    if not len(x):
        return Neighbours(x, np.zeros(0))

    def draw(rows: slice, moves: Connections) -> tuple[np.ndarray, np.ndarray]:
        targets = x[rows].copy()
        running = np.append(0.0, np.cumsum(abs(moves.elements), dtype=float))
        bounds = np.searchsorted(moves.rows, np.arange(len(targets) + 1, dtype=moves.rows.dtype))
        couplings = np.diff(running[bounds])
        (able,) = np.nonzero(couplings > 0)
        picked = np.searchsorted(running, (running[bounds[:-1]] + uniforms[rows] * couplings)[able], "right") - 1
        picked = np.minimum(picked, bounds[able + 1] - 1)
        targets[able[:, None], moves.sites[picked]] = moves.values[picked]
        return targets, couplings

    return Neighbours(*map(np.concatenate, zip(*over_connections(draw, operator, x, device), strict=True)))


def energies_and_densities(
    operator: Operator, evaluator: Evaluator, x: np.ndarray, c: float, power: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the local value of `operator` and the density r at each blurred sample in the rows of `x`.

    The samples followed |ψ|^`power`, for the ψ of `evaluator`, before they moved at the rate `c`. Both results are not
    finite where ψ(σ) is exactly 0.
    """
    summarise = Partial(_energies_and_densities, c, None if power == 2 else power / 2)
    energies, densities = over_moves(summarise, operator, evaluator, x).T
    return energies, densities.real


def _energies_and_densities(c: float, exponent: float | None, moves: Connections | Slots, ratios: Array) -> Array:
    xp = ratios.__array_namespace__()
    ratios = ratios.astype(xp.result_type(ratios, np.float64), copy=False)
    squares = (ratios * ratios.conj()).real
    sizes = abs(moves.elements)
    # c is set by the samples before the blur, so it can be too large for a rare σ, which then never stays.
    stay = xp.maximum(1 - c * moves.total(sizes), 0)
    arrive = c * moves.total(sizes * (squares if exponent is None else squares**exponent))
    return xp.stack([energies_of(moves, ratios), stay + arrive], axis=1)
