"""The samples of all ranks, blurred along the moves of the Hamiltonian. `vmcsr.sampling.blur` has the idea."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.sampling import blur
from vmcsr.sampling.connections import Operator
from vmcsr.sampling.streams import uniforms
from vmcsr.vmc.samples import Samples

_SEED = 0xB1_0000_0000
# Where ψ is this much smaller than next to it, a sample adds nothing to S or F, and its gradient may overflow.
_LARGEST_DENSITY = 1e16
# In single precision a zero of ψ is rounding noise, whose density may be as low as this.
_DOUBTFUL_DENSITY = 1e4


class Blurred(NamedTuple):
    """This rank's samples after the blur, (chains, chain_length, n_sites), and two figures for each."""

    samples: np.ndarray
    energies: np.ndarray
    densities: np.ndarray  # r, by which the blur has multiplied the sample's probability
    c: float  # the chance of a move, over the size of its element


def blurred(samples: Samples, hamiltonian: Operator, share: float, step: int) -> Blurred:
    """Move the `samples` along `hamiltonian`, and take their local energies. All ranks must call it.

    The sample with the most moves gets the chance `share` to move. The random numbers follow `step` and the index of
    each chain among all ranks.
    """
    x, comm = samples.flat, samples.comm
    with comm.together():
        numbers = uniforms(_SEED, np.asarray(samples.chains.mine), step, 1, samples.chain_length).reshape(-1, 2)
        # No sample is likelier to move than `share`, so the moves of the others need not be listed.
        (rows,) = np.nonzero(numbers[:, 0] < share)
        neighbours = blur.draw_neighbours(hamiltonian, x[rows], numbers[rows, 1], samples.evaluator.device)
    largest = float(comm.host_max(neighbours.couplings.max(initial=0)))
    c = share / largest if largest > 0 else 0.0
    moves = numbers[rows, 0] < c * neighbours.couplings
    moved = x.copy()
    moved[rows[moves]] = neighbours.targets[moves]
    with comm.together():
        energies, densities = blur.energies_and_densities(hamiltonian, samples.evaluator, moved, c, samples.power)
    shape = samples.x.shape[:-1]
    return Blurred(moved.reshape(samples.x.shape), energies.reshape(shape), densities.reshape(shape), c)


def log_weights(
    samples: Samples, x: np.ndarray, densities: np.ndarray, left_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the logarithms of the weights with which the rows `x`, blurred from `samples`, stand for |ψ|².

    They have the shape of the `densities`, and are −∞ where a row is `left_out`. The second result is log |ψ| of the
    rows, if the weights needed it.
    """
    with np.errstate(all="ignore"):
        logarithms = np.where(left_out, -np.inf, -np.log(densities))
        if samples.power == 2:
            return logarithms, None
        log_sizes = samples.evaluator.log_psi(x).real
        return logarithms + (2 - samples.power) * log_sizes.reshape(densities.shape), log_sizes


def moved_onto_zeros(samples: Samples, found: Blurred) -> np.ndarray:
    """Return the mask of the `samples` that the blur has `found` a zero of ψ for, and that are to be left out.

    A sample that was drawn on a zero of ψ stays, since it shows a broken state.
    """
    evaluator = samples.evaluator
    is_single = any(jnp.finfo(leaf.dtype).bits < 64 for leaf in jax.tree.leaves(evaluator.variables["params"]))
    largest = math.sqrt(_LARGEST_DENSITY) if is_single else _LARGEST_DENSITY
    moved = np.any(found.samples != samples.x, axis=-1)
    with np.errstate(all="ignore"):
        densities = found.densities ** (2 / samples.power)  # as they would be for |ψ|²
    lost = moved & ~(densities < largest)
    doubtful = moved & ~lost & (densities > _DOUBTFUL_DENSITY)
    if evaluator.may_round and doubtful.any():
        both = np.vstack([samples.x[doubtful], found.samples[doubtful]])
        before, after = np.split(evaluator.rounded(0.0).log_psi(both).real, 2)
        lost[doubtful] = ~(2 * (before - after) < math.log(largest))
    return lost
