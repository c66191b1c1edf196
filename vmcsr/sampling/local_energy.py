"""Local energies, E(σ) = H(σ, σ) + Σ H(σ, σ') ψ(σ')/ψ(σ), over the σ' ≠ σ whose element is not zero.

Samples go in blocks, and a block's moves go through compiled code in chunks of one fixed size. The number
of moves or of distinct samples changes how often that code runs, never its shapes. On a device that
is not a CPU, a block is one compiled call: see `on_device`.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.tree_util import Partial

from vmcsr.backend.device import Device
from vmcsr.backend.threads import map_threads
from vmcsr.qgt.unique import first_occurrences
from vmcsr.sampling import on_device
from vmcsr.sampling.chunking import MAX_CPU_CHUNK, padded_rows, power_of_two
from vmcsr.sampling.connections import Connections, Operator, Slots
from vmcsr.sampling.evaluator import Evaluator

_BLOCK_CONNECTIONS = 2**15  # So many hide the cost of a block, and of padding its last chunk.

T = TypeVar("T")
Array = TypeVar("Array", np.ndarray, jax.Array)

# It turns the moves of a block of rows, and ψ(σ')/ψ(σ) for each move, into one result for each row.
Summary = Callable[[Connections, np.ndarray], np.ndarray]


def local_energies(operator: Operator, evaluator: Evaluator, samples: np.ndarray) -> np.ndarray:
    """Return the local values of `operator`, (...), at the `samples`, (..., n_sites), for the ψ of `evaluator`."""
    evaluator.space.check_configurations(samples)  # A user's sampler may give values that no table of ours has.
    x = samples.reshape(-1, samples.shape[-1])
    dtype = jax.dtypes.canonicalize_dtype(np.result_type(operator.dtype, evaluator.output_dtype))
    energies = over_moves(Partial(energies_of), operator, evaluator, x)
    return energies.astype(dtype, copy=False).reshape(samples.shape[:-1])


def energies_of(connections: Connections | Slots, ratios: Array) -> Array:
    """Return the local energies of a block, from its `connections` and the `ratios` ψ(σ')/ψ(σ) of their moves."""
    return connections.diagonal + connections.total(connections.elements * ratios)


def over_moves(summarise: Summary, operator: Operator, evaluator: Evaluator, x: np.ndarray) -> np.ndarray:
    """Return, for each row of `x`, what `summarise` makes of the moves of `operator` and their ratios.

    The ratios are those of `evaluator`. A `summarise` that is a `jax.tree_util.Partial` must also take `Slots` under
    `jit`, so that the moves need never leave the device.
    """
    x = np.array(x, evaluator.dtype, order="C")
    if not len(x):
        return np.zeros(0)
    evaluator.expect_rows(x)
    block = rows_of_a_block(operator, evaluator, x)
    # A GPU's chunks are large, and for a few samples nearly all of one would be padding.
    enough = max(MAX_CPU_CHUNK, power_of_two(2 * block * (operator.max_connections + 1) - 1))
    device = evaluator.device.within(chunk_size=min(evaluator.device.chunk_size or enough, enough))
    evaluator = evaluator.on(device)

    inverse: np.ndarray | slice = slice(None)
    if evaluator.unique:
        index, inverse = first_occurrences(x)
        x = x.take(index, axis=0)
    can_stay_on_device = isinstance(summarise, Partial) and evaluator.wave_function.gauge is None
    if not device.is_cpu and operator.in_slots is not None and can_stay_on_device:
        return _in_slots(summarise, operator.in_slots, evaluator, x, block)[inverse]

    taken = block
    if device.is_cpu and evaluator.takes_any_block and not operator.fixed_shape:  # Then the threads get equal parts.
        rounds = math.ceil(len(x) / (block * device.threads))
        taken = math.ceil(len(x) / (rounds * device.threads))
    most_moves = block * max(operator.max_connections, 1)

    def run(start: int) -> np.ndarray:
        rows = x[start : start + taken]
        connections = connect(operator, rows, taken)
        with np.errstate(all="ignore"):  # The caller decides what to do about values that are not finite.
            return summarise(connections, evaluator.ratios(rows, connections, block, most_moves))

    return np.concatenate(map_threads(run, range(0, len(x), taken), device.threads))[inverse]


def over_connections(
    summarise: Callable[[slice, Connections], T], operator: Operator, x: np.ndarray, device: Device
) -> list[T]:
    """Return what `summarise` makes of each block of rows of `x` and the moves of `operator` from there.

    No amplitude is evaluated. The blocks keep within the memory of `device`.
    """
    block = _block_size(operator, x, device, 0, None)
    blocks = [slice(start, start + block) for start in range(0, len(x), block)]
    return map_threads(lambda rows: summarise(rows, connect(operator, x[rows], block)), blocks, device.threads)


def diagonal(operator: Operator, x: np.ndarray) -> np.ndarray:
    """Return the real part of the elements H(σ, σ) of `operator`, for the rows σ of `x`."""
    return np.concatenate(over_connections(lambda _, moves: moves.diagonal.real, operator, x, Device.here()))


def rows_of_a_block(operator: Operator, evaluator: Evaluator, x: np.ndarray) -> int:
    """Return how many rows of `x` to take at once, for the moves of `operator` and the ratios of `evaluator`."""
    device, ratios = evaluator.device, evaluator.wave_function.ratios
    cache_bytes = evaluator.footprint(ratios).work_bytes if ratios is not None and ratios.max_sites else 0
    limit = 2 * -(-len(x) // device.threads) - 1  # so that each thread has a block
    if not evaluator.takes_any_block:
        limit = min(limit, device.chunk_size or limit)
    return _block_size(operator, x, device, cache_bytes, limit)


def _block_size(operator: Operator, x: np.ndarray, device: Device, cache_bytes: int, limit: int | None) -> int:
    """Half of the budget holds a block's connections and caches. The other half is for one chunk."""
    connections = operator.max_connections + 1
    sample_bytes = connections * (operator.bytes_per_connection + 3 * x[0].nbytes + 100) + cache_bytes
    most = min(2 * len(x) - 1, max(1, _BLOCK_CONNECTIONS // connections) * (1 if device.is_cpu else 256))
    return power_of_two(min(most, limit or most, device.thread_bytes / 2 / sample_bytes))


def connect(operator: Operator, x: np.ndarray, block: int) -> Connections:
    """Return the moves of `operator` from the rows of `x`. If it compiles for each shape, pad them to `block`."""
    if not operator.fixed_shape:
        return operator.connect(x)
    diagonals, *moves = operator.connect(padded_rows(x, block))
    count = np.searchsorted(moves[0], len(x))
    return Connections(diagonals[: len(x)], *(array[:count] for array in moves))


def _in_slots(summarise: Summary, in_slots: Partial, evaluator: Evaluator, x: np.ndarray, block: int) -> np.ndarray:
    n_changed = _slots_of.eval_shape(in_slots, x[:1]).sites.shape[-1]
    run = functools.partial(on_device.summarise_slots, *evaluator.for_device(n_changed), in_slots, summarise)
    parts = (x[start : start + block] for start in range(0, len(x), block))
    return np.concatenate(jax.device_get([run(padded_rows(rows, block), len(rows)) for rows in parts]))[: len(x)]


_slots_of = jax.jit(lambda in_slots, x: in_slots(x))
