"""The solver `minsr`: factorise in sample space, and apply Woodbury's identity.

    (X†X + D)⁻¹ = D⁻¹ − D⁻¹ X† (I + X D⁻¹ X†)⁻¹ X D⁻¹

For D = λ and b = X†e this is X†(XX† + λ)⁻¹ e. The identity magnifies rounding by ‖S‖ / λ, which that form does not.
So where e is known, the answer is first refined in sample space, with half the products for each refinement.
"""

from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError
from vmcsr.qgt.gram import Gram, from_all_ranks, group_width, own_rows, split_blocks
from vmcsr.qgt.packed_gram import packed_product, suits_packing
from vmcsr.qgt.stored import StoredJacobian
from vmcsr.solve.iteration import squared_norm
from vmcsr.solve.panels import Factor, factorise, panel_edges
from vmcsr.solve.solvers.base import DirectSolver
from vmcsr.solve.system import System
from vmcsr.solve.task import Task

# With so many columns for each row, the factorisation is under a tenth of the arithmetic.
_WIDE = 4
# The residual ρ in sample space leaves X†ρ in parameter space, which is about as large relative to its start.
_MARGIN = 0.3


class MinSR(DirectSolver):
    """The direct solver in sample space. It factorises XX† + λ if D is a number λ, and otherwise I + X D⁻¹ X†.

    Attributes:
        widths: The number of columns of each block of X whose rows are formed.
        layers: For each layer that stays factored, its positions, and its inputs and outputs together.
        packs: True if the rows that are formed are multiplied as 16-bit integers, in place of single precision.
    """

    def __init__(self, name: str, task: Task) -> None:
        super().__init__(name, task)
        factored, formed = split_blocks(self.sizes.plan.shapes, weighted=self.sizes.scaled)
        self.widths = [block.width for block in formed.values()]
        self.layers = [(block.a.shape[1], block.a.shape[2] + block.g.shape[3]) for block in factored.values()]
        sizes = self.sizes
        self.packs = sizes.stored and suits_packing(sizes.plan, sizes.counts, sizes.device, weighted=sizes.scaled)

    def check(self) -> None:
        """Raise `InputError` if D is 0, which Woodbury's identity cannot take, or if the memory does not suffice."""
        if not self.task.is_regularised:
            raise InputError("solver='minsr' needs diag_shift or diag_scale above 0. Set one, or use 'pinv' or 'cg'.")
        super().check()

    def factorise(self, system: System, precision: np.dtype) -> Factor:
        """Return the Cholesky factor of the matrix of `system` in sample space. All ranks must call it.

        Where the rows' products are most of the work, only they are done in a lower `precision`. Woodbury's identity
        magnifies the rounding of the factor by ‖S‖ / λ, but that of the rows far less.
        """
        is_wide = sum(self.widths) >= _WIDE * self.sizes.rows
        of_rows = None
        if self.packs and precision == np.float32:
            of_rows = packed_product(cast(StoredJacobian, system.jacobian), _column_weights(system))
        return _factorise(system, of_rows, jnp.result_type(float) if is_wide else precision, precision)

    @staticmethod
    def apply(factor: Factor, system: System, r: jax.Array) -> jax.Array:
        """Return about (X†X + D)⁻¹ r for the vector `r`, (P,), by Woodbury's identity with the `factor` of `system`.

        All ranks must call it.
        """
        jacobian = system.jacobian
        inverse = system.inverse_regulariser()
        projected = jacobian.times(inverse * r if system.is_scaled else r)
        y = factor.solve(from_all_ranks(jacobian, jacobian.comm.gather(projected)))
        return inverse * (r - jacobian.comm.sum(jacobian.adjoint_times(own_rows(jacobian, y))))

    def first_guess(self, factor: Factor, system: System, b: jax.Array, most: int) -> tuple[jax.Array | None, int]:
        """Solve `system` for `b` by refining in sample space with `factor`, at `most` so many times.

        Return x, (P,), and the number of refinements, or None and 0 if the task does not know e or no refinement is
        allowed. All ranks must call it.
        """
        if self.task.force is None or not most:
            return None, 0
        e, F = self.task.force
        x, y, rho = _before_refining(system, e, b, F)
        norms = [squared_norm(np.asarray(rho)) ** 0.5]  # ρ has been gathered, so all ranks decide alike.
        while len(norms) <= most:
            better, y, rho = _refine(factor, system, e, x, y, rho)
            norms.append(squared_norm(np.asarray(rho)) ** 0.5)
            x = better if norms[-1] < norms[-2] else x
            if not _MARGIN * self.refining_tol * norms[0] < norms[-1] < 0.3 * norms[-2]:
                break
        return x, len(norms) - 1

    def bytes(self) -> float:
        """Estimate the bytes on a rank of the matrix in sample space, and of the rows and factors that form it."""
        sizes = self.sizes
        # The rows of one wide block are formed at a time, and copied about twice.
        joined = 0 if sizes.device.is_cpu else min(sum(self.widths), group_width(sizes.own_rows, sizes.device))
        rows = (3 if sizes.stored else 5) * sizes.own_rows * max([joined, *self.widths])
        factors = 2 * sizes.rows * sum(positions * width for positions, width in self.layers)
        # A factorisation needs its triangle about four times over, and so does a second try in double precision.
        return sizes.word * (2.2 * sizes.rows**2 + rows + factors)

    def flops(self) -> float:
        """Estimate the floating-point operations on a rank of forming XX† and of factorising it."""
        sizes = self.sizes
        depth = sum(positions**2 * width for positions, width in self.layers)
        gram = sizes.rows * (sizes.rows * depth / sizes.ranks + sizes.own_rows * sum(self.widths)) / 2
        return (8 if sizes.plan.layout.holomorphic else 2) * (gram + sizes.rows**3 / 6 / sizes.ranks)

    def seconds(self) -> float:
        """Estimate the seconds of forming XX†, factorising it and refining the answer."""
        sizes = self.sizes
        rows = sizes.word * sizes.own_rows * sum(self.widths)
        refining = 7 * sizes.product_seconds(single=False)
        small_operations = 0.5e-3 * sizes.word
        return sizes.factorisation_seconds(sizes.rows, self.flops(), rows, sent=rows) + refining + small_operations


def _column_weights(system: System) -> jax.Array | None:
    return system.inverse_regulariser() if system.is_scaled else None


@partial(jax.jit, static_argnums=(2, 3))
def _factorise(system: System, of_rows: jax.Array | None, precision: np.dtype, row_precision: np.dtype) -> Factor:
    jacobian = system.jacobian
    edges = panel_edges(sum(jacobian.counts) * jacobian.plan.parts, jacobian.device)
    gram = Gram(jacobian, _column_weights(system), precision, row_precision, edges, of_rows)
    diagonal = jnp.full(gram.size, 1.0 if system.is_scaled else system.regulariser)
    return factorise(gram.panel, edges, diagonal, jacobian.comm)


def _residual(system: System, e: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """Return the residual ρ in sample space, over the rows of all ranks, for which b − (X†X + D) x = X†ρ."""
    jacobian = system.jacobian
    rho = e - jacobian.times(x) - (y if system.is_scaled else system.regulariser * y)
    return from_all_ranks(jacobian, jacobian.comm.gather(rho))


@jax.jit
def _before_refining(system: System, e: jax.Array, b: jax.Array, F: jax.Array) -> tuple[jax.Array, ...]:
    """Return the x, y and ρ from which `_refine` starts."""
    x = system.inverse_regulariser() * (b - F)
    y = jnp.zeros_like(e)
    jacobian = system.jacobian
    rho = jax.lax.cond(jnp.any(x), lambda: e - jacobian.times(x), lambda: e)  # Without momentum, x is 0.
    return x, y, from_all_ranks(jacobian, jacobian.comm.gather(rho))


@jax.jit
def _refine(
    factor: Factor, system: System, e: jax.Array, x: jax.Array, y: jax.Array, rho: jax.Array
) -> tuple[jax.Array, ...]:
    """Return x, y and ρ after one more refinement. `e` and `y` are this rank's rows, (n, c).

    x stays D⁻¹(b − F) + X†y, with D⁻¹ before X† too if D is not a number.
    """
    jacobian = system.jacobian
    change = own_rows(jacobian, factor.solve(rho))
    x += (system.inverse_regulariser() if system.is_scaled else 1) * jacobian.comm.sum(jacobian.adjoint_times(change))
    return x, y + change, _residual(system, e, x, y + change)
