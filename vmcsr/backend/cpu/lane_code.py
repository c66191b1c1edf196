"""Machine code for the loops of a lane program: see `vmcsr.backend.lanes.layout`.

A loop's form says what it computes, and its table says on which entries. The arena is the memory that holds the
program's vectors, and the weights are the numbers that are the same in all lanes.

Each form becomes a function of (arena, table, weights). Its operations are the same in every lane, and in a fixed
order. They are written as they are to run, so LLVM only has to choose instructions and registers, which is quick.
"""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir

from vmcsr.backend.cpu.simd import FUSE, broadcast
from vmcsr.backend.lanes.layout import VECTOR_BYTES
from vmcsr.backend.lanes.sums import CHAINS, NEUTRAL

_BYTES, _INT, _LONG = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)
_COMPILING = threading.Lock()


class Processor:
    """A compiler of loops for one processor, which keeps the code that it has made.

    By default that is the processor that numba compiles for: the host's, unless NUMBA_CPU_NAME names another.

    Attributes:
        name: LLVM's name of the processor, such as "haswell".
        features: Its features as LLVM lists them, such as "+avx2,+fma".
        registers: The number of a lane program's vectors that its registers hold.
    """

    def __init__(self, name: str | None = None, features: str | None = None) -> None:
        if name is None:
            name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES  # type: ignore[attr-defined]
        self.name = name or binding.get_host_cpu_name()
        self.features = binding.get_host_cpu_features().flatten() if features is None else features
        # In whole vectors: AVX2 has 16 registers that hold half of one, and ARM has 32 that hold a quarter.
        self.registers = 32 if "+avx512f" in self.features else 8
        self._addresses: dict[tuple[Any, ...], int] = {}
        self._engines: list[binding.ExecutionEngine] = []  # keep the code alive

    def compile(self, forms: Sequence[tuple[Any, ...]], dtype: np.dtype) -> list[int]:
        """Return the address of the function for each of the loops' `forms`, which computes in the real `dtype`.

        Only the forms that this object has not met in that dtype are compiled.
        """
        with _COMPILING:
            new = [form for form in dict.fromkeys(forms) if (dtype, form) not in self._addresses]
            if new:
                module = ir.Module()
                for number, (kind, *details) in enumerate(new):
                    code = _Code(module, f"loop{number}", dtype)
                    writers: dict[str, Callable[..., None]] = {"map": _map, "reduce": _reduce, "contract": _contract}
                    writers[kind](code, *details)
                    code.builder.ret_void()
                binding.initialize_native_target()
                binding.initialize_native_asmprinter()
                target = binding.Target.from_triple(binding.get_process_triple())
                machine = target.create_target_machine(
                    self.name, self.features, opt=2, codemodel="jitdefault", jit=True
                )
                engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
                engine.finalize_object()
                self._engines.append(engine)
                self._addresses |= {
                    (dtype, form): engine.get_function_address(f"loop{k}") for k, form in enumerate(new)
                }
        return [self._addresses[dtype, form] for form in forms]


class _Code:
    """One LLVM function as it is being written. A value is a vector of numbers, or of truth values.

    The methods emit instructions at the end of the function, and return the LLVM value of their result.
    """

    def __init__(self, module: ir.Module, name: str, dtype: np.dtype) -> None:
        self.dtype, self.lanes = dtype, VECTOR_BYTES // dtype.itemsize
        self.scalar = ir.FloatType() if dtype == np.float32 else ir.DoubleType()
        self.vector = ir.VectorType(self.scalar, self.lanes)
        self.bits = ir.VectorType(ir.IntType(8 * dtype.itemsize), self.lanes)
        signature = ir.FunctionType(ir.VoidType(), [_BYTES, _INT.as_pointer(), self.scalar.as_pointer()])
        function = ir.Function(module, signature, name)
        function.attributes.add("nounwind")
        self.arena, self.table, self.weights = function.args
        self.builder = ir.IRBuilder(function.append_basic_block())

    def at(self, pointer: ir.Value, *factors: int | ir.Value) -> ir.Value:
        """Return `pointer`, moved on by the product of the `factors`."""
        index = _LONG(math.prod(factor for factor in factors if isinstance(factor, int)))
        for factor in factors:
            index = index if isinstance(factor, int) else self.builder.mul(factor, index)
        return self.builder.gep(pointer, [index])

    def entry(self, table: ir.Value, index: int) -> ir.Value:
        """Return the whole number at `index` of `table`, widened to 64 bits."""
        return self.builder.zext(self.builder.load(self.at(table, index)), _LONG)

    def place(self, table: ir.Value, index: int) -> ir.Value:
        """Return a pointer to the vector whose place in the arena, in bytes, is the entry `index` of `table`."""
        return self.builder.bitcast(self.at(self.arena, self.entry(table, index)), self.vector.as_pointer())

    def load(self, table: ir.Value, index: int) -> ir.Value:
        """Return the vector whose place in the arena is the entry `index` of `table`."""
        return self.builder.load(self.place(table, index), align=4)

    def weight(self, weights: ir.Value, index: int | ir.Value) -> ir.Value:
        """Return a vector that has the entry `index` of `weights` in every lane."""
        return broadcast(self.builder, self.builder.load(self.at(weights, index)), self.lanes)

    def full(self, number: float) -> ir.Value:
        """Return a constant vector that has `number`, rounded to the function's dtype, in every lane."""
        with np.errstate(over="ignore"):
            return self.vector(float(self.dtype.type(number)))

    @contextlib.contextmanager
    def repeat(self, count: ir.Value, carried: list[ir.Value] | None = None) -> Iterator[ir.Value]:
        """Make the block the body of a loop of `count` passes, and at least one, and give it the index of the pass.

        The list `carried` holds the values that the first pass starts with. What the body leaves in it goes to the next
        pass, and after the last one to the code that follows the loop.
        """
        builder, carried = self.builder, [] if carried is None else carried
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        starts = [_LONG(0), *carried]
        index, *carried[:] = phis = [builder.phi(start.type) for start in starts]
        yield index
        following = builder.add(index, _LONG(1))
        for phi, start, end in zip(phis, starts, [following, *carried], strict=True):
            phi.add_incoming(start, before)
            phi.add_incoming(end, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(builder.icmp_unsigned("<", following, count), body, after)
        builder.position_at_end(after)

    def number(self, value: ir.Value) -> ir.Value:
        """Return `value` as a vector of numbers. Truth values become 1 and 0."""
        return value if value.type == self.vector else self.builder.select(value, self.full(1), self.full(0))

    def truth(self, value: ir.Value) -> ir.Value:
        """Return `value` as a vector of truth values. Every number but 0 is true."""
        return self.builder.fcmp_unordered("!=", value, self.full(0)) if value.type == self.vector else value

    def apply(self, op: str, *values: ir.Value) -> ir.Value:
        """Return the result of the elementwise operation named `op` on `values`."""
        builder = self.builder
        if op in ("and", "or"):
            return getattr(builder, op + "_")(*map(self.truth, values))
        if op == "select":
            return builder.select(self.truth(values[0]), *map(self.number, values[1:]))
        a, b = self.number(values[0]), self.number(values[-1])
        if op in ("add", "sub", "mul", "div"):
            return getattr(builder, "f" + op)(a, b, flags=FUSE)
        if op == "to_single":  # in a program in double precision
            return builder.fpext(builder.fptrunc(a, ir.VectorType(ir.FloatType(), self.lanes)), self.vector)
        if op == "rem":  # LLVM calls C's fmod for each lane, which is exact.
            return builder.frem(a, b)
        if op in ("lt", "le", "eq"):
            return builder.fcmp_ordered({"lt": "<", "le": "<=", "eq": "=="}[op], a, b)
        if op in ("max", "min"):  # NaN if either is
            a, b = (b, a) if isinstance(a, ir.Constant) else (a, b)
            chosen = builder.select(builder.fcmp_ordered(">" if op == "max" else "<", b, a), b, a)
            return (
                chosen if isinstance(b, ir.Constant) else builder.select(builder.fcmp_unordered("uno", b, b), b, chosen)
            )
        if op in ("abs", "sqrt", "floor", "trunc", "rint"):  # LLVM has these by the same names, but abs as fabs.
            name = f"llvm.{'f' * (op == 'abs')}{op}.v{self.lanes}f{8 * self.dtype.itemsize}"
            signature = ir.FunctionType(self.vector, [self.vector])
            return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, signature, name), [a])
        return a if op == "copy" else builder.fneg(a) if op == "neg" else self._on_bits(op, a)

    def _on_bits(self, op: str, a: ir.Value) -> ir.Value:
        """Return the result of an `op` that works on the bits of `a`: power_of_two, signbit, exponent or mantissa."""
        builder, kind = self.builder, np.finfo(self.dtype)
        width = self.bits(kind.nmant)
        if op == "power_of_two":  # The sum has the whole number a, with the exponent's bias, as its last bits.
            biased = builder.bitcast(builder.fadd(a, self.full(1.5 * 2.0**kind.nmant + kind.maxexp - 1)), self.bits)
            return builder.bitcast(builder.shl(biased, width), self.vector)
        bits = builder.bitcast(a, self.bits)
        if op == "signbit":
            return builder.icmp_signed("<", bits, self.bits(0))
        # a = 2^exponent · mantissa, with a mantissa from √½ to √2.
        exponent = builder.ashr(builder.sub(bits, builder.bitcast(self.full(0.5**0.5), self.bits)), width)
        if op == "exponent":
            return builder.sitofp(builder.trunc(exponent, ir.VectorType(_INT, self.lanes)), self.vector)
        return builder.bitcast(builder.sub(bits, builder.shl(exponent, width)), self.vector)

    def take(self, index: ir.Value, row: ir.Value, column: int, size: int, of_vectors: bool) -> ir.Value:
        """Return in each lane the entry of an array that this lane of `index` names.

        The entry `column` of `row` says where the array starts: in the arena if it is `of_vectors`, and otherwise among
        the weights. An index outside its `size` entries reads the first, so that none can lead outside the array.
        """
        builder, whole = self.builder, ir.VectorType(_INT, self.lanes)
        index = self.number(index)
        is_inside = builder.and_(self.apply("le", self.full(0), index), self.apply("lt", index, self.full(size)))
        index = builder.fptosi(builder.select(is_inside, index, self.full(0)), whole)
        if of_vectors:
            first = builder.bitcast(self.place(row, column), self.scalar.as_pointer())
            index = builder.add(builder.mul(index, whole(self.lanes)), whole(list(range(self.lanes))))
        else:
            first = self.at(self.weights, self.entry(row, column))
        found = self.vector(ir.Undefined)
        for lane in map(_INT, range(self.lanes)):
            number = builder.load(self.at(first, builder.zext(builder.extract_element(index, lane), _LONG)))
            found = builder.insert_element(found, number, lane)
        return found


def _map(code: _Code, lines: tuple[tuple[Any, ...], ...], stored: tuple[int, ...], n_columns: int) -> None:
    """Write a loop of elementwise operations, which computes all `lines` for each entry and keeps those in `stored`.

    The table holds the number of entries, where each result starts, and then a row of `n_columns` places for each
    entry.
    """
    results = [code.place(code.table, 1 + k) for k in range(len(stored))]
    with code.repeat(code.entry(code.table, 0)) as entry:
        row, values = code.at(code.at(code.table, 1 + len(stored)), entry, n_columns), list[ir.Value]()
        special: dict[str, Callable[..., ir.Value]] = {
            "constant": lambda text: code.full(float(text)),
            "vector": lambda column: code.load(row, column),
            "weight": lambda column: code.weight(code.weights, code.entry(row, column)),
            "take": lambda line, *details: code.take(values[line], row, *details),
        }
        for op, *inputs in lines:
            values.append(special[op](*inputs) if op in special else code.apply(op, *(values[k] for k in inputs)))
        for line, result in zip(stored, results, strict=True):
            code.builder.store(code.number(values[line]), code.at(result, entry), align=4)


def _reduce(code: _Code, op: str) -> None:
    """Write a loop that reduces each row of vectors to one vector, by the operation `op`.

    The table holds where the results start, their number, the length of a row, and then the rows.
    """
    results, length = code.place(code.table, 0), code.entry(code.table, 2)
    with code.repeat(code.entry(code.table, 1)) as number:
        row, totals = code.at(code.at(code.table, 3), number, length), [code.full(NEUTRAL[op])] * CHAINS
        with code.repeat(code.builder.udiv(length, _LONG(CHAINS)), totals) as step:
            terms = code.at(row, step, CHAINS)
            totals[:] = [code.apply(op, total, code.load(terms, k)) for k, total in enumerate(totals)]
        while len(totals) > 1:
            totals = [*totals[2:], code.apply(op, *totals[:2])]
        code.builder.store(totals[0], code.at(results, number), align=4)


def _contract(code: _Code, rows: int, columns: int, of_vectors: bool) -> None:
    """Write a loop of matrix products, which keeps a tile of `rows` × `columns` sums in registers.

    The right factor lies in the arena if it is `of_vectors`, and otherwise among the weights. The table holds where the
    results start, the sizes, the first weight, and then the places of the factors in the arena, tile by tile.
    """
    builder, results = code.builder, code.place(code.table, 0)
    groups, row_tiles, column_tiles, depth, first_weight = (code.entry(code.table, k) for k in range(1, 6))
    lefts = code.at(code.table, 6)
    rights = code.at(lefts, groups, row_tiles, depth, rows) if of_vectors else code.at(code.weights, first_weight)
    with code.repeat(groups) as group, code.repeat(row_tiles) as row_tile, code.repeat(column_tiles) as column_tile:
        row = builder.add(builder.mul(group, row_tiles), row_tile)
        left = code.at(lefts, row, depth, rows)
        right = code.at(rights, builder.add(builder.mul(group, column_tiles), column_tile), depth, columns)
        sums = [code.full(0)] * (rows * columns)
        with code.repeat(depth, sums) as k:
            a = [code.load(code.at(left, k, rows), i) for i in range(rows)]
            for j in range(columns):
                b = (code.load if of_vectors else code.weight)(code.at(right, k, columns), j)
                for i in range(rows):
                    sums[i * columns + j] = code.apply("add", code.apply("mul", a[i], b), sums[i * columns + j])
        tile = code.at(results, builder.add(builder.mul(row, column_tiles), column_tile), rows * columns)
        for place, total in enumerate(sums):
            builder.store(total, code.at(tile, place), align=4)
