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

from vmcsr.errors import InputError
from vmcsr.qgt.kernels import map_threads, on_cpu, thread_count
from vmcsr.qgt.products import round_up
from vmcsr.qgt.unique import Unique, check_unique, first_occurrences
from vmcsr.sampling import rbm_tables
from vmcsr.sampling.amplitude import Amplitude, FullPass, build_cache, footprint, prepare
from vmcsr.sampling.connections import Connections, Operator
from vmcsr.sampling.ratios import Ratios

_DEFAULT_BUDGET_GB = 1.0
_CPU_CHUNK_BYTES = 2**25  # On a CPU, larger chunks only fall out of the processor's cache.
_BLOCK_CONNECTIONS = 2**15  # Enough to hide the cost of a block, and of padding its last chunk.
_MAX_CPU_CHUNK = 2048


class _Plan(NamedTuple):
    """What all blocks of one call share."""

    amplitude: Amplitude
    variables: Any
    tables: Any
    factors: rbm_tables.Factors | None
    block: int
    budget: float  # bytes, for each thread
    chunk_size: int | None
    unique: bool


def local_energies(
    operator: Operator, amplitude: Amplitude, variables: Any, samples: np.ndarray, **options: Any
) -> np.ndarray:
    """Return the local energies of this rank's ``samples`` (..., n_sites), with shape (...).

    The options are those of `over_moves`.
    """
    x = samples.reshape(-1, samples.shape[-1])
    dtype = np.result_type(operator.dtype, footprint(FullPass(amplitude.apply), variables, x).dtype)
    energies = over_moves(energies_of, operator, amplitude, variables, x, **options)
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
    *,
    memory_gb: float | None = None,
    chunk_size: int | None = None,
    unique: Unique = "auto",
    kernels: bool = True,
) -> np.ndarray:
    """For each row of ``x``, what ``summarise`` makes of its moves and their ψ(σ')/ψ(σ), block by block.

    ``chunk_size`` is the most configurations that the model sees at once. Unless ``unique`` is False,
    repeated configurations are evaluated once. With ``kernels=False`` all amplitudes come from JAX.
    """
    check_unique(unique)
    if chunk_size is not None and chunk_size < 1:
        raise InputError(f"chunk_size must be a positive integer or None, not {chunk_size}.")
    if memory_gb is not None and not memory_gb > 0:
        raise InputError(f"memory_gb must be positive or None, not {memory_gb}.")
    x = np.array(x, order="C")
    if not len(x):
        return np.zeros(0)

    budget = _budget(memory_gb)
    tables = None if amplitude.ratios is None else prepare(amplitude.ratios, variables)
    factors = rbm_tables.tabulate(tables, amplitude.local_states) if kernels else None
    cache_bytes = 0 if amplitude.ratios is None else footprint(amplitude.ratios, variables, x).work_bytes
    limit = chunk_size if amplitude.ratios is not None and factors is None else None
    block = _block_size(operator, x, budget, cache_bytes, limit)
    # A GPU's chunks are large, and for a few samples nearly all of one would be padding.
    enough = max(_MAX_CPU_CHUNK, _power_of_two(2 * block * (operator.max_connections + 1) - 1))
    plan = _Plan(amplitude, variables, tables, factors, block, budget, min(chunk_size or enough, enough), bool(unique))

    inverse: Any = slice(None)
    if unique:
        index, inverse = first_occurrences(x)
        x = x.take(index, axis=0)

    if factors is not None and not operator.fixed_shape:
        # Any size will do, so the threads get equal parts.
        rounds = math.ceil(len(x) / (block * thread_count()))
        block = math.ceil(len(x) / (rounds * thread_count()))

    def run(start: int) -> np.ndarray:
        rows = x[start : start + block]
        connections = _connect(operator, rows, block)
        with np.errstate(all="ignore"):  # The caller decides what to do about values that are not finite.
            return summarise(connections, _ratios(plan, rows, connections))

    return np.concatenate(map_threads(run, range(0, len(x), block)))[inverse]


def over_connections(
    summarise: Callable[[slice, Connections], Any], operator: Operator, x: np.ndarray, memory_gb: float | None
) -> list[Any]:
    """What ``summarise`` makes of each block of rows of ``x`` and its moves. No amplitude is evaluated."""
    block = _block_size(operator, x, _budget(memory_gb), 0, None)
    blocks = [slice(start, start + block) for start in range(0, len(x), block)]
    return map_threads(lambda rows: summarise(rows, _connect(operator, x[rows], block)), blocks)


def log_amplitudes(
    full_pass: FullPass, variables: Any, x: np.ndarray, chunk_size: int | None, memory_gb: float | None
) -> np.ndarray:
    """log ψ of the rows of ``x``, in chunks like those of the local energies."""
    budget = _budget(memory_gb)
    chunk = _chunk_size(budget, min(chunk_size or len(x), len(x)), footprint(full_pass, variables, x).work_bytes)
    return _in_chunks(full_pass, variables, x, chunk)


def _budget(memory_gb: float | None) -> float:
    """Bytes for each thread."""
    return (memory_gb or _DEFAULT_BUDGET_GB) * 1e9 / thread_count()


def _in_chunks(full_pass: FullPass, variables: Any, x: np.ndarray, chunk: int) -> np.ndarray:
    chunks = (_padded(x[start : start + chunk], chunk) for start in range(0, len(x), chunk))
    return np.concatenate([np.asarray(build_cache(full_pass, variables, some)) for some in chunks])[: len(x)]


def _block_size(operator: Operator, x: np.ndarray, budget: float, cache_bytes: int, limit: int | None) -> int:
    """Half of the budget holds a block's connections and caches; the other half is for one chunk."""
    connections = operator.max_connections + 1
    sample_bytes = connections * (operator.bytes_per_connection + 3 * x[0].nbytes + 100) + cache_bytes
    most = min(2 * len(x) - 1, max(1, _BLOCK_CONNECTIONS // connections) * (1 if on_cpu() else 64))
    return _power_of_two(min(most, limit or most, budget / 2 / sample_bytes))


def _chunk_size(budget: float, limit: int | None, row_bytes: int) -> int:
    if on_cpu():
        size = min(_MAX_CPU_CHUNK, min(budget / 2, _CPU_CHUNK_BYTES) / row_bytes)
    else:
        size = min(_BLOCK_CONNECTIONS, budget / 2 / row_bytes)
    return min(_power_of_two(size), limit or _BLOCK_CONNECTIONS)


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


def _ratios(plan: _Plan, x: np.ndarray, connections: Connections) -> np.ndarray:
    n_moves, n_changed = connections.sites.shape
    if n_moves == 0:
        return np.zeros(0)
    if plan.factors is not None and n_changed <= plan.factors.max_sites:
        return rbm_tables.move_ratios(plan.factors, x, connections)
    ratios = plan.amplitude.ratios_for(n_changed)
    if isinstance(ratios, FullPass):
        return np.exp(_by_full_passes(plan, ratios, x, connections))
    return np.exp(_by_ratios(plan, ratios, x, connections))


def _by_full_passes(plan: _Plan, full_pass: FullPass, x: np.ndarray, connections: Connections) -> np.ndarray:
    chunk = _chunk_size(plan.budget, plan.chunk_size, footprint(full_pass, plan.variables, x).work_bytes)
    configurations = np.concatenate([x, connections.targets(x)])
    inverse: Any = slice(None)
    if plan.unique:
        index, inverse = first_occurrences(configurations)
        configurations = configurations[index]
    log_psi = _in_chunks(full_pass, plan.variables, configurations, chunk)[inverse]
    return log_psi[len(x) :] - log_psi[connections.rows]


def _by_ratios(plan: _Plan, ratios: Ratios, x: np.ndarray, connections: Connections) -> np.ndarray:
    n_moves, n_changed = connections.sites.shape
    chunk = _chunk_size(plan.budget, plan.chunk_size, footprint(ratios, plan.variables, x, n_changed).work_bytes)
    block = jax.device_put(_padded(x, plan.block))
    cache = build_cache(ratios, plan.tables, block)
    size = round_up(n_moves, chunk)
    rows, sites, values = (_padded(a, size) for a in (connections.rows, connections.sites, connections.values))
    values[n_moves:] = x[rows[-1], sites[-1]]  # Padding changes nothing, so a model may skip it.
    parts = []
    for start in range(0, size, chunk):
        some = [array[start : start + chunk] for array in (rows, sites, values)]
        parts.append(np.asarray(_log_ratios(ratios, plan.tables, cache, block, *some)))
    return np.concatenate(parts)[:n_moves]


@functools.partial(jax.jit, static_argnums=0)
def _log_ratios(ratios: Ratios, tables: Any, cache: Any, x: jax.Array, *moves: jax.Array) -> jax.Array:
    return ratios.propose(tables, cache, x, *moves)[0]
