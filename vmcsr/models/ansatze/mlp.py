"""The keys of kind = "mlp", a multilayer perceptron."""

from typing import TYPE_CHECKING, Self

from vmcsr import models
from vmcsr.models.ansatze.base import Widths
from vmcsr.models.ansatze.growth import Arrays, larger_perceptron
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector

if TYPE_CHECKING:
    import flax.linen as nn


class MLPAnsatz(Projectable, frozen=True, kw_only=True):
    """A multilayer perceptron."""

    features: Widths = (64, 64)

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` state of `hamiltonian`, with layers as large as in `fresh`."""
        return larger_perceptron(saved, fresh, earlier.features, self.features)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the perceptron for `hamiltonian`, projected on `sector`."""
        site_bytes = 16 * max(self.features) / hamiltonian.n_sites
        return self.projected(models.MLP(**self.arguments()), hamiltonian, sector, site_bytes)
