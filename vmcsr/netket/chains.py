"""This rank's share of the Markov chains of a NetKet sampler."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np

from vmcsr.errors import InputError
from vmcsr.netket import fast
from vmcsr.netket.leaves import from_arrays, to_arrays
from vmcsr.netket.sector import in_sector
from vmcsr.netket.streams import split_stream, stream_of, with_stream
from vmcsr.parallel import Communicator
from vmcsr.qgt.kernels import to_device


@dataclasses.dataclass(frozen=True)
class Chains:
    """Deals out the chains of `sampler`, which describes those of all ranks.

    Metropolis chains are divided. Any other sampler, such as a direct one, runs whole on every rank.
    A `state` below is NetKet's sampler state for this rank's chains; none is changed in place.
    """

    sampler: Any
    comm: Communicator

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
            state = self.with_chains(state, _chain_fields(whole, self.sampler), self.total)
        return state if stream is None else with_stream(state, stream)

    def with_chains(self, state: Any, fields: Mapping[str, Any], count: int, first: int = 0) -> Any:
        """Take this rank's rows from `fields`, which describe `count` chains from index `first` on.

        A chain that is not among them starts as a copy of one that is; its own stream soon parts them.
        """
        rows = (np.asarray(self.mine) - first) % count
        state = copy.copy(state)
        for name, own in _chain_fields(state, self.local_sampler).items():
            if name not in fields:
                continue
            saved = np.asarray(fields[name])
            if saved.size * len(rows) != own.size * count:
                raise InputError(f"The sampler or the system differs: {name} of the saved chains does not fit.")
            value = saved.reshape(count, -1)[rows].reshape(own.shape).astype(own.dtype)
            vars(state)[name] = jnp.asarray(value) if isinstance(own, jax.Array) else value
        return state

    def draw(self, state: Any, model: Any, variables: Any, length: int, discard: int) -> tuple[Any, Any]:
        """Samples, (this rank's chains, length, n_sites), and the state after them. Not collective."""
        stream = stream_of(state)
        if stream is None:
            return self._draw_with_netket(state, model, variables, length, discard)
        following, bits, own = split_stream(stream, self.mine.start)
        if fast.can_sample(self.sampler):
            samples, state = self._draw_fast(state, model, variables, length, discard, np.asarray(bits))
        else:
            samples, state = self._draw_with_netket(with_stream(state, own), model, variables, length, discard)
        moves = {name: getattr(state, name, None) for name in ("n_steps_proc", "n_accepted_proc")}
        state = with_stream(state, following)
        vars(state).update({name: count for name, count in moves.items() if count is not None})
        return samples, state

    def _draw_fast(
        self, state: Any, model: Any, variables: Any, length: int, discard: int, bits: np.ndarray
    ) -> tuple[Any, Any]:
        seed, restart_seed = (int(word) for word in bits.view(np.uint64))
        indices = np.asarray(self.mine)
        if self.sampler.reset_chains:
            start = fast.initial_configurations(self.sampler, indices, restart_seed)
        else:
            start = np.asarray(state.σ)
        moved = fast.advance_chains(
            self.sampler, model, variables, start, indices, seed, 0, chain_length=length, n_discard=discard
        )
        accepted = moved.accepted.astype(state.n_accepted_proc.dtype)
        proposed = np.asarray(moved.proposed * len(indices), state.n_steps_proc.dtype)
        fields = {"σ": moved.configurations, "n_accepted_proc": accepted, "n_steps_proc": proposed}
        samples, fields = to_device((moved.samples, fields))
        return samples, _replace(state, **fields)

    def _draw_with_netket(self, state: Any, model: Any, variables: Any, length: int, discard: int) -> tuple[Any, Any]:
        sampler = self.local_sampler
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
        fields = _chain_fields(state, self.local_sampler) if self.divisible else {}
        parts = self.comm.host_gather((to_arrays(fields), to_arrays(self._rank_part(state))))
        return {
            "count": self.total,
            "stream": to_arrays({"key": stream_of(state)}),
            "chains": {name: np.concatenate([part[name] for part, _ in parts]) for name in fields},
            "ranks": [rest for _, rest in parts],
        }

    def restore(self, state: Any, saved: Mapping[str, Any]) -> Any:
        """This rank's state from what `save` gave, on any number of ranks."""
        same_shares = len(saved["ranks"]) == self.comm.size and saved["count"] == self.total
        if same_shares and saved["ranks"][self.comm.rank]:
            rest = from_arrays(self._rank_part(state), saved["ranks"][self.comm.rank], "sampler")
            state = _replace(state, rule_state=rest) if self.divisible else rest
        if self.divisible:
            state = self.with_chains(state, saved["chains"], saved["count"])
        stream = from_arrays({"key": stream_of(state)}, saved["stream"], "sampler")["key"]
        return state if stream is None else with_stream(state, stream)

    def _rank_part(self, state: Any) -> Any:
        """What a state carries from draw to draw that cannot be dealt out chain by chain."""
        if self.divisible:
            return state.rule_state
        return None if self.sampler.is_exact and stream_of(state) is not None else state


def _chain_fields(state: Any, sampler: Any) -> dict[str, Any]:
    """The arrays of a Metropolis state that have a row per chain, or per replica of a chain."""
    return {
        name: value
        for name, value in vars(state).items()
        if name not in ("rng", "rule_state")
        and isinstance(value, jax.Array | np.ndarray)
        and value.shape[:1] in ((sampler.n_chains,), (sampler.n_batches,))
    }


def _replace(state: Any, **fields: Any) -> Any:
    state = copy.copy(state)
    vars(state).update(fields)
    return state
