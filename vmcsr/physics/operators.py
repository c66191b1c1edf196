"""Build NetKet's operator from a Hamiltonian's `Terms`."""

import functools
import warnings
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse

from vmcsr.physics.terms import Terms

if TYPE_CHECKING:
    from netket.hilbert import DiscreteHilbert
    from netket.operator import DiscreteOperator

NO_CUTOFF = 1e-300  # NetKet drops elements below 1e-10, whatever the unit of energy is. With 0 it would keep zeros.
_LARGEST_DENSE = 64  # A term's matrix with more rows is handed over as a sparse one.

_Row = tuple[tuple[str, ...], tuple[int, ...], complex]  # one product: its words, the mode of each, and its factor


def netket_operator(terms: Terms, hilbert: "DiscreteHilbert") -> "DiscreteOperator":
    """Return the sum `terms` as a NetKet operator on the space `hilbert`.

    It is a `FermionOperator2nd` for fermions, and else a `LocalOperator`. Its dtype is real if all factors are.
    """
    dtype = float if terms.is_real() else complex
    rows = [
        (part.words, tuple(modes), factor)
        for part in terms.products
        for modes, factor in zip(
            part.modes.tolist(), (part.factors.real if dtype is float else part.factors).tolist(), strict=True
        )
    ]
    build = _of_fermions if terms.sites.is_fermionic else _of_matrices
    return build(terms, rows, hilbert, dtype)


def _of_matrices(terms: Terms, rows: list[_Row], hilbert: "DiscreteHilbert", dtype: type) -> "DiscreteOperator":
    """Return the `LocalOperator` of spins or bosons, with one matrix for each set of sites that `rows` act on."""
    import netket as nk

    @functools.cache
    def matrix(parts: tuple[tuple[tuple[str, ...], complex], ...]) -> np.ndarray | scipy.sparse.coo_matrix:
        total: scipy.sparse.sparray = sum(factor * product(words) for words, factor in parts)
        return total.toarray() if total.shape[0] <= _LARGEST_DENSE else scipy.sparse.coo_matrix(total)

    @functools.cache
    def product(words: tuple[str, ...]) -> scipy.sparse.sparray:
        return functools.reduce(scipy.sparse.kron, [scipy.sparse.csr_array(terms.sites.matrix(word)) for word in words])

    by_support: dict[tuple[int, ...], list[tuple[tuple[str, ...], complex]]] = {}
    for words, modes, factor in rows:
        by_support.setdefault(modes, []).append((words, factor))
    matrices = [matrix(tuple(parts)) for parts in by_support.values()]
    return nk.operator.LocalOperator(hilbert, matrices, list(map(list, by_support)), dtype=dtype, mel_cutoff=NO_CUTOFF)


def _of_fermions(terms: Terms, rows: list[_Row], hilbert: "DiscreteHilbert", dtype: type) -> "DiscreteOperator":
    """Return the `FermionOperator2nd` that has a product of creation and annihilation operators for each row."""
    import netket as nk

    products = [
        tuple((mode, int(letter == "+")) for word, mode in zip(words, modes, strict=True) for letter in word)
        for words, modes, _ in rows
    ]
    weights = np.array([factor for *_, factor in rows]).tolist()
    operator = nk.operator.FermionOperator2nd(hilbert, products, weights, cutoff=NO_CUTOFF, dtype=dtype)
    # On first use NetKet advises an operator with fewer zero elements. Our local energies skip those.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        _ = operator.max_conn_size
    return operator
