"""This rank's share of the Markov chains of a NetKet sampler."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
from netket.sampler import MetropolisSampler, Sampler, SamplerState

from vmcsr.backend.arithmetic import to_device
from vmcsr.errors import InputError
from vmcsr.netket.adapters.own_rules import with_fast_passes
from vmcsr.netket.adapters.samplers import initial_configurations, rule_of
from vmcsr.netket.insides import private
from vmcsr.netket.insides.streams import stream_of, with_stream
from vmcsr.parallel import Communicator
from vmcsr.pytrees import PyTree, Variables
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.metropolis import Metropolis, Sweeps
from vmcsr.storage.leaves import from_arrays, to_arrays
from vmcsr.vmc import chains as shared
from vmcsr.vmc.chains import Chains, SavedChains

# The `log_prob` of chains that the fast path has moved. It follows ratios of ψ and never needs ψ itself.
_NOT_EVALUATED = np.inf


@dataclasses.dataclass(frozen=True, eq=False)
class NetKetChains(Chains):
    """The chains of one of NetKet's samplers, divided among the ranks.

    Metropolis chains are divided. Any other sampler, such as a direct one, runs whole on every rank.

    Attributes:
        sampler: describes the chains of all ranks.
        state: NetKet's sampler state for this rank's chains. It is never changed in place.
        model: the module that NetKet's own samplers are given.
        comm: the ranks.
        requested: the number of chains that was asked for, which is smaller if there are more ranks than that.
    """

    sampler: Sampler
    state: SamplerState
    model: nn.Module
    comm: Communicator
    requested: int | None = None

    @property
    def are_divided(self) -> bool:
        """True for Metropolis chains."""
        return isinstance(self.sampler, MetropolisSampler)

    @property
    def total(self) -> int:
        """The number of chains over all ranks."""
        return count_chains(self.sampler, self.comm)

    @property
    def dtype(self) -> np.dtype:
        """The type of the configurations."""
        return jax.dtypes.canonicalize_dtype(self.sampler.dtype)

    @property
    def is_direct(self) -> bool:
        """True if the samples are independent."""
        return self.sampler.is_exact

    @property
    def positions(self) -> np.ndarray | None:
        """Where this rank's chains are, (chains, n_sites), or None if they are no Metropolis chains."""
        return np.asarray(self.state.σ) if self.are_divided else None

    @property
    def stream(self) -> jax.Array | None:
        """The random key of the next draw, or None for a custom sampler that has none."""
        return stream_of(self.state)

    @property
    def move_counts(self) -> tuple[int, int]:
        """The moves that this rank's chains have accepted in the last draw, and those that they have proposed."""
        accepted, proposed = private.move_counts(self.state) or (0, 0)
        return int(np.sum(np.asarray(accepted))), int(np.sum(np.asarray(proposed)))

    @property
    def _local_sampler(self) -> Sampler:
        return self.sampler.replace(n_chains=len(self.mine)) if self.are_divided else self.sampler

    def divided(self, variables: Variables, fallback_key: jax.Array) -> Self:
        """Return this rank's share, if `state` is still the first one of all chains, and the same on all ranks.

        `variables` are the model's. A sampler state without a key of its own is seeded from `fallback_key`.
        """
        if self.comm.size == 1:
            return self
        stream = self.stream
        key = jax.random.fold_in(fallback_key if stream is None else stream, self.mine.start)
        own = replace(self, state=self._local_sampler.init_state(self.model, variables, seed=key))
        if self.are_divided:
            own = own.with_rows(private.chain_fields(self.state, self.sampler), self.total)
        return own if stream is None else replace(own, state=with_stream(own.state, stream))

    def with_rows(self, fields: Mapping[str, Any], count: int, first: int = 0) -> Self:
        """Return these chains with this rank's rows of the `fields`, which describe `count` chains from `first` on."""
        if fields:
            shared.announce_refit(count, self.total)
        rows = range(self.mine.start - first, self.mine.stop - first)
        taken = {}
        for name, own in private.chain_fields(self.state, self._local_sampler).items():
            if name in fields:
                one_chain = np.asarray(own).reshape(len(rows), -1)[0]
                value = shared.rows_of_saved(name, np.asarray(fields[name]), count, rows, one_chain).reshape(own.shape)
                taken[name] = jnp.asarray(value) if isinstance(own, jax.Array) else value
        if "σ" in fields and "log_prob" not in fields and hasattr(self.state, "log_prob"):
            taken["log_prob"] = jnp.full_like(self.state.log_prob, _NOT_EVALUATED)
        return replace(self, state=private.with_fields(self.state, **taken))

    def draw(self, evaluator: Evaluator, power: float, length: int, discard: int) -> tuple[np.ndarray, Self]:
        """Draw `length` samples of |ψ|^`power` from each chain, after `discard` sweeps. ψ is that of `evaluator`.

        With a `power` of 2, the sampler's own `machine_pow` holds.
        """
        if min(length, discard) < 0:
            raise InputError(f"chain_length and n_discard must not be negative, but they are {length} and {discard}.")
        weighted = self if power == 2 else replace(self, sampler=self.sampler.replace(machine_pow=power))
        stream, rule = self.stream, rule_of(weighted.sampler)
        if stream is None:
            samples, state = weighted._draw_by_netket(self.state, evaluator, length, discard)
            return samples, replace(self, state=state)
        following, bits, own = shared.split_stream(stream, self.mine.start)
        if rule is None:
            samples, state = weighted._draw_by_netket(with_stream(self.state, own), evaluator, length, discard)
        else:
            samples, state = self._draw_by_rule(rule, evaluator, length, discard, shared.seeds_in(bits))
        counts, state = private.move_counts(state), with_stream(state, following)
        return samples, replace(self, state=state if counts is None else private.with_move_counts(state, *counts))

    def _draw_by_rule(
        self, rule: Metropolis, evaluator: Evaluator, length: int, discard: int, seeds: list[int]
    ) -> tuple[np.ndarray, SamplerState]:
        sampler, state, indices = self.sampler, self.state, np.asarray(self.mine)
        start = initial_configurations(sampler, indices, seeds[1]) if sampler.reset_chains else np.asarray(state.σ)
        evaluator.space.check_configurations(start)
        if start.shape[:-1] != indices.shape:
            raise InputError(f"{len(indices)} chains need one configuration each, not an array of shape {start.shape}.")
        evaluator = evaluator.on(replace(evaluator.device, chunk_size=sampler.chunk_size))
        sweeps = Sweeps(indices, seeds[0], length, discard)
        moved = shared.sweep_within_space(evaluator, rule, start.astype(self.dtype, copy=False), sweeps)
        accepted, proposed = map(np.asarray, private.move_counts(state) or ())
        counts = moved.accepted.astype(accepted.dtype), np.asarray(moved.proposed * len(indices), proposed.dtype)
        fields = {"σ": moved.configurations, "log_prob": np.full(len(indices), _NOT_EVALUATED, state.log_prob.dtype)}
        fields, counts = to_device((fields, counts))
        return moved.samples, private.with_move_counts(private.with_fields(state, **fields), *counts)

    def _draw_by_netket(
        self, state: SamplerState, evaluator: Evaluator, length: int, discard: int
    ) -> tuple[np.ndarray, SamplerState]:
        if self.are_divided:
            evaluator.expect_rows(np.asarray(state.σ))
        fast = with_fast_passes(self._local_sampler, self.model, evaluator)
        sampler, model, variables = fast or (self._local_sampler, self.model, evaluator.variables)
        # A model that ends in `squeeze()` drops the axis of a lone chain.
        is_lone = not fast and self.are_divided and sampler.n_batches == 1
        if is_lone and _apply.eval_shape(model, variables, state.σ).shape == ():
            model = nk.jax.HashablePartial(_one_per_row, model)
        state = sampler.reset(model, variables, state)
        if discard:
            _, state = sampler.sample(model, variables, state=state, chain_length=discard)
        samples, state = sampler.sample(model, variables, state=state, chain_length=length)
        shared.require_within(evaluator.space, np.asarray(samples))
        return np.asarray(samples), state

    @property
    def lacks_log_prob(self) -> bool:
        """True if the fast path has moved the chains last, which leaves their `log_prob` out."""
        return self.are_divided and _NOT_EVALUATED in np.asarray(getattr(self.state, "log_prob", ()))

    def with_log_prob(self, evaluator: Evaluator, power: float) -> Self:
        """Return these chains with the `log_prob` of |ψ|^`power`, for the ψ of `evaluator`."""
        evaluator = evaluator.on(evaluator.device.within(chunk_size=self.sampler.chunk_size))
        log_sizes = evaluator.log_psi(np.asarray(self.state.σ)).real
        log_prob = jnp.asarray(
            (self.sampler.machine_pow if power == 2 else power) * log_sizes, self.state.log_prob.dtype
        )
        return replace(self, state=private.with_fields(self.state, log_prob=log_prob))

    def moved_to(self, positions: np.ndarray) -> Self:
        """Return these chains at other `positions`."""
        return replace(self, state=private.with_fields(self.state, σ=jnp.asarray(positions)))

    def forked(self) -> Self:
        """Return these chains with a random stream that no draws from the present one reach."""
        stream = self.stream
        return self if stream is None else replace(self, state=with_stream(self.state, shared.side_stream(stream)))

    def save(self) -> SavedChains:
        """Return the chains of all ranks for a checkpoint. All ranks must call it."""
        fields = private.chain_fields(self.state, self._local_sampler) if self.are_divided else {}
        parts = self.comm.host_gather((to_arrays(fields), to_arrays(self._rank_part())))
        return {
            "count": self.total,
            "requested": self.requested or self.total,
            "stream": to_arrays({"key": self.stream}),
            "chains": {name: np.concatenate([part[name] for part, _ in parts]) for name in fields},
            "ranks": [own for _, own in parts],
        }

    def restored(self, saved: Mapping[str, Any]) -> Self:
        """Return this rank's share of the chains that were `saved`, on whatever number of ranks."""
        chains = self
        if self.are_divided and saved["chains"]:
            chains = self._resized(shared.count_to_go_on_with(saved, self.total, self.requested or self.total))
        has_same_shares = len(saved["ranks"]) == self.comm.size and saved["count"] == chains.total
        if has_same_shares and saved["ranks"][self.comm.rank]:
            own = from_arrays(chains._rank_part(), saved["ranks"][self.comm.rank], "sampler")
            state = private.with_fields(chains.state, rule_state=own) if self.are_divided else own
            chains = replace(chains, state=state)
        if self.are_divided:
            chains = chains.with_rows(saved["chains"], saved["count"])
        stream = from_arrays({"key": chains.stream}, saved["stream"], "sampler")["key"]
        return chains if stream is None else replace(chains, state=with_stream(chains.state, stream))

    def _resized(self, count: int) -> Self:
        """Return `count` chains over all ranks, which repeat these. Saved ones are about to take their place."""
        if count == self.total:
            return self
        resized = replace(self, sampler=self.sampler.replace(n_chains=count))
        fields = private.chain_fields(self.state, self._local_sampler)
        for name, own in fields.items():
            rows = len(own) // len(self.mine) * len(resized.mine)
            repeated = np.resize(np.asarray(own), (rows, *own.shape[1:]))
            fields[name] = jnp.asarray(repeated) if isinstance(own, jax.Array) else repeated
        return replace(resized, state=private.with_fields(self.state, **fields))

    def _rank_part(self) -> PyTree:
        """Return what the state carries from draw to draw that cannot be divided chain by chain."""
        if self.are_divided:
            return self.state.rule_state
        return None if self.is_direct and self.stream is not None else self.state


def count_chains(sampler: Sampler, comm: Communicator) -> int:
    """Return the number of chains that `sampler` runs over all ranks of `comm`."""
    return sampler.n_chains * (1 if isinstance(sampler, MetropolisSampler) else comm.size)


def for_all_ranks(sampler: Sampler, comm: Communicator) -> Sampler:
    """Return `sampler` with at least one chain for each rank of `comm`."""
    if not isinstance(sampler, MetropolisSampler) or sampler.n_chains >= comm.size:
        return sampler
    return sampler.replace(n_chains=shared.at_least_one_for_each_rank(sampler.n_chains, comm))


def start_chains(
    sampler: Sampler, model: nn.Module, variables: Variables, seed: int, comm: Communicator
) -> NetKetChains:
    """Return the first chains of `sampler` for `model` at `variables`, on the ranks of `comm`.

    They are those that an `MCState` with this `seed` has.
    """
    key, whole = shared.sampler_key(seed), for_all_ranks(sampler, comm)
    state = whole.init_state(model, variables, seed=jax.random.split(key)[1])
    return NetKetChains(whole, state, model, comm, sampler.n_chains).divided(variables, key)


class PerRank(int):
    """A sampler's `n_chains` that was given as `n_chains_per_rank`. `insides/patches.py` marks it so."""


def _one_per_row(model: nn.Module, variables: Variables, x: jax.Array) -> jax.Array:
    return jnp.asarray(model.apply(variables, x)).reshape(x.shape[:-1])


@functools.partial(jax.jit, static_argnums=0)
def _apply(model: nn.Module, variables: Variables, x: jax.Array) -> jax.Array:
    return jnp.asarray(model.apply(variables, x))
