"""The quantum geometric tensor as an operator, and the solvers for it. Importing this does not import JAX."""

from typing import TYPE_CHECKING

from vmcsr.lazy import lazy_attributes

if TYPE_CHECKING:
    from vmcsr.solve.build import geometric_tensor
    from vmcsr.solve.task import SolveInfo
    from vmcsr.solve.tensor import GeometricTensor

__all__ = ["GeometricTensor", "SolveInfo", "geometric_tensor"]

__getattr__ = lazy_attributes(
    __name__,
    GeometricTensor="vmcsr.solve.tensor",
    SolveInfo="vmcsr.solve.task",
    geometric_tensor="vmcsr.solve.build",
)
