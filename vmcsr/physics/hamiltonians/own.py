"""The user's own NetKet operator."""

from functools import cached_property
from typing import Annotated, Any

from vmcsr.errors import InputError
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.usercode import UserCode
from vmcsr.schema import FunctionName, key

_NETKETS_CUTOFF = 1e-10


class OwnHamiltonian(Hamiltonian, frozen=True, kw_only=True):
    python: Annotated[FunctionName, key("In place of all other keys: it returns a NetKet operator.")]
    code: UserCode
    graph: Any = None

    @property
    def n_sites(self) -> int:
        return self.hilbert().size

    def hilbert(self) -> Any:
        return self._built.hilbert

    def operator(self, *, physical: bool = False) -> Any:
        return self._built

    @cached_property
    def _built(self) -> Any:
        import netket as nk

        operator = self.code.call("system")
        if not isinstance(operator, nk.operator.DiscreteOperator):
            raise InputError(
                f"system.python = {self.python!r} returned a {type(operator).__name__}: "
                "expected a NetKet operator on a discrete Hilbert space"
            )
        is_fermionic = isinstance(operator, nk.operator.FermionOperator2nd)
        if (_is_local(operator) and not operator.n_operators) or (is_fermionic and not operator.terms):
            raise InputError(
                "system.python: the Hamiltonian has no terms. NetKet drops those with a factor below "
                f"{_NETKETS_CUTOFF:g}: give the energies in a smaller unit"
            )
        return with_small_elements(operator)


def with_small_elements(operator: Any) -> Any:
    """A user's local operator, with NetKet's default cutoff taken relative to its largest element."""
    if not _is_local(operator) or operator.mel_cutoff != _NETKETS_CUTOFF:
        return operator
    largest = max((float(abs(matrix).max()) for matrix in operator.operators), default=0.0)
    if not 0 < largest < 1e-2:
        return operator
    operator = operator.copy()
    operator.mel_cutoff = _NETKETS_CUTOFF * largest
    return operator


def _is_local(operator: Any) -> bool:
    import netket as nk

    return isinstance(operator, nk.operator.LocalOperatorJax | nk.operator.LocalOperatorNumba)
