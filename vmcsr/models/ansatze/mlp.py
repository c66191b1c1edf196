from typing import Any

from vmcsr import models
from vmcsr.models.ansatze.base import Ansatz, Widths
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector


class MLPAnsatz(Ansatz, frozen=True, kw_only=True):
    """A multilayer perceptron."""

    features: Widths = (64, 64)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> Any:
        return models.MLP(**self.arguments())
