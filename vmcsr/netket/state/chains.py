"""This rank's share of the Markov chains of a NetKet sampler."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcsr.backend.arithmetic import to_device
from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.netket import adapters
from vmcsr.netket.adapters.models import amplitude_of
from vmcsr.netket.adapters.spaces import in_sector
from vmcsr.netket.insides import private
from vmcsr.netket.insides.streams import split_stream, stream_of, with_stream
from vmcsr.parallel import Communicator, announce
from vmcsr.sampling.local_energy import log_amplitudes
from vmcsr.storage.leaves import from_arrays, to_arrays

# The `log_prob` of chains that the fast path has moved. It follows ratios of ψ and never needs ψ itself.
_NOT_EVALUATED = np.inf


@dataclasses.dataclass(frozen=True)
class Chains:
    """Divides among the ranks the chains of `sampler`, which describes them all.

    Metropolis chains are divided. Any other sampler, such as a direct one, runs whole on every rank.
    A `state` below is NetKet's sampler state for this rank's chains; none is changed in place.
    """

    sampler: Any
    comm: Communicator
    may_round: float = 0.0  # the relative error that single precision may add to ψ in judging a move

    @property
    def divisible(self) -> bool:
        return isinstance(self.sampler, nk.sampler.MetropolisSampler)

    @property
    def total(self) -> int:
        return self.sampler.n_chains * (1 if self.divisible else self.comm.size)

    @property
    def mine(self) -> range:
        """The global indices of this rank's chains."""
        return self.comm.share(self.total)

    @property
    def local_sampler(self) -> Any:
        return self.sampler.replace(n_chains=len(self.mine)) if self.divisible else self.sampler

    def share_of(self, whole: Any, model: Any, variables: Any, fallback_key: jax.Array) -> Any:
        """This rank's state, cut from `whole`: the initial state of `sampler`, the same on all ranks."""
        if self.comm.size == 1:
            return whole
        stream = stream_of(whole)
        key = jax.random.fold_in(fallback_key if stream is None else stream, self.mine.start)
        state = self.local_sampler.init_state(model, variables, seed=key)
        if self.divisible:
            state = self.with_chains(state, private.chain_fields(whole, self.sampler), self.total)
        return state if stream is None else with_stream(state, stream)

    def with_chains(self, state: Any, fields: Mapping[str, Any], count: int, first: int = 0) -> Any:
        """Take this rank's rows from `fields`, which describe `count` chains from index `first` on."""
        if fields and count != self.total:
            announce(
                f"{count} chains were saved and this state runs {self.total}: the saved ones are repeated or left "
                "out to fit, and every chain has its own random stream."
            )
        rows = (np.asarray(self.mine) - first) % count
        taken = {}
        for name, own in private.chain_fields(state, self.local_sampler).items():
            if name not in fields:
                continue
            saved = np.asarray(fields[name])
            if saved.size * len(rows) != own.size * count:
                raise InputError(f"The sampler or the system differs: {name} of the saved chains does not fit.")
            value = saved.reshape(count, -1)[rows].reshape(own.shape).astype(own.dtype)
            taken[name] = jnp.asarray(value) if isinstance(own, jax.Array) else value
        return private.with_fields(state, **taken)

    def draw(self, state: Any, model: Any, variables: Any, length: int, discard: int) -> tuple[Any, Any]:
        """Samples, (this rank's chains, length, n_sites), and the state after them. Not collective."""
        stream = stream_of(state)
        if stream is None:
            return self._draw_with_netket(state, model, variables, length, discard)
        following, bits, own = split_stream(stream, self.mine.start)
        if adapters.can_sample(self.sampler):
            samples, state = self._draw_fast(state, model, variables, length, discard, np.asarray(bits))
        else:
            samples, state = self._draw_with_netket(with_stream(state, own), model, variables, length, discard)
        counts, state = private.move_counts(state), with_stream(state, following)
        return samples, state if counts is None else private.with_move_counts(state, *counts)

    def with_log_prob(self, state: Any, model: Any, variables: Any, device: Device) -> Any:
        """`state`, with the `log_prob` that a draw on the fast path leaves out. Not collective."""
        if not self.divisible or _NOT_EVALUATED not in np.asarray(getattr(state, "log_prob", ())):
            return state
        x, device = np.asarray(state.σ), device.within(chunk_size=self.sampler.chunk_size)
        log_psi = log_amplitudes(amplitude_of(model, self.sampler.hilbert), variables, x, device)
        log_prob = jnp.asarray(self.sampler.machine_pow * log_psi.real, state.log_prob.dtype)
        return private.with_fields(state, log_prob=log_prob)

    def _draw_fast(
        self, state: Any, model: Any, variables: Any, length: int, discard: int, bits: np.ndarray
    ) -> tuple[Any, Any]:
        seed, restart_seed = (int(word) for word in bits.view(np.uint64))
        indices = np.asarray(self.mine)
        if self.sampler.reset_chains:
            start = adapters.initial_configurations(self.sampler, indices, restart_seed)
        else:
            start = np.asarray(state.σ)
        moved = adapters.advance_chains(
            self.sampler,
            model,
            variables,
            start,
            indices,
            seed,
            0,
            chain_length=length,
            n_discard=discard,
            may_round=self.may_round,
        )
        before: Any = private.move_counts(state)
        counts = moved.accepted.astype(before[0].dtype), np.asarray(moved.proposed * len(indices), before[1].dtype)
        fields = {"σ": moved.configurations, "log_prob": np.full(len(indices), _NOT_EVALUATED, state.log_prob.dtype)}
        samples, fields, counts = to_device((moved.samples, fields, counts))
        return samples, private.with_move_counts(private.with_fields(state, **fields), *counts)

    def _draw_with_netket(self, state: Any, model: Any, variables: Any, length: int, discard: int) -> tuple[Any, Any]:
        sampler = self.local_sampler
        # A model that ends in `squeeze()` drops the axis of a lone chain.
        if self.divisible and sampler.n_batches == 1 and _apply.eval_shape(model, variables, state.σ).shape == ():
            model = nk.jax.HashablePartial(_one_per_row, model)
        state = sampler.reset(model, variables, state)
        if discard:
            _, state = sampler.sample(model, variables, state=state, chain_length=discard)
        samples, state = sampler.sample(model, variables, state=state, chain_length=length)
        if not in_sector(sampler.hilbert, samples):
            raise InputError(
                f"The sampler's moves leave the constrained sector of {sampler.hilbert}. Use moves that keep "
                "the constraint, such as MetropolisExchange or MetropolisFermionHop."
            )
        return samples, state

    def save(self, state: Any) -> dict[str, Any]:
        """The chains of all ranks, as arrays. Collective."""
        fields = private.chain_fields(state, self.local_sampler) if self.divisible else {}
        parts = self.comm.host_gather((to_arrays(fields), to_arrays(self._rank_part(state))))
        return {
            "count": self.total,
            "stream": to_arrays({"key": stream_of(state)}),
            "chains": {name: np.concatenate([part[name] for part, _ in parts]) for name in fields},
            "ranks": [own for _, own in parts],
        }

    def restore(self, state: Any, saved: Mapping[str, Any]) -> Any:
        """This rank's state from what `save` gave, on any number of ranks."""
        same_shares = len(saved["ranks"]) == self.comm.size and saved["count"] == self.total
        if same_shares and saved["ranks"][self.comm.rank]:
            own = from_arrays(self._rank_part(state), saved["ranks"][self.comm.rank], "sampler")
            state = private.with_fields(state, rule_state=own) if self.divisible else own
        if self.divisible:
            state = self.with_chains(state, saved["chains"], saved["count"])
        stream = from_arrays({"key": stream_of(state)}, saved["stream"], "sampler")["key"]
        return state if stream is None else with_stream(state, stream)

    def _rank_part(self, state: Any) -> Any:
        """What a state carries from draw to draw that cannot be divided chain by chain."""
        if self.divisible:
            return state.rule_state
        return None if self.sampler.is_exact and stream_of(state) is not None else state


class PerRank(int):
    """A sampler's `n_chains` that was given as `n_chains_per_rank`. `insides/patches.py` marks it so."""


def _one_per_row(model: Any, variables: Any, x: jax.Array) -> jax.Array:
    return model.apply(variables, x).reshape(x.shape[:-1])


@functools.partial(jax.jit, static_argnums=0)
def _apply(model: Any, variables: Any, x: jax.Array) -> jax.Array:
    return model.apply(variables, x)
