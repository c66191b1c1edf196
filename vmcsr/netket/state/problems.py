"""A variational state, ours or NetKet's, as the loop sees it: a `Problem`, and chains that draw through the state."""

import copy
import dataclasses
import functools
from dataclasses import replace
from typing import Self

import netket as nk
import numpy as np
from netket.observable import AbstractObservable
from netket.vqs import FullSumState, VariationalState

from vmcsr.errors import InputError
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.netket.adapters.operators import as_operator, can_estimate, fingerprint_of
from vmcsr.netket.devices import require_one_device
from vmcsr.netket.insides import private
from vmcsr.netket.state import estimators
from vmcsr.netket.state.chains import NetKetChains
from vmcsr.netket.state.mc_state import MCState
from vmcsr.parallel import Communicator, Ranks, get_communicator
from vmcsr.parallel.leaves import are_same_arrays
from vmcsr.pytrees import Variables
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.statistics import Statistics
from vmcsr.vmc.estimate import Estimate
from vmcsr.vmc.problem import Problem, Sampling
from vmcsr.vmc.samples import Rows, Samples


def communicator_of(state: VariationalState, comm: Ranks = None) -> Communicator:
    """Return the ranks that share `state`.

    A state of NetKet's own gets those of `comm`, and is refused if each of them would get an answer of its own.
    """
    if isinstance(state, MCState):
        if comm is not None and get_communicator(comm) is not state.comm:
            raise InputError("comm differs from the state's communicator: pass it to MCState only.")
        return state.comm
    if not isinstance(state, nk.vqs.MCState | FullSumState):
        raise InputError(f"vmcsr needs an MCState or a FullSumState, not a {type(state).__name__}.")
    require_one_device()
    ranks = get_communicator(comm)
    if ranks.size > 1 and not isinstance(state, FullSumState):
        raise InputError(
            f"NetKet's {type(state).__name__} knows nothing of MPI: each of the {ranks.size} ranks would "
            f"use its own samples only. {advice_for(state)}"
        )
    return ranks


def advice_for(state: VariationalState) -> str:
    """Return what to do about one of NetKet's own sampled states, such as `state`, on several ranks."""
    if isinstance(state, nk.vqs.VariationalMixedState):
        return "Density matrices run on one rank only: start the script without mpirun or srun."
    return "Build the state with vmcsr.netket.MCState, which takes the arguments of netket.vqs.MCState."


def problem_of(state: VariationalState, hamiltonian: AbstractObservable | None, comm: Communicator) -> Problem:
    """Return the problem of minimising `hamiltonian` with the present settings of `state`, on the ranks of `comm`."""
    problem = Problem(wave_function_for(private.linen_model(state), state.hilbert), None, _sampling_of(state), comm)
    if hamiltonian is None:
        return problem
    if can_estimate(hamiltonian):
        problem = replace(problem, hamiltonian=as_operator(hamiltonian))
    else:
        problem = replace(problem, fingerprint=functools.partial(fingerprint_of, hamiltonian))
    if isinstance(state, FullSumState):
        return replace(problem, exact_sum=functools.partial(_exact_sum, state, hamiltonian, comm))
    has_own_estimators = type(state).local_estimators not in (MCState.local_estimators, nk.vqs.MCState.local_estimators)
    if has_own_estimators or not estimators.has_fast_estimator(state, hamiltonian):
        return replace(problem, local_values=functools.partial(_local_values, hamiltonian))
    return problem


def _sampling_of(state: VariationalState) -> Sampling:
    if isinstance(state, FullSumState):
        return Sampling(precision="full", chunk_size=state.chunk_size)
    stock = Sampling(
        int(state.n_samples), int(state.n_discard_per_chain), precision="full", chunk_size=state.chunk_size
    )
    if not isinstance(state, MCState):
        return stock
    return replace(stock, power=state.power, precision=state.precision, unique=state.unique, memory_gb=state.memory_gb)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StateChains(NetKetChains):
    """Chains that draw through their `owner`, so that callbacks find the samples of a step in the state.

    Attributes:
        owner: the variational state. Drawing changes it.
        is_spent: whether the samples that the owner holds have been handed out already.
    """

    owner: nk.vqs.MCState
    is_spent: bool = False

    @classmethod
    def of(cls, state: VariationalState, comm: Communicator) -> Self | None:
        """Return the chains of `state` on the ranks of `comm` as they are now, or None if it is not sampled."""
        if isinstance(state, FullSumState):
            return None
        own = state.chains.state if isinstance(state, MCState) else state.sampler_state
        requested = getattr(state, "requested_chains", None)
        return cls(state.sampler, own, private.linen_model(state), comm, requested, owner=state)

    def draw(self, evaluator: Evaluator, power: float, length: int, discard: int) -> tuple[np.ndarray, Self]:
        """Return the owner's samples at the variables of `evaluator`, and the chains after them.

        Samples that it holds already are used once. `power` and `length` are its own, but `discard` may differ.
        """
        owner = self.owner
        set_variables(owner, evaluator.variables)
        if self.is_spent:
            owner.reset()
        is_ours = isinstance(owner, MCState)
        if is_ours:
            owner.evaluator = evaluator
        if discard != owner.n_discard_per_chain and not self.is_direct:
            (owner.sample_locally if is_ours else owner.sample)(n_discard_per_chain=discard)
        samples = np.asarray(owner.local_samples if is_ours else owner.samples)
        return samples, replace(self, state=owner.chains.state if is_ours else owner.sampler_state, is_spent=True)

    def forked(self) -> Self:
        """Return the chains of a copy of the owner, which has a random stream of its own if it is ours."""
        owner = self.owner.fork() if isinstance(self.owner, MCState) else copy.copy(self.owner)
        return replace(self, owner=owner, is_spent=True)

    def give_to_owner(self) -> None:
        """Put the owner's chains where these are."""
        if self.sampler is not self.owner.sampler:
            self.owner.sampler = self.sampler
            self.owner.requested_chains = self.requested
        self.owner.sampler_state = self.state
        self.owner.reset()


def set_variables(state: VariationalState, variables: Variables) -> None:
    """Give `state` these `variables`. If it has them already, it keeps its samples."""
    if not are_same_arrays(state.variables, variables):
        state.variables = variables


def samples_of(state: nk.vqs.MCState, comm: Communicator) -> Samples:
    """Return this rank's samples of `state`, which are drawn if it has none. `comm` are its ranks."""
    if isinstance(state, MCState):
        return state.drawn()
    x = np.asarray(state.samples)
    chains = NetKetChains(state.sampler, state.sampler_state, private.linen_model(state), comm)
    return Samples(x, problem_of(state, None, comm).evaluator(state.variables, x.dtype), chains)


def rows_of_basis(state: FullSumState, comm: Communicator) -> Rows:
    """Return the share of all configurations that this rank of `comm` takes, with their probabilities in `state`."""
    index = np.asarray(comm.share(state.hilbert.n_states), dtype=np.int64)
    weights = np.asarray(state.probability_distribution())[index]
    return Rows(np.asarray(state.hilbert.all_states())[index], weights, index, len(index))


def _exact_sum(state: FullSumState, H: AbstractObservable, comm: Communicator, variables: Variables) -> Estimate:
    """Sum over the basis. The local energy is taken as 0 where σ has no weight."""
    with comm.together():
        set_variables(state, variables)
        rows, psi = rows_of_basis(state, comm), state.to_array()
        h_psi = np.asarray(nk.operator.to_sparse_cached(H) @ psi)
        has_weight = np.asarray(state.probability_distribution()) != 0
        values = np.divide(h_psi, np.asarray(psi), out=np.zeros_like(h_psi), where=has_weight)
    stats = state.expect(H)
    figures = stats.mean, stats.error_of_mean, stats.variance, stats.tau_corr, stats.R_hat
    rows = rows.settled(None, comm)
    return Estimate(rows, values[rows.places], Statistics(*(np.ravel(figure)[0] for figure in figures)))


def _local_values(H: AbstractObservable, samples: Samples) -> np.ndarray:
    """Ask the state that drew the `samples`, since H or the state has a rule of its own."""
    assert isinstance(samples.chains, StateChains)
    state = samples.chains.owner
    is_plain = estimators.is_plain_operator(state, H, nk.vqs.local_estimators)
    if is_plain and type(state).local_estimators is MCState.local_estimators:
        return np.asarray(state.local_values(H))
    return np.asarray(state.local_estimators(H).data)[samples.chains.mine]
