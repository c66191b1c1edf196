"""This rank's samples and weights, checked and brought to the same shape on all ranks."""

from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import ArrayLike

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.parallel import Communicator


@dataclass(frozen=True)
class Batch:
    """This rank's samples and their weights, padded to the same number n on all ranks.

    Samples of weight 0, padding included, are replaced by `reference`, where ψ is not 0.

    Attributes:
        samples: the configurations, (n, n_sites), where n is the largest count of any rank.
        weights: p, (n,). They sum to 1 over all ranks.
        counts: how many samples each rank gave.
        shape: the shape of this rank's samples as they were given, without the last axis.
        reference: one sample of positive weight, (n_sites,), which is the same on all ranks.
    """

    samples: np.ndarray
    weights: np.ndarray
    counts: tuple[int, ...]
    shape: tuple[int, ...]
    reference: np.ndarray


def make_batch(samples: ArrayLike, weights: ArrayLike | None, comm: Communicator) -> Batch:
    """Check this rank's samples and weights, and return them normalised and padded. All ranks must call it.

    Args:
        samples: this rank's configurations, (..., n_sites).
        weights: their weights, (...), on any scale that all ranks share. With None, each has the weight 1.
        comm: the communicator of all ranks.

    Raises:
        InputError: on all ranks, if the samples or the weights of any rank cannot be used.
    """

    def summarise() -> tuple[tuple[np.ndarray, np.ndarray, tuple[int, ...]], tuple[int, int | None]]:
        """Return what this rank keeps, and what it tells the others: its numbers of samples and of sites."""
        given = on_host(samples, "samples")
        if given.ndim < 2:
            raise InputError(f"samples has shape {given.shape}. Give it the shape (..., n_sites).")
        rows = given.reshape(-1, given.shape[-1])
        w = np.ones(len(rows)) if weights is None else _checked_weights(weights, given.shape[:-1])
        return (rows, w, given.shape[:-1]), (len(rows), rows.shape[1] if w.any() else None)

    (rows, w, shape), summaries = comm.gather_or_raise(summarise)
    counts, widths = zip(*summaries, strict=True)
    sites = set(widths) - {None}  # A rank without a sample of positive weight has sent None.
    if not sites:
        raise InputError("No rank has a sample of positive weight. Give at least one.")
    if len(sites) > 1:
        raise InputError("The ranks' samples differ in their number of sites. Use one system on all ranks.")
    root = widths.index(sites.pop())  # the first rank that has such a sample
    reference = comm.host_broadcast(rows[w.argmax()] if w.any() else None, root=root)
    padded = np.empty((max(counts), len(reference)), reference.dtype)
    p = np.zeros(len(padded))
    p[: len(w)] = w / comm.host_sum(w.sum())
    if w.any():
        padded[: len(w)] = rows
    padded[np.flatnonzero(p == 0)] = reference
    return Batch(padded, p, counts, shape, reference)


def energy_deviations(
    local_energies: ArrayLike, p: ArrayLike, shape: tuple[int, ...], comm: Communicator
) -> np.ndarray:
    """Return the complex E − ⟨E⟩ for each sample of this rank's batch, (n,). All ranks must call it.

    Args:
        local_energies: E for this rank's samples, without padding. Those of weight 0 are taken as 0.
        p: the weights of the batch, (n,). ⟨E⟩ is the mean with these weights over all ranks.
        shape: the shape in which the samples were given, without the last axis. The energies have it, or are flat.
        comm: the communicator of all ranks.

    Raises:
        NonFiniteError: on all ranks, if an energy of positive weight is NaN or infinite on any.
    """
    p = np.asarray(p, dtype=float)

    with comm.together():
        given = _one_per_sample(local_energies, shape, "local_energies")
        energies = np.zeros(len(p), dtype=complex)
        energies[: len(given)] = given
        energies[p == 0] = 0
        if not np.isfinite(energies).all():
            raise NonFiniteError(
                f"{np.count_nonzero(~np.isfinite(energies))} local energies are NaN or infinite, so no "
                "update was made. Look for overflow in the model, and lower the learning rate."
            )
    # A dot product would wake the threads of BLAS, which then spin for longer than a solve takes.
    total, weight = comm.host_sum(np.array([np.sum(p * energies), p.sum()]))
    return energies - total / weight


def on_host(x: object, name: str) -> np.ndarray:
    """Return `x` as a NumPy array. If it is traced or sharded over processes, raise an `InputError` with its `name`."""
    if isinstance(x, jax.core.Tracer):
        raise InputError(f"{name} is being traced. Call vmcsr outside jit: it compiles its own parts.")
    if isinstance(x, jax.Array) and not x.is_fully_addressable:
        raise InputError(f"{name} is sharded over several JAX processes. Drop jax.distributed and start under mpirun.")
    return np.asarray(x)


def _one_per_sample(values: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return the `values` as a flat array, after checking that there is one for each sample of this `shape`."""
    array = on_host(values, name)
    n = int(np.prod(shape))
    flat_either = array.size == n and (array.ndim == 1 or len(shape) == 1)
    if array.shape != shape and not flat_either:
        raise InputError(f"{name} has shape {array.shape}. Give one for each of this rank's samples: {shape}.")
    return array.ravel()


def _checked_weights(weights: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    w = _one_per_sample(weights, shape, "weights")
    if np.iscomplexobj(w) or not np.isfinite(w).all() or (w < 0).any():
        raise InputError("weights must be real, finite and not negative, such as |ψ|² or counts.")
    return w.astype(float)
