"""The walkers, and how one generation leads to the next.

There are two populations, of which the second is smaller and serves only to show the bias of the first. Each keeps its
size: after a generation, its walkers are resampled in proportion to their weights (Calandra Buonaura and Sorella,
Phys. Rev. B 57, 11446 (1998)). Every rank holds all walkers, and moves its share of them. A walker's random numbers
follow from its index, so the walk does not depend on how it is divided.
"""

import dataclasses
from typing import Self

import numpy as np

from vmcsr.measure.gfmc.forward import Forward
from vmcsr.measure.gfmc.hops import Guide
from vmcsr.measure.gfmc.jastrow import Jastrow
from vmcsr.measure.gfmc.pilot import SMALL_SHARE, Costs, Design, Pilot
from vmcsr.parallel import Communicator
from vmcsr.storage.checkpoints import Checkpoint


@dataclasses.dataclass
class Walkers:
    """The state of a walk, which is the same on all ranks.

    Attributes:
        pilot: the guide.
        design: the size of the walk.
        seed: the key of all its random numbers, below 2⁶³.
        x: where the walkers are, (walkers of both populations, n_sites). Those of the main population come first.
        forward: their past, and the samples that it has given.
        growths: for each generation so far, the logarithm of the mean weight of each population. The weights are
            relative to a walker whose local energy is always the pilot's.
        evaluations: the local energies that have been computed so far.
        is_fixed: whether any walker has met a move that the fixed-node Hamiltonian changes.
    """

    pilot: Pilot
    design: Design
    seed: int
    x: np.ndarray
    forward: Forward
    growths: list[list[float]] = dataclasses.field(default_factory=list)
    evaluations: int = 0
    is_fixed: bool = False

    @classmethod
    def start(cls, pilot: Pilot, design: Design, samples: np.ndarray, seed: int) -> Self:
        """Return walkers for this `pilot`, `design` and `seed`, which start at some of the `samples` of ψ."""
        count = design.walkers + design.walkers // SMALL_SHARE
        order = np.random.default_rng(seed).permutation(len(samples))
        x = samples[np.resize(order, count)]
        return cls(pilot, design, seed, x, Forward.start(x[: design.walkers], design.lag))

    @property
    def generation(self) -> int:
        """The number of generations that are over."""
        return len(self.growths)

    def advance(self, guide: Guide, comm: Communicator) -> None:
        """Walk for one generation under `guide`, and resample. All ranks of `comm` must call it."""
        mine = np.asarray(comm.share(len(self.x)))
        arguments = self.x[mine], self.seed + self.generation, mine, self.design.interval, self.pilot.energy
        parts = comm.gather_or_raise(lambda: (None, guide.walk(*arguments)))[1]
        places, log_weights, evaluations, is_fixed = zip(*parts, strict=True)
        self.evaluations += sum(evaluations)
        self.is_fixed |= any(is_fixed)

        # Rank 0 decides, since unlike processors could round the exponentials differently.
        decision = self._resampled(np.concatenate(log_weights)) if comm.rank == 0 else None
        parents, growths = comm.host_broadcast(decision)
        self.x = np.concatenate(places)[parents]
        self.growths.append(growths)
        self.forward.inherit(parents[: self.design.walkers])
        if self.generation % self.design.sweep == 0:
            self.forward.note(self.x[: self.design.walkers])

    def _resampled(self, log_weights: np.ndarray) -> tuple[np.ndarray, list[float]]:
        """Return the parent of each new walker, and the logarithm of the mean weight of each population."""
        random = np.random.default_rng([self.seed, self.generation])
        parents, growths = [], []
        for members in np.split(np.arange(len(log_weights)), [self.design.walkers]):
            largest = log_weights[members].max()
            running = np.cumsum(np.exp(log_weights[members] - largest))
            # Evenly spaced marks on the running weight give each walker nearly its exact share of the children.
            marks = (np.arange(len(members)) + random.random()) * running[-1] / len(members)
            parents.append(members[np.searchsorted(running[:-1], marks, "right")])
            growths.append(float(largest + np.log(running[-1] / len(members))))
        return np.concatenate(parents), growths

    def to_checkpoint(self) -> Checkpoint:
        """Return the whole state as the content of a checkpoint."""
        jastrow = self.pilot.jastrow and self.pilot.jastrow._asdict()
        return {
            "pilot": self.pilot._asdict() | {"jastrow": jastrow, "costs": self.pilot.costs._asdict()},
            "design": self.design._asdict(),
            "seed": self.seed,
            "x": self.x,
            "forward": self.forward.to_checkpoint(),
            "growths": np.reshape(self.growths, (-1, 2)),
            "evaluations": self.evaluations,
            "is_fixed": self.is_fixed,
        }

    @classmethod
    def from_checkpoint(cls, content: Checkpoint) -> Self:
        """Return the state that `to_checkpoint` has turned into this `content`."""
        jastrow = content["pilot"]["jastrow"]
        if jastrow is not None:
            jastrow = Jastrow(**{name: np.array(array) for name, array in jastrow.items()})
        return cls(
            Pilot(**content["pilot"] | {"jastrow": jastrow, "costs": Costs(**content["pilot"]["costs"])}),
            Design(**content["design"]),
            content["seed"],
            content["x"],
            Forward.from_checkpoint(content["forward"]),
            content["growths"].tolist(),
            content["evaluations"],
            content["is_fixed"],
        )
