"""Sums over the images of a configuration, for a module with `permutations`, `characters` and `spin_flip`.

The coefficients of such a sum can be an argument of compiled code, so that all sectors of a group share that code. They
then travel with the variables, in the collection `SECTOR`.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from vmcsr.errors import InputError
from vmcsr.models import geometry
from vmcsr.models.constant import Constant
from vmcsr.physics.symmetry import Symmetry, reordering_signs, without_rounding
from vmcsr.pytrees import Variables

SECTOR = "vmcsr_sector"

Coefficients = np.ndarray | jax.Array  # (G,), one for each element of a `Symmetry`


class Symmetrised(Protocol):
    """A module whose fields name a sector. They are whatever the user gave, until `freeze_symmetries` has seen them."""

    permutations: Constant
    characters: Constant
    spin_flip: int


def coefficients_as(symmetry: Symmetry, dtype: DTypeLike) -> np.ndarray:
    """Return the coefficients of `symmetry` for terms whose logarithms have this `dtype`.

    They are complex if ψ can have a sign that no term has, so that log ψ is complex too.
    """
    return symmetry.coefficients.astype(dtype if symmetry.is_positive else np.result_type(dtype, np.complex64))


def split_sector(variables: Variables) -> tuple[Variables, jax.Array | None]:
    """Return the model's own collections among the `variables`, and the coefficients that travel with them, if any."""
    own = {name: collection for name, collection in variables.items() if name != SECTOR}
    return own, variables.get(SECTOR)


def factors_of(symmetry: Symmetry, x: jax.Array, dtype: DTypeLike, coefficients: Coefficients | None) -> Coefficients:
    """Return the factor of φ in each term, (G,) or (..., G), for the configurations `x` (..., n_modes).

    `dtype` is that of log φ. `coefficients` take the place of those of `symmetry`, unless they are None.
    """
    coefficients = coefficients_as(symmetry, dtype) if coefficients is None else coefficients
    if not symmetry.fermions:
        return coefficients
    return coefficients * reordering_signs(jnp.asarray(x), symmetry.permutations)


def log_sum(log_terms: jax.Array, coefficients: Coefficients | float) -> jax.Array:
    """Return log Σ_g coefficients[g] exp(log_terms[..., g]). The result is complex if either argument is."""
    shift = jax.lax.stop_gradient(jnp.maximum(log_terms.real.max(axis=-1), -1e30))  # Every term may be 0.
    return shift + jnp.log(jnp.sum(coefficients * jnp.exp(log_terms - shift[..., None]), axis=-1))


def translations_of(extent: tuple[int, ...], sites_per_cell: int, patch: int | tuple[int, ...] = 1) -> Symmetry:
    """Return the `invariances` of a module that stays as it is under shifts by whole patches.

    The lattice has `extent` cells along each axis, with `sites_per_cell` sites in each. A patch has `patch` cells.
    """
    cells = geometry.shifted(extent, geometry.box(tuple(np.floor_divide(extent, patch))) * patch).T
    permutations = (cells[..., None] * sites_per_cell + np.arange(sites_per_cell)).reshape(len(cells), -1)
    return Symmetry(permutations, np.ones(len(cells)), np.ones(len(cells)))


def freeze_symmetries(model: Symmetrised) -> None:
    """Check the three fields of `model` that name its sector, and make them hashable."""
    model.permutations = Constant.of(_checked_permutations(model.permutations))
    model.characters = Constant.of(_checked_characters(model.characters, model.permutations.shape[0]))
    if model.spin_flip not in (-1, 0, 1):
        raise InputError(f"spin_flip must be +1, -1, or 0 for no projection, not {model.spin_flip!r}.")


def require_modes(n_modes: int, samples: jax.Array) -> None:
    """Refuse `samples` that do not have the `n_modes` sites which a module's permutations act on."""
    if samples.shape[-1] != n_modes:
        raise InputError(
            f"The configurations have {samples.shape[-1]} sites, but the permutations have {n_modes}. "
            "Take the symmetries from the system's own lattice."
        )


def require_flippable(model: Symmetrised, local_states: tuple[float, ...]) -> None:
    """Refuse the spin flip of `model` if it leads out of the values `local_states` that a site takes."""
    if model.spin_flip and sorted(local_states) != sorted(-state for state in local_states):
        raise InputError(
            f"spin_flip sends σ to −σ, which is no configuration when sites take the values "
            f"{list(local_states)}. Use spin_flip=0."
        )


def _checked_permutations(permutations: ArrayLike) -> np.ndarray:
    """Return a user's `permutations` as an array (G, n_sites), or raise InputError if they are none."""
    array = np.asarray(permutations)
    if array.ndim != 2 or not array.size or np.any(np.sort(array, axis=1) != np.arange(array.shape[1])):
        raise InputError(
            "permutations must have one row for each symmetry, and each row must list every site from 0 to "
            f"n_sites − 1 once, as in numpy.asarray(graph.translation_group()). Got shape {array.shape}."
        )
    return array.astype(np.int32)


def _checked_characters(characters: ArrayLike | None, n_symmetries: int) -> np.ndarray:
    array = np.ones(n_symmetries, complex) if characters is None else without_rounding(characters)
    if array.shape != (n_symmetries,) or not np.isfinite(array).all() or not array.any():
        raise InputError(
            f"characters must be {n_symmetries} finite numbers, one for each permutation and not all zero, "
            f"such as a row of the group's character table. Got shape {array.shape}."
        )
    return array
