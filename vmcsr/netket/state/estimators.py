"""Local values, statistics and forces of an operator, from each rank's own samples."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from jax.typing import ArrayLike
from netket.observable import AbstractObservable

from vmcsr.backend.arithmetic import to_device
from vmcsr.netket.adapters.operators import can_estimate
from vmcsr.netket.insides.private import is_netkets_rule
from vmcsr.parallel import Communicator
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.qgt.structure.differentiation import with_reverse_mode
from vmcsr.sampling.statistics import Statistics


def all_chains(values: ArrayLike, comm: Communicator) -> jax.Array:
    """Join the `values` (chains, ...) of all ranks of `comm` in the order of the chains. All ranks must call it."""
    return jnp.asarray(np.concatenate(comm.host_gather(np.asarray(values))))


def as_stats(statistics: Statistics, by_chain: np.ndarray | None, comm: Communicator) -> nk.stats.Stats:
    """Return our `statistics` as NetKet's. All ranks of `comm` must call it.

    If NetKet is set to other estimators of the error, it is given the values `by_chain` of all ranks.
    """
    is_usual = not (nk.config.netket_experimental_fft_autocorrelation or nk.config.netket_use_plain_rhat)
    if is_usual or by_chain is None:
        return nk.stats.Stats(*to_device(tuple(statistics)))
    return nk.stats.statistics(all_chains(by_chain, comm)).replace(variance=jnp.asarray(statistics.variance))


def is_plain_operator(state: nk.vqs.MCState, operator: AbstractObservable, *rules: Callable) -> bool:
    """Return whether NetKet would treat `operator` as a mean of local values in `state`.

    `rules` are NetKet's dispatched functions of (state, operator, chunk_size). An observable, or an operator
    with a rule of its user's, may do anything with the samples, and so has to see them all.
    """
    return isinstance(operator, nk.operator.AbstractOperator) and all(
        is_netkets_rule(rule, state, operator, state.chunk_size) for rule in rules
    )


def has_fast_estimator(state: nk.vqs.MCState, operator: AbstractObservable) -> bool:
    """Return whether the fast local energies compute what NetKet's rules would for `operator` in `state`."""
    return (
        can_estimate(operator)
        and is_plain_operator(state, operator, nk.vqs.local_estimators, nk.vqs.get_local_kernel)
        and is_netkets_rule(nk.vqs.get_local_kernel, state, operator)
        and is_netkets_rule(nk.vqs.get_local_kernel_arguments, state, operator)
    )


@partial(jax.jit, static_argnames=("apply_fun", "chunk_size", "comm"))
def covariance(
    apply_fun: ApplyFunction,
    parameters: PyTree,
    model_state: Variables,
    samples: jax.Array,
    deviations: jax.Array,
    chunk_size: int | None,
    comm: Communicator,
) -> PyTree:
    """Return Σ_n conj(O[n, k]) · deviations[n] over all ranks of `comm`, for this rank's `samples` (N, n_sites).

    O are the derivatives of `apply_fun` at `parameters` and `model_state`, taken `chunk_size` samples at a time.
    """
    apply_fun = with_reverse_mode(apply_fun, parameters, model_state, samples)

    def log_psi(parameters: PyTree, model_state: Variables, samples: jax.Array) -> jax.Array:
        return apply_fun({"params": parameters, **model_state}, samples).reshape(len(samples))

    pull_back = nk.jax.vjp_chunked(
        log_psi,
        parameters,
        model_state,
        samples,
        conjugate=True,
        chunk_size=chunk_size,
        chunk_argnums=2,
        nondiff_argnums=(1, 2),
    )
    return comm.agreed_sum(pull_back(deviations.conj())[0])


@jax.jit
def gradient_from(forces: PyTree, parameters: PyTree) -> PyTree:
    """Return the gradient of a Hermitian operator's mean: twice the `forces`, and real where the `parameters` are."""
    return nk.jax.tree_cast(jax.tree.map(lambda force: 2 * force, forces), parameters)
