"""What `auto` chooses: estimates of each solver's seconds and bytes per rank.

They use shapes, ranks and counters only, never a clock or free memory, so that all ranks agree and a resumed
run repeats itself. The rates are those of two AVX-512 cores; only their ratios matter.
"""

from dataclasses import dataclass

import numpy as np

from vmcsr.qgt.blocks import OuterBlock
from vmcsr.qgt.gram import stays_factored
from vmcsr.qgt.plan import Plan
from vmcsr.solve.panels import panel_edges

DEFAULT_MEMORY_GB = 4.0

_LARGE_FLOPS = 170e9  # float32, large matrix products
_THIN_FLOPS = 70e9  # float64, products with one layer's kernel
_MEMORY_RATE = 15e9  # bytes a second
_NETWORK_RATE = 2e9
_LATENCY = 50e-6  # of a collective, per doubling of the ranks
_REFINEMENTS = 4


@dataclass(frozen=True)
class Estimate:
    seconds: float
    bytes: float


@dataclass(frozen=True)
class Problem:
    """The sizes that costs depend on. `stored` is false for the method `matrix_free`."""

    plan: Plan
    counts: tuple[int, ...]
    stored: bool
    scaled: bool

    @property
    def jacobian_bytes(self) -> int:
        return self.stored * max(self.counts) * self.plan.bytes_per_sample

    def estimates(self, shift: float, cg_iterations: int) -> dict[str, Estimate]:
        """Per solver. `cg_iterations` is what CG last took, or 0 if it has not run."""
        plan, ranks, n = self.plan, len(self.counts), max(self.counts)
        P, M = plan.layout.size, sum(self.counts) * plan.parts
        complex_ = 2 if plan.layout.holomorphic else 1
        word, fma = 4 * complex_, 2 * complex_**2  # bytes of a single-precision entry; flops of a product
        product = self._product_seconds() + self._network(2 * word * P)
        if not cg_iterations:
            # Trained spin models take about 350 iterations at a shift of 1e-3.
            cg_iterations = min(int(350 * (1e-3 / max(shift, 1e-9)) ** 0.4), 3 * min(M, P))

        def factorisation(size: int) -> Estimate:
            triangle = word * size**2 / 2
            seconds = (
                fma * size**3 / 5 / _LARGE_FLOPS / ranks + (6 + 2 * _REFINEMENTS) * triangle / _MEMORY_RATE
            )
            network = self._network(2 * triangle, 2 * len(panel_edges(size)))
            # Room for the factor, its workspace, and a second try in double precision.
            return Estimate(seconds + network, 4 * triangle)

        kept = [block for block in plan.shapes if stays_factored(block) and not self.scaled]
        factors = sum(b.a.shape[1] * (b.a.shape[2] + b.g.shape[3]) for b in kept if isinstance(b, OuterBlock))
        work = sum(
            b.a.shape[1] ** 2 * (b.a.shape[2] + b.g.shape[3] + 64) for b in kept if isinstance(b, OuterBlock)
        )
        formed = word * n * plan.parts * (P - sum(block.width for block in kept))
        gram = fma * 0.55 * M * (M * work / ranks + formed / word) / _LARGE_FLOPS + 6 * formed / _MEMORY_RATE
        gram += self._network(formed + word * M * factors)
        rows = word * n * plan.parts * P
        covariance = fma * 0.55 * P * rows / word / _LARGE_FLOPS + 8 * rows / _MEMORY_RATE
        chunk = rows * min(1, 2048 / n)
        in_samples, in_parameters = factorisation(M), factorisation(P)
        return {
            "cg": Estimate(cg_iterations * product, 16 * word * P),
            "minsr": Estimate(
                gram + in_samples.seconds + 2 * _REFINEMENTS * product,
                in_samples.bytes + (2 if self.stored else 4) * formed + 2 * word * M * factors,
            ),
            "cholesky": Estimate(
                covariance + in_parameters.seconds + _REFINEMENTS * product,
                1.5 * in_parameters.bytes + 3 * chunk,
            ),
            "pinv": Estimate(2 * covariance + 30 * fma * P**3 / _LARGE_FLOPS, 8 * word * P**2 + 3 * chunk),
        }

    def _product_seconds(self) -> float:
        """Of X†X v on this rank."""
        plan, n = self.plan, max(self.counts)
        if not self.stored:
            traffic = 2 * plan.model.program.bytes_per_sample
            return 20e-6 + n * (4 * plan.parts * plan.layout.size / _THIN_FLOPS + traffic / _MEMORY_RATE)
        flops = sum(
            4 * b.a.shape[1] * b.width * b.a.dtype.itemsize * b.g.dtype.itemsize / 64
            for b in plan.shapes
            if isinstance(b, OuterBlock)
        )
        return 20e-6 + n * (flops / _THIN_FLOPS + 2 * plan.bytes_per_sample / _MEMORY_RATE)

    def _network(self, n_bytes: float, collectives: int = 1) -> float:
        ranks = len(self.counts)
        return (ranks > 1) * (collectives * _LATENCY * float(np.log2(ranks)) + n_bytes / _NETWORK_RATE)


def choose_solver(problem: Problem, shift: float, cg_iterations: int, budget: float) -> str:
    """The fastest solver that fits in `budget` bytes. CG needs next to none, and works without a shift."""
    if shift == 0 and not problem.scaled:
        return "cg"
    estimates = problem.estimates(shift, cg_iterations)
    # The direct solvers form rows, which someone who holds none has no room for or has chosen against.
    direct = ("minsr", "cholesky") if problem.stored else ()
    fitting = [name for name in direct if problem.jacobian_bytes + estimates[name].bytes <= budget]
    return min(["cg", *fitting], key=lambda name: estimates[name].seconds)
