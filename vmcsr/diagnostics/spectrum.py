"""The largest eigenvalues of the quantum geometric tensor."""

import numpy as np

from vmcsr.solve import GeometricTensor
from vmcsr.solve.nystrom import sketch
from vmcsr.solve.tensor import system_of

COUNT = 256
_LARGEST_EXACT = 2048


def largest_eigenvalues(tensor: GeometricTensor) -> np.ndarray:
    """Up to `COUNT` eigenvalues of a tensor without shifts, falling. Those lost in rounding are left out.

    Beyond 2,048 parameters they come from a Nyström sketch, which underestimates the smaller ones. Collective.
    """
    if tensor.layout.size <= _LARGEST_EXACT:
        values, eps = np.linalg.eigvalsh(tensor.to_dense()), np.finfo(tensor.layout.real_dtype).eps
    else:
        values, eps = np.asarray(sketch(system_of(tensor), 0, rank=2 * COUNT).values), np.finfo(np.float32).eps
    return values[values > 10 * eps * values[-1]][::-1][:COUNT]
