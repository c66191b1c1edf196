"""The key ansatz.python, which names a flax module of the user's."""

from typing import TYPE_CHECKING, Annotated, Self, cast

from vmcsr.errors import InputError
from vmcsr.models.ansatze.projectable import Projectable
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.physics.usercode import UserCode
from vmcsr.schema import FunctionName, key

if TYPE_CHECKING:
    import flax.linen as nn


class OwnAnsatz(Projectable, frozen=True, kw_only=True):
    """The user's own flax module, of which nothing is known."""

    python: Annotated[FunctionName, key("In place of kind: it takes the Hilbert space, and returns a flax module.")]
    code: UserCode
    dtype: None = None  # no key: the module has its own

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Check that the projection suits `hamiltonian`, and return the ansatz."""
        self.check_projection(hamiltonian)
        return self

    def suits_120(self) -> bool:
        """Return False, since the module may have the phases of that rule itself."""
        return False

    def is_positive(self) -> bool:
        """Return False, since the module may have signs."""
        return False

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return what the user's function makes of the Hilbert space of `hamiltonian`, projected on `sector`."""
        from flax import linen, nnx

        model = self.code.call("ansatz", hamiltonian.hilbert())
        if not isinstance(model, linen.Module | nnx.Module):
            raise InputError(
                f"ansatz.python = {self.python!r} returned a {type(model).__name__}: expected a flax module"
            )
        if self.symmetry != "none" and isinstance(model, nnx.Module):
            raise self.refusal("needs a linen module, and this is one of nnx: wrap it in flax.nnx.bridge.ToLinen")
        return self.projected(cast("nn.Module", model), hamiltonian, sector, 8)
