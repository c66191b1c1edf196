"""How many rows go through compiled code at once. The sizes are powers of two, so that few shapes are compiled."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.program import Program, shapes_of, stand_ins
from vmcsr.errors import InputError
from vmcsr.pytrees import PyTree, Variables
from vmcsr.sampling.full_pass import FullPass, LanePass
from vmcsr.sampling.ratios import Ratios

MAX_CPU_CHUNK = 2048
_MAX_DEVICE_CHUNK = 2**15
_CPU_CHUNK_BYTES = 2**25  # On a CPU, larger chunks only fall out of the processor's cache.
_LANE_CHUNK = 256  # A lane program's memory does not grow with its chunk, which only has to hide the cost of a call.


class Footprint(NamedTuple):
    """What a traced function gives and needs, for each row of its batch."""

    dtype: np.dtype
    work_bytes: int  # All its intermediate arrays together, which is more than is ever alive at once.


def footprint(ratios: Ratios, variables: Variables, n_sites: int, dtype: np.dtype, n_changed: int = 0) -> Footprint:
    """Measure, by tracing alone, what `ratios` need at these `variables` for one configuration of `n_sites` sites.

    That is for its cache, or for one move if the move's `n_changed` sites are given. `dtype` is the configurations'.
    """
    return _footprint(ratios, shapes_of(variables), n_sites, dtype, n_changed)


@functools.lru_cache(maxsize=128)
def _footprint(ratios: Ratios, shapes: Hashable, n_sites: int, dtype: np.dtype, n_changed: int) -> Footprint:
    def run(variables: Variables, batch: jax.Array) -> PyTree:
        tables = ratios.prepare(variables)
        if not n_changed:
            return ratios.cache(tables, batch)
        x = jnp.zeros((1, n_sites), dtype)
        sites = batch.astype(jnp.int32)
        return ratios.propose(tables, ratios.cache(tables, x), x, sites[:, 0], sites, batch)[0]

    rows = 64
    program = Program(run, stand_ins(shapes), jax.ShapeDtypeStruct((rows, n_changed or n_sites), dtype))
    results = [program.types[value] for value in program.outputs]
    if isinstance(ratios, FullPass) and [result.shape for result in results] != [(rows,)]:
        raise InputError(
            f"The model must return one log ψ for each configuration, but for a batch of shape "
            f"{(rows, n_sites)} it returned shape {results[0].shape}. Sum or squeeze the other axes."
        )
    return Footprint(results[0].dtype, max(program.bytes_made(-1, every_pass=False) // rows, 1))


def chunk_size(device: Device, row_bytes: int) -> int:
    """Return the rows of a chunk on `device`, if each needs `row_bytes`. A chunk may take half of the budget."""
    if device.is_cpu:
        size = min(MAX_CPU_CHUNK, min(device.thread_bytes / 2, _CPU_CHUNK_BYTES) / row_bytes)
    else:
        size = min(_MAX_DEVICE_CHUNK, device.thread_bytes / 2 / row_bytes)
    return min(power_of_two(size), device.chunk_size or _MAX_DEVICE_CHUNK)


def chunk_size_of_pass(full_pass: FullPass, variables: Variables, x: np.ndarray, device: Device) -> int:
    """Return the rows like those of `x` that `full_pass` takes at once on `device`, with these `variables`."""
    if isinstance(full_pass, LanePass):
        return min(_LANE_CHUNK, device.chunk_size or _LANE_CHUNK)
    return chunk_size(device, footprint(full_pass, variables, x.shape[-1], x.dtype).work_bytes)


def power_of_two(at_most: float) -> int:
    """Return the largest power of two that does not exceed `at_most`, and at least 1."""
    return 1 << (max(int(at_most), 1).bit_length() - 1)


def padded_rows(array: np.ndarray, size: int) -> np.ndarray:
    """Repeat the last row of `array` up to `size` rows. Unlike zeros, it is sure to be a valid input."""
    if len(array) == size:
        return array
    return np.concatenate([array, np.repeat(array[-1:], size - len(array), axis=0)])
