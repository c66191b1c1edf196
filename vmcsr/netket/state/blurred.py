"""A state's samples, blurred along the moves of the Hamiltonian: see `vmcsr.sampling.blur`."""

from typing import Any, NamedTuple

import jax
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.netket.adapters.elements import has_signs
from vmcsr.netket.adapters.models import amplitude_of
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.spaces import probes_of
from vmcsr.netket.devices import device_of
from vmcsr.netket.insides import private
from vmcsr.netket.state import estimators
from vmcsr.netket.state.chains import Chains
from vmcsr.parallel import Communicator
from vmcsr.qgt.unique import first_occurrences
from vmcsr.sampling import blur
from vmcsr.sampling.local_energy import log_amplitudes, over_connections
from vmcsr.sampling.streams import uniforms

# The chance to move of the sample with the most moves. About 30% of all then do.
SHARE = 0.45
_SEED = 0xB1_0000_0000


class Blurred(NamedTuple):
    """This rank's samples, (chains, chain_length, n_sites), and a figure for each."""

    samples: np.ndarray
    energies: np.ndarray
    densities: np.ndarray  # r, by which the blur has multiplied the sample's probability
    c: float


def can_blur(state: Any, hamiltonian: Any) -> bool:
    return hasattr(state, "sampler") and estimators.has_fast_estimator(state, hamiltonian)


def blurred(state: Any, samples: np.ndarray, hamiltonian: Any, comm: Communicator, share: float, step: int) -> Blurred:
    """Of some of the state's `samples`. The random numbers follow `step` and the chains' global indices. Collective."""
    device, x = device_of(state), samples.reshape(-1, samples.shape[-1])

    def draw() -> tuple[Any, Any]:
        operator = as_operator(hamiltonian, x)
        chains = np.asarray(Chains(state.sampler, comm).mine)
        numbers = uniforms(_SEED, chains, step, 1, samples.shape[1]).reshape(-1, 2)
        # No sample is likelier to move than `share`, so the moves of the others need not be listed.
        (rows,) = np.nonzero(numbers[:, 0] < share)
        found = blur.draw_neighbours(operator, x[rows], numbers[rows, 1], device)
        return (operator, rows, numbers[rows, 0], *found), found.couplings.max(initial=0)

    (operator, rows, numbers, targets, couplings), largest = comm.gather_or_raise(draw)
    c = share / max(largest) if max(largest) > 0 else 0.0
    moved, moves = x.copy(), numbers < c * couplings
    moved[rows[moves]] = targets[moves]
    with comm.together():
        energies, densities = blur.energies_and_densities(
            operator,
            amplitude_of(private.linen_model(state), state.hilbert),
            state.variables,
            moved,
            c,
            getattr(state, "power", 2),
            device,
            getattr(state, "unique", "auto"),
        )
    shape = samples.shape[:-1]
    return Blurred(moved.reshape(samples.shape), energies.reshape(shape), densities.reshape(shape), c)


def log_psi_of(state: Any, x: np.ndarray) -> np.ndarray:
    """For rows (N, n_sites), of which repeated ones are evaluated once."""
    index, inverse = first_occurrences(x)
    device = device_of(state).within(chunk_size=min(state.chunk_size or 256, 256))
    # At least as many rows as a chunk has, so that its shape does not vary.
    rows = x[np.resize(index, max(len(index), 256))]
    amplitude = amplitude_of(private.linen_model(state), state.hilbert)
    return log_amplitudes(amplitude, state.variables, rows, device)[inverse]


def log_weights(state: Any, x: np.ndarray, densities: np.ndarray, left_out: np.ndarray) -> tuple[np.ndarray, Any]:
    """log w, shaped like `densities`, for blurred rows `x` to stand for |ψ|². Also log |ψ| of `x`, if w needs it."""
    power = getattr(state, "power", 2)
    with np.errstate(all="ignore"):
        logarithms = np.where(left_out, -np.inf, -np.log(densities))
        if power == 2:
            return logarithms, None
        log_sizes = log_psi_of(state, x).real
        return logarithms + (2 - power) * log_sizes.reshape(densities.shape), log_sizes


def needs_signs(state: Any, hamiltonian: Any) -> bool:
    """Whether ψ can change sign, and H has an off-diagonal element that is not negative. The same on all ranks."""
    log_psi = jax.eval_shape(private.apply_function(state), state.variables, probes_of(state.hilbert))
    return np.iscomplexobj(log_psi) and has_signs(hamiltonian)


def diagonal(hamiltonian: Any, x: np.ndarray) -> np.ndarray:
    """H(σ, σ) for the rows of `x`."""
    found = over_connections(lambda _, moves: moves.diagonal.real, as_operator(hamiltonian, x), x, Device.here())
    return np.concatenate(found)
