"""NetKet's `MCState`, with its chains divided among MPI ranks."""

import copy
import operator as operators
import secrets
from typing import Any, Self, cast

import flax.linen as nn
import jax
import netket as nk
import numpy as np
from jax.typing import DTypeLike
from netket.observable import AbstractObservable
from netket.operator import AbstractOperator
from netket.sampler import Sampler, SamplerState
from netket.stats import LocalEstimators, Stats

from vmcsr.backend.arithmetic import to_device
from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.devices import require_one_device
from vmcsr.netket.insides import private
from vmcsr.netket.state import estimators
from vmcsr.netket.state.chains import NetKetChains, PerRank, count_chains, for_all_ranks
from vmcsr.parallel import Ranks, get_communicator
from vmcsr.parallel.leaves import is_key
from vmcsr.pytrees import PyTree
from vmcsr.qgt.unique import Unique
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import local_energies
from vmcsr.schema import Positive, checked
from vmcsr.vmc.movement import Movement, warn_of_frozen_chains
from vmcsr.vmc.problem import Power, Precision, announce_rounding, harmless_error
from vmcsr.vmc.reweighting import weighted_statistics
from vmcsr.vmc.samples import Samples

Seed = int | jax.Array | None

# How long a rank that reads the samples of all ranks waits for the others to do the same.
SECONDS_TO_MEET = 30.0

_Stock = nk.vqs.MCState


class MCState(private.BaseState):
    """A Monte Carlo variational state whose estimates cover the chains of all ranks.

    As in NetKet, `samples`, `sample` and `local_estimators` give those of all chains. `local_samples` are this rank's.
    Constructing the state and every estimate are collective: all ranks must make the same calls.

    It takes `sampler`, `model`, `seed`, `sampler_seed` and the other `arguments` of `netket.vqs.MCState`, and these:

    Args:
        unique: evaluate repeated samples once: "auto" (where it pays), True or False.
        power: sample from |ψ|^power and reweight. Below 2, it reaches more of where ψ is small.
        precision: with "auto", Metropolis moves and the local energies of an optimisation step take ψ in single
            precision where its measured error is far below their noise. "full" keeps the model's own throughout.
        memory_gb: working memory per rank for local energies and for the solve.
        comm: an mpi4py communicator. None means all ranks of the launcher, or a serial run.
    """

    _power: float = 2
    _is_frozen = False
    _is_one_ranks_view = False  # In such a copy, `samples` are this rank's: see `local_values`.
    _evaluator: Evaluator | None = None
    _drawn_by: Evaluator | None = None  # the evaluator of the last draw
    _gathered: tuple[jax.Array, jax.Array] | None = None  # this rank's samples, and those of all ranks

    def __init__(
        self,
        sampler: Sampler,
        model: nn.Module | None = None,
        *,
        seed: Seed = None,
        sampler_seed: Seed = None,
        unique: Unique = "auto",
        power: float = 2,
        precision: str = "auto",
        memory_gb: float | None = None,
        comm: Ranks = None,
        **arguments: Any,
    ) -> None:
        require_one_device()
        self.comm = get_communicator(comm)
        self.unique = checked("unique", unique, Unique)
        self.memory_gb = checked("memory_gb", memory_gb, Positive | None)
        self.precision = checked("precision", precision, Precision)
        seed = self._key(seed)
        if sampler_seed is None:
            sampler_seed = jax.random.split(seed)[1]
        # Streams are told apart by the index of the chain, so rank 0's sampler seed serves all ranks.
        bits = self.comm.host_broadcast(np.asarray(jax.random.key_data(self._key(sampler_seed))))
        self._sampler_key = jax.random.wrap_key_data(jax.device_put(bits))
        super().__init__(sampler, model, seed=seed, sampler_seed=self._sampler_key, **arguments)
        self.power = power
        self.require_same_on_all_ranks()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the evaluators out of copies, since they hold locks and kernels."""
        return super().__getstate__() | {"_evaluator": None, "_drawn_by": None}

    def require_same_on_all_ranks(self) -> None:
        """Raise `InputError` everywhere if the ranks do not describe the same state."""
        if self.comm.size > 1:
            self.comm.require_same("the parameters", self.variables)
            self.comm.require_same("the numbers of chains and samples", (self.n_chains, self.n_samples, self.power))

    def _key(self, seed: Seed) -> jax.Array:
        if seed is None:
            seed = self.comm.host_broadcast(secrets.randbits(31))
        if isinstance(seed, jax.Array):
            return seed if is_key(seed) else jax.random.wrap_key_data(seed)
        return nk.jax.PRNGKey(operators.index(seed))

    def init(self, seed: Seed = None, dtype: DTypeLike | None = None) -> None:
        """Draw new variables as NetKet does, from `seed` and for configurations of `dtype`, alike on all ranks."""
        super().init(self._key(seed), dtype)

    def init_parameters(self, init_fun: jax.nn.initializers.Initializer | None = None, *, seed: Seed = None) -> None:
        """Draw new parameters as NetKet does, by `init_fun` and from `seed`, alike on all ranks."""
        super().init_parameters(init_fun, seed=self._key(seed))

    @property
    def evaluator(self) -> Evaluator:
        """The evaluator of ψ at the present variables. Sampling and all estimates share it."""
        wave_function = wave_function_for(private.linen_model(self), self.hilbert)
        device, own, variables = Device.here(self.memory_gb, self.chunk_size), self._evaluator, self.variables
        is_current = own is not None and own.wave_function is wave_function and own.is_at(variables)
        if not (own and is_current and (own.dtype, own.device, own.unique) == (self.chains.dtype, device, self.unique)):
            self._evaluator = own = Evaluator(wave_function, variables, self.chains.dtype, device, self.unique)
        return own

    @evaluator.setter
    def evaluator(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator.rounded(0.0)

    # The chains

    @property
    def power(self) -> float:
        """The power of |ψ| that the samples follow. Estimates are of |ψ|² all the same."""
        return self._power

    @power.setter
    def power(self, power: float) -> None:
        power = checked("power", power, Power)
        if power != 2 and not (self.chains.are_divided and self.sampler.machine_pow == 2):
            raise InputError("power needs a Metropolis sampler whose own machine_pow is left at 2.")
        self._power = power
        self.reset()

    @property
    def chains(self) -> NetKetChains:
        """This rank's chains as they are now."""
        model = private.linen_model(self)
        return NetKetChains(self.sampler, self._held_sampler_state, model, self.comm, self.requested_chains)

    @property
    def n_chains(self) -> int:
        """The number of chains over all ranks."""
        return count_chains(self.sampler, self.comm)

    @property
    def sampler(self) -> Sampler:
        """The sampler, which describes the chains of all ranks."""
        return _Stock.sampler.fget(self)

    @sampler.setter
    def sampler(self, sampler: Sampler) -> None:
        if isinstance(getattr(sampler, "n_chains", None), PerRank):
            sampler = sampler.replace(n_chains=sampler.n_chains * self.comm.size)
        self.requested_chains = getattr(sampler, "n_chains", None)
        _Stock.sampler.fset(self, for_all_ranks(sampler, self.comm))
        self.sampler_state = self.chains.divided(self.variables, self._sampler_key).state

    @property
    def sampler_state(self) -> SamplerState:
        """NetKet's sampler state for this rank's chains."""
        # `log_prob` costs a pass through the model, and no draw needs it. So it is filled in only when someone looks.
        chains = self.chains
        if chains.lacks_log_prob:
            self._held_sampler_state = chains.with_log_prob(self._drawn_by or self.evaluator, self.power).state
        return self._held_sampler_state

    @sampler_state.setter
    def sampler_state(self, sampler_state: SamplerState) -> None:
        self._held_sampler_state = sampler_state
        self._drawn_by = None

    @property
    def n_samples(self) -> int:
        """The number of samples in a draw, over all ranks."""
        return self.chain_length * self.n_chains

    @n_samples.setter
    def n_samples(self, n_samples: int) -> None:
        self.chain_length = self._length_for(n_samples)

    @property
    def n_samples_per_rank(self) -> int:
        """The number of samples in a draw on this rank. Setting it sets the mean over the ranks."""
        return self.chain_length * len(self.comm.share(self.n_chains))

    @n_samples_per_rank.setter
    def n_samples_per_rank(self, n_samples: int) -> None:
        self.n_samples = n_samples * self.comm.size

    def _length_for(self, n_samples: int) -> int:
        checked("n_samples", n_samples, Positive)
        announce_rounding(n_samples, self.n_chains)
        return int(-(-n_samples // self.n_chains))

    def fork(self, n_samples: int | None = None) -> Self:
        """Return a copy to measure with, whose chains have a random stream of their own.

        Its draws have `n_samples` over all ranks, or by default as many as this state's.
        """
        forked = copy.copy(self)
        forked.reset()
        if self.chains.stream is None:
            forked.sampler = self.sampler
        else:
            forked.sampler_state = self.chains.forked().state
        forked._evaluator, forked._drawn_by = self._evaluator, self._drawn_by
        if n_samples is not None:
            forked.n_samples = n_samples
        return forked

    # This rank's samples

    def sample_locally(
        self,
        *,
        chain_length: int | None = None,
        n_samples: int | None = None,
        n_discard_per_chain: int | None = None,
    ) -> jax.Array:
        """Draw new samples of |ψ|^power from this rank's chains, (chains, chain_length, n_sites). It is not collective.

        `chain_length`, or `n_samples` over all ranks, and `n_discard_per_chain` replace those of the state.
        """
        if chain_length is not None and n_samples is not None:
            raise InputError("Give chain_length or n_samples, not both.")
        if chain_length is None:
            chain_length = self.chain_length if n_samples is None else self._length_for(n_samples)
        discard = self.n_discard_per_chain if n_discard_per_chain is None else n_discard_per_chain
        before, evaluator = self.chains, self.evaluator
        rounded = evaluator.rounded(harmless_error(self.precision, self.n_samples))
        x, after = before.draw(rounded, self.power, chain_length, discard)
        self._held_sampler_state, self._drawn_by = after.state, evaluator
        samples = to_device(x)
        private.cache_samples(self, samples, before.state)
        return samples

    @property
    def local_samples(self) -> jax.Array:
        """This rank's samples of |ψ|^power, (chains, chain_length, n_sites). They are drawn if there are none yet."""
        if private.cached_samples(self) is None:
            draws_its_own_way = type(self).sample is not MCState.sample and self.power == 2
            self.sample() if draws_its_own_way else self.sample_locally()
        return cast(jax.Array, private.cached_samples(self))

    def drawn(self) -> Samples:
        """Return the `local_samples` in the form that `vmcsr.vmc` and `vmcsr.measure` take."""
        return Samples(np.asarray(self.local_samples), self.evaluator, self.chains, self.power)

    def local_values(self, op: AbstractOperator, chunk_size: int | None = None) -> jax.Array:
        """Return the local values of `op` at the `local_samples`, with at most `chunk_size` rows evaluated at once.

        The value at a sample must depend on no other sample. It is not collective.
        """
        samples = self.local_samples
        chunk_size = self.chunk_size if chunk_size is None else chunk_size
        if op.hilbert == self.hilbert and estimators.has_fast_estimator(self, op):
            evaluator = self.evaluator
            evaluator = evaluator.on(evaluator.device.within(chunk_size=chunk_size))
            return to_device(local_energies(as_operator(op), evaluator, np.asarray(samples)))
        view = copy.copy(self)
        view._is_one_ranks_view = True
        return nk.vqs.local_estimators(view, op, chunk_size).data

    # The samples of all ranks

    def sample(
        self,
        *,
        chain_length: int | None = None,
        n_samples: int | None = None,
        n_discard_per_chain: int | None = None,
    ) -> jax.Array:
        """Draw new samples, and return those of all ranks, (n_chains, chain_length, n_sites). All ranks must call it.

        `chain_length` or `n_samples`, and `n_discard_per_chain`, replace those of the state.
        """
        options = {"chain_length": chain_length, "n_samples": n_samples, "n_discard_per_chain": n_discard_per_chain}
        if not self._meets_other_ranks("sample()", "sample_locally()"):
            return self.sample_locally(**options)
        with self.comm.together():
            own = self.sample_locally(**options)
        self._gathered = own, estimators.all_chains(own, self.comm)
        return self._gathered[1]

    @property
    def samples(self) -> jax.Array:
        """The samples of all ranks, (n_chains, chain_length, n_sites). They are drawn if there are none yet.

        The first read after a draw is collective. On one rank alone it raises `InputError`.
        """
        if (
            self._gathered is not None
            and self._gathered[0] is private.cached_samples(self)
            and not self._is_one_ranks_view
        ):
            return self._gathered[1]
        if not self._meets_other_ranks("samples", "local_samples"):
            return self.local_samples
        with self.comm.together():
            own = self.local_samples
        self._gathered = own, estimators.all_chains(own, self.comm)
        return self._gathered[1]

    def local_estimators(self, op: AbstractObservable, *, chunk_size: int | None = None) -> LocalEstimators:
        """Return the local values of `op` at the `samples` of all ranks, which must all call it.

        At most `chunk_size` configurations are evaluated at once.
        """
        if not estimators.is_plain_operator(self, op, nk.vqs.local_estimators):
            return super().local_estimators(op, chunk_size=chunk_size)
        if not self._meets_other_ranks("local_estimators", "local_values"):
            return LocalEstimators(self.local_values(op, chunk_size))
        with self.comm.together():
            values = self.local_values(op, chunk_size)
        return LocalEstimators(estimators.all_chains(values, self.comm))

    def _meets_other_ranks(self, name: str, local_name: str) -> bool:
        """Prepare to hand out, by the method `name`, the samples of all ranks. Return whether there are other ranks."""
        if self._is_one_ranks_view:
            return False
        if self.power != 2:
            raise InputError(
                f"Code written for NetKet would take these samples of |ψ|^power for samples of |ψ|², so `{name}` "
                f"refuses them. Set the state's power to 2, or use `{local_name}`, which is for this rank."
            )
        if not self.comm.all_arrive(SECONDS_TO_MEET):
            raise InputError(
                f"`{name}` covers all ranks, but rank {self.comm.rank} has waited {SECONDS_TO_MEET:g} s for the others "
                f"to ask for it too. Ask on all ranks, in a callback rather than a logger, or use `{local_name}`, "
                "which is for this rank. If the others only come later, call state.comm.barrier() first."
            )
        return self.comm.size > 1

    # Estimates

    def _values_and_statistics(self, op: AbstractOperator) -> tuple[jax.Array, np.ndarray | float, Stats]:
        """Return this rank's local values and their weights, and the statistics over all ranks."""
        with self.comm.together():
            values, samples = self.local_values(op), self.drawn()
            logarithms = samples.log_weights()
        weights, by_chain, statistics = weighted_statistics(values, logarithms, self.comm)
        is_frozen = Movement.of(samples).is_frozen(complex(statistics.mean), float(statistics.variance))
        if is_frozen and not self._is_frozen:
            warn_of_frozen_chains(self.comm)
        self._is_frozen = is_frozen
        stats = estimators.as_stats(statistics, by_chain, self.comm)
        return values, 1.0 if weights is None else weights.astype(values.real.dtype), stats

    def expect(self, O: AbstractObservable) -> Stats:  # noqa: E741 (NetKet's name for the argument)
        """Estimate ⟨O⟩ from the samples of all ranks, which must all call it."""
        if not estimators.is_plain_operator(self, O, nk.vqs.expect, nk.vqs.local_estimators):
            return super().expect(O)
        return self._values_and_statistics(O)[2]

    def expect_and_forces(self, O: AbstractObservable, *, mutable: object = None) -> tuple[Stats, PyTree]:  # noqa: E741
        """Estimate ⟨O⟩ and its forces over all ranks, which must all call it. `mutable` is as in NetKet."""
        # Statistics that a model keeps of its batch must see the whole batch.
        is_stateless = (self.mutable if mutable is None else mutable) is False
        is_plain = estimators.is_plain_operator(self, O, nk.vqs.expect_and_forces, nk.vqs.local_estimators)
        if not (is_stateless and is_plain) or isinstance(O, nk.operator.Squared):
            return super().expect_and_forces(O, mutable=mutable)
        values, weights, statistics = self._values_and_statistics(O)
        samples = self.local_samples.reshape(values.size, -1)
        count = values.shape[1] * self.n_chains
        deviations = ((values - statistics.mean.astype(values.dtype)) * weights).ravel() / count
        model = private.apply_function(self), self.parameters, self.model_state
        return statistics, estimators.covariance(*model, samples, deviations, self.chunk_size, self.comm)

    def expect_and_grad(
        self,
        O: AbstractObservable,  # noqa: E741
        *,
        mutable: object = None,
        **options: Any,
    ) -> tuple[Stats, PyTree]:
        """Estimate ⟨O⟩ and its gradient over all ranks, which must all call it.

        `mutable` and the other `options` are as in NetKet.
        """
        covariance = options.get("use_covariance")
        if (
            set(options) <= {"use_covariance"}
            and estimators.is_plain_operator(self, O, nk.vqs.expect_and_grad)
            and not isinstance(O, nk.operator.Squared)
            and (O.is_hermitian if covariance is None else covariance)
        ):
            statistics, forces = self.expect_and_forces(O, mutable=mutable)
            return statistics, estimators.gradient_from(forces, self.parameters)
        return super().expect_and_grad(O, mutable=mutable, **options)
