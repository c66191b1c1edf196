"""What `[measure]` asks for besides the energy. All of it is in the physical basis, with Pauli matrices."""

import itertools
from collections.abc import Mapping
from typing import Any

import netket as nk
import numpy as np

from vmcsr.errors import InputError
from vmcsr.jobs.cutoff import with_small_elements
from vmcsr.jobs.job import Job
from vmcsr.jobs.physical import in_physical_basis
from vmcsr.jobs.system import XX_PLUS_YY, ZZ, X
from vmcsr.jobs.usercode import call_source
from vmcsr.sampling.statistics import combine, summarise


def own_operators(job: Job, hilbert: Any) -> Mapping[str, Any]:
    if "measure" not in job.sources:
        return {}
    operators = call_source("measure", job.sources["measure"], hilbert)
    if not isinstance(operators, Mapping) or not all(
        isinstance(name, str) and getattr(operator, "hilbert", None) == hilbert for name, operator in operators.items()
    ):
        raise InputError(
            f"measure.python = {job['measure']['python']!r}: expected a function that takes the Hilbert space "
            "and returns a dict from names to NetKet operators on it"
        )
    return {name: with_small_elements(operator) for name, operator in operators.items()}


def measure_observables(job: Job, state: Any) -> dict[str, Any]:
    """On the samples that the state holds. Collective."""
    result = {name: _MEASURES[name](job, state) for name in job["measure"]["observables"]}
    with state.comm.together():
        operators = own_operators(job, state.hilbert)
    if operators:
        physical = in_physical_basis(job, state)
        physical.n_samples = state.n_samples
        result["operators"] = {name: _entry(physical.expect(operator)) for name, operator in operators.items()}
    return result


def _error(stats: Any) -> float:
    """A conserved quantity has no spread, from which NetKet's estimator gets no error at all."""
    return 0.0 if stats.variance <= 1e-28 * abs(stats.mean) ** 2 else float(stats.error_of_mean)


def _entry(stats: Any) -> dict[str, float]:
    mean = complex(stats.mean)
    return {"mean": mean.real, "error": _error(stats)} | ({"imaginary": mean.imag} if mean.imag else {})


def _means(state: Any, values: np.ndarray) -> dict[str, list[float]]:
    """Of this rank's (chains, chain_length, count) values, in one collective."""
    summaries = state.comm.host_gather([summarise(column) for column in np.moveaxis(values, -1, 0)])
    found = [combine(per_rank) for per_rank in zip(*summaries, strict=True)]
    return {"mean": [float(x.mean) for x in found], "error": [_error(x) for x in found]}


def _spins(job: Job, state: Any) -> np.ndarray:
    """σᶻ, (chains, chain_length, sites). For fermions it is n↑ − n↓."""
    x = np.asarray(state.samples).astype(float)
    return x[..., job.n_sites :] - x[..., : job.n_sites] if job["system"]["model"] == "hubbard" else x


def _magnetisation(job: Job, state: Any) -> dict[str, Any]:
    """Per site."""
    spins = _spins(job, state)
    values = {"z": spins.mean(axis=-1), "z_squared": spins.mean(axis=-1) ** 2}
    if job["system"]["model"] != "ising" and job.sublattice is not None:
        values["staggered_z_squared"] = (spins * (1 - 2 * job.sublattice)).mean(axis=-1) ** 2
    found = _means(state, np.stack(list(values.values()), axis=-1))
    result = {name: {key: column[k] for key, column in found.items()} for k, name in enumerate(values)}
    if job["system"]["model"] == "ising":
        terms = [(1 - 2 * turned) * X / job.n_sites for turned in job.turned_sites.tolist()]
        result["x"] = _entry(
            state.expect(nk.operator.LocalOperator(state.hilbert, terms, [[i] for i in range(job.n_sites)]))
        )
    return result


def _correlations(job: Job, state: Any) -> dict[str, Any]:
    """Of site 0 with each site: "zz" is ⟨σᶻσᶻ⟩, and for spins "dot" is ⟨σ·σ⟩."""
    spins = _spins(job, state)
    result = {"zz": _means(state, spins[..., :1] * spins)}
    if job["system"]["model"] != "hubbard":
        turned, values = job.turned_sites, [np.full(spins.shape[:2], 3.0)]
        with state.comm.together():
            for j in range(1, job.n_sites):
                term = ZZ + (-1 if turned[0] != turned[j] else 1) * XX_PLUS_YY
                values.append(state.local_estimators(nk.operator.LocalOperator(state.hilbert, term, [0, j])).data.real)
        result["dot"] = _means(state, np.stack(values, axis=-1))
    return result


def _structure_factor(job: Job, state: Any) -> dict[str, Any]:
    """⟨|Σ_j exp(iq·r_j) σᶻ_j|²⟩ / sites, for q = Σ_a (k_a / size_a) b_a with reciprocal vectors b."""
    assert job.lattice is not None
    ks = np.array(list(itertools.product(*map(range, job.lattice.size))))
    lattice, spins = job.lattice, _spins(job, state)
    # A Fourier transform over the cells for each site of a cell, and then the phases within the cell.
    cells = spins.reshape(*spins.shape[:2], *lattice.size, lattice.sites_per_cell)
    waves = np.fft.ifftn(cells, axes=range(2, cells.ndim - 1), norm="forward").reshape(*spins.shape[:2], len(ks), -1)
    phases = np.exp(2j * np.pi * (ks / lattice.size) @ lattice.positions()[: lattice.sites_per_cell].T)
    return {"k": ks.tolist(), "zz": _means(state, abs((waves * phases).sum(axis=-1)) ** 2 / job.n_sites)}


_MEASURES = {
    "magnetisation": _magnetisation,
    "correlations": _correlations,
    "structure_factor": _structure_factor,
}
