"""The method `matrix_free`: products with O by differentiating the model, without forming a row.

Where the inputs and gradients of a model's layers take no more memory than its linearisation would, the method keeps
those instead, as a `StoredJacobian`. This file serves all other models, and samples that are taken in chunks.
"""

import contextlib
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcsr.backend.arithmetic import real_matmul, to_precision
from vmcsr.backend.chunks import map_chunks, sum_chunks
from vmcsr.backend.device import Device
from vmcsr.backend.program import shapes_of, stand_ins
from vmcsr.backend.single import in_single, narrowed
from vmcsr.parallel import Communicator
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt.blocks import Block
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.stored import StoredJacobian
from vmcsr.qgt.structure.plan import Plan

Way = Literal["forward", "backward", "rows"]


class Linearisation(struct.PyTreeNode):
    """O for m samples, as the model's linear map from a flat vector, (P,), to (m, c).

    Attributes:
        linear: the map O as JAX gives it, or its transpose.
        is_forward: whether `linear` is the forward map (jvp). It is, unless the model has a `custom_vjp`, which can
            only run backward.
        v_type: the shape and dtype of a vector over the parameters.
        w_type: the shape and dtype of a vector over the rows.
    """

    linear: Callable
    is_forward: bool = struct.field(pytree_node=False)
    v_type: jax.ShapeDtypeStruct = struct.field(pytree_node=False)
    w_type: jax.ShapeDtypeStruct = struct.field(pytree_node=False)

    def times(self, v: jax.Array) -> jax.Array:
        """Return O v, (m, c), from `v`, (P,)."""
        if self.is_forward:
            return self.linear(v)
        return jax.linear_transpose(self.linear, self.w_type)((v,))[0]

    def adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return O† w, (P,), from `w`, (m, c)."""
        transpose = jax.linear_transpose(self.linear, self.v_type) if self.is_forward else self.linear
        return transpose(w.conj().astype(self.w_type.dtype))[0].conj()


@lru_cache(maxsize=64)
def way_of_products(plan: Plan) -> Way:
    """Return the first way in which JAX can multiply by both O and O† for the model of `plan`, from shapes alone.

    The ways are "forward", "backward" and "rows". A `custom_vjp` has no forward mode, but its backward pass can be
    transposed. If that pass holds a loop, a callback or anything else that cannot be, each product forms the rows of O,
    a few at a time.
    """
    params, model_state, sample = plan.model.arguments
    samples = jax.ShapeDtypeStruct((2, *sample.shape), sample.dtype)

    def product(way: Way, params: PyTree, model_state: Variables, x: jax.Array) -> jax.Array:
        linear, _ = _linearise(plan, params, model_state, x, way)
        return linear.adjoint_times(linear.times(plan.layout.flatten(params)))

    for way in ("forward", "backward"):
        with contextlib.suppress(Exception):  # Some of JAX's refusals come only when it lowers.
            jax.jit(partial(product, way)).lower(params, model_state, samples)
            return way
    return "rows"


def _linearise(
    plan: Plan, params: PyTree, model_state: Variables, x: jax.Array, way: Way | None = None
) -> tuple[Linearisation | Block, jax.Array]:
    """Return O of the samples `x`, (m, n_sites), as something with `times` and `adjoint_times`, and their log ψ."""
    layout = plan.layout
    way = way or way_of_products(plan)
    if way == "rows":
        (block,), log_psi = plan.evaluate(params, model_state, x)
        return block, log_psi

    def rows(flat: jax.Array) -> tuple[jax.Array, jax.Array]:
        log_psi = plan.model.log_psi(layout.unflatten(flat), model_state, x)
        parts = [log_psi] if layout.holomorphic else [log_psi.real, log_psi.imag][: plan.parts]
        return jnp.stack(parts, axis=1).astype(layout.dtype), log_psi

    is_forward = way == "forward"
    differentiate: Callable = jax.linearize if is_forward else jax.vjp
    _, linear, log_psi = differentiate(rows, layout.flatten(params), has_aux=True)
    v_type = jax.ShapeDtypeStruct((layout.size,), layout.dtype)
    w_type = jax.ShapeDtypeStruct((len(x), plan.parts), layout.dtype)
    return Linearisation(linear, is_forward, v_type, w_type), log_psi


def _there_and_back(
    plan: Plan, held: tuple[PyTree, Variables, Linearisation | Block | None], x: jax.Array, *vectors: jax.Array
) -> jax.Array:
    """Return O†w followed by Σw, (P + c,), for w = p (O v − centre) on the samples `x`. `vectors` are p, v and centre.

    `held` has the parameters, the model's other collections, and O of these samples if that is kept.
    """
    params, model_state, whole = held
    p, v, centre = vectors
    linearisation = whole or _linearise(plan, params, model_state, x)[0]
    w = p[:, None] * (linearisation.times(v) - centre)
    return jnp.concatenate([linearisation.adjoint_times(w), w.sum(axis=0)])


def _there_and_back_in_single(
    plan: Plan, shapes: Hashable, held: PyTree, x: jax.Array, *vectors: jax.Array
) -> jax.Array:
    """Return `_there_and_back` in single precision. `shapes` describes what was `held` before it was rounded."""
    layout = plan.layout
    dtypes = layout.real_dtype, layout.dtype, layout.dtype
    types = [jax.ShapeDtypeStruct(vector.shape, dtype) for vector, dtype in zip(vectors, dtypes, strict=True)]
    found = in_single(partial(_there_and_back, plan), (stand_ins(shapes), x, *types), held, x, *vectors)
    return to_precision(found, np.float32)


@lru_cache(maxsize=64)
def runs_in_single(plan: Plan) -> bool:
    """Say whether the products of the model of `plan` can be rounded to single precision, from shapes alone."""
    params, model_state, sample = plan.model.arguments
    held = params, model_state, None
    vectors = (jax.ShapeDtypeStruct((size,), np.float32) for size in (2, plan.layout.size, plan.parts))
    samples = jax.ShapeDtypeStruct((2, *sample.shape), sample.dtype)
    with contextlib.suppress(Exception):  # An operation of the user's own may insist on its types.
        jax.eval_shape(partial(_there_and_back_in_single, plan, shapes_of(held)), held, samples, *vectors)
        return way_of_products(plan) != "rows"
    return False


class MatrixFreeJacobian(Jacobian):
    """X that holds no rows, and differentiates the model for each product.

    Attributes:
        params: the parameters at which the model is differentiated.
        model_state: the model's other collections.
        samples: this rank's configurations, (n, n_sites).
        whole: O for all these samples, which keeps the forward pass. It is None if they need several chunks, and each
            product then repeats that pass.
        chunk_size: how many samples are differentiated at a time in a product.
        row_chunk_size: for how many samples rows are formed at a time, for the solvers that need them.
        full_shapes: in a copy in single precision, the shapes and dtypes of the original's `params`, `model_state` and
            `whole`. Otherwise it is None.
    """

    params: PyTree
    model_state: Variables
    samples: jax.Array
    whole: Linearisation | Block | None
    chunk_size: int = struct.field(pytree_node=False)
    row_chunk_size: int = struct.field(pytree_node=False)
    full_shapes: Hashable = struct.field(pytree_node=False, default=None)

    def _at(self, samples: jax.Array) -> Linearisation | Block:
        """Return O for one chunk of `samples`. If `whole` is kept, the only chunk is all of this rank's samples."""
        return self.whole or _linearise(self.plan, self.params, self.model_state, samples)[0]

    def raw_times(self, v: jax.Array) -> jax.Array:
        """Return O v for this rank's samples, (n, c), from `v`, (P,), a chunk of samples at a time."""
        return map_chunks(lambda x: self._at(x).times(v), self.samples, self.chunk_size)

    def raw_adjoint_times(self, w: jax.Array) -> jax.Array:
        """Return this rank's share of O† w, (P,), from `w`, (n, c), a chunk of samples at a time."""

        def of_chunk(chunk: tuple[jax.Array, jax.Array], counted: jax.Array) -> jax.Array:
            x, w_of_chunk = chunk
            return self._at(x).adjoint_times(counted[:, None] * w_of_chunk)

        return sum_chunks(of_chunk, (self.samples, w), jnp.ones_like(self.weights), self.chunk_size)

    def normal_times(self, v: jax.Array) -> jax.Array:
        """Return this rank's share of X†X v, (P,), from `v`, (P,), in a single loop over the chunks."""
        # ⟨O⟩ is known, so each chunk can go forward and back at once, on one linearisation.
        centre = real_matmul(self.mean, v)
        held = self.params, self.model_state, self.whole

        def of_chunk(x: jax.Array, p: jax.Array) -> jax.Array:
            if self.full_shapes is None:
                return _there_and_back(self.plan, held, x, p, v, centre)
            return _there_and_back_in_single(self.plan, self.full_shapes, held, x, p, v, centre)

        product, total = jnp.split(sum_chunks(of_chunk, self.samples, self.weights, self.chunk_size), [len(v)])
        return product - real_matmul(total, self.mean.conj())

    def in_single_precision(self) -> Jacobian:
        """Return a copy of X whose `normal_times` is about twice as fast, for a model that `runs_in_single`."""
        single = _narrowed(self.replace(samples=None))
        return single.replace(samples=self.samples, full_shapes=shapes_of((self.params, self.model_state, self.whole)))

    def sum_over_rows(self, function: Callable[[jax.Array], PyTree], at_least: int) -> PyTree:
        """Return this rank's share of the sum of `function(rows)` over chunks of rows of X, each (rows, P).

        A chunk has about `at_least` samples, or `row_chunk_size` if that is more, but never more than `chunk_size`.
        """

        def of_chunk(x: jax.Array, p: jax.Array) -> PyTree:
            return function(self.centre_rows(self._blocks(x)[0].rows(), p))

        size = min(max(at_least, self.row_chunk_size), self.chunk_size)
        return sum_chunks(of_chunk, self.samples, self.weights, size)

    def stored(self) -> StoredJacobian:
        """Return the same X with all of this rank's rows formed and kept, which a Gram matrix needs."""
        return StoredJacobian(
            self.weights, self.mean, self.plan, self.comm, self.device, self.counts, self._blocks(self.samples)
        )

    def _blocks(self, samples: jax.Array) -> tuple[Block, ...]:
        """Form the rows of O for `samples`. The plan is not factored, so they make one dense block."""
        evaluate = partial(self.plan.evaluate, self.params, self.model_state)
        return map_chunks(lambda x: evaluate(x)[0], samples, self.row_chunk_size)


_narrowed = jax.jit(narrowed)


@partial(jax.jit, static_argnames=("plan", "comm", "device", "counts", "center", "chunk_size", "row_chunk_size"))
def linearise_jacobian(
    params: PyTree,
    model_state: Variables,
    samples: jax.Array,
    weights: jax.Array,
    *,
    plan: Plan,
    comm: Communicator,
    device: Device,
    counts: tuple[int, ...],
    center: bool,
    chunk_size: int,
    row_chunk_size: int,
) -> tuple[Jacobian, jax.Array]:
    """Return X without its rows, and log ψ of this rank's samples, (n,). All ranks must call it.

    Args:
        params: the parameters, which are the same on all ranks.
        model_state: the model's other collections.
        samples: this rank's configurations, (n, n_sites), padded as in a `Batch`.
        weights: their weights p, (n,), which sum to 1 over all ranks.
        plan: the model and the mode, in a plan that is not factored.
        comm: the communicator of all ranks.
        device: what this rank computes on.
        counts: the number of samples of each rank, without padding.
        center: whether ⟨O⟩ is subtracted from O.
        chunk_size: how many samples are differentiated at a time in a product.
        row_chunk_size: for how many samples rows are formed at a time, for the solvers that need them.
    """
    if chunk_size >= len(samples):
        whole, log_psi = _linearise(plan, params, model_state, samples)
    else:
        whole = None
        log_psi = map_chunks(partial(plan.model.log_psi, params, model_state), samples, chunk_size)
    mean = jnp.zeros((plan.parts, plan.layout.size), plan.layout.dtype)
    jacobian = MatrixFreeJacobian(
        weights, mean, plan, comm, device, counts, params, model_state, samples, whole, chunk_size, row_chunk_size
    )
    return jacobian.centred() if center else jacobian, log_psi
