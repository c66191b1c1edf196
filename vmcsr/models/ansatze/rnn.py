"""The keys of kind = "rnn", an autoregressive network."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from vmcsr.errors import InputError
from vmcsr.models.ansatze.base import Depth, RealDtype, Width
from vmcsr.models.ansatze.growth import Arrays, wider_lstm
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.own import OwnHamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.physics.sites import Spins
from vmcsr.schema import key

if TYPE_CHECKING:
    import flax.linen as nn


class RNNAnsatz(Projectable, frozen=True, kw_only=True):
    """An autoregressive LSTM, whose ψ is positive."""

    features: Annotated[Width, key("The width of every layer.")] = 16
    depth: Annotated[Depth, key("The number of hidden layers.")] = 1
    dtype: RealDtype = "float64"

    for_signs: ClassVar = "another kind"

    @property
    def is_sampled_directly(self) -> bool:
        """True unless ψ is projected, since a sum of images is not autoregressive."""
        return self.symmetry == "none"

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` state of `hamiltonian`, with layers as wide as in `fresh`."""
        self.require_growth(earlier, "features", kept=("depth",))
        return saved if self.features == earlier.features else wider_lstm(saved, fresh)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return NetKet's LSTM for `hamiltonian`, projected on `sector`."""
        import netket as nk
        from netket.experimental.models import FastLSTMNet

        hilbert, arguments = hamiltonian.hilbert(), self.arguments("depth")
        sites = hamiltonian.sites
        if isinstance(sites, Spins) and not isinstance(hamiltonian, OwnHamiltonian):
            hilbert = nk.hilbert.Spin(sites.spin, hilbert.size)  # within a sector it is sampled by Markov chains
            arguments["graph"] = nk.graph.Graph([(i, j) for i, j, _ in hamiltonian.graph.bonds()], n_nodes=hilbert.size)
        elif hilbert.constrained:
            raise InputError('ansatz.kind = "rnn" needs a model of spins, or a Hilbert space without constraints')
        model = FastLSTMNet(hilbert, layers=self.depth + 1, **arguments)  # NetKet counts the output layer
        return self.projected(model, hamiltonian, sector, 32 * self.features)
