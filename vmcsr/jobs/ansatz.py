"""The job's ansatz, as a flax module."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import netket as nk
import numpy as np
from flax import nnx

from vmcsr import models
from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.jobs.folder import RunFolder
from vmcsr.jobs.hubbard import free_orbitals
from vmcsr.jobs.job import Job
from vmcsr.jobs.sector import is_chosen, is_empty, keeps_point_group, symmetry_sector
from vmcsr.jobs.system import needs_phases
from vmcsr.jobs.usercode import call_source
from vmcsr.models.rbm.one_hot import OneHotRBM
from vmcsr.parallel.resources import usable_memory

_MOST_LOCAL_STATES = 64  # for an input each
_SMALLEST_BATCH = 8  # of configurations that a model is given at once


def with_dtype(job: Job, hamiltonian: Any, *, warn: bool) -> Job:
    """Fill in ansatz.dtype: real parameters make ψ positive, which is enough unless H is frustrated."""
    ansatz = job["ansatz"]
    has_signs = ansatz.get("complex_output") or ansatz.get("kind") == "backflow"
    if "dtype" not in ansatz or str(ansatz["dtype"]).startswith("complex") or has_signs:
        return job
    phases = is_chosen(job) or needs_phases(job, hamiltonian)
    if phases and ansatz["dtype"] and warn and not is_chosen(job):
        remedy = {"cnn": "complex_output = true", "vit": "complex_output = true", "rnn": "another kind"}
        warnings.warn(
            "this ansatz keeps ψ positive, but the ground state may change sign: "
            + remedy.get(ansatz["kind"], 'dtype = "complex128"')
            + " can reach a lower energy",
            VmcsrWarning,
            stacklevel=2,
        )
    return job.with_ansatz(dtype=ansatz["dtype"] or ("complex128" if phases else "float64"))


def with_one_hot(job: Job, hilbert: Any) -> Job:
    """Fill in ansatz.one_hot: as in the run that the parameters come from, or else where sites have many states."""
    if job["ansatz"].get("one_hot") != "auto":
        return job
    if job["ansatz"]["init"] and (other := RunFolder(Path(job["ansatz"]["init"]))).job_file.is_file():
        return job.with_inputs(other.read_job())
    return job.with_ansatz(one_hot=bool(2 < max(hilbert.shape) <= _MOST_LOCAL_STATES))


def build_model(job: Job, hilbert: Any) -> Any:
    ansatz = job["ansatz"]
    if "ansatz" not in job.sources:
        settings = {key: value for key, value in ansatz.items() if key not in ("kind", "dtype", "init")}
        try:
            return _BUILDERS[ansatz["kind"]](job, hilbert, param_dtype=np.dtype(ansatz["dtype"]).type, **settings)
        except InputError as error:
            raise InputError(f"[ansatz]: {error}") from None
    model = call_source("ansatz", job.sources["ansatz"], hilbert)
    if not isinstance(model, nn.Module | nnx.Module):
        raise InputError(
            f"ansatz.python = {ansatz['python']!r} returned a {type(model).__name__}: expected a flax module"
        )
    return model


def _rbm(
    job: Job, hilbert: Any, symmetry: str, wave_vector: Any, spin_flip: Any, one_hot: Any = False, **settings: Any
) -> nn.Module:
    if one_hot is True:
        if symmetry != "none" or max(hilbert.shape) > _MOST_LOCAL_STATES:
            raise InputError(
                f'one_hot = true needs symmetry = "none" and at most {_MOST_LOCAL_STATES} states on a site. '
                'Set it to "auto"'
            )
        states = (np.asarray(hilbert.states_at_index(site)).tolist() for site in range(hilbert.size))
        return OneHotRBM(tuple(map(tuple, states)), **settings)
    if symmetry == "none":
        return nk.models.RBM(**settings)
    assert job.lattice is not None
    # Each symmetry takes a permutation, and in a forward pass an image of σ and a layer of hidden units.
    order = job.lattice.n_translations * (len(job.lattice.point_group()) if keeps_point_group(job) else 1)
    per_site = 32 + _SMALLEST_BATCH * (1 + settings["alpha"]) * np.dtype(settings["param_dtype"]).itemsize
    _require_memory(
        order * job.n_sites * per_site,
        f'symmetry = "{symmetry}", with {order:,} symmetries of {job.n_sites:,} sites,',
        'choose fewer symmetries, or kind = "cnn"',
    )
    sector = symmetry_sector(job)
    if is_empty(job, sector):
        raise InputError("this sector holds no state of the system: choose another wave_vector, spin_flip or symmetry")
    return models.SymmetricRBM(**sector._asdict(), **settings)


def _backflow(job: Job, hilbert: Any, **settings: Any) -> nn.Module:
    _require_memory(40 * job.n_sites**2, f"finding the orbitals of {job.n_sites:,} sites", "make the system smaller")
    return models.Backflow(hilbert.n_fermions_per_spin, orbitals=free_orbitals(job), **settings)


def _require_memory(size: float, what: str, remedy: str) -> None:
    if size > (memory := usable_memory()):
        raise InputError(f"{what} needs {size / 1e9:,.0f} GB, and this machine has {memory / 1e9:.0f} GB: {remedy}")


def _jastrow(job: Job, hilbert: Any, **settings: Any) -> nn.Module:
    return nk.models.Jastrow(**settings)


def _mlp(job: Job, hilbert: Any, **settings: Any) -> nn.Module:
    return models.MLP(**settings)


def _on_lattice(kind: Callable[..., nn.Module]) -> Callable[..., nn.Module]:
    def build(job: Job, hilbert: Any, **settings: Any) -> nn.Module:
        assert job.lattice is not None
        return kind(extent=job.lattice.size, sites_per_cell=job.lattice.sites_per_cell, **settings)

    return build


def _rnn(job: Job, hilbert: Any, depth: int, **settings: Any) -> nn.Module:
    from netket.experimental.models import FastLSTMNet

    if hilbert.constrained and "system" in job.sources:
        raise InputError('ansatz.kind = "rnn" needs system.python to give a Hilbert space without constraints')
    if "system" not in job.sources:
        hilbert = nk.hilbert.Spin(0.5, job.n_sites)  # within a sector it is sampled by Markov chains
        settings["graph"] = nk.graph.Graph([(i, j) for i, j, _ in job.first_bonds], n_nodes=job.n_sites)
    return FastLSTMNet(hilbert, layers=depth + 1, **settings)  # NetKet counts the output layer


_BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "rbm": _rbm,
    "jastrow": _jastrow,
    "mlp": _mlp,
    "cnn": _on_lattice(models.CNN),
    "vit": _on_lattice(models.ViT),
    "rnn": _rnn,
    "plaquette": _on_lattice(models.Plaquette),
    "backflow": _backflow,
}
