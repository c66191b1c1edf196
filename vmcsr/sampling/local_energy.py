"""Local energies, E(σ) = H(σ, σ) + Σ H(σ, σ') ψ(σ')/ψ(σ), over the σ' ≠ σ whose element is not zero.

Samples go in blocks, and a block's moves go through compiled code in chunks of one fixed size. The number
of moves or of distinct samples changes how often that code runs, never its shapes.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from vmcsr.backend.arithmetic import round_up
from vmcsr.backend.device import Device
from vmcsr.backend.threads import map_threads
from vmcsr.qgt.unique import Unique, check_unique, first_occurrences
from vmcsr.sampling.amplitude import Amplitude, Wave, footprint
from vmcsr.sampling.connections import Connections, Operator
from vmcsr.sampling.full_pass import FullPass, LanePass
from vmcsr.sampling.passes import build_cache
from vmcsr.sampling.ratios import Ratios

_CPU_CHUNK_BYTES = 2**25  # On a CPU, larger chunks only fall out of the processor's cache.
_BLOCK_CONNECTIONS = 2**15  # Enough to hide the cost of a block, and of padding its last chunk.
_MAX_CPU_CHUNK = 2048
_LANE_CHUNK = 256  # A lane program's memory does not grow with its chunk, which only has to hide the cost of a call.


class _Blocks(NamedTuple):
    """What all blocks of one call share."""

    wave: Wave
    device: Device
    size: int
    unique: bool


def local_energies(
    operator: Operator,
    amplitude: Amplitude,
    variables: Any,
    samples: np.ndarray,
    device: Device,
    unique: Unique = "auto",
) -> np.ndarray:
    """Return the local energies of this rank's ``samples`` (..., n_sites), with shape (...)."""
    x = samples.reshape(-1, samples.shape[-1])
    dtype = np.result_type(operator.dtype, footprint(FullPass(amplitude.apply), variables, x).dtype)
    energies = over_moves(energies_of, operator, amplitude, variables, x, device, unique)
    return energies.astype(jax.dtypes.canonicalize_dtype(dtype), copy=False).reshape(samples.shape[:-1])


def energies_of(connections: Connections, ratios: np.ndarray) -> np.ndarray:
    """The local energies of a block, from ψ(σ')/ψ(σ) for each of its moves."""
    return connections.diagonal + connections.total(connections.elements * ratios)


def over_moves(
    summarise: Callable[[Connections, np.ndarray], np.ndarray],
    operator: Operator,
    amplitude: Amplitude,
    variables: Any,
    x: np.ndarray,
    device: Device,
    unique: Unique,
) -> np.ndarray:
    """For each row of ``x``, what ``summarise`` makes of its moves and their ψ(σ')/ψ(σ), block by block.

    Unless ``unique`` is False, repeated configurations are evaluated once.
    """
    check_unique(unique)
    x = np.array(x, order="C")
    if not len(x):
        return np.zeros(0)

    wave = amplitude.at(variables, x.dtype, device)
    cache_bytes = 0 if amplitude.ratios is None else footprint(amplitude.ratios, variables, x).work_bytes
    limit = 2 * -(-len(x) // device.threads) - 1  # so that each thread has a block
    if amplitude.ratios is not None and wave.native is None:
        limit = min(limit, device.chunk_size or limit)
    block = _block_size(operator, x, device, cache_bytes, limit)
    # A GPU's chunks are large, and for a few samples nearly all of one would be padding.
    enough = max(_MAX_CPU_CHUNK, _power_of_two(2 * block * (operator.max_connections + 1) - 1))
    blocks = _Blocks(wave, device.within(chunk_size=min(device.chunk_size or enough, enough)), block, bool(unique))

    inverse: Any = slice(None)
    if unique:
        index, inverse = first_occurrences(x)
        x = x.take(index, axis=0)
    if (wave.native is not None or amplitude.ratios is None) and not operator.fixed_shape:
        # Any size will do, so the threads get equal parts.
        rounds = math.ceil(len(x) / (block * device.threads))
        block = math.ceil(len(x) / (rounds * device.threads))

    def run(start: int) -> np.ndarray:
        rows = x[start : start + block]
        connections = _connect(operator, rows, block)
        with np.errstate(all="ignore"):  # The caller decides what to do about values that are not finite.
            return summarise(connections, _ratios(blocks, rows, connections))

    return np.concatenate(map_threads(run, range(0, len(x), block), device.threads))[inverse]


def over_connections(
    summarise: Callable[[slice, Connections], Any], operator: Operator, x: np.ndarray, device: Device
) -> list[Any]:
    """What ``summarise`` makes of each block of rows of ``x`` and its moves. No amplitude is evaluated."""
    block = _block_size(operator, x, device, 0, None)
    blocks = [slice(start, start + block) for start in range(0, len(x), block)]
    return map_threads(lambda rows: summarise(rows, _connect(operator, x[rows], block)), blocks, device.threads)


def log_amplitudes(amplitude: Amplitude, variables: Any, x: np.ndarray, device: Device) -> np.ndarray:
    """log ψ of the rows of ``x``, in chunks like those of the local energies."""
    if amplitude.ratios is None:
        full_pass, tables, _ = amplitude.at(variables, x.dtype, device).full_pass(device.may_round)
    else:  # It has needed no lane program so far, and these few rows are not worth one.
        full_pass, tables = FullPass(amplitude.apply), variables
    return _in_chunks(full_pass, tables, x, min(_pass_chunk_size(full_pass, variables, x, device), len(x)))


def _pass_chunk_size(full_pass: FullPass, variables: Any, x: np.ndarray, device: Device) -> int:
    if isinstance(full_pass, LanePass):
        return min(_LANE_CHUNK, device.chunk_size or _LANE_CHUNK)
    return _chunk_size(device, footprint(full_pass, variables, x).work_bytes)


def _in_chunks(full_pass: FullPass, tables: Any, x: np.ndarray, chunk: int) -> np.ndarray:
    chunks = (_padded(x[start : start + chunk], chunk) for start in range(0, len(x), chunk))
    return np.concatenate([np.asarray(build_cache(full_pass, tables, some)) for some in chunks])[: len(x)]


def _block_size(operator: Operator, x: np.ndarray, device: Device, cache_bytes: int, limit: int | None) -> int:
    """Half of the budget holds a block's connections and caches; the other half is for one chunk."""
    connections = operator.max_connections + 1
    sample_bytes = connections * (operator.bytes_per_connection + 3 * x[0].nbytes + 100) + cache_bytes
    most = min(2 * len(x) - 1, max(1, _BLOCK_CONNECTIONS // connections) * (1 if device.is_cpu else 64))
    return _power_of_two(min(most, limit or most, device.thread_bytes / 2 / sample_bytes))


def _chunk_size(device: Device, row_bytes: int) -> int:
    if device.is_cpu:
        size = min(_MAX_CPU_CHUNK, min(device.thread_bytes / 2, _CPU_CHUNK_BYTES) / row_bytes)
    else:
        size = min(_BLOCK_CONNECTIONS, device.thread_bytes / 2 / row_bytes)
    return min(_power_of_two(size), device.chunk_size or _BLOCK_CONNECTIONS)


def _power_of_two(at_most: float) -> int:
    return 1 << (max(int(at_most), 1).bit_length() - 1)


def _padded(array: np.ndarray, size: int) -> np.ndarray:
    """Repeat the last row up to ``size`` rows: unlike zeros, it is sure to be a valid input."""
    if len(array) == size:
        return array
    return np.concatenate([array, np.repeat(array[-1:], size - len(array), axis=0)])


def _connect(operator: Operator, x: np.ndarray, block: int) -> Connections:
    if not operator.fixed_shape:
        return operator.connect(x)
    diagonal, *moves = operator.connect(_padded(x, block))
    count = np.searchsorted(moves[0], len(x))
    return Connections(diagonal[: len(x)], *(array[:count] for array in moves))


def _ratios(blocks: _Blocks, x: np.ndarray, connections: Connections) -> np.ndarray:
    n_moves, n_changed = connections.sites.shape
    if n_moves == 0:
        return np.zeros(0)
    if (native := blocks.wave.native_for(n_changed)) is not None:
        return native.of_moves(x, connections)
    ratios, tables = blocks.wave.ratios_for(n_changed, blocks.device)
    if isinstance(ratios, FullPass):
        return np.exp(_by_full_passes(blocks, ratios, tables, x, connections))
    return np.exp(_by_ratios(blocks, ratios, x, connections))


def _by_full_passes(
    blocks: _Blocks, full_pass: FullPass, tables: Any, x: np.ndarray, connections: Connections
) -> np.ndarray:
    chunk = _pass_chunk_size(full_pass, blocks.wave.variables, x, blocks.device)
    configurations = np.concatenate([x, connections.targets(x)])
    inverse: Any = slice(None)
    if blocks.unique:
        index, inverse = first_occurrences(configurations)
        configurations = configurations[index]
    log_psi = _in_chunks(full_pass, tables, configurations, chunk)[inverse]
    return log_psi[len(x) :] - log_psi[connections.rows]


def _by_ratios(blocks: _Blocks, ratios: Ratios, x: np.ndarray, connections: Connections) -> np.ndarray:
    n_moves, n_changed = connections.sites.shape
    chunk = _chunk_size(blocks.device, footprint(ratios, blocks.wave.variables, x, n_changed).work_bytes)
    block = jax.device_put(_padded(x, blocks.size))
    cache = build_cache(ratios, blocks.wave.tables, block)
    size = round_up(n_moves, chunk)
    rows, sites, values = (_padded(a, size) for a in (connections.rows, connections.sites, connections.values))
    values[n_moves:] = x[rows[-1], sites[-1]]  # Padding changes nothing, so a model may skip it.
    parts = []
    for start in range(0, size, chunk):
        some = [array[start : start + chunk] for array in (rows, sites, values)]
        parts.append(np.asarray(_log_ratios(ratios, blocks.wave.tables, cache, block, *some)))
    return np.concatenate(parts)[:n_moves]


@functools.partial(jax.jit, static_argnums=0)
def _log_ratios(ratios: Ratios, tables: Any, cache: Any, x: jax.Array, *moves: jax.Array) -> jax.Array:
    return ratios.propose(tables, cache, x, *moves)[0]
