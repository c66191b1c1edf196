"""The sizes from which each solver estimates its seconds and bytes, and the costs that solvers share.

Estimates use shapes, ranks, counters and the device's fixed rates, never a clock or free memory.
"""

import math
from functools import lru_cache

import jax

from vmcsr.backend.device import Device
from vmcsr.qgt.blocks import OuterBlock
from vmcsr.qgt.fused import can_fuse
from vmcsr.qgt.matrix_free import runs_in_single
from vmcsr.qgt.structure.plan import Plan
from vmcsr.solve.panels import panel_edges
from vmcsr.solve.system import System

EIGENSOLVER = 120  # its time for a matrix of size n, in n³ operations of a matrix product


class Sizes:
    """The sizes of one solve. All seconds, bytes and operations are those of the rank with the most samples.

    Attributes:
        plan: The way in which the model's Jacobian is split into blocks.
        counts: The number of samples on each rank.
        method: The way in which X is held: "matrix_free", "dense" or "factored".
        scaled: True if D is a vector, and not one number.
        device: What the ranks compute on, with its rates and its memory budget.
        ranks: The number of ranks.
        columns: The number P of columns of X.
        rows: The number of rows of X over all ranks.
        own_rows: The number of rows of X on the rank with the most samples.
        word: The bytes of an entry of X in single precision.
        stored: True if X is held in memory, as rows or as factors. The method `matrix_free` may keep factors too.
        has_single_copy: True if products with X can be made in single precision.
        jacobian_bytes: The bytes that X takes on a rank.
        is_fused: True if products come from the CPU kernel.
        row_chunk_bytes: The working memory for the rows that are formed at once.
        product_flops: The floating-point operations of one product X†X v on a rank.
    """

    def __init__(self, plan: Plan, counts: tuple[int, ...], method: str, scaled: bool, device: Device) -> None:
        self.plan = plan
        self.counts = counts
        self.method = method
        self.scaled = scaled
        self.device = device
        self.ranks = len(counts)
        self.columns = plan.layout.size
        self.rows = sum(counts) * plan.parts
        self.own_rows = max(counts) * plan.parts
        self.word = 8 if plan.layout.holomorphic else 4
        self.stored = method != "matrix_free" or bool(plan.layers)
        self.has_single_copy = self.stored or runs_in_single(plan)
        self.jacobian_bytes = max(counts) * plan.bytes_per_sample if self.stored else 0
        self.is_fused = self.stored and can_fuse(plan, max(counts), device)
        # The rows that `Jacobian.covariance` forms at once, with their copies.
        self.row_chunk_bytes = 3 * self.word * self.columns * plan.parts * min(max(counts), 2048)
        # Of one product X†X v: its arithmetic, and the time that it spends on moving data.
        self.product_flops, self._moving_seconds = (max(counts) * cost for cost in self._product_per_sample())

    def product_seconds(self, *, single: bool) -> float:
        """Estimate the seconds of one product X†X v with its collective.

        With `single` the product is in single precision, and otherwise in the precision of the parameters.
        """
        rates = self.device.rates
        precision = 1 if single else self.plan.layout.real_dtype.itemsize / 4
        seconds = precision * (self.product_flops / rates.flops + self._moving_seconds)
        if self.is_fused:
            seconds *= rates.fused_product
        vector = self.word * self.columns
        return rates.iteration + seconds + 20 * rates.streaming * vector + self.network_seconds(precision * vector)

    def factorisation_seconds(self, size: int, flops: float, copied: float, sent: float = 0) -> float:
        """Estimate the seconds of `panels.factorise`, together with those of forming its matrix.

        Args:
            size: The number of rows of the matrix.
            flops: All the floating-point operations of a rank.
            copied: The bytes that are copied to form the matrix.
            sent: The bytes that are sent to other ranks to form the matrix.
        """
        rates = self.device.rates
        triangle = self.word * size**2 / 2
        # Panels overlap the diagonal, which adds about a fifth.
        arithmetic = 1.2 * flops / rates.flops * (rates.complex_penalty if self.plan.layout.holomorphic else 1)
        network = self.network_seconds(2 * triangle + sent, 2 * len(panel_edges(size, self.device)))
        return arithmetic + rates.copying * (triangle + copied) + rates.pivot * size + network

    def network_seconds(self, n_bytes: float, collectives: int = 1) -> float:
        """Estimate the seconds of so many `collectives`, which carry `n_bytes` in all. One rank alone needs none."""
        rates = self.device.rates
        return collectives * rates.latency * math.log2(self.ranks) + rates.network * n_bytes if self.ranks > 1 else 0

    def _product_per_sample(self) -> tuple[float, float]:
        """Return one sample's part in a product X†X v: its operations, and its seconds of moving data."""
        plan, rates = self.plan, self.device.rates
        if not self.stored:
            return self.word * plan.parts * self.columns, rates.streaming * plan.model.program.bytes_per_sample
        flops = seconds = 0.0
        for block in plan.shapes:
            if isinstance(block, OuterBlock):
                flops += _single_bytes(block.a) * _single_bytes(block.g) / (4 * block.g.shape[1] * block.g.shape[2])
                seconds += rates.elementwise * _single_bytes(block.g)
            else:
                flops += _single_bytes(block) * self.word / 4
                seconds += rates.streaming * _single_bytes(block)
        return flops, seconds


# The steps of a run ask about the same sizes.
_kept_sizes = lru_cache(maxsize=16)(Sizes)


def sizes_of(system: System, method: str) -> Sizes:
    """Return the sizes of a solve of `system`, whose Jacobian is held by `method`."""
    return _kept_sizes(system.jacobian.plan, system.jacobian.counts, method, system.is_scaled, system.jacobian.device)


def _single_bytes(tree: object) -> int:
    """Return the bytes that the arrays of `tree` would take in single precision."""
    return sum(leaf.size * (8 if leaf.dtype.kind == "c" else 4) for leaf in jax.tree.leaves(tree))
