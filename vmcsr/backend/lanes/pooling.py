"""Take a sum over positions before the linear layer that precedes it, so that the layer is applied only once.

Most transformers and many convolutional networks end with Σ_t (h[t] + a[t] W + b), which is Σ_t h[t] + (Σ_t a[t]) W +
T b. What the first form had computed on the way is then read by nothing, and is left out of the program.
"""

import math
from collections.abc import Callable, Sequence

from vmcsr.backend.lanes.complexes import Array
from vmcsr.backend.lanes.linear import dot_general, merged
from vmcsr.backend.lanes.sums import reduce
from vmcsr.backend.program import Operation, Program


class Pooling:
    """The sums of one traced function.

    Args:
        program: the function as a flat list of operations.
        varying: its values that depend on the configuration.
        array_of: gives the array in lanes of a value that has been translated.
    """

    def __init__(self, program: Program, varying: set[int], array_of: Callable[[int], Array]) -> None:
        self._program = program
        self._varying = varying
        self._array_of = array_of

    def saves_work(self, op: Operation) -> bool:
        """Say whether `op` is a sum of floats that can be taken before a matrix product."""
        is_sum = op.name == "reduce_sum" and self._program.types[op.outputs[0]].dtype.kind in "fc"
        return is_sum and self._reaches_a_product(op.inputs[0], op.params["axes"])

    def result(self, op: Operation) -> Array:
        """Return the result of the sum `op`, which `saves_work`."""
        shape = self._program.types[op.outputs[0]].shape
        return self._sum(op.inputs[0], op.params["axes"]).moved(lambda ids: ids.reshape(shape))

    def _maker(self, value: int) -> Operation | None:
        """Return the operation that makes `value`, if the value depends on the configuration and has one reader."""
        program = self._program
        is_private = value in self._varying and len(program.users[value]) == 1 and value not in program.outputs
        return program.maker.get(value) if is_private else None

    def _reaches_a_product(self, value: int, axes: Sequence[int]) -> bool:
        op = self._maker(value)
        if op is not None and op.name == "add":
            return any(self._is_whole(term, value) and self._reaches_a_product(term, axes) for term in op.inputs)
        return op is not None and self._axes_of_the_input(op, axes) is not None

    def _is_whole(self, term: int, total: int) -> bool:
        """Say whether the value `term` has the shape of the sum `total` that it is added to, without broadcasting."""
        return self._program.types[term].shape == self._program.types[total].shape

    def _axes_of_the_input(self, op: Operation, axes: Sequence[int]) -> list[int] | None:
        """Return the axes of a that are these `axes` of a W, or None unless `op` is such a product with fixed W."""
        if op.name != "dot_general" or op.inputs[1] in self._varying:
            return None
        types = [self._program.types[value] for value in (*op.inputs, *op.outputs)]
        (summed, _), (grouped, _) = op.params["dimension_numbers"]
        free = [k for k in range(types[0].ndim) if k not in summed]
        if grouped or len({kind.dtype for kind in types}) > 1:
            return None
        return [free[axis] for axis in axes if axis < len(free)] or None

    def _sum(self, value: int, axes: Sequence[int]) -> Array:
        """Return the sum of the program's `value` over these `axes`, which it keeps with a length of 1."""
        op = self._maker(value)
        if op is None or not self._reaches_a_product(value, axes):
            return _plain_sum(self._array_of(value), axes)
        if op.name == "add":
            first, second = (self._sum_of_a_term(term, value, axes) for term in op.inputs)
            return first + second
        inputs = self._sum(op.inputs[0], self._axes_of_the_input(op, axes) or [])
        return _plain_sum(dot_general(inputs, self._array_of(op.inputs[1]), **op.params), axes)

    def _sum_of_a_term(self, term: int, total: int, axes: Sequence[int]) -> Array:
        """Return `_sum` of the value `term`, after it has been broadcast to the shape of the value `total`."""
        if self._is_whole(term, total):
            return self._sum(term, axes)
        shape = self._program.types[total].shape
        array = self._array_of(term)
        array = array if array.shape else array.moved(lambda ids: ids.reshape([1] * len(shape)))
        return _plain_sum(array, axes) * float(math.prod(shape[axis] for axis in axes if array.shape[axis] == 1))


def _plain_sum(x: Array, axes: Sequence[int]) -> Array:
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
    others = [[axis] for axis in range(len(x.shape)) if axis not in axes]
    return reduce("add", merged(x, *others, axes)).moved(lambda ids: ids.reshape(shape))
