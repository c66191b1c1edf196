"""The terms of NetKet's `FermiHubbardJax`, read off its matrix elements, since it does not show them."""

import netket as nk
import numpy as np

from vmcsr.sampling.connections import Operator
from vmcsr.sampling.fermions import Term, tabulate_fermions


def tabulate_hubbard(operator: nk.operator.FermiHubbardJax, plain: Operator) -> Operator:
    """Return a table of the terms of `operator`, whose elements `plain` lists, or `plain` if they cannot be read off.

    H is Σ T_ij c†_i c_j + Σ U_i n_i↑ n_i↓.
    """
    n_sites, counts = operator.hilbert.n_orbitals, operator.hilbert.n_fermions_per_spin
    if not all(count is not None and 0 < count < n_sites for count in counts):
        return plain
    # A row of filled sites that goes once round the system has each site filled while each other one is empty.
    rows = [(np.arange(n_sites) - np.arange(n_sites)[:, None]) % n_sites < count for count in counts]
    random = np.random.default_rng(0)
    shuffled = [random.permuted(np.tile(row, (3, 1)), axis=1) for row in rows]
    x = np.concatenate([np.hstack(parts) for parts in (rows, shuffled)]).astype(np.int8)
    found = plain.connect(x)
    if found.sites.shape[1] != 2:
        return plain

    leaves = found.values[:, 0] == 0
    sources, targets = np.where(leaves, found.sites.T, found.sites.T[::-1])
    before = np.cumsum(x, axis=1, dtype=int) - x
    passed = abs(before[found.rows, targets] - before[found.rows, sources]) - (sources < targets)
    amplitudes = found.elements * (1 - 2 * (passed % 2))
    terms: dict[Term, complex] = {
        ((target, 1), (source, 0)): amplitude
        for target, source, amplitude in zip(targets.tolist(), sources.tolist(), amplitudes.tolist(), strict=True)
    }
    doubles = (x[:, :n_sites] * x[:, n_sites:]).astype(float)
    repulsions, _, rank, _ = np.linalg.lstsq(doubles, found.diagonal)
    for site, repulsion in enumerate(repulsions.tolist()):
        terms[(site, 1), (site, 0), (site + n_sites, 1), (site + n_sites, 0)] = repulsion

    is_right = rank == n_sites and np.allclose(doubles @ repulsions, found.diagonal, rtol=1e-12, atol=1e-12)
    return tabulate_fermions(terms, plain.dtype) if is_right else plain
