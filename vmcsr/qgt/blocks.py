"""Ways to hold some columns of the uncentred Jacobian O.

Every array has this rank's n samples as its first axis. A sample has c rows: two, Re and Im, in the mode
`complex`, else one. Each block gives O v as (n, c), O† w as (width,), and its rows as (n, c, width).
"""

from typing import TypeGuard

import jax
import jax.numpy as jnp
from flax import struct

from vmcsr.backend.arithmetic import matmul, real_matmul


class DenseBlock(struct.PyTreeNode):
    """Columns of O that are held as the rows themselves, in `values`, (n, c, width)."""

    values: jax.Array

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.values.shape[2]

    def times(self, v: jax.Array) -> jax.Array:
        """Return O v for this rank's samples, (n, c), from `v`, (width,)."""
        return real_matmul(self.values.reshape(-1, self.width), v).reshape(self.values.shape[:2])

    def adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return O† w over this rank's samples, (width,), from `w`, (n, c)."""
        return real_matmul(w.ravel().conj(), self.values.reshape(-1, self.width)).conj()

    def rows(self) -> jax.Array:
        """Return this rank's rows, (n, c, width)."""
        return self.values


class Bits(struct.PyTreeNode):
    """The inputs of a dense layer that are all 1 or `low`, in the codes that `backend/cpu/bit_products.py` describes.

    `by_sample` has a row for each sample, and `by_input` one for each input.
    """

    by_sample: jax.Array
    by_input: jax.Array
    low: int = struct.field(pytree_node=False)


class OuterBlock(struct.PyTreeNode):
    """The columns of O for one linear layer, held as factors: a row is Σ_t a[t] ⊗ g[t] over the T positions t.

    Attributes:
        a: the layer's inputs, (n, T, in).
        g: the gradients of log ψ by the layer's outputs, (n, c, T, out).
        adjoint: a† as (in, n·T), if it is worth keeping, since XLA is slow to multiply by a transpose; else None.
        bits: a once more, for the CPU kernel, if it has only two values and many products are to be made; else None.
    """

    a: jax.Array
    g: jax.Array
    adjoint: jax.Array | None = None
    bits: Bits | None = None

    @property
    def width(self) -> int:
        """The number of columns, in·out."""
        return self.a.shape[2] * self.g.shape[3]

    def times(self, v: jax.Array) -> jax.Array:
        """Return O v for this rank's samples, (n, c), from `v`, (width,), without forming a row."""
        n, positions, n_in = self.a.shape
        z = matmul(self.a.reshape(-1, n_in), v.reshape(n_in, -1))
        return (self.g * z.reshape(n, 1, positions, -1)).sum(axis=(2, 3))

    def adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return O† w over this rank's samples, (width,), from `w`, (n, c), without forming a row."""
        h = sum(self.g[:, part].conj() * w[:, part, None, None] for part in range(w.shape[1]))
        adjoint = self.with_adjoint().adjoint if self.adjoint is None else self.adjoint
        assert adjoint is not None
        return matmul(adjoint, jnp.reshape(h, (adjoint.shape[1], -1))).ravel()

    def with_adjoint(self) -> "OuterBlock":
        """Return a copy whose `adjoint` is filled in."""
        return self.replace(adjoint=self.a.reshape(-1, self.a.shape[2]).conj().T)

    def rows(self) -> jax.Array:
        """Multiply the factors out into this rank's rows, (n, c, width)."""
        return outer_rows(self.a[:, None], self.g).reshape(*self.g.shape[:2], self.width)


class SparseBlock(struct.PyTreeNode):
    """The columns of O for a table, of which a sample reads only T entries. All other entries of its rows are 0.

    Attributes:
        index: the columns that each sample has entries in, (n, T). Repeated columns add up.
        values: those entries, (n, c, T).
        width: the number of columns.
    """

    index: jax.Array
    values: jax.Array
    width: int = struct.field(pytree_node=False)

    def times(self, v: jax.Array) -> jax.Array:
        """Return O v for this rank's samples, (n, c), from `v`, (width,)."""
        return (self.values * v[self.index][:, None]).sum(axis=2)

    def adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return O† w over this rank's samples, (width,), from `w`, (n, c)."""
        terms = (self.values.conj() * w[:, :, None]).sum(axis=1)
        return jnp.zeros(self.width, terms.dtype).at[self.index].add(terms)

    def rows(self) -> jax.Array:
        """Write out this rank's rows with all their zeros, (n, c, width)."""
        empty = jnp.zeros((self.values.shape[1], self.width), self.values.dtype)
        return jax.vmap(lambda index, values: empty.at[:, index].add(values))(self.index, self.values)


Block = DenseBlock | OuterBlock | SparseBlock


def is_dense_layer(block: Block) -> TypeGuard[OuterBlock]:
    """Say whether each row of `block` is a single product a ⊗ g, with a real a."""
    return isinstance(block, OuterBlock) and block.a.shape[1] == 1 and block.a.dtype.kind != "c"


def outer_rows(a: jax.Array, g: jax.Array) -> jax.Array:
    """Return Σ_t a[..., t, i] g[..., t, o], as (..., in, out), from `a`, (..., T, in), and `g`, (..., T, out)."""
    if a.shape[-2] == 1:
        return a[..., 0, :, None] * g[..., 0, None, :]
    if jnp.iscomplexobj(g) and not jnp.iscomplexobj(a):
        return jax.lax.complex(outer_rows(a, g.real), outer_rows(a, g.imag))
    return real_matmul(a.swapaxes(-1, -2), g)
