"""The Markov chains of a run, divided among the ranks. A value of this kind never changes: a draw returns the next one.

Between draws, every rank holds the same random key, the `stream`. A draw derives its numbers from that key and from the
index of each chain among all ranks, so the samples are the same however the chains are divided.
"""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from vmcsr.errors import InputError
from vmcsr.parallel import Communicator, Ranks, announce, get_communicator
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.metropolis import Advance, Metropolis, Sweeps
from vmcsr.sampling.space import Domain
from vmcsr.schema import Count, checked
from vmcsr.storage.leaves import from_arrays, to_arrays

# The sweeps in which chains settle after the parameters have jumped, and those that they need from random starts.
SETTLING_SWEEPS, SWEEPS_FROM_RANDOM = 16, 256

SavedChains = dict[str, Any]  # the chains of all ranks, as a checkpoint holds them


class Chains(abc.ABC):
    """This rank's share of the chains. `MetropolisChains` are ours, and the plugin has those of NetKet's samplers."""

    comm: Communicator

    @property
    @abc.abstractmethod
    def total(self) -> int:
        """The number of chains over all ranks."""

    @property
    def mine(self) -> range:
        """The indices of this rank's chains among those of all ranks."""
        return self.comm.share(self.total)

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype:
        """The type of the configurations."""

    @property
    def is_direct(self) -> bool:
        """True if the samples are independent, so that there is nothing to discard."""
        return False

    @property
    @abc.abstractmethod
    def positions(self) -> np.ndarray | None:
        """Where this rank's chains are, (chains, n_sites), or None if they are no Metropolis chains."""

    @property
    @abc.abstractmethod
    def stream(self) -> jax.Array | None:
        """The random key of the next draw, or None if the sampler keeps its randomness in some other way."""

    @property
    @abc.abstractmethod
    def move_counts(self) -> tuple[int, int]:
        """The moves that this rank's chains have accepted in the last draw, and those that they have proposed."""

    @abc.abstractmethod
    def draw(self, evaluator: Evaluator, power: float, length: int, discard: int) -> tuple[np.ndarray, Self]:
        """Draw `length` samples of |ψ|^`power` from each chain, after `discard` sweeps. ψ is that of `evaluator`.

        The results are this rank's samples, (chains, length, n_sites), and the chains after them. It is not collective.
        """

    @abc.abstractmethod
    def moved_to(self, positions: np.ndarray) -> Self:
        """Return these chains at other `positions`."""

    @abc.abstractmethod
    def forked(self) -> Self:
        """Return these chains with a random stream that no draws from the present one reach."""

    @abc.abstractmethod
    def save(self) -> SavedChains:
        """Return the chains of all ranks for a checkpoint. All ranks must call it."""

    @abc.abstractmethod
    def restored(self, saved: Mapping[str, Any]) -> Self:
        """Return this rank's share of the chains that were `saved`, on whatever number of ranks."""


@dataclasses.dataclass(frozen=True, eq=False)
class MetropolisChains(Chains):
    """This rank's share of the Markov chains that sample ψ with vmcsr's own Metropolis moves.

    `MetropolisChains.start` makes the chains of a new run. An object of this class never changes: drawing samples
    returns a new one, in which the chains have moved on.

    Attributes:
        rule: the Metropolis rule, which has the move that a chain proposes and the number of proposals in a sweep.
        configurations: the present configuration of each chain on this rank, (chains, n_sites).
        key: the JAX random key of the next draw. It is the same on all ranks, and each chain derives its random numbers
            from this key and its own index, so the samples do not depend on how the chains are divided among the ranks.
        count: the number of chains over all ranks.
        requested: the number of chains that was asked for. `count` may be larger, since every rank needs a chain.
        comm: the communicator of the ranks that share the chains.
        last_counts: the numbers of moves that this rank's chains accepted and proposed in the last draw, in that order.
    """

    rule: Metropolis
    configurations: np.ndarray
    key: jax.Array
    count: int
    requested: int
    comm: Communicator
    last_counts: tuple[int, int] = (0, 0)

    @classmethod
    def start(cls, rule: Metropolis, space: Domain, n_chains: int = 128, seed: int = 0, comm: Ranks = None) -> Self:
        """Return `n_chains` chains of `rule` over all ranks of `comm`, at random places in `space` given by `seed`."""
        ranks = get_communicator(comm)
        count = at_least_one_for_each_rank(checked("n_chains", n_chains, Count), ranks)
        stream, for_places = _first_keys(sampler_key(seed))
        return cls(rule, space.random(for_places, count)[ranks.share(count)], stream, count, n_chains, ranks)

    @property
    def total(self) -> int:
        """The number of chains over all ranks."""
        return self.count

    @property
    def dtype(self) -> np.dtype:
        """The type of the configurations."""
        return self.configurations.dtype

    @property
    def positions(self) -> np.ndarray:
        """Where this rank's chains are, (chains, n_sites)."""
        return self.configurations

    @property
    def stream(self) -> jax.Array:
        """The random key of the next draw."""
        return self.key

    @property
    def move_counts(self) -> tuple[int, int]:
        """The moves that this rank's chains have accepted in the last draw, and those that they have proposed."""
        return self.last_counts

    def draw(self, evaluator: Evaluator, power: float, length: int, discard: int) -> tuple[np.ndarray, Self]:
        """Draw `length` samples of |ψ|^`power` from each chain, after `discard` sweeps. ψ is that of `evaluator`."""
        following, bits, _ = split_stream(self.key, self.mine.start)
        sweeps = Sweeps(np.asarray(self.mine), seeds_in(bits)[0], length, discard)
        moved = sweep_within_space(evaluator, self.rule._replace(power=float(power)), self.configurations, sweeps)
        counts = int(moved.accepted.sum()), moved.proposed * len(self.mine)
        after = dataclasses.replace(self, configurations=moved.configurations, key=following, last_counts=counts)
        return moved.samples, after

    def moved_to(self, positions: np.ndarray) -> Self:
        """Return these chains at other `positions`."""
        return dataclasses.replace(self, configurations=positions)

    def forked(self) -> Self:
        """Return these chains with a random stream that no draws from the present one reach."""
        return dataclasses.replace(self, key=side_stream(self.key))

    def save(self) -> SavedChains:
        """Return the chains of all ranks for a checkpoint. All ranks must call it."""
        return {
            "count": self.count,
            "requested": self.requested,
            "stream": to_arrays({"key": self.key}),
            "chains": {"σ": np.concatenate(self.comm.host_gather(self.configurations))},
            "ranks": [],
        }

    def restored(self, saved: Mapping[str, Any]) -> Self:
        """Return this rank's share of the chains that were `saved`, on whatever number of ranks."""
        chains = dataclasses.replace(self, key=from_arrays({"key": self.key}, saved["stream"], "sampler")["key"])
        if not saved["chains"]:
            return chains
        count = count_to_go_on_with(saved, self.count, self.requested)
        announce_refit(saved["count"], count)
        rows = rows_of_saved("σ", saved["chains"]["σ"], saved["count"], self.comm.share(count), self.configurations[0])
        return dataclasses.replace(chains, configurations=rows, count=count)


def sweep_within_space(evaluator: Evaluator, rule: Metropolis, start: np.ndarray, sweeps: Sweeps) -> Advance:
    """Let `evaluator` make the `sweeps` of `rule` from `start`, and refuse moves that leave the space of its ψ."""
    moved = evaluator.sweep(rule, start, sweeps)
    require_within(evaluator.space, moved.samples)
    return moved


def require_within(space: Domain, samples: np.ndarray) -> None:
    """Raise InputError unless all `samples` obey the constraints of `space`."""
    if not space.contains(samples).all():
        raise InputError(
            f"The sampler's moves leave the constrained sector of {space}. Use moves that keep the constraint, such "
            "as exchanges (NetKet's MetropolisExchange, or MetropolisFermionHop for fermions), or drop it."
        )


def at_least_one_for_each_rank(n_chains: int, comm: Communicator) -> int:
    """Return `n_chains`, raised with a notice to the number of ranks in `comm` if it is smaller."""
    if n_chains < comm.size:
        announce(f"Raised the number of chains from {n_chains} to {comm.size}, one for each rank.")
    return max(n_chains, comm.size)


def count_to_go_on_with(saved: Mapping[str, Any], count: int, requested: int) -> int:
    """Return `count`, or the number of the `saved` chains if more ranks had raised the same `requested` one further."""
    if saved["count"] <= count or saved["requested"] != requested:
        return count
    announce(f"Keeping all {saved['count']} chains of the checkpoint, which ran on more ranks.")
    return saved["count"]


def announce_refit(n_saved: int, count: int) -> None:
    """Say so if `n_saved` chains have to be made into another `count`."""
    if n_saved != count:
        announce(
            f"{n_saved} chains were saved and this state runs {count}: the saved ones are repeated or left "
            "out to fit, and every chain has its own random stream."
        )


def rows_of_saved(name: str, saved: np.ndarray, count: int, rows: range, like: np.ndarray) -> np.ndarray:
    """Return these `rows` of the array `name`, which was `saved` for `count` chains, each with the form of `like`.

    Rows beyond the saved ones repeat them.
    """
    if saved.size != like.size * count:
        raise InputError(f"The sampler or the system differs: {name} of the saved chains does not fit.")
    return saved.reshape(count, *like.shape)[np.asarray(rows) % count].astype(like.dtype)


def sampler_key(seed: int) -> jax.Array:
    """Return the key for the chains of a run with this `seed`. The key of the seed itself draws the parameters."""
    return jax.random.split(jax.random.key(seed))[1]


@jax.jit
def _first_keys(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the stream and the key of the first places. They are NetKet's, so a script gets a job's samples."""
    of_the_state = jax.random.split(jax.random.split(key)[1])[0]
    stream, for_places = jax.random.split(of_the_state)
    return stream, for_places


@jax.jit
def split_stream(key: jax.Array, first_chain: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the successor of `key`, random bits that all ranks share, and a key of the rank with `first_chain`."""
    following, shared, own = jax.random.split(key, 3)
    return following, jax.random.bits(shared, (4,), np.uint32), jax.random.fold_in(own, first_chain)


def seeds_in(bits: jax.Array) -> list[int]:
    """Return the seeds of 64 bits that the 32-bit words `bits` make up."""
    return np.asarray(bits).view(np.uint64).tolist()


def side_stream(key: jax.Array) -> jax.Array:
    """Return a key that no sequence of draws from `key` reaches."""
    return jax.random.fold_in(key, 0x5EED)


def use_all_key_functions() -> None:
    """Call the functions that derive random keys, so that JAX compiles them. They are the same for all jobs."""
    stream, _ = _first_keys(sampler_key(0))
    following, _, _ = split_stream(stream, 0)
    side_stream(following)
