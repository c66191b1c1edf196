"""Keep batches of LAPACK calls, such as a model's determinants, from deadlocking on a CPU.

jaxlib divides a large batch among XLA's threads and waits for them, often on one of those threads. Once every
thread waits so, none is left to do the work; on two cores, two determinants are enough. A small batch is done
by the thread that has it. So we compile a large batch as a loop over small ones. This is done where JAX hands
its operations to XLA, and so holds for every model, its derivatives, and NetKet's own code.

JAX has no public way to reach the rule that a new one replaces: `install` reads its private table of them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import cast

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from vmcsr.pytrees import PyTree

# jaxlib divides a batch from this many operations on. It counts n³ for a real n × n matrix, and 3n³ for a complex one.
_DIVIDED_FROM = 200_000
_CUBIC = {"lu", "triangular_solve", "cholesky"}
# jaxlib counts these in other ways, but never divides a batch of one.
_ONE_BY_ONE = {
    *("eig", "eigh", "svd", "schur", "hessenberg", "tridiagonal", "tridiagonal_solve"),
    *("geqrf", "geqp3", "householder_product", "ormqr"),
}


@functools.cache
def install() -> None:
    """Change how JAX compiles these operations for a CPU, in this process, from now on."""
    for primitive, entry in list(mlir._platform_specific_lowerings["cpu"].items()):
        if primitive.name in _CUBIC | _ONE_BY_ONE:
            mlir.register_lowering(primitive, functools.partial(_lower, primitive, entry.rule), platform="cpu")


def _lower(
    primitive: Primitive,
    stock_rule: Callable[..., PyTree],
    context: mlir.LoweringRuleContext,
    *operands: object,
    **options: object,
) -> PyTree:
    """Lower a small batch of `primitive` by JAX's `stock_rule`, and a large one as a loop over small ones."""
    types = cast(Sequence[ShapedArray], context.avals_in)
    batch = max((kind.shape for kind in types), key=len)[:-2]
    # A loop needs sizes that are known, and cannot run along an axis that is shared among devices.
    plain = all(kind.sharding.mesh.size <= 1 and all(isinstance(n, int) for n in kind.shape) for kind in types)
    if not plain:
        return stock_rule(context, *operands, **options)
    size = _largest_undivided(primitive.name, types)
    if math.prod(batch) <= size:
        return stock_rule(context, *operands, **options)
    loop = functools.partial(_in_small_batches, primitive, batch, size, options)
    return mlir.lower_fun(loop, multiple_results=primitive.multiple_results)(context, *operands)


def _largest_undivided(name: str, types: Sequence[ShapedArray]) -> int:
    """Return the largest batch of the operation `name`, on operands of these `types`, that jaxlib leaves whole."""
    if name in _ONE_BY_ONE:
        return 1
    # The first operand is the matrix, and the last is that again or the right-hand sides.
    operations = max(types[0].shape[-2:]) * math.prod(types[-1].shape[-2:]) * (3 if types[0].dtype.kind == "c" else 1)
    return max(1, (_DIVIDED_FROM - 1) // max(operations, 1))


def _in_small_batches(
    primitive: Primitive, batch: tuple[int, ...], size: int, options: dict[str, object], *operands: jax.Array
) -> PyTree:
    def one(arrays: list[jax.Array]) -> PyTree:
        results = primitive.bind(*arrays, **options)
        return results[:2] if primitive.name == "lu" else results

    rows = [array.reshape(math.prod(batch), *array.shape[len(batch) :]) for array in operands]
    results = jax.lax.map(one, rows, batch_size=size if size > 1 else None)
    results = jax.tree.map(lambda array: array.reshape(*batch, *array.shape[1:]), results)
    if primitive.name == "lu":  # Its third result takes a loop of its own, which is faster on the whole batch.
        return [*results, jax.lax.linalg.lu_pivots_to_permutation(results[1], operands[0].shape[-2])]
    return results
