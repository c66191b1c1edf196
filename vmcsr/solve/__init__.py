"""The quantum geometric tensor as an operator, and the solvers for it."""

from vmcsr.solve.build import geometric_tensor
from vmcsr.solve.dispatch import SolveInfo
from vmcsr.solve.tensor import GeometricTensor

__all__ = ["GeometricTensor", "SolveInfo", "geometric_tensor"]
