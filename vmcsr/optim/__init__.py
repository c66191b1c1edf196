"""The natural-gradient optimizer."""

from vmcsr.optim.control import StepControl
from vmcsr.optim.natural_gradient import NaturalGradient
from vmcsr.optim.state import state_from_arrays as state_from_arrays
from vmcsr.optim.state import state_to_arrays as state_to_arrays

__all__ = ["NaturalGradient", "StepControl"]
