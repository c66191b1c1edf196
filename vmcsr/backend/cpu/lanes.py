"""Run a lane program as an operation of JAX. `vmcsr.backend.lanes` says what that is.

Code that XLA has compiled may be kept on disk, so it names its program by a hash, and the handler looks that up.
"""

import functools
import hashlib
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike

from vmcsr.backend.cpu import xla
from vmcsr.backend.cpu.compiling import Lowering, Pointer, intrinsic, kernel, piece, pointer, shared, words
from vmcsr.backend.cpu.handover import LANES, MOST_THREADS, run_shares, serve, standing_by
from vmcsr.backend.cpu.lane_code import Processor
from vmcsr.backend.cpu.xla import data, operand, result, size
from vmcsr.backend.lanes.graph import Graph, Unsupported
from vmcsr.backend.lanes.layout import VECTOR_BYTES, Layout
from vmcsr.backend.lanes.real import Bounds
from vmcsr.backend.lanes.translate import Translation
from vmcsr.backend.program import Program
from vmcsr.pytrees import PyTree

if TYPE_CHECKING:
    from numba.core.base import BaseContext

_OUTPUTS_AT_ONCE = 128  # They stay in the nearest cache while each lane takes its own.
_LARGEST_ARENA = 2**27  # bytes, for each thread

# A row for each program: its hash, the number of its loops, and the addresses of its three arrays.
_PROGRAMS = np.zeros((4096, 5), np.int64)
_programs = shared("vmcsr_lane_programs", _PROGRAMS)
_ARRAYS: dict[int, list[np.ndarray]] = {}  # by hash; compiled code may call a program for as long as the process lives
_REGISTERING = threading.Lock()

this_processor = functools.cache(Processor)


class LaneFunction:
    """A function of one configuration, compiled to run on many at once, with a configuration in each SIMD lane.

    Args:
        program: The traced function, as one flat list of operations. Its last argument is the configuration.
        bounds: The lowest and the highest value that an entry of a configuration can have.
        dtype: The real dtype in which all numbers are computed.
        processor: The processor to compile for. By default it is this host's.

    Attributes:
        lanes: The number of configurations in a vector.
        n_vectors: The size of the arena, which is the working memory of one thread, in vectors.
        work: The number of multiplications and elementwise operations for one configuration.
        forms: The form of each loop, in the order in which the loops run.

    Raises:
        Unsupported: If the program cannot run in lanes.
    """

    def __init__(self, program: Program, bounds: Bounds, dtype: DTypeLike, processor: Processor | None = None) -> None:
        processor = processor or this_processor()
        self.program = program
        self.dtype = np.dtype(dtype)
        self.lanes = VECTOR_BYTES // self.dtype.itemsize
        graph = Graph(dtype, processor.registers)
        with jax.core.eval_context():  # the caller may be tracing
            layout = Layout(graph, Translation(program, bounds, graph).outputs)
        if layout.n_vectors * VECTOR_BYTES > _LARGEST_ARENA:
            raise Unsupported("arrays of this size")
        self.n_vectors = layout.n_vectors
        self._n_outputs = len(layout.outputs)
        self._n_weights = len(layout.weights)
        self.work = layout.multiplications + layout.operations
        self.forms = [loop.form for loop in layout.loops]

        # Constants come first among the numbers that `prepare` collects, since they make one array.
        sizes = [size for _, size in graph.sources]
        is_constant = np.repeat([isinstance(source, np.ndarray) for source, _ in graph.sources], sizes).astype(bool)
        places = np.argsort(np.argsort(~is_constant, kind="stable"))
        constants = [np.ravel(source) for source, _ in graph.sources if isinstance(source, np.ndarray)]
        self._constants = np.concatenate([[], *constants])
        self._sources = [source for source, _ in graph.sources if not isinstance(source, np.ndarray)]
        # An odd weight stands for minus a number, and `prepare` puts the negated numbers after all the others.
        weights = places[layout.weights // 2] + len(places) * (layout.weights % 2)

        tables = [loop.table.astype(np.int32) for loop in layout.loops]
        arrays = [layout.outputs.astype(np.int32), weights.astype(np.int32), *tables]
        digest = hashlib.sha256(repr((self.dtype, self.forms, processor.name, processor.features)).encode())
        for array in arrays:
            digest.update(b"%d:" % len(array) + array.tobytes())
        self._name = np.frombuffer(digest.digest()[:8], np.int32)
        functions = processor.compile(self.forms, self.dtype)
        loops = np.array([functions, [table.ctypes.data for table in tables]], np.int64)
        _register(int(self._name.view(np.int64)[0]), [loops.T.copy(), *arrays])

    def prepare(self, *fixed: PyTree) -> jax.Array:
        """Return the program's weights: one flat array of all the numbers that do not depend on the configuration.

        `fixed` are all the function's arguments but the configuration. Call this method under `jit`.
        """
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

    def __call__(self, weights: jax.Array, x: jax.Array, threads: int = 1) -> PyTree:
        """Evaluate the function on each of n configurations. Call this method under `jit`.

        Args:
            weights: The result of `prepare`.
            x: The configurations, (n, ...).
            threads: The number of shares that they are divided into. More than one thread works only within `helpers`.

        Returns:
            The function's results, in the dtypes that it gives, each with one more axis of length n in front.
        """
        shapes = (len(x), self._n_outputs), (min(threads, MOST_THREADS), self.n_vectors + 1, self.lanes)
        results = [jax.ShapeDtypeStruct(shape, self.dtype) for shape in shapes]
        found, _ = xla.call(_run, results, self._name, weights, x.reshape(len(x), -1).astype(self.dtype))
        outputs = []
        start = 0
        for kind in (self.program.types[value] for value in self.program.outputs):
            parts = []
            n_parts = 2 if kind.dtype.kind == "c" else 1
            for _ in range(n_parts):
                parts.append(found[:, start : start + kind.size].reshape(len(x), *kind.shape))
                start += kind.size
            outputs.append((jax.lax.complex(*parts) if len(parts) == 2 else parts[0]).astype(kind.dtype))
        return self.program.output_tree.unflatten(outputs)

    @staticmethod
    def helpers(threads: int) -> AbstractContextManager:
        """Return a context within which lane programs run on up to `threads` threads."""
        return standing_by(_helper, threads)


def _register(name: int, arrays: list[np.ndarray]) -> None:
    """Enter a program in the table under the hash `name`, unless it is there, and keep its `arrays` alive.

    The first three arrays hold the addresses of each loop's function and table, the places of the outputs, and the
    index of each weight among the numbers that `prepare` collects. The others are the loops' tables.
    """
    with _REGISTERING:
        if name not in _ARRAYS:
            if len(_ARRAYS) == len(_PROGRAMS):
                raise Unsupported(f"more than {len(_PROGRAMS)} programs in one process")
            _PROGRAMS[len(_ARRAYS)] = name, len(arrays[0]), *(array.ctypes.data for array in arrays[:3])
            _ARRAYS[name] = arrays


@piece
def _find(frame: int) -> Pointer:
    """Return a pointer to the row of the program that the call `frame` names. Tracing the call has registered it."""
    row = _programs()
    while words(row)[0] != data(operand(frame, 0), np.int64)[0]:
        row += 8 * 5
    return words(row)


@intrinsic
def _call(_: object, function: types.Type, arena: types.Type, table: types.Type, weights: types.Type) -> Lowering:
    """Call the machine code of one loop, `function(arena, table, weights)`. All four are addresses."""

    def generate(context: "BaseContext", builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        signature = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(values[0], signature.as_pointer()), values[1:])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


def _pack(frame: int) -> int:
    """Handle XLA's call with the operands (name, numbers), by laying out the weights as the loops read them."""
    if xla.is_call(frame):
        places, numbers, weights = pointer(_find(frame)[4], np.int32), operand(frame, 1), result(frame, 0)
        for k in range(size(weights, 0)):
            if xla.has_doubles(numbers):
                data(weights, np.float64)[k] = data(numbers, np.float64)[places[k]]
            else:
                data(weights, np.float32)[k] = data(numbers, np.float32)[places[k]]
    return 0


@piece
def _blocks(frame: int, thread: int, dtype: type[np.floating], lanes: int) -> None:
    """Run the program on the blocks of `lanes` configurations that belong to `thread`, in that thread's arena."""
    program, weights = _find(frame), xla.address(operand(frame, 1))
    loops, places = words(program[2]), pointer(program[3], np.int32)
    x, outputs, arenas = data(operand(frame, 2), dtype), data(result(frame, 0), dtype), result(frame, 1)
    n, n_in, n_out = size(operand(frame, 2), 0), size(operand(frame, 2), 1), size(result(frame, 0), 1)
    arena = (-(-xla.address(arenas) // VECTOR_BYTES) + thread * size(arenas, 1)) * VECTOR_BYTES
    for first in range(thread * lanes, n, size(arenas, 0) * lanes):
        for lane in range(lanes):  # The last configuration also fills the lanes that are left over.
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
    """Handle XLA's call with the operands (name, weights, configurations), where the last is (n, sites).

    Its results are the outputs, with a row for each configuration, and an arena for each thread.
    """
    if xla.is_call(frame):
        run_shares(_share, LANES, frame, size(result(frame, 1), 0))
    return 0
