"""The natural-gradient optimizer."""

from vmcsr.optim.control import StepControl
from vmcsr.optim.natural_gradient import NaturalGradient

__all__ = ["NaturalGradient", "StepControl"]
