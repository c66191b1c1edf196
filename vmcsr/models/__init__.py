"""Ansätze as flax modules, and the protocol by which a model gives fast amplitude ratios."""

from vmcsr.models.backflow import Backflow
from vmcsr.models.cnn import CNN
from vmcsr.models.mlp import MLP
from vmcsr.models.plaquette import Plaquette
from vmcsr.models.ratios import Ratios
from vmcsr.models.rbm import SymmetricRBM
from vmcsr.models.vit import ViT

__all__ = ["CNN", "MLP", "Backflow", "Plaquette", "Ratios", "SymmetricRBM", "ViT"]
