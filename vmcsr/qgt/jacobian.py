"""What solvers see of the centred Jacobian X = √p (O − ⟨O⟩), however it is held.

O = ∂ log ψ / ∂θ has a column for each parameter, p are the weights of the samples, and S = X†X.
"""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import DTypeLike

from vmcsr.backend.arithmetic import matmul, real_matmul, to_precision
from vmcsr.backend.device import Device
from vmcsr.parallel import Communicator
from vmcsr.pytrees import PyTree
from vmcsr.qgt.structure.plan import Plan


class Jacobian(struct.PyTreeNode):
    """This rank's rows of X: c for each of n samples, where c is 2 (Re and Im) in the mode `complex`, else 1.

    Vectors over parameters have length P, in the plan's column order, and are the same on all ranks. A "share" is this
    rank's term of a sum over ranks.

    Attributes:
        weights: p for this rank's samples, (n,). They sum to 1 over all ranks, and are 0 for padding.
        mean: ⟨O⟩ over all ranks, (c, P), or zeros if X is not centred.
        plan: the mode, and how the columns are split into blocks.
        comm: the communicator of all ranks.
        device: what this rank computes on.
        counts: the number of samples of each rank, without padding.
    """

    weights: jax.Array
    mean: jax.Array
    plan: Plan = struct.field(pytree_node=False)
    comm: Communicator = struct.field(pytree_node=False)
    device: Device = struct.field(pytree_node=False)
    counts: tuple[int, ...] = struct.field(pytree_node=False)

    def raw_times(self, v: jax.Array) -> jax.Array:
        """Return O v for this rank's samples, (n, c), from `v`, (P,). O is neither weighted nor centred."""
        raise NotImplementedError

    def raw_adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return this rank's share of O† w, (P,), from `w`, (n, c). O is neither weighted nor centred."""
        raise NotImplementedError

    def sum_over_rows(self, function: Callable[[jax.Array], PyTree], at_least: int) -> PyTree:
        """Return this rank's share of the sum of `function(rows)` over chunks of about `at_least` samples or more.

        `function` is given some rows of X, as (rows, P). Rows of zeros must add nothing to its result.
        """
        raise NotImplementedError

    def times(self, v: jax.Array) -> jax.Array:
        """Return X v for this rank's samples, (n, c), from `v`, (P,)."""
        return jnp.sqrt(self.weights)[:, None] * (self.raw_times(v) - real_matmul(self.mean, v))

    def adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return this rank's share of X† w, (P,), from `w`, (n, c)."""
        w = jnp.sqrt(self.weights)[:, None] * w
        return self.raw_adjoint_times(w) - real_matmul(w.sum(axis=0), self.mean.conj())

    def normal_times(self, v: jax.Array) -> jax.Array:
        """Return this rank's share of X†X v, (P,), from `v`, (P,)."""
        return self.adjoint_times(self.times(v))

    def energy_rows(self, deviations: np.ndarray) -> np.ndarray:
        """Return e = 2 √p (E − ⟨E⟩) on the host, (n, c), from this rank's `deviations` E − ⟨E⟩, (n,)."""
        e = 2 * np.sqrt(np.asarray(self.weights, float)) * deviations
        parts = [e] if self.plan.layout.holomorphic else [e.real, e.imag][: self.plan.parts]
        return np.stack(parts, axis=1).astype(self.plan.layout.dtype)

    @jax.jit
    def force(self, e: jax.Array) -> jax.Array:
        """Return F = X†e over all ranks, (P,), from this rank's `e`, (n, c). All ranks must call it."""
        return self.comm.agreed_sum(self.adjoint_times(e))

    def in_plain_jax(self) -> "Jacobian":
        """Return the same X without a CPU kernel, so that JAX can transpose and differentiate its products."""
        return self

    def in_single_precision(self) -> "Jacobian":
        """Return a copy of X whose `normal_times` is about twice as fast. The copy is not fit for anything else."""
        raise NotImplementedError

    def with_adjoints(self) -> "Jacobian":
        """Return the same X, prepared for several products in a row and for nothing else.

        It may hold the inputs of dense layers a second time.
        """
        return self

    def centred(self) -> "Jacobian":
        """Return a copy whose `mean` is filled in with ⟨O⟩ over all ranks. All ranks must call it."""
        selectors = jnp.eye(self.plan.parts, dtype=self.mean.dtype)
        shares = [self.raw_adjoint_times(self.weights[:, None] * selector) for selector in selectors]
        return self.replace(mean=self.comm.sum(jnp.stack(shares)).conj())

    def diagonal(self) -> jax.Array:
        """Return diag(X†X) over all ranks, (P,), with 0 where a column is only rounding noise.

        All ranks must call it.
        """
        diagonal = self.comm.sum(self.sum_over_rows(lambda x: (x * x.conj()).real.sum(axis=0), 1))
        eps = jnp.finfo(diagonal.dtype).eps
        noise = (200 * eps) ** 2 * (abs(self.mean) ** 2).sum(axis=0) + (4 * eps) ** 2 * diagonal.max()
        return self.comm.from_rank_zero(jnp.where(diagonal > noise, diagonal, 0))

    def covariance(self, edges: tuple[int, ...], precision: DTypeLike) -> list[jax.Array]:
        """Return this rank's shares of the panels (X†X)[start:, start:stop], for consecutive `edges` from 0 to P.

        The rows are multiplied in the real dtype `precision`, or in its complex counterpart.
        """

        def panels(x: jax.Array) -> list[jax.Array]:
            x = to_precision(x, precision)
            adjoint = x.conj().T
            return [matmul(adjoint[start:], x[:, start:stop]) for start, stop in pairwise(edges)]

        return self.sum_over_rows(panels, 2048)

    def centre_rows(self, rows: jax.Array, p: jax.Array) -> jax.Array:
        """Turn the `rows` of O of m samples, (m, c, P), into rows of X, (m·c, P). `p` are their weights, (m,)."""
        return (jnp.sqrt(p)[:, None, None] * (rows - self.mean)).reshape(-1, rows.shape[2])
