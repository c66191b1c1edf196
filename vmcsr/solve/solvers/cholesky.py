"""The solver `cholesky`: form X†X + D in parameter space and factorise it."""

from functools import cached_property, partial
from itertools import pairwise
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.pytrees import PyTree
from vmcsr.qgt import moments, pair_sums
from vmcsr.qgt.stored import StoredJacobian
from vmcsr.solve.panels import Factor, factorise, panel_edges
from vmcsr.solve.solvers.base import DirectSolver
from vmcsr.solve.system import System


class Cholesky(DirectSolver):
    """The direct solver in parameter space, which factorises the (P, P) matrix X†X + D."""

    @cached_property
    def from_moments(self) -> bool:
        """The flag that X†X comes from the second moments of the layers' inputs and gradients, with no row formed."""
        # Moments round on the scale of the uncentred O, which only a shift of the whole diagonal hides.
        is_shifted = self.task.shift > 0 and not self.sizes.scaled
        return self.sizes.stored and is_shifted and moments.suits(self.sizes.plan.shapes)

    def factorise(self, system: System, precision: np.dtype) -> Factor:
        """Return the Cholesky factor of `system`, computed in the real dtype `precision`. All ranks must call it."""
        jacobian = cast(StoredJacobian, system.jacobian)  # Moments are taken only of a stored one.
        sums = moments.second_moments(jacobian, precision) if self.from_moments else None
        return _factorise(system, sums, precision)

    @staticmethod
    def apply(factor: Factor, system: System, r: jax.Array) -> jax.Array:
        """Return about (X†X + D)⁻¹ r for the vector `r`, (P,). The `factor` suffices, so `system` is not used."""
        return factor.solve(r)

    def bytes(self) -> float:
        """Estimate the bytes on a rank of the matrix, its factor, and the rows or moments that it is formed from."""
        sizes = self.sizes
        matrix = sizes.word * sizes.columns**2
        return 6.5 * matrix + 2 * sizes.jacobian_bytes if self.from_moments else 3 * matrix + sizes.row_chunk_bytes

    def flops(self) -> float:
        """Estimate the floating-point operations on a rank of forming X†X and of factorising it."""
        sizes, plan = self.sizes, self.sizes.plan
        terms = sizes.columns**2 * sizes.rows / 2
        if self.from_moments:
            # Products of inputs are real, which halves a complex multiplication.
            terms = sum(sizes.counts) * moments.multiplications(plan.shapes) * 4 / sizes.word
            if sizes.device.offers(pair_sums.KERNEL) and plan.reads_samples:
                terms *= sizes.device.rates.pair_sums
        return (8 if plan.layout.holomorphic else 2) * (terms + sizes.columns**3 / 6) / sizes.ranks

    def seconds(self) -> float:
        """Estimate the seconds of forming X†X, factorising it and refining the answer."""
        sizes = self.sizes
        # Either the rows are written out, or the moments are copied into the upper triangle too.
        copied = sizes.word * sizes.columns * (sizes.columns / 2 if self.from_moments else sizes.rows / sizes.ranks)
        refining = 4 * sizes.product_seconds(single=False)
        small_operations = 2e-3 if self.from_moments else 0.0
        return sizes.factorisation_seconds(sizes.columns, self.flops(), copied) + refining + small_operations


@partial(jax.jit, static_argnums=2)
def _factorise(system: System, sums: PyTree | None, precision: np.dtype) -> Factor:
    """Form X†X + D and factorise it: from the second moments `sums`, or with None from the rows of X."""
    jacobian = system.jacobian
    size = jacobian.plan.layout.size
    edges = panel_edges(size, jacobian.device)
    if sums is None:
        panels = jacobian.covariance(edges, precision)
    else:
        whole = moments.covariance_from(sums, cast(StoredJacobian, jacobian), precision)
        panels = [whole[start:, start:stop] for start, stop in pairwise(edges)]
    shares = dict(zip(edges, panels, strict=False))
    diagonal = jnp.broadcast_to(system.regulariser, size)
    if system.is_scaled:
        diagonal = jnp.where(diagonal > 0, diagonal, 1)  # the empty row of a parameter that ψ ignores
    return factorise(lambda start, _: shares[start], edges, diagonal, jacobian.comm)
