"""X†X v for dense layers in one pass over their factors, in single precision on a CPU.

Let V be a layer's part of v, as a matrix (in, out). For each sample, z = a V in every layer, w = p (g·z − ⟨O⟩v), and
then a ⊗ (g w) is added to the result. XLA would write z and g w to memory and read them back, which takes as long as
the arithmetic.

All layers lie side by side, padded to whole vectors: a is (n, inputs) and g is (n, c, outputs). A holomorphic
layer is written as a real one with twice the outputs, and a narrow block as a layer with the one input 1.
"""

from contextlib import AbstractContextManager
from types import ModuleType
from typing import NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from vmcsr.backend.arithmetic import real_matmul, round_up, to_precision
from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.parallel import SERIAL
from vmcsr.qgt.blocks import Block, OuterBlock, is_dense_layer
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.stored import StoredJacobian, in_single_precision
from vmcsr.qgt.structure.plan import Plan, trace_model

# V and the sums must stay in a core's own cache, and rows are only worth it if they are few.
_MOST_PARAMETERS, _MOST_ROW_COLUMNS = 100_000, 512
# Below this many multiplications, a product is not worth a kernel, nor a share of it a thread.
_LEAST_WORK = 4e6


def _is_layer(block: Block) -> TypeGuard[OuterBlock]:
    """Say whether the kernel takes `block` as factors. It takes any other block as rows."""
    return is_dense_layer(block) and block.a.shape[2] > 1 and block.g.shape[3] >= 8


def can_fuse(plan: Plan, n: int, device: Device) -> bool:
    """Say whether the kernel is meant to run on `device`, and pays for the blocks of `plan` with `n` samples a rank."""
    size = 2 * plan.layout.size if plan.layout.holomorphic else plan.layout.size  # in real numbers
    in_rows = sum(block.width for block in plan.shapes if not _is_layer(block))
    fits = size <= _MOST_PARAMETERS and in_rows <= min(_MOST_ROW_COLUMNS, size / 8)
    return fits and n * size >= _LEAST_WORK and device.offers(_KERNEL)


class _Shape(NamedTuple):
    """The shape (n_in, n_out) of one block's V, and the shape (height, width) of the real, padded matrix for it."""

    n_in: int
    n_out: int
    height: int
    width: int


class FusedJacobian(Jacobian):
    """X in the form that the fused CPU kernel reads. Of all products it offers only `normal_times`.

    Attributes:
        a: the inputs of all layers for this rank's samples, (n, inputs). n is padded to whole tiles of the kernel.
        g: the gradients by the outputs of all layers, (n, c, outputs). Here c is 2 in the holomorphic mode too.
        shapes: the shape of each block, with and without padding.
        cpu: the kernel's module, `backend/cpu/fused.py`.
        threads: how many threads share a product.
    """

    a: jax.Array
    g: jax.Array
    shapes: tuple[_Shape, ...] = struct.field(pytree_node=False)
    cpu: ModuleType = struct.field(pytree_node=False)
    threads: int = struct.field(pytree_node=False)

    def in_a_loop(self) -> AbstractContextManager:
        """Return the context in which the kernel's threads stand by. Outside it, one thread makes the products."""
        return self.cpu.helpers(self.threads)

    def normal_times(self, v: jax.Array) -> jax.Array:
        """Return this rank's share of X†X v, (P,), from `v`, (P,), in single precision."""
        is_complex = self.plan.layout.holomorphic
        pieces = jnp.split(v, np.cumsum([shape.n_in * shape.n_out for shape in self.shapes])[:-1])
        packed = [
            _padded(_as_real(piece.reshape(shape.n_in, shape.n_out), is_complex), shape.height, shape.width).ravel()
            for piece, shape in zip(pieces, self.shapes, strict=True)
        ]
        sizes = np.array([(shape.height, shape.width, shape.height * shape.width) for shape in self.shapes])
        starts = np.cumsum(sizes, axis=0) - sizes
        n_inputs = [shape.n_in for shape in self.shapes]
        # A row for each layer: its start and length in a, its start and length in g, and its start in the packed v.
        layers = np.stack([starts[:, 0], n_inputs, starts[:, 1], sizes[:, 1], starts[:, 2]], axis=1)
        centre = _as_real(real_matmul(self.mean, v), is_complex)
        sums = self.cpu.fused_product(
            self.a,
            self.g,
            self.weights,
            jnp.concatenate(packed),
            centre,
            layers.astype(np.int32),
            threads=self.threads,
        )

        products = []
        for shape, start in zip(self.shapes, starts[:, 2], strict=True):
            matrix = sums[start : start + shape.height * shape.width].reshape(shape.height, shape.width)
            products.append(_from_real(matrix[: shape.n_in], shape.n_out, is_complex).ravel())
        total = _from_real(sums[-self.cpu.LANES :], len(self.mean), is_complex)  # Σ w
        return jnp.concatenate(products) - real_matmul(total, self.mean.conj())


def fuse(jacobian: StoredJacobian) -> Jacobian:
    """Return a copy of `jacobian` in single precision, for many products X†X v.

    The kernel makes them, or XLA if the kernel has failed its trial.
    """
    cpu = jacobian.device.load(_KERNEL)
    if cpu is None:
        return in_single_precision(jacobian)
    work = len(jacobian.weights) * jacobian.plan.layout.size
    threads = max(1, min(jacobian.device.threads, int(work / _LEAST_WORK), cpu.MOST_THREADS))
    return _fuse(jacobian, cpu, threads)


@jax.jit(static_argnums=(1, 2))
def _fuse(jacobian: StoredJacobian, cpu: ModuleType, threads: int) -> FusedJacobian:
    """Lay the blocks of `jacobian` side by side, padded as the kernel `cpu` needs them."""
    plan = jacobian.plan
    n = round_up(len(jacobian.weights), cpu.TILE)
    inputs, gradients, shapes = [], [], []
    for block in jacobian.blocks:
        if _is_layer(block):
            a, g = block.a[:, 0], block.g[:, :, 0]
        else:
            a, g = jnp.ones((len(jacobian.weights), 1)), block.rows()
        n_out = g.shape[2]
        if plan.layout.holomorphic:  # rows for Re and Im of g·z, with z as [Re z, Im z]
            g = jnp.concatenate([_as_real(g.conj(), True), _as_real(1j * g.conj(), True)], axis=1)
        shapes.append(_Shape(a.shape[1], n_out, round_up(a.shape[1], cpu.ROWS), round_up(g.shape[2], cpu.LANES)))
        inputs.append(_padded(a, n, shapes[-1].height))
        gradients.append(_padded(g, n, g.shape[1], shapes[-1].width))
    weights = _padded(jacobian.weights, n)
    mean = to_precision(jacobian.mean, np.float32)
    a, g = jnp.concatenate(inputs, axis=1), jnp.concatenate(gradients, axis=2)
    return FusedJacobian(
        weights, mean, plan, jacobian.comm, jacobian.device, jacobian.counts, a, g, tuple(shapes), cpu, threads
    )


def _as_real(x: jax.Array, is_complex: bool) -> jax.Array:
    """Return `x` as [Re x, Im x] along its last axis if `is_complex`, and otherwise as it is."""
    return jnp.concatenate([x.real, x.imag], axis=-1) if is_complex else x


def _from_real(x: jax.Array, length: int, is_complex: bool) -> jax.Array:
    """Undo `_as_real` for a last axis of this `length`, and drop the padding after it."""
    return jax.lax.complex(x[..., :length], x[..., length : 2 * length]) if is_complex else x[..., :length]


def _padded(x: jax.Array, *shape: int) -> jax.Array:
    """Return `x` in single precision, with zeros appended along each axis up to `shape`."""
    return jnp.pad(x.astype(np.float32), [(0, wanted - size) for wanted, size in zip(shape, x.shape, strict=True)])


def _trial(cpu: ModuleType) -> tuple[jax.Array, jax.Array]:
    """Return X†X v from the kernel and from XLA, for a dense layer of 5 inputs and 20 outputs in the mode `complex`."""
    n = 2 * cpu.TILE + 3
    random = np.random.default_rng(0)
    model = trace_model(lambda variables, x: (x @ variables["params"]).sum(), np.zeros((5, 20)), {}, np.zeros(5))
    p, a, g, mean, v = jax.device_put([random.random(shape) for shape in (n, (n, 1, 5), (n, 2, 1, 20), (2, 100), 100)])
    plan = model.plan("complex", factored=False)
    stored = StoredJacobian(p, mean, plan, SERIAL, Device.here(), (n,), (OuterBlock(a, g),))

    @jax.jit
    def products(stored: StoredJacobian, v: jax.Array) -> tuple[jax.Array, jax.Array]:
        return _fuse(stored, cpu, 2).normal_times(v.astype(np.float32)), stored.normal_times(v)

    with cpu.helpers(2):
        return jax.block_until_ready(products(stored, v))


_KERNEL = Kernel("fused", _trial, 1e-4)
