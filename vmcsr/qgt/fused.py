"""Products with the blocks of O by a CPU kernel, in one pass over their arrays.

Let V be a layer's part of v, as a matrix (in, out). For each sample, z = a V in every layer, and O v = Σ g·z. On the
way back, a ⊗ (conj(g) w) is added to O† w. XLA would write z and g w to memory and read them again, which takes as long
as the arithmetic. For X†X v, a few samples go forward and back together, so that even dense rows are read only once.
"""

import math
from collections.abc import Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.arithmetic import real_matmul
from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel
from vmcsr.pytrees import PyTree
from vmcsr.qgt.blocks import Bits, Block, DenseBlock, OuterBlock, is_dense_layer
from vmcsr.qgt.structure.plan import Plan

# Below this many multiplications, a product is not worth a kernel, nor a share of it a thread.
_LEAST_WORK = 4e6
# A tile of samples stays in a core's own cache. A layer needs some rows at once, though, to reuse V and its sums.
_TILE_BYTES, _LEAST_ROWS, _LARGEST_TILE = 2**18, 96, 256
# A layer with fewer inputs or outputs gains nothing from holding its inputs as bits.
_LEAST_SIZE_FOR_BITS = 16


def can_fuse(plan: Plan, n: int, device: Device) -> bool:
    """Say whether the kernel is meant to run on `device`, and pays for the blocks of `plan` with `n` samples a rank."""
    return all(map(_is_taken, plan.shapes)) and _work(plan.shapes, n) >= _LEAST_WORK and device.offers(KERNEL)


def _is_taken(block: Block) -> bool:
    """Say whether the kernel can multiply by `block`: it takes dense rows, and layers with real inputs."""
    return isinstance(block, DenseBlock) or (isinstance(block, OuterBlock) and block.a.dtype.kind != "c")


def _work(blocks: Sequence[Block], n: int) -> float:
    """Return the real multiplications of O v for `n` samples. An entry of dense rows counts as eight, for its load."""
    per_sample = 0
    for block in blocks:
        entry = block.g if isinstance(block, OuterBlock) else block.values
        numbers = block.width * (2 if entry.dtype.kind == "c" else 1)
        per_sample += numbers * (block.a.shape[1] if isinstance(block, OuterBlock) else 8 * entry.shape[1])
    return n * per_sample


def fused_products(
    cpu: ModuleType,
    blocks: Sequence[Block],
    threads: int,
    v: jax.Array | None = None,
    weights: jax.Array | None = None,
    centre: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Return w, (n, c), and this rank's share of O† w, (P,), from the kernel `cpu` on `threads` threads.

    With `v`, (P,), alone, w is O v and the second result means nothing. With `weights`, (n, c), alone, w is those
    weights. With `v`, real `weights`, (n,), and `centre`, (c,), it is weights · (O v − centre).
    """
    operands: list[tuple] = []
    for block in blocks:
        if isinstance(block, OuterBlock):
            bits = block.bits and (block.bits.by_sample, block.bits.by_input, block.bits.low)
            operands.append((block.g, block.a, bits))
        else:
            operands.append((block.values, None, None))
    return cpu.products(operands, v, weights, centre, tile=_tile(blocks), threads=threads)


def weighted_projection(rows: jax.Array, weights: jax.Array, v: jax.Array, device: Device) -> jax.Array:
    """Return R† diag(weights) R v, (P,), in the dtype of the matrix R, which is given as `rows`, (k, P).

    `weights` are real, (k,). If R is large enough, the kernel makes the product on `device`, and reads R only once.
    """
    v = v.astype(rows.dtype)
    blocks = [DenseBlock(rows[:, None])]
    cpu = device.load(KERNEL) if _work(blocks, len(rows)) >= _LEAST_WORK / 2 else None
    if cpu is None:
        along = weights.astype(rows.dtype) * real_matmul(rows, v)
        return real_matmul(along.conj(), rows).conj()
    # The kernel is given the rows in their own shape, since XLA would copy them to reshape them within a loop.
    options = {"tile": _tile(blocks), "threads": threads_for(blocks, len(rows), device)}
    return cpu.products([(rows, None, None)], v, weights, jnp.zeros(1), **options)[1]


def threads_for(blocks: Sequence[Block], n: int, device: Device) -> int:
    """Return how many of the threads of `device` a product with these `blocks` of `n` samples is worth."""
    return max(1, min(device.threads, int(_work(blocks, n) / _LEAST_WORK)))


def _tile(blocks: Sequence[Block]) -> int:
    """Return how many samples go forward and back together. It is a multiple of 4."""
    layers = [block for block in blocks if isinstance(block, OuterBlock)]
    arrays = [block.g if isinstance(block, OuterBlock) else block.values for block in blocks]
    arrays += [layer.a for layer in layers if layer.bits is None]
    sample_bytes = sum(array.size // len(array) * array.dtype.itemsize for array in arrays)
    least = _LEAST_ROWS / max(layers, key=lambda layer: layer.width).a.shape[1] if layers else 1
    return 4 * math.ceil(min(max(_TILE_BYTES / sample_bytes, least), _LARGEST_TILE) / 4)


def without_narrow_layers(block: Block) -> Block:
    """Return a dense layer with only one output as its rows, and any other `block` as it is.

    The kernel fills its vectors with a layer's outputs. Such a layer would use only one lane, whereas its rows use all.
    """
    return DenseBlock(block.rows()) if is_dense_layer(block) and block.g.shape[3] == 1 else block


def with_bits(block: Block, cpu: ModuleType) -> Block:
    """Return `block` with its inputs also as bits for the kernel `cpu`, if they are all ±1, or all 0 and 1.

    The block must be in single precision. Any other block is returned as it is. Call this function outside `jit`.
    """
    if not is_dense_layer(block) or min(block.a.shape[2], block.g.shape[3]) < _LEAST_SIZE_FOR_BITS:
        return block
    a = np.asarray(block.a)[:, 0]
    low = -1 if a.min() < 0 else 0
    is_one = a == 1
    if not (is_one | (a == low)).all():
        return block

    def codes(ones: np.ndarray) -> np.ndarray:
        padded = np.pad(ones, [(0, -length % cpu.BITS) for length in ones.shape]).view(np.uint8)
        values = [padded[:, bit :: cpu.BITS] * np.uint8(cpu.WIDTH << bit) for bit in range(cpu.BITS)]
        return sum(values[1:], values[0])

    by_sample, by_input = jax.device_put((codes(is_one), codes(is_one.T)))
    return block.replace(bits=Bits(by_sample, by_input, low))


def _trial(cpu: ModuleType) -> tuple[PyTree, PyTree]:
    """Return w and O† w from the kernel and from NumPy, in each mode, and in both precisions."""
    cases = [
        _small_case(cpu, np.dtype(dtype), parts) for dtype, parts in ((np.float32, 1), (np.complex64, 1), (float, 2))
    ]
    run = jax.jit(lambda inputs: [fused_products(cpu, blocks, 2, *vectors) for blocks, vectors in inputs])
    return run([inputs for inputs, _ in cases]), [expected for _, expected in cases]


def _small_case(cpu: ModuleType, dtype: np.dtype, parts: int) -> tuple[PyTree, PyTree]:
    """Return blocks of each kind with v, p and a centre, and then the w and O† w that NumPy finds for them."""
    n = 23
    random = np.random.default_rng(0)
    real = np.finfo(dtype).dtype

    def draw(*shape: int) -> PyTree:
        re, im = random.normal(size=(2, *shape))
        return (re + 1j * im if dtype.kind == "c" else re).astype(dtype)

    layers = [(draw(n, 3, 5).real, draw(n, parts, 3, 7)), (np.sign(draw(n, 1, 17).real), draw(n, parts, 1, 19))]
    given = draw(n, parts, 21)
    blocks: list[Block] = [*(OuterBlock(a, g) for a, g in layers), DenseBlock(given)]
    if real == np.float32:
        blocks = [with_bits(block, cpu) for block in blocks]
    of_layers = [np.einsum("nti,ncto->ncio", a, g).reshape(n, parts, -1) for a, g in layers]
    rows = np.concatenate([*of_layers, given], axis=2)
    v, p, centre = draw(rows.shape[2]), random.random(n).astype(real), draw(parts)
    w = p[:, None] * (rows @ v - centre)
    return (blocks, (v, p, centre)), (w, np.einsum("ncp,nc->p", rows.conj(), w))


KERNEL = Kernel("fused", _trial, 1e-4)
