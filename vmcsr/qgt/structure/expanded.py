"""Cheap gradients of layers whose weights are the Fourier transform of an expanded kernel, as in NetKet's GCNN.

Such a layer copies a small kernel many times, permuting its lines, and then transforms every copy:

    W = FFT(kernel[mapping]),    z = x W.

Differentiated as it stands, it transforms the gradient of every copy back, for each sample. But a rotation of the
lattice only permutes the wave vectors. So each entry of W is a phase times an entry of the transform of the distinct
lines, and the gradients of the copies can be added up first. Only the distinct lines are then transformed back.
"""

import math
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.program import Operation
from vmcsr.qgt.structure.layers import is_move, moved_labels
from vmcsr.qgt.structure.sample_program import SampleProgram

Array = TypeVar("Array", jax.Array, np.ndarray)

_LONGEST_LINE = 1024  # The transform of a line is written out as a matrix, once for each permutation.


@dataclass(frozen=True, eq=False)
class ExpandedProduct:
    """A matrix product z[G, m, o] = Σ_i x[G, m, i] W[G, i, o], whose W is made of copies of a kernel's transform.

    Attributes:
        product: the operation, a `dot_general`.
        side: which of its two inputs is W.
        kernel: the number of the program's value that is copied.
        lines: the place in the flattened kernel of each entry of each distinct line, (lines, *shape of the transform).
        transform: the operation that transforms lines, an `fft`.
        copies: the places in the flattened W, as (G, i, o), of the copies of each entry of the transformed lines,
            (entries, copies).
        phases: the factor of each of those copies, or None if all are 1.
    """

    product: Operation
    side: int
    kernel: int
    lines: np.ndarray
    transform: Operation
    copies: np.ndarray
    phases: np.ndarray | None

    def __call__(self, kernel: jax.Array, *inputs: jax.Array) -> jax.Array:
        """Return the product of the operation's two `inputs`, with a gradient that goes straight to `kernel`."""

        def multiply(x: jax.Array, weights: jax.Array) -> jax.Array:
            return self.product(*((weights, x) if self.side == 0 else (x, weights)))[0]

        def back(kept: tuple[jax.Array, ...], g: jax.Array) -> tuple[jax.Array, jax.Array, None]:
            kernel, x, weights = kept
            (by_x,) = jax.vjp(lambda x: multiply(x, weights), x)[1](g)
            transformed, pull = jax.vjp(lambda kernel: self._transformed(kernel, weights.dtype), kernel)
            (by_kernel,) = pull(self._by_entries(x, g).astype(transformed.dtype).reshape(transformed.shape))
            return by_kernel, by_x, None

        product = jax.custom_vjp(lambda kernel, x, weights: multiply(x, weights))
        product.defvjp(lambda kernel, x, weights: (multiply(x, weights), (kernel, x, weights)), back)
        return product(kernel, inputs[1 - self.side], jax.lax.stop_gradient(inputs[self.side]))

    def _transformed(self, kernel: jax.Array, dtype: np.dtype) -> jax.Array:
        return self.transform(kernel.ravel()[self.lines].astype(dtype))[0]

    def _by_entries(self, x: jax.Array, g: jax.Array) -> jax.Array:
        """Return the gradient by each entry of the transformed lines, from the input `x` and the gradient `g` by z."""
        x = _as_matrices(x, self.product, 1 - self.side).swapaxes(1, 2)  # (G, m, i)
        groups, positions, n_in = x.shape
        g = g.reshape(groups, positions, -1) if self.side == 1 else g.reshape(groups, -1, positions).swapaxes(1, 2)
        group, i, o = np.unravel_index(self.copies, (groups, n_in, g.shape[2]))
        inputs, gradients = x[group, :, i], g[group, :, o]  # Each is (entries, copies, m).
        if self.phases is not None:
            inputs = inputs * self.phases[:, :, None].astype(g.dtype)
        # As one real product, this needs no negated copy of the many gathered numbers.
        left, right = (jnp.stack([array.real, array.imag]) for array in (inputs, gradients))
        sums = jnp.einsum("aecm,becm->abe", left, right, precision=jax.lax.Precision.HIGHEST)
        return jax.lax.complex(sums[0, 0] - sums[1, 1], sums[0, 1] + sums[1, 0])


def _as_matrices(array: Array, product: Operation, side: int) -> Array:
    """Return `array`, the input number `side` of `product`, with three axes: grouped, summed and free."""
    summed: tuple[int, ...] = product.params["dimension_numbers"][0][side]
    grouped: tuple[int, ...] = product.params["dimension_numbers"][1][side]
    free = [k for k in range(array.ndim) if k not in (*summed, *grouped)]
    shape = [math.prod(array.shape[k] for k in axes) for axes in (grouped, summed, free)]
    return array.transpose(*grouped, *summed, *free).reshape(shape)


def find_expanded_products(program: SampleProgram) -> dict[Operation, ExpandedProduct]:
    """Return each product of `program` whose weights are certain to be the transform of an expanded kernel."""
    found: dict[Operation, ExpandedProduct] = {}
    for op in program.operations:
        if op.name != "dot_general" or sum(value in program.from_sample for value in op.inputs) != 1:
            continue
        side = int(op.inputs[0] in program.from_sample)
        transformed, later_moves = _before_moves(program, op.inputs[side])
        transform = program.maker.get(transformed)
        if transform is not None and transform.name == "fft" and transformed in program.from_arguments:
            expanded = _expanded(program, op, side, transform, later_moves)
            found |= {} if expanded is None else {op: expanded}
    return found


def _before_moves(program: SampleProgram, value: int) -> tuple[int, list[Operation]]:
    """Return the value that `value` is only a rearranged copy of, and the operations that lead from there to it."""
    moves: list[Operation] = []
    while value in program.maker and is_move(program, program.maker[value]):
        moves.insert(0, program.maker[value])
        value = moves[0].inputs[0]
    return value, moves


def _expanded(
    program: SampleProgram, product: Operation, side: int, transform: Operation, later_moves: list[Operation]
) -> ExpandedProduct | None:
    """Return the `product` as an `ExpandedProduct`, or None unless the input of `transform` has the form of one."""
    shape = tuple(transform.params["fft_lengths"])
    length = math.prod(shape)
    kernel, moves = _before_moves(program, transform.inputs[0])
    labels = moved_labels(program, kernel, moves)
    places = moved_labels(program, transform.outputs[0], later_moves)
    is_complex_to_complex = program.types[transform.inputs[0]].dtype == program.types[transform.outputs[0]].dtype
    if labels is None or places is None or not is_complex_to_complex or length > _LONGEST_LINE:
        return None

    labels = labels.reshape(-1, length)
    contents, first, original = np.unique(np.sort(labels), axis=0, return_index=True, return_inverse=True)
    if 2 * len(first) > len(labels) or (np.diff(contents) == 0).any():
        return None
    # Entry t of a line is entry permutation[t] of the first line that has the same contents.
    orders = labels.argsort()
    permutations = np.take_along_axis(orders[first[original.ravel()]], orders.argsort(), axis=1)
    distinct, which = np.unique(permutations, axis=0, return_inverse=True)
    in_fourier_space = [_in_fourier_space(transform, permutation) for permutation in distinct]
    if any(each is None for each in in_fourier_space):
        return None
    sources, phases = (np.array(each)[which.ravel()] for each in zip(*in_fourier_space, strict=True))

    places = _as_matrices(places, product, side).ravel()
    entries = (original.reshape(-1, 1) * length + sources).ravel()[places]
    counts = np.bincount(entries, minlength=len(first) * length)
    if (counts != counts[0]).any():
        return None
    copies = entries.argsort(kind="stable").reshape(len(counts), -1)
    phases = phases.ravel()[places][copies]
    lines = labels[first].reshape(-1, *shape)
    return ExpandedProduct(product, side, kernel, lines, transform, copies, None if np.allclose(phases, 1) else phases)


def _in_fourier_space(transform: Operation, permutation: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return k' and the phases with which T(y[permutation])[k] = phases[k] T(y)[k'[k]], or None if there are none.

    T is the Fourier transform that the operation `transform` makes.
    """
    shape, length = transform.params["fft_lengths"], len(permutation)
    is_inverse = jax.lax.FftType(transform.params["fft_type"]).name == "IFFT"
    forth, back = (np.fft.ifftn, np.fft.fftn) if is_inverse else (np.fft.fftn, np.fft.ifftn)
    axes = tuple(range(1, 1 + len(shape)))
    waves = back(np.eye(length).reshape(length, *shape), axes=axes).reshape(length, length)
    matrix = forth(waves[:, permutation].reshape(length, *shape), axes=axes).reshape(length, length)  # (k', k)
    sources = abs(matrix).argmax(axis=0)
    phases = matrix[sources, np.arange(length)]
    return (sources, phases) if np.allclose(abs(phases), 1, rtol=0, atol=1e-9) else None
