"""Run a lane program, as an operation of JAX or outside it. `vmcsr.backend.lanes` says what that is.

Code that XLA has compiled may be kept on disk, so it names its program by a hash, and the handler looks that up.
"""

import functools
import hashlib
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike

from vmcsr.backend.aligned import aligned_zeros
from vmcsr.backend.cpu import xla
from vmcsr.backend.cpu.compiling import Lowering, Pointer, intrinsic, kernel, piece, pointer, shared, words
from vmcsr.backend.cpu.handover import FRAME, MOST_THREADS, SHARE, run_shares, share_function
from vmcsr.backend.cpu.lane_code import Processor
from vmcsr.backend.cpu.xla import data, operand, result, size
from vmcsr.backend.lanes.graph import Graph, Unsupported
from vmcsr.backend.lanes.layout import VECTOR_BYTES, Layout
from vmcsr.backend.lanes.real import Bounds
from vmcsr.backend.lanes.translate import Translation
from vmcsr.backend.program import Program
from vmcsr.backend.threads import map_threads
from vmcsr.pytrees import PyTree

if TYPE_CHECKING:
    from numba.core.base import BaseContext

_OUTPUTS_AT_ONCE = 128  # They stay in the nearest cache while each lane takes its own.
_LEAST_WORK_OF_A_THREAD = 10**6  # operations in one call from XLA
_LARGEST_ARENA = 2**27  # bytes, for each thread

# A row for each program: its hash, the number of its loops, and the addresses of its three arrays.
_PROGRAMS = np.zeros((4096, 5), np.int64)
_programs = shared("vmcsr_lane_programs", _PROGRAMS)
_ARRAYS: dict[int, list[np.ndarray]] = {}  # by hash; compiled code may call a program for as long as the process lives
_REGISTERING = threading.Lock()
_SHARE_FUNCTION = np.zeros(1, np.int64)
_share_function = shared("vmcsr_lane_share", _SHARE_FUNCTION)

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
        self._types = [program.types[value] for value in program.outputs]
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
        arrays = [_interleaved(layout.outputs, self._types).astype(np.int32), weights.astype(np.int32), *tables]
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
        """Evaluate the function on each of n configurations, as an operation of JAX. Call this method under `jit`.

        Args:
            weights: The result of `prepare`.
            x: The configurations, (n, ...).
            threads: The most threads that may share them.

        Returns:
            The function's results, in the dtypes that it gives, each with one more axis of length n in front.
        """
        shapes = [(len(x), _n_numbers(kind)) for kind in self._types]
        threads = max(
            1, min(threads, MOST_THREADS, len(x) // self.lanes, len(x) * self.work // _LEAST_WORK_OF_A_THREAD)
        )
        arenas = (threads, self.n_vectors + 1, self.lanes)
        results = [jax.ShapeDtypeStruct(shape, self.dtype) for shape in (arenas, *shapes)]
        _SHARE_FUNCTION[0] = share_function(_share)
        _, *found = xla.call(_run, results, self._name, weights, x.reshape(len(x), -1).astype(self.dtype))
        outputs = []
        for numbers, kind in zip(found, self._types, strict=True):
            values = jax.lax.complex(numbers[:, 0::2], numbers[:, 1::2]) if kind.dtype.kind == "c" else numbers
            outputs.append(values.reshape(len(x), *kind.shape).astype(kind.dtype))
        return self.program.output_tree.unflatten(outputs)

    def on_host(self, weights: jax.Array, x: np.ndarray, threads: int = 1) -> PyTree:
        """Evaluate the function as `__call__` does, but outside JAX, on so many `threads`, and into NumPy arrays.

        JAX can take those arrays over without a copy. For large results this is far faster, since XLA would copy them.
        """
        numbers = np.asarray(weights)
        rows = np.ascontiguousarray(x.reshape(len(x), -1), self.dtype)
        found = [aligned_zeros((len(x), _n_numbers(kind)), self.dtype) for kind in self._types]
        results = np.array([(array.ctypes.data, array.shape[1]) for array in found], np.int64)
        name = self._name.view(np.int64)[0]
        threads = max(1, min(threads, len(x) // self.lanes))

        def share(thread: int) -> None:
            arena = aligned_zeros((self.n_vectors, self.lanes), self.dtype)
            addresses = numbers.ctypes.data, rows.ctypes.data, arena.ctypes.data
            _run_on_host(name, addresses, rows.shape, results, thread, threads, self.dtype == np.float64)

        map_threads(share, range(threads), threads)
        outputs = []
        for array, kind in zip(found, self._types, strict=True):
            values = array.view(np.result_type(self.dtype, np.complex64)) if kind.dtype.kind == "c" else array
            outputs.append(values.reshape(len(x), *kind.shape).astype(kind.dtype, copy=False))
        return self.program.output_tree.unflatten(outputs)


def _n_numbers(kind: "jax.core.ShapedArray") -> int:
    """Return the number of real numbers in an array of the shape and the dtype that `kind` holds."""
    return kind.size * (2 if kind.dtype.kind == "c" else 1)


def _interleaved(places: np.ndarray, kinds: Sequence["jax.core.ShapedArray"]) -> np.ndarray:
    """Return the `places` of all results with each real part next to its imaginary part, as complex arrays have them.

    In `places`, all real parts of a result come before its imaginary parts. `kinds` are the types of the results.
    """
    by_result = np.split(places, np.cumsum([_n_numbers(kind) for kind in kinds])[:-1])
    pairs = zip(by_result, kinds, strict=True)
    return np.concatenate([part.reshape(2, -1).T.ravel() if kind.dtype.kind == "c" else part for part, kind in pairs])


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
def _find(name: int) -> Pointer:
    """Return a pointer to the row of the program whose hash is `name`. Making the program has registered it."""
    row = _programs()
    while words(row)[0] != name:
        row += 8 * 5
    return words(row)


@piece
def _name_in(frame: int) -> int:
    """Return the hash of the program that XLA's call `frame` names."""
    return data(operand(frame, 0), np.int64)[0]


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
        places, numbers, weights = pointer(_find(_name_in(frame))[4], np.int32), operand(frame, 1), result(frame, 0)
        for k in range(size(weights, 0)):
            if xla.has_doubles(numbers):
                data(weights, np.float64)[k] = data(numbers, np.float64)[places[k]]
            else:
                data(weights, np.float32)[k] = data(numbers, np.float32)[places[k]]
    return 0


@piece
def _blocks(
    name: int,
    addresses: tuple[int, int, int],
    shape: tuple[int, int],
    results: np.ndarray,
    share: tuple[int, int],
    dtype: type[np.floating],
    lanes: int,
) -> None:
    """Run a program on some blocks of `lanes` configurations each.

    Args:
        name: The hash of the program.
        addresses: Those of the weights, of the configurations, and of an arena that no other thread uses.
        shape: The shape of the configurations, (n, sites).
        results: A row for each result, with its address and its number of real numbers for one configuration.
        share: The number of the first block to do, and the step from one such block to the next.
        dtype: The type of all numbers.
        lanes: The number of configurations in a vector.
    """
    program = _find(name)
    loops, places = words(program[2]), pointer(program[3], np.int32)
    weights, x, arena = addresses[0], pointer(addresses[1], dtype), addresses[2]
    n, n_in = shape
    for first in range(share[0] * lanes, n, share[1] * lanes):
        for lane in range(lanes):  # The last configuration also fills the lanes that are left over.
            row = min(first + lane, n - 1) * n_in
            for k in range(n_in):
                pointer(arena, dtype)[k * lanes + lane] = x[row + k]
        for loop in range(program[1]):
            _call(loops[2 * loop], arena, loops[2 * loop + 1], weights)
        done = 0
        for number in range(len(results)):
            outputs, n_out = pointer(results[number, 0], dtype), results[number, 1]
            for start in range(0, n_out, _OUTPUTS_AT_ONCE):
                for lane in range(min(lanes, n - first)):
                    for k in range(start, min(start + _OUTPUTS_AT_ONCE, n_out)):
                        outputs[(first + lane) * n_out + k] = pointer(arena + places[done + k], dtype)[lane]
            done += n_out


@kernel
def _run_on_host(
    name: int,
    addresses: tuple[int, int, int],
    shape: tuple[int, int],
    results: np.ndarray,
    thread: int,
    threads: int,
    in_double: bool,
) -> None:
    """Run the blocks that belong to one `thread`. The other arguments are as for `_blocks`."""
    if in_double:
        _blocks(name, addresses, shape, results, (thread, threads), np.float64, VECTOR_BYTES // 8)
    else:
        _blocks(name, addresses, shape, results, (thread, threads), np.float32, VECTOR_BYTES // 4)


def _share(task: int) -> int:
    """Do one share of XLA's call with the operands (name, weights, configurations), where the last is (n, sites).

    Its results are an arena for each share, and then the function's results, each with a row of real numbers for each
    configuration.
    """
    frame, share = words(task)[FRAME], words(task)[SHARE]
    x, arenas = operand(frame, 2), result(frame, 0)
    arena = (-(-xla.address(arenas) // VECTOR_BYTES) + share * size(arenas, 1)) * VECTOR_BYTES
    results = np.empty((xla.count_results(frame) - 1, 2), np.int64)
    for number in range(len(results)):
        results[number, 0] = xla.address(result(frame, 1 + number))
        results[number, 1] = size(result(frame, 1 + number), 1)
    addresses = xla.address(operand(frame, 1)), xla.address(x), arena
    shape = size(x, 0), size(x, 1)
    _run_on_host(_name_in(frame), addresses, shape, results, share, size(arenas, 0), xla.has_doubles(x))
    return 0


def _run(frame: int) -> int:
    if xla.is_call(frame):
        run_shares(words(_share_function())[0], frame, size(result(frame, 0), 0))
    return 0
