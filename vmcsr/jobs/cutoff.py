"""NetKet drops matrix elements below 1e-10, whatever the unit of energy is. A job keeps them."""

from typing import Any

import netket as nk

from vmcsr.errors import InputError

NO_CUTOFF = 1e-300  # With 0, NetKet would keep the zeros too.
_NETKETS_CUTOFF = 1e-10
_LOCAL = (nk.operator.LocalOperatorJax, nk.operator.LocalOperatorNumba)


def require_terms(hamiltonian: Any) -> None:
    """NetKet drops a term as soon as the user's code multiplies it by a small number."""
    local = isinstance(hamiltonian, _LOCAL) and not hamiltonian.n_operators
    if local or (isinstance(hamiltonian, nk.operator.FermionOperator2nd) and not hamiltonian.terms):
        raise InputError(
            "system.python: the Hamiltonian has no terms. NetKet drops those with a factor below "
            f"{_NETKETS_CUTOFF:g}: give the energies in a smaller unit"
        )


def with_small_elements(operator: Any) -> Any:
    """A user's local operator, with NetKet's default cutoff taken relative to its largest element."""
    if not isinstance(operator, _LOCAL) or operator.mel_cutoff != _NETKETS_CUTOFF:
        return operator
    largest = max((float(abs(matrix).max()) for matrix in operator.operators), default=0.0)
    if not 0 < largest < 1e-2:
        return operator
    operator = operator.copy()
    operator.mel_cutoff = _NETKETS_CUTOFF * largest
    return operator
