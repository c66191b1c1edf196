"""Ansätze as flax modules, and the protocol by which a model gives fast amplitude ratios."""

from vmcsr.models.mlp import MLP

__all__ = ["MLP"]
