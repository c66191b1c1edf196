from typing import Annotated, Any, ClassVar

from vmcsr.errors import InputError
from vmcsr.models.ansatze.base import Ansatz, Depth, RealDtype, Width
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.schema import key


class RNNAnsatz(Ansatz, frozen=True, kw_only=True):
    """An autoregressive LSTM, whose ψ is positive."""

    features: Annotated[Width, key("The width of every layer.")] = 16
    depth: Annotated[Depth, key("The number of hidden layers.")] = 1
    dtype: RealDtype = "float64"

    is_sampled_directly: ClassVar = True
    for_signs: ClassVar = "another kind"

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> Any:
        import netket as nk
        from netket.experimental.models import FastLSTMNet

        hilbert, arguments = hamiltonian.hilbert(), self.arguments("depth")
        if hamiltonian.graph:
            hilbert = nk.hilbert.Spin(0.5, hilbert.size)  # within a sector it is sampled by Markov chains
            arguments["graph"] = nk.graph.Graph([(i, j) for i, j, _ in hamiltonian.graph.bonds()], n_nodes=hilbert.size)
        elif hilbert.constrained:
            raise InputError('ansatz.kind = "rnn" needs system.python to give a Hilbert space without constraints')
        return FastLSTMNet(hilbert, layers=self.depth + 1, **arguments)  # NetKet counts the output layer
