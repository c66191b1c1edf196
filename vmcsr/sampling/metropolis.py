"""Metropolis chains that sample |ψ|^power. A move σ → σ' is accepted with probability

min(1, |ψ(σ')/ψ(σ)|^power · T(σ' → σ) / T(σ → σ')).
"""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from vmcsr.backend.arithmetic import placed, round_up
from vmcsr.backend.device import Device
from vmcsr.backend.threads import map_threads, shares
from vmcsr.pytrees import PyTree
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.moves.in_lanes import in_lanes
from vmcsr.sampling.moves.move import Move, moved
from vmcsr.sampling.passes import build_cache
from vmcsr.sampling.ratios import Ratios, Sweeper
from vmcsr.sampling.streams import uniforms, uniforms_on_device

_PROPOSALS_AT_ONCE = 2**18  # Their random numbers take 4 MB.
_MIN_GROUP = 8  # chains for a thread, since matrix products with fewer rows waste most of their time


class Metropolis(NamedTuple):
    """The rule of a chain: its `move`, the proposals in a sweep, and the `power` of |ψ| that it samples."""

    move: Move
    sweep_size: int
    power: float = 2.0


class Sweeps(NamedTuple):
    """The sweeps that some chains are to make. A chain's path depends on the seed and on its index alone.

    So it depends neither on the other chains of its rank or thread, nor on whether a kernel or JAX moves it.

    Attributes:
        chains: (C,), the index of each chain among those of all ranks.
        seed: the key of the random streams, below 2⁶⁴.
        length: the sweeps that each give a sample.
        discard: the sweeps before those.
    """

    chains: np.ndarray
    seed: int
    length: int
    discard: int = 0


class Advance(NamedTuple):
    """This rank's chains after some sweeps. The counts include the discarded sweeps."""

    samples: np.ndarray  # (chains, length, n_sites)
    configurations: np.ndarray  # (chains, n_sites), where the chains now are
    accepted: np.ndarray  # (chains,)
    proposed: int  # by each chain


def advance_by_kernel(rule: Metropolis, sweeper: Sweeper, start: np.ndarray, sweeps: Sweeps, device: Device) -> Advance:
    """Make the `sweeps` of `rule` from `start`, (C, n_sites), by a kernel's `sweeper` on the threads of `device`."""
    run = functools.partial(_on_host, sweeper, rule.sweep_size)
    return _advance(run, shares(len(start), device.threads), rule, start, sweeps, device)


def advance_in_jax(
    rule: Metropolis,
    ratios: Ratios,
    tables: PyTree,
    local_states: tuple[float, ...],
    start: np.ndarray,
    sweeps: Sweeps,
    device: Device,
) -> Advance:
    """Make the `sweeps` of `rule` from `start` (C, n_sites) on `device`, with `ratios` and their `tables`.

    `local_states` are the values that a site takes.
    """
    is_worth_lanes = type(ratios) is not FullPass and rule.move.n_changed > 1
    move = in_lanes(rule.move, start, local_states, device) if is_worth_lanes else jax.device_put(rule.move)
    size = round_up(max(-(-len(start) // device.threads), _MIN_GROUP), getattr(ratios, "rows_at_once", 1))
    size = min(size, device.chunk_size or size)
    groups = [slice(first, first + size) for first in range(0, len(start), size)]

    def on_device(seed: int, chains: np.ndarray, visited: np.ndarray) -> np.ndarray:
        numbers = uniforms_on_device(seed, chains, range(visited.shape[1] - 1), rule.sweep_size)
        visited[:, 1:], accepted = _sweeps(ratios, tables, move, jax.device_put(rule.power), visited[:, 0], numbers)
        return accepted

    on_host = functools.partial(
        _on_host, functools.partial(sweep_in_jax, ratios, tables, move, rule.power), rule.sweep_size
    )
    run = on_host if device.is_cpu or not sweeps.discard + sweeps.length else on_device
    return _advance(run, groups, rule, start, sweeps, device)


def _advance(
    run: Callable[[int, np.ndarray, np.ndarray], np.ndarray],
    groups: list[slice],
    rule: Metropolis,
    start: np.ndarray,
    sweeps: Sweeps,
    device: Device,
) -> Advance:
    """Let `run` fill in the paths of each group of chains. It returns the moves that each chain has accepted."""
    n_sweeps = sweeps.discard + sweeps.length
    visited = np.empty((len(start), 1 + n_sweeps, start.shape[1]), start.dtype)
    visited[:, 0] = start
    accepted = np.zeros(len(start), np.int64)

    def run_group(group: slice) -> None:
        accepted[group] = run(sweeps.seed, sweeps.chains[group], visited[group])

    map_threads(run_group, groups, device.threads)
    samples = np.ascontiguousarray(visited[:, 1 + sweeps.discard :])
    return Advance(samples, visited[:, -1].copy(), accepted, n_sweeps * rule.sweep_size)


def _on_host(sweeper: Sweeper, sweep_size: int, seed: int, chains: np.ndarray, visited: np.ndarray) -> np.ndarray:
    n_sweeps = visited.shape[1] - 1
    at_once = max(1, _PROPOSALS_AT_ONCE // (len(chains) * sweep_size))
    accepted = np.zeros(len(chains), np.int64)
    for done in range(0, n_sweeps, at_once):
        count = min(at_once, n_sweeps - done)
        numbers = uniforms(seed, chains, done, count, sweep_size)
        visited[:, 1 + done : 1 + done + count], hits = sweeper(visited[:, done], numbers)
        accepted += hits
    return accepted


def sweep_in_jax(
    ratios: Ratios, tables: PyTree, move: Move, power: float, start: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sweep as a `Sweeper` does, from `start` and with the random `numbers`. This is the twin of the kernels' sweeps.

    Each `move` is priced by `ratios` with their `tables`, and the chains sample |ψ|^`power`.
    """
    return _sweeps(ratios, tables, move, power, start, numbers.swapaxes(0, 1))


def _sweeps(
    ratios: Ratios,
    tables: PyTree,
    move: Move,
    power: float | jax.Array,
    start: np.ndarray,
    numbers_by_sweep: Iterable[ArrayLike],
) -> tuple[np.ndarray, np.ndarray]:
    """Make one compiled call a sweep, so that a new length of the chains compiles nothing. No call is waited for."""
    x, samples, accepted = placed(start), [], []
    for sweep, numbers in enumerate(numbers_by_sweep):
        is_stale = not isinstance(ratios, FullPass) and sweep % max(1, start.shape[1] // np.shape(numbers)[1]) == 0
        if sweep == 0 or is_stale:
            cache = build_cache(ratios, tables, x)
        x, cache, hits = _sweep(ratios, tables, move, power, x, cache, numbers)
        samples.append(x)
        accepted.append(hits)
    return np.stack(jax.device_get(samples), axis=1), np.sum(jax.device_get(accepted), axis=0)


@functools.partial(jax.jit, static_argnums=0)
def _sweep(
    ratios: Ratios, tables: PyTree, move: Move, power: float, x: jax.Array, cache: PyTree, numbers: jax.Array
) -> tuple[jax.Array, PyTree, jax.Array]:
    rows = jnp.arange(len(x), dtype=jnp.int32)

    def step(carry: tuple[jax.Array, PyTree, jax.Array], pair: jax.Array) -> tuple[PyTree, None]:
        x, cache, hits = carry
        sites, values, odds = move.propose(x, pair[0])
        log_ratio, change = ratios.propose(tables, cache, x, rows, sites, values)
        accepted = pair[1] < jnp.exp(power * log_ratio.real) * odds
        x = jnp.where(accepted[:, None], moved(x, sites, values), x)
        return (x, ratios.commit(tables, cache, change, accepted), hits + accepted), None

    return jax.lax.scan(step, (x, cache, jnp.zeros_like(rows)), numbers.transpose(1, 2, 0))[0]
