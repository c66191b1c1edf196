"""Run a lane program as an operation of JAX. `vmcsr.backend.lanes` says what that is.

Code that XLA has compiled may be kept on disk, so it names its program by a hash, and the handler looks that up.
"""

import functools
import hashlib
import threading
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from llvmlite import ir
from numba import types

from vmcsr.backend.cpu import xla
from vmcsr.backend.cpu.compiling import intrinsic, kernel, piece, pointer, shared, words
from vmcsr.backend.cpu.handover import LANES, MOST_THREADS, run_shares, serve, standing_by
from vmcsr.backend.cpu.lane_code import Processor
from vmcsr.backend.cpu.xla import data, operand, result, size
from vmcsr.backend.lanes.graph import Graph, Unsupported
from vmcsr.backend.lanes.layout import VECTOR_BYTES, Layout
from vmcsr.backend.lanes.real import Bounds
from vmcsr.backend.lanes.translate import Translation
from vmcsr.backend.program import Program

_OUTPUTS_AT_ONCE = 128  # They stay in the nearest cache while each lane takes its own.
_LARGEST_ARENA = 2**27  # bytes, for each thread

# A row for each program: its hash, the number of its loops, and the addresses of its three arrays.
_PROGRAMS = np.zeros((4096, 5), np.int64)
_programs = shared("vmcsr_lane_programs", _PROGRAMS)
_ARRAYS: dict[int, list[np.ndarray]] = {}  # by hash; compiled code may call a program for as long as the process lives
_REGISTERING = threading.Lock()

this_processor = functools.cache(Processor)


class LaneFunction:
    """The flat `program` for many configurations at once, computed in the real `dtype`. It may raise `Unsupported`."""

    def __init__(self, program: Program, bounds: Bounds, dtype: Any, processor: Processor | None = None) -> None:
        processor = processor or this_processor()
        self.program, self.dtype = program, np.dtype(dtype)
        self.lanes, graph = VECTOR_BYTES // self.dtype.itemsize, Graph(dtype, processor.registers)
        with jax.core.eval_context():  # the caller may be tracing
            layout = Layout(graph, Translation(program, bounds, graph).outputs)
        if layout.n_vectors * VECTOR_BYTES > _LARGEST_ARENA:
            raise Unsupported("arrays of this size")
        self.n_vectors, self._n_outputs, self._n_weights = layout.n_vectors, len(layout.outputs), len(layout.weights)
        self.work = layout.multiplications + layout.operations
        self.forms = [loop.form for loop in layout.loops]

        # Constants come first among the numbers that `prepare` collects, since they make one array.
        sizes = [size for _, size in graph.sources]
        is_constant = np.repeat([isinstance(source, np.ndarray) for source, _ in graph.sources], sizes).astype(bool)
        places = np.argsort(np.argsort(~is_constant, kind="stable"))
        self._constants = np.concatenate([[], *(np.ravel(k) for k, _ in graph.sources if isinstance(k, np.ndarray))])
        self._sources = [source for source, _ in graph.sources if not isinstance(source, np.ndarray)]
        weights = places[layout.weights // 2] + len(places) * (layout.weights % 2)

        tables = [loop.table.astype(np.int32) for loop in layout.loops]
        arrays = [layout.outputs.astype(np.int32), weights.astype(np.int32), *tables]
        digest = hashlib.sha256(repr((self.dtype, self.forms, processor.name, processor.features)).encode())
        for array in arrays:
            digest.update(b"%d:" % len(array) + array.tobytes())
        self._name = np.frombuffer(digest.digest()[:8], np.int32)
        loops = np.array([processor.compile(self.forms, self.dtype), [table.ctypes.data for table in tables]], np.int64)
        _register(int(self._name.view(np.int64)[0]), [loops.T.copy(), *arrays])

    def prepare(self, *fixed: Any) -> jax.Array:
        """The program's weights, from all its arguments but the configuration. Call it under `jit`."""
        values = self.program.compute([value for value, _ in self._sources], jax.tree.leaves(fixed))
        pieces = [
            part(value).astype(self.dtype).ravel() for value, (_, part) in zip(values, self._sources, strict=True)
        ]
        with np.errstate(over="ignore"):
            flat = jnp.concatenate([self._constants.astype(self.dtype), *pieces])
        (weights,) = xla.call(
            _pack, [jax.ShapeDtypeStruct((self._n_weights,), self.dtype)], self._name, jnp.concatenate([flat, -flat])
        )
        return weights

    def __call__(self, weights: jax.Array, x: jax.Array, threads: int = 1) -> Any:
        """The results for each row of `x`, in the dtypes that the function gives. Call it under `jit`.

        More than one thread works only within `helpers`.
        """
        shapes = (len(x), self._n_outputs), (min(threads, MOST_THREADS), self.n_vectors + 1, self.lanes)
        results = [jax.ShapeDtypeStruct(shape, self.dtype) for shape in shapes]
        found, _ = xla.call(_run, results, self._name, weights, x.reshape(len(x), -1).astype(self.dtype))
        outputs, start = [], 0
        for kind in (self.program.types[value] for value in self.program.outputs):
            parts = []
            for _ in range(1 + (kind.dtype.kind == "c")):
                parts.append(found[:, start : start + kind.size].reshape(len(x), *kind.shape))
                start += kind.size
            outputs.append((jax.lax.complex(*parts) if len(parts) == 2 else parts[0]).astype(kind.dtype))
        return self.program.output_tree.unflatten(outputs)

    @staticmethod
    def helpers(threads: int) -> AbstractContextManager:
        return standing_by(_helper, threads)


def _register(name: int, arrays: list[np.ndarray]) -> None:
    with _REGISTERING:
        if name not in _ARRAYS:
            if len(_ARRAYS) == len(_PROGRAMS):
                raise Unsupported(f"more than {len(_PROGRAMS)} programs in one process")
            _PROGRAMS[len(_ARRAYS)] = name, len(arrays[0]), *(array.ctypes.data for array in arrays[:3])
            _ARRAYS[name] = arrays


@piece
def _find(frame: int) -> Any:
    """The row of the program that the call names. Tracing the call has registered it."""
    row = _programs()
    while words(row)[0] != data(operand(frame, 0), np.int64)[0]:
        row += 8 * 5
    return words(row)


@intrinsic
def _call(_: Any, function: Any, arena: Any, table: Any, weights: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        signature = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(values[0], signature.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


def _pack(frame: int) -> int:
    """Of (name, numbers): the weights."""
    if xla.is_call(frame):
        places, numbers, weights = pointer(_find(frame)[4], np.int32), operand(frame, 1), result(frame, 0)
        for k in range(size(weights, 0)):
            if xla.has_doubles(numbers):
                data(weights, np.float64)[k] = data(numbers, np.float64)[places[k]]
            else:
                data(weights, np.float32)[k] = data(numbers, np.float32)[places[k]]
    return 0


@piece
def _blocks(frame: int, thread: int, dtype: Any, lanes: int) -> None:
    program, weights = _find(frame), xla.address(operand(frame, 1))
    loops, places = words(program[2]), pointer(program[3], np.int32)
    x, outputs, arenas = data(operand(frame, 2), dtype), data(result(frame, 0), dtype), result(frame, 1)
    n, n_in, n_out = size(operand(frame, 2), 0), size(operand(frame, 2), 1), size(result(frame, 0), 1)
    arena = (-(-xla.address(arenas) // VECTOR_BYTES) + thread * size(arenas, 1)) * VECTOR_BYTES
    for first in range(thread * lanes, n, size(arenas, 0) * lanes):
        for lane in range(lanes):
            row = min(first + lane, n - 1) * n_in
            for k in range(n_in):
                pointer(arena, dtype)[k * lanes + lane] = x[row + k]
        for loop in range(program[1]):
            _call(loops[2 * loop], arena, loops[2 * loop + 1], weights)
        for start in range(0, n_out, _OUTPUTS_AT_ONCE):
            for lane in range(min(lanes, n - first)):
                for k in range(start, min(start + _OUTPUTS_AT_ONCE, n_out)):
                    outputs[(first + lane) * n_out + k] = pointer(arena + places[k], dtype)[lane]


@piece
def _share(frame: int, thread: int) -> None:
    if xla.has_doubles(result(frame, 0)):
        _blocks(frame, thread, np.float64, VECTOR_BYTES // 8)
    else:
        _blocks(frame, thread, np.float32, VECTOR_BYTES // 4)


@kernel
def _helper(number: int) -> None:
    serve(_share, LANES, number)


def _run(frame: int) -> int:
    """Of (name, weights, configurations (n, sites)): the outputs (n, ·), and an arena for each thread."""
    if xla.is_call(frame):
        run_shares(_share, LANES, frame, size(result(frame, 1), 0))
    return 0
