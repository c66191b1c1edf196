"""NetKet's `MCState`, with its chains divided among MPI ranks."""

import copy
import operator as operators
import secrets
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Annotated, Any, Literal

import jax
import netket as nk
import numpy as np
from msgspec import Meta

from vmcsr.backend.arithmetic import to_device
from vmcsr.backend.compilation import keep_compiled_code
from vmcsr.errors import InputError
from vmcsr.netket import adapters
from vmcsr.netket.devices import device_of, harmless_error, require_one_device
from vmcsr.netket.insides import private, readers
from vmcsr.netket.insides.streams import side_stream, stream_of, with_stream
from vmcsr.netket.state import estimators, reweighting
from vmcsr.netket.state.chains import Chains, PerRank
from vmcsr.netket.state.movement import Movement
from vmcsr.parallel import announce, get_communicator
from vmcsr.parallel.leaves import is_key
from vmcsr.qgt.unique import Unique
from vmcsr.schema import Positive, checked

_Stock = nk.vqs.MCState
_NO_WEIGHTS = (
    "Code written for NetKet would take these samples of |ψ|^power for samples of |ψ|². Set the state's power to 2."
)


class MCState(private.BaseState):
    """A Monte Carlo variational state whose estimates cover the chains of all ranks.

    It takes the arguments of `netket.vqs.MCState`, and:

    Args:
        unique: evaluate repeated samples once: "auto" (where it pays), True or False.
        power: sample from |ψ|^power and reweight. Below 2, it reaches more of where ψ is small.
        precision: with "auto", Metropolis moves and the local energies of an optimisation step take ψ in single
            precision where its measured error is far below their noise. "full" keeps the model's own throughout.
        memory_gb: working memory per rank for local energies and for the solve.
        comm: an mpi4py communicator. None means all ranks of the launcher, or a serial run.

    In a script, `samples` and `local_estimators` are this rank's; code written for NetKet is given those of
    all ranks. Constructing the state and every estimate are collective: all ranks must make the same calls.
    """

    # Whether NetKet's code is to take this rank's samples for all there are.
    _alone = False
    _power: float = 2
    # The packages that were running when the state was built.
    _builders: frozenset[str] = frozenset()
    # The variables of the last draw.
    _drawn_with: Any = None

    def __init__(
        self,
        sampler: Any,
        model: Any = None,
        *,
        seed: Any = None,
        sampler_seed: Any = None,
        unique: Unique = "auto",
        power: float = 2,
        precision: str = "auto",
        memory_gb: float | None = None,
        comm: Any = None,
        **arguments: Any,
    ) -> None:
        require_one_device()
        self.comm = get_communicator(comm)
        keep_compiled_code(prune=self.comm.rank == 0)
        self.unique, self.memory_gb = (
            checked("unique", unique, Unique),
            checked("memory_gb", memory_gb, Positive | None),
        )
        self.precision = checked("precision", precision, Literal["auto", "full"])
        self._movement = Movement()
        self._builders = frozenset(map(readers.package_of, readers.callers()))
        seed = self._key(seed)
        if sampler_seed is None:
            sampler_seed = jax.random.split(seed)[1]
        # Streams are told apart by the index of the chain, so rank 0's sampler seed serves all ranks.
        bits = self.comm.host_broadcast(np.asarray(jax.random.key_data(self._key(sampler_seed))))
        self._sampler_key = jax.random.wrap_key_data(bits)
        super().__init__(sampler, model, seed=seed, sampler_seed=self._sampler_key, **arguments)
        self.power = power
        self.require_same_on_all_ranks()

    @property
    def power(self) -> float:
        """The samples follow |ψ|^power. Estimates are of |ψ|² all the same."""
        return self._power

    @power.setter
    def power(self, power: float) -> None:
        power = checked("power", power, Annotated[float, Meta(gt=0, le=4)])
        if power != 2 and not (self.chains.divisible and self.sampler.machine_pow == 2):
            raise InputError("power needs a Metropolis sampler whose own machine_pow is left at 2.")
        self._power = power
        self.reset()

    def require_same_on_all_ranks(self) -> None:
        """Raise `InputError` everywhere if the ranks do not describe the same state."""
        if self.comm.size > 1:
            self.comm.require_same("the parameters", self.variables)
            self.comm.require_same("the numbers of chains and samples", (self.n_chains, self.n_samples, self.power))

    def _key(self, seed: Any) -> jax.Array:
        if seed is None:
            seed = self.comm.host_broadcast(secrets.randbits(31))
        if isinstance(seed, jax.Array):
            return seed if is_key(seed) else jax.random.wrap_key_data(seed)
        return nk.jax.PRNGKey(operators.index(seed))

    def init(self, seed: Any = None, dtype: Any = None) -> None:
        super().init(self._key(seed), dtype)

    def init_parameters(self, init_fun: Any = None, *, seed: Any = None) -> None:
        super().init_parameters(init_fun, seed=self._key(seed))

    @property
    def chains(self) -> Chains:
        return Chains(self.sampler, self.comm)

    @property
    def n_chains(self) -> int:
        """The number of chains over all ranks."""
        return self.chains.total

    @property
    def sampler(self) -> Any:
        """The sampler, which describes the chains of all ranks."""
        return _Stock.sampler.fget(self)

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        size = self.comm.size
        if isinstance(getattr(sampler, "n_chains", None), PerRank):
            sampler = sampler.replace(n_chains=sampler.n_chains * size)
        self.requested_chains = getattr(sampler, "n_chains", None)
        if isinstance(sampler, nk.sampler.MetropolisSampler) and sampler.n_chains < size:
            announce(f"Raised the number of chains from {sampler.n_chains} to {size}, one for each rank.")
            sampler = sampler.replace(n_chains=size)
        _Stock.sampler.fset(self, sampler)
        self.sampler_state = self.chains.share_of(
            self.sampler_state, private.linen_model(self), self.variables, self._sampler_key
        )

    @property
    def sampler_state(self) -> Any:
        """NetKet's sampler state for this rank's chains."""
        # `log_prob` costs a pass through the model, and no step needs it: NetKet's samplers compute their own.
        # So it is filled in when others look.
        if readers.package_of(next(readers.callers())) not in ("vmcsr", "netket"):
            variables = self.variables if self._drawn_with is None else self._drawn_with
            self._held_sampler_state = self._weighted_chains().with_log_prob(
                self._held_sampler_state, private.linen_model(self), variables, device_of(self)
            )
        return self._held_sampler_state

    @sampler_state.setter
    def sampler_state(self, sampler_state: Any) -> None:
        self._held_sampler_state, self._drawn_with = sampler_state, None

    def _weighted_chains(self) -> Chains:
        """The chains as they are drawn, from |ψ|^power."""
        sampler = self.sampler if self.power == 2 else self.sampler.replace(machine_pow=self.power)
        return Chains(sampler, self.comm, may_round=harmless_error(self))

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
        return self.chain_length * len(self.chains.mine)

    @n_samples_per_rank.setter
    def n_samples_per_rank(self, n_samples: int) -> None:
        self.n_samples = n_samples * self.comm.size

    def _length_for(self, n_samples: int) -> int:
        checked("n_samples", n_samples, Positive)
        length = int(-(-n_samples // self.n_chains))
        if length * self.n_chains != n_samples:
            announce(
                f"Rounded n_samples up from {n_samples} to {length * self.n_chains}, "
                f"a multiple of the {self.n_chains} chains."
            )
        return length

    def sample(
        self,
        *,
        chain_length: int | None = None,
        n_samples: int | None = None,
        n_discard_per_chain: int | None = None,
    ) -> jax.Array:
        """Draw this rank's samples, (chains, chain_length, n_sites). `n_samples` is over all ranks."""
        return self._for_reader(readers.callers(), lambda: self._draw(chain_length, n_samples, n_discard_per_chain))

    def _for_reader(self, stack: Iterator[FrameType], own_samples: Callable[[], jax.Array]) -> jax.Array:
        if not self._reader_needs_all(stack):
            return own_samples()
        with self.comm.together():
            samples = own_samples()
        return estimators.all_chains(samples, self.comm)

    def _draw(self, chain_length: int | None, n_samples: int | None, discard: int | None) -> jax.Array:
        if chain_length is not None and n_samples is not None:
            raise InputError("Give chain_length or n_samples, not both.")
        if chain_length is None:
            chain_length = self.chain_length if n_samples is None else self._length_for(n_samples)
        discard = self.n_discard_per_chain if discard is None else discard
        before, variables = self.sampler_state, self.variables
        samples, self.sampler_state = self._weighted_chains().draw(
            before, private.linen_model(self), variables, chain_length, discard
        )
        self._drawn_with = variables
        private.cache_samples(self, samples, before)
        return samples

    @property
    def samples(self) -> jax.Array:
        """This rank's samples, drawn if there are none yet."""
        return self._for_reader(readers.callers(), self._own_samples)

    def _own_samples(self) -> jax.Array:
        if private.cached_samples(self) is None:
            self.sample()
        return private.cached_samples(self)

    def local_estimators(self, op: Any, *, chunk_size: int | None = None) -> Any:
        """The local values of `op` on this rank's chains."""
        needs_all = self._reader_needs_all(readers.callers())
        if not estimators.is_plain_operator(self, op, nk.vqs.local_estimators):
            whole = super().local_estimators(op, chunk_size=chunk_size)
            return whole if needs_all or self._alone or self.comm.size == 1 else estimators.share_of(whole, self.comm)
        if needs_all:
            with self.comm.together():
                values = self._local_estimators(op, chunk_size)
            return nk.stats.LocalEstimators(estimators.all_chains(values.data, self.comm))
        values = self._local_estimators(op, chunk_size)
        if self.comm.size == 1 and self.power == 2:
            return values
        return estimators.LocalEstimators(values.data, self.comm, reweighting.log_weights(self))

    def _reader_needs_all(self, stack: Iterator[FrameType]) -> bool:
        """Whether the code in `stack` must be handed the samples of the other ranks too.

        That makes whatever was written for NetKet right, if not fast. Samples that need weights cannot be
        made right for it, and are refused.
        """
        if self._alone or (self.comm.size == 1 and self.power == 2) or readers.knows_ranks(stack, self._builders):
            return False
        if self.power != 2:
            raise InputError(_NO_WEIGHTS)
        readers.require_all_ranks()
        return True

    def _local_estimators(self, op: Any, chunk_size: int | None) -> Any:
        """Of an operator whose local value at a sample depends on no other sample."""
        samples = self.samples
        chunk_size = self.chunk_size if chunk_size is None else chunk_size
        if op.hilbert == self.hilbert and estimators.has_fast_estimator(self, op):
            device = device_of(self).within(chunk_size=chunk_size)
            values = adapters.local_energies(
                op, private.linen_model(self), self.variables, samples, device, self.unique
            )
            return nk.stats.LocalEstimators(to_device(values))
        view = copy.copy(self)
        view._alone = True
        return nk.vqs.local_estimators(view, op, chunk_size)

    def _values_and_statistics(self, op: Any) -> tuple[jax.Array, Any, nk.stats.Stats]:
        """This rank's local values and their weights, and the statistics over all ranks."""
        with self.comm.together():
            values, logarithms = self._local_estimators(op, None).data, reweighting.log_weights(self)
        weights, statistics = estimators.weighted_statistics(values, logarithms, self.comm)
        self._movement.check(self, statistics, self.comm)
        return values, 1 if weights is None else weights.astype(values.real.dtype), statistics

    def expect(self, O: Any) -> Any:  # noqa: E741 (NetKet's name for the argument)
        if not estimators.is_plain_operator(self, O, nk.vqs.expect, nk.vqs.local_estimators):
            return super().expect(O)
        return self._values_and_statistics(O)[2]

    def expect_and_forces(self, O: Any, *, mutable: Any = None) -> tuple[Any, Any]:  # noqa: E741
        # Statistics that a model keeps of its batch must see the whole batch.
        stateless = (self.mutable if mutable is None else mutable) is False
        plain = estimators.is_plain_operator(self, O, nk.vqs.expect_and_forces, nk.vqs.local_estimators)
        if not (stateless and plain) or isinstance(O, nk.operator.Squared):
            return super().expect_and_forces(O, mutable=mutable)
        values, weights, statistics = self._values_and_statistics(O)
        samples, count = self.samples.reshape(values.size, -1), values.shape[1] * self.n_chains
        deviations = ((values - statistics.mean.astype(values.dtype)) * weights).ravel() / count
        model = private.apply_function(self), self.parameters, self.model_state
        return statistics, estimators.covariance(*model, samples, deviations, self.chunk_size, self.comm)

    def expect_and_grad(self, O: Any, *, mutable: Any = None, **options: Any) -> tuple[Any, Any]:  # noqa: E741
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

    def fork(self, n_samples: int | None = None) -> "MCState":
        """A copy whose chains go on from here with a random stream of their own, to measure with."""
        forked = copy.copy(self)
        forked.reset()
        stream = stream_of(self.sampler_state)
        if stream is None:
            forked.sampler = self.sampler
        else:
            forked._held_sampler_state = with_stream(self.sampler_state, side_stream(stream))
        if n_samples is not None:
            forked.n_samples = n_samples
        return forked
