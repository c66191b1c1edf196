import functools

import jax
import numpy as np

from vmcsr.backend.cpu.lanes import LaneFunction
from vmcsr.backend.lanes.real import ANY
from vmcsr.backend.lanes.unroll import unrolled


def in_lanes(function, fixed, x, dtype=np.float64, bounds=ANY, processor=None):
    """`function(fixed, row)` for each row of x."""
    compiled = LaneFunction(unrolled(function, fixed, x[0]), bounds, dtype, processor)
    return jax.jit(lambda fixed, x: compiled(compiled.prepare(fixed), x))(fixed, x)


def in_jax(function, fixed, x):
    return jax.tree.map(lambda *rows: np.stack(rows), *map(functools.partial(jax.jit(function), fixed), x))


def assert_same(found, expected, tolerance):
    for (path, a), b in zip(jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        got, wanted = (np.asarray(array).astype(complex) for array in (a, b))
        np.testing.assert_allclose(
            got, wanted, rtol=0, atol=tolerance * max(1, abs(wanted).max(initial=0)), equal_nan=False, err_msg=str(path)
        )
