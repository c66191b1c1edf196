"""Ansätze as flax modules, and the protocol by which a model gives fast amplitude ratios."""

from typing import TYPE_CHECKING

from vmcsr.lazy import lazy_attributes

if TYPE_CHECKING:
    from vmcsr.models.backflow import Backflow
    from vmcsr.models.cnn.module import CNN
    from vmcsr.models.gcnn import GCNN
    from vmcsr.models.mlp import MLP
    from vmcsr.models.pair.module import PairProduct
    from vmcsr.models.plaquette import Plaquette
    from vmcsr.models.projected import Projected
    from vmcsr.models.ratios import Ratios
    from vmcsr.models.rbm.symmetric import SymmetricRBM
    from vmcsr.models.vit import ViT
    from vmcsr.physics.symmetry import Symmetry

__all__ = [
    "CNN",
    "GCNN",
    "MLP",
    "Backflow",
    "PairProduct",
    "Plaquette",
    "Projected",
    "Ratios",
    "SymmetricRBM",
    "Symmetry",
    "ViT",
]

__getattr__ = lazy_attributes(
    __name__,
    CNN="vmcsr.models.cnn.module",
    GCNN="vmcsr.models.gcnn",
    MLP="vmcsr.models.mlp",
    Backflow="vmcsr.models.backflow",
    PairProduct="vmcsr.models.pair.module",
    Plaquette="vmcsr.models.plaquette",
    Projected="vmcsr.models.projected",
    Ratios="vmcsr.models.ratios",
    SymmetricRBM="vmcsr.models.rbm.symmetric",
    Symmetry="vmcsr.physics.symmetry",
    ViT="vmcsr.models.vit",
)
