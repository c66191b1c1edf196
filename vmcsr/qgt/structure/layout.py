"""The one order in which a pytree of parameters becomes a flat vector."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError
from vmcsr.pytrees import PyTree


@dataclass(frozen=True)
class Layout:
    """The place of each parameter in a flat vector of length P. The leaves come in `ravel_pytree`'s order.

    A holomorphic layout has a complex vector. Any other has a real one, in which complex leaves are "split": it holds
    the real parts of all leaves, and then the imaginary parts of the complex leaves.

    Attributes:
        structure: the structure of the pytree of parameters.
        shapes: the shape of each leaf.
        dtypes: the dtype of each leaf.
        holomorphic: whether the vector is complex.
    """

    structure: "jax.tree_util.PyTreeDef"
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype, ...]
    holomorphic: bool = False

    @classmethod
    def of(cls, params: PyTree) -> "Layout":
        """Return the layout of `params` as a real vector, in which complex leaves are split.

        Raises:
            InputError: if there are no parameters, or a leaf is not real or complex in single or double precision.
        """
        named, structure = jax.tree.flatten_with_path(params)
        dtypes = tuple(np.dtype(jnp.result_type(leaf)) for _, leaf in named)
        for (path, _), dtype in zip(named, dtypes, strict=True):
            if dtype.kind not in "fc" or np.finfo(dtype).bits < 32:
                raise InputError(
                    f"The parameter {jax.tree_util.keystr(path)} is {dtype}. Make it float32, float64, "
                    "complex64 or complex128, or move it to model_state."
                )
        layout = cls(structure, tuple(jnp.shape(leaf) for _, leaf in named), dtypes)
        if layout.size == 0:
            raise InputError("params holds no parameters. Pass variables['params'] of the model.")
        return layout

    def as_holomorphic(self) -> "Layout":
        """Return the layout of the same parameters as a complex vector."""
        return replace(self, holomorphic=True)

    @cached_property
    def all_complex(self) -> bool:
        """True if every leaf is complex, which the holomorphic mode needs."""
        return all(dtype.kind == "c" for dtype in self.dtypes)

    @cached_property
    def real_dtype(self) -> np.dtype:
        """The real dtype with the precision of the most precise leaf."""
        return np.finfo(np.result_type(*self.dtypes)).dtype

    @cached_property
    def dtype(self) -> np.dtype:
        """The dtype of the flat vector."""
        return np.result_type(*self.dtypes) if self.holomorphic else self.real_dtype

    @cached_property
    def size(self) -> int:
        """The length P of the flat vector."""
        return sum(math.prod(shape) * (2 if self.is_split(k) else 1) for k, shape in enumerate(self.shapes))

    def is_split(self, leaf: int) -> bool:
        """Say whether the leaf with the number `leaf` lies in the vector as separate real and imaginary parts."""
        return self.dtypes[leaf].kind == "c" and not self.holomorphic

    def starts(self, leaf: int) -> tuple[int, ...]:
        """Return where leaf number `leaf` starts in the vector and, if it is split, where its imaginary part does."""
        sizes = [math.prod(shape) for shape in self.shapes]
        imaginary = sum(sizes) + sum(size for k, size in enumerate(sizes[:leaf]) if self.is_split(k))
        return (sum(sizes[:leaf]), imaginary) if self.is_split(leaf) else (sum(sizes[:leaf]),)

    def flatten(self, tree: PyTree) -> jax.Array:
        """Return `tree`, a pytree shaped like the parameters, as a vector of length P.

        Raises:
            InputError: if its structure or a shape differs, or if it is complex where a parameter is real.
        """
        named, structure = jax.tree.flatten_with_path(tree)
        if structure != self.structure:
            raise InputError(f"Expected a pytree like the parameters, {self.structure}, not {structure}.")
        for (path, leaf), shape, dtype in zip(named, self.shapes, self.dtypes, strict=True):
            if jnp.shape(leaf) != shape or (jnp.iscomplexobj(leaf) and dtype.kind != "c"):
                raise InputError(
                    f"The entry {jax.tree_util.keystr(path)} is {jnp.result_type(leaf)}{jnp.shape(leaf)}. "
                    f"Give it the shape and type of its parameter, {dtype}{shape}."
                )
        return _flatten(self, [leaf for _, leaf in named])

    def unflatten(self, vector: jax.Array) -> PyTree:
        """Return `vector`, (P,), as a pytree with the shapes and dtypes of the parameters."""
        return self.structure.unflatten(_unflatten(self, vector))


@partial(jax.jit, static_argnums=0)
def _flatten(layout: Layout, leaves: list[jax.Array]) -> jax.Array:
    if not layout.holomorphic:
        imaginary = [jnp.imag(leaf) for k, leaf in enumerate(leaves) if layout.is_split(k)]
        leaves = [jnp.real(leaf) for leaf in leaves] + imaginary
    return jnp.concatenate([jnp.ravel(leaf).astype(layout.dtype) for leaf in leaves])


@partial(jax.jit, static_argnums=0)
def _unflatten(layout: Layout, vector: jax.Array) -> list[jax.Array]:
    leaves = []
    for k, (shape, dtype) in enumerate(zip(layout.shapes, layout.dtypes, strict=True)):
        parts = [vector[start : start + math.prod(shape)] for start in layout.starts(k)]
        leaf = jax.lax.complex(parts[0], parts[1]) if layout.is_split(k) else parts[0]
        leaves.append(leaf.astype(dtype).reshape(shape))
    return leaves
