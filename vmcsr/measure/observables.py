"""Observables in the physical basis, with Pauli matrices, on the samples of a state in the Hamiltonian's own basis."""

import itertools
from typing import Any

import netket as nk
import numpy as np

from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.spins import XX_PLUS_YY, ZZ, X
from vmcsr.physics.lattices import Bond, marshall_sublattice
from vmcsr.sampling.statistics import combine, summarise


def magnetisation(hamiltonian: Hamiltonian, state: Any) -> dict[str, Any]:
    """Per site."""
    spins, parts, n_sites = _sigma_z(hamiltonian, state), hamiltonian.observables["magnetisation"], hamiltonian.n_sites
    values = {"z": spins.mean(axis=-1), "z_squared": spins.mean(axis=-1) ** 2}
    sublattice = marshall_sublattice(n_sites, [Bond(i, j, abs(J)) for i, j, J in hamiltonian.graph.bonds()])
    if "staggered" in parts and sublattice is not None:
        values["staggered_z_squared"] = (spins * (1 - 2 * sublattice)).mean(axis=-1) ** 2
    found = _means(state, np.stack(list(values.values()), axis=-1))
    result = {name: {key: column[k] for key, column in found.items()} for k, name in enumerate(values)}
    if "x" in parts:
        terms = [(1 - 2 * rotated) * X / n_sites for rotated in hamiltonian.rotated_sites().tolist()]
        result["x"] = expectation(state, nk.operator.LocalOperator(state.hilbert, terms, [[i] for i in range(n_sites)]))
    return result


def correlations(hamiltonian: Hamiltonian, state: Any) -> dict[str, Any]:
    """Of site 0 with each site: "zz" is ⟨σᶻσᶻ⟩, and for spins "dot" is ⟨σ·σ⟩."""
    spins = _sigma_z(hamiltonian, state)
    result = {"zz": _means(state, spins[..., :1] * spins)}
    if "dot" in hamiltonian.observables["correlations"]:
        rotated, values = hamiltonian.rotated_sites(), [np.full(spins.shape[:2], 3.0)]
        with state.comm.together():
            for j in range(1, hamiltonian.n_sites):
                term = ZZ + (-1 if rotated[0] != rotated[j] else 1) * XX_PLUS_YY
                values.append(state.local_estimators(nk.operator.LocalOperator(state.hilbert, term, [0, j])).data.real)
        result["dot"] = _means(state, np.stack(values, axis=-1))
    return result


def structure_factor(hamiltonian: Hamiltonian, state: Any) -> dict[str, Any]:
    """⟨|Σ_j exp(iq·r_j) σᶻ_j|²⟩ / sites, for q = Σ_a (k_a / size_a) b_a with reciprocal vectors b."""
    lattice, spins = hamiltonian.lattice, _sigma_z(hamiltonian, state)
    assert lattice is not None
    ks = np.array(list(itertools.product(*map(range, lattice.size))))
    # A Fourier transform over the cells for each site of a cell, and then the phases within the cell.
    cells = spins.reshape(*spins.shape[:2], *lattice.size, lattice.sites_per_cell)
    waves = np.fft.ifftn(cells, axes=range(2, cells.ndim - 1), norm="forward").reshape(*spins.shape[:2], len(ks), -1)
    phases = np.exp(2j * np.pi * (ks / lattice.size) @ lattice.positions()[: lattice.sites_per_cell].T)
    return {"k": ks.tolist(), "zz": _means(state, abs((waves * phases).sum(axis=-1)) ** 2 / lattice.n_sites)}


def expectation(state: Any, operator: Any) -> dict[str, float]:
    stats = state.expect(operator)
    mean = complex(stats.mean)
    return {"mean": mean.real, "error": _error(stats)} | ({"imaginary": mean.imag} if mean.imag else {})


def _sigma_z(hamiltonian: Hamiltonian, state: Any) -> np.ndarray:
    """(chains, chain_length, sites), per rank."""
    return hamiltonian.sigma_z(np.asarray(state.samples).astype(float))


def _means(state: Any, values: np.ndarray) -> dict[str, list[float]]:
    """Of this rank's (chains, chain_length, count) values, in one collective."""
    summaries = state.comm.host_gather([summarise(column) for column in np.moveaxis(values, -1, 0)])
    found = [combine(per_rank) for per_rank in zip(*summaries, strict=True)]
    return {"mean": [float(x.mean) for x in found], "error": [_error(x) for x in found]}


def _error(stats: Any) -> float:
    """A conserved quantity has no spread, from which NetKet's estimator gets no error at all."""
    return 0.0 if stats.variance <= 1e-28 * abs(stats.mean) ** 2 else float(stats.error_of_mean)
