"""Estimates of each solver's seconds and bytes per rank.

They use shapes, ranks, counters and the device's fixed rates, never a clock or free memory.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import jax

from vmcsr.backend.device import Device
from vmcsr.qgt import pair_sums
from vmcsr.qgt.blocks import OuterBlock
from vmcsr.qgt.fused import can_fuse
from vmcsr.qgt.gram import stays_factored
from vmcsr.qgt.moments import has_pairs, multiplications
from vmcsr.qgt.structure.plan import Plan
from vmcsr.solve.panels import panel_edges

_REFINEMENTS = 3
_WOODBURY = 0.5e-3  # the small operations of `minsr`, per byte of an entry
_PAIRS = 2e-3  # the small operations of `cholesky` by pairs
_LARGEST_SKETCH = 384
_EIGENSOLVER = 120  # its time per rank³, in operations of a matrix product


@dataclass(frozen=True)
class Problem:
    """The sizes that costs depend on. `stored` is false for the method `matrix_free`."""

    plan: Plan
    counts: tuple[int, ...]
    stored: bool
    scaled: bool
    device: Device

    @cached_property
    def jacobian_bytes(self) -> int:
        return self.stored * max(self.counts) * self.plan.bytes_per_sample

    @cached_property
    def is_fused(self) -> bool:
        """Whether products in single precision come from the CPU kernel."""
        return self.stored and can_fuse(self.plan, max(self.counts), self.device)

    @cached_property
    def by_pairs(self) -> bool:
        """Whether `cholesky` gets X†X from pairs of factors, and forms no rows."""
        return self.stored and not self.scaled and has_pairs(self.plan.shapes)

    def bytes(self, solver: str) -> float:
        """The most that is held during a solve, the Jacobian included."""
        P, M, word = self._columns, self._rows, self._word
        chunk = 3 * word * P * self.plan.parts * min(max(self.counts), 2048)
        factors = sum(b.a.shape[1] * (b.a.shape[2] + b.g.shape[3]) for b in self._factored)
        # A factorisation needs its triangle about four times over, and so does a second try in double.
        extra = {
            "cg": 64 * word * P,
            "minsr": 2.2 * word * M**2 + self._held_rows + 2 * word * M * factors,
            "cholesky": 6.5 * word * P**2 + 2 * self.jacobian_bytes if self.by_pairs else 3 * word * P**2 + chunk,
            "pinv": 8 * word * P**2 + chunk,
        }
        return self.jacobian_bytes + extra[solver]

    def flops(self, solver: str, iterations: int) -> float:
        """The arithmetic of a solve on this rank, with so many iterations of CG or of refinement."""
        P, M, ranks = self._columns, self._rows, len(self.counts)
        fma = 8 if self.plan.layout.holomorphic else 2
        depth = sum(b.a.shape[1] ** 2 * (b.a.shape[2] + b.g.shape[3]) for b in self._factored)
        direct = {
            "cg": 0,
            "minsr": M * (M * depth / ranks + self._formed / self._word) / 2 + M**3 / 6 / ranks,
            "cholesky": (self._covariance_terms + P**3 / 6) / ranks,
        }
        return fma * direct[solver] + iterations * self._product_flops

    def direct_seconds(self, solver: str) -> float:
        """Of "minsr" or "cholesky"."""
        size = self._rows if solver == "minsr" else self._columns
        triangle = self._word * size**2 / 2
        rows = self._formed if solver == "minsr" else self._word * self._rows * self._columns / len(self.counts)
        by_pairs = solver == "cholesky" and self.by_pairs
        rows = triangle if by_pairs else rows  # the other half of the square, which pairs are dealt out to
        # Panels overlap the diagonal, which adds about a fifth.
        arithmetic = (
            1.2
            * self.flops(solver, 0)
            / self.device.rates.flops
            * (self.device.rates.complex_penalty if self._word == 8 else 1)
        )
        network = self._network(2 * triangle + rows * (solver == "minsr"), 2 * len(panel_edges(size)))
        refinement = (1 + _REFINEMENTS * (1 + (solver == "minsr"))) * self.product_seconds(rough=False)
        fixed = _WOODBURY * self._word * (solver == "minsr") + _PAIRS * by_pairs
        return arithmetic + self.device.rates.copying * (triangle + rows) + network + refinement + fixed

    def product_seconds(self, *, rough: bool) -> float:
        """Of X†X v with its collective; `rough` is for single precision."""
        precision = 1 if rough and self.stored else self.plan.layout.real_dtype.itemsize / 4
        seconds = precision * (self._product_flops / self.device.rates.flops + max(self.counts) * self._pass_seconds)
        seconds *= self.device.rates.fused_product if rough and self.is_fused else 1
        vectors = 20 * self.device.rates.streaming * self._word * self._columns
        return 30e-6 + seconds + vectors + self._network(precision * self._word * self._columns)

    def sketch_rank(self, budget: float) -> int:
        """The rank of a Nyström sketch that fits in what `budget` leaves."""
        room = (budget - self.bytes("cg")) / (16 * self._word * self._columns)
        return max(0, int(min(_LARGEST_SKETCH, self._columns / 2, self._rows / 2, room)))

    def sketch_seconds(self, rank: int) -> tuple[float, float]:
        """Of making a Nyström preconditioner, and of applying it once."""
        basis, rows = (
            self._word * rank * self._columns,
            self._word * self._rows * self._columns / len(self.counts),
        )
        flops = (rows * rank + 3 * basis * rank) * self._word / 4
        flops += _EIGENSOLVER * rank**3 * self._word / 4
        return flops / self.device.rates.flops + self.device.rates.copying * (rows + 10 * basis) + self._network(
            2 * basis, 2
        ), 2 * self.device.rates.streaming * basis

    @cached_property
    def _columns(self) -> int:
        return self.plan.layout.size

    @cached_property
    def _rows(self) -> int:
        return sum(self.counts) * self.plan.parts

    @cached_property
    def _word(self) -> int:
        """The bytes of an entry of X in single precision."""
        return 8 if self.plan.layout.holomorphic else 4

    @cached_property
    def _factored(self) -> list[OuterBlock]:
        """The blocks whose Gram matrix comes from their factors."""
        blocks = [] if self.scaled else self.plan.shapes
        return [block for block in blocks if isinstance(block, OuterBlock) and stays_factored(block)]

    @cached_property
    def _formed(self) -> float:
        """The bytes of the rows that this rank forms for the Gram matrix."""
        width = self._columns - sum(block.width for block in self._factored)
        return self._word * max(self.counts) * self.plan.parts * width

    @cached_property
    def _held_rows(self) -> float:
        """The Gram matrix forms the rows of one wide block at a time, and copies them about twice."""
        widest = max((b.width for b in self.plan.shapes if all(b is not kept for kept in self._factored)), default=0)
        return (3 if self.stored else 5) * self._word * max(self.counts) * self.plan.parts * widest

    @cached_property
    def _product_flops(self) -> float:
        if not self.stored:
            return self._word * max(self.counts) * self.plan.parts * self._columns
        per_sample = sum(
            _single_bytes(b.a) * _single_bytes(b.g) / (4 * b.g.shape[1] * b.g.shape[2])
            if isinstance(b, OuterBlock)
            else _single_bytes(b) * self._word / 4
            for b in self.plan.shapes
        )
        return max(self.counts) * per_sample

    @cached_property
    def _pass_seconds(self) -> float:
        """What a product spends on one sample beside its arithmetic."""
        if not self.stored:
            return self.device.rates.streaming * self.plan.model.program.bytes_per_sample
        return sum(
            self.device.rates.elementwise * _single_bytes(b.g)
            if isinstance(b, OuterBlock)
            else self.device.rates.streaming * _single_bytes(b)
            for b in self.plan.shapes
        )

    @cached_property
    def _covariance_terms(self) -> float:
        """The multiplications for X†X over all ranks. Pairs of inputs are real, which halves a complex product."""
        if self.by_pairs:
            share = (
                self.device.rates.pair_sums if self.device.offers(pair_sums.KERNEL) and self.plan.reads_samples else 1
            )
            return sum(self.counts) * multiplications(self.plan.shapes) * 4 / self._word * share
        return self._columns**2 * self._rows / 2

    def _network(self, n_bytes: float, collectives: int = 1) -> float:
        ranks = len(self.counts)
        return (ranks > 1) * (
            collectives * self.device.rates.latency * math.log2(ranks) + self.device.rates.network * n_bytes
        )


# The steps of a run ask about the same problem.
problem_of = lru_cache(maxsize=16)(Problem)


def _single_bytes(tree: object) -> int:
    return sum(leaf.size * (8 if leaf.dtype.kind == "c" else 4) for leaf in jax.tree.leaves(tree))
