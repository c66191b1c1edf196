"""Checks of an ansatz's settings, made when it is constructed."""

import math
from collections.abc import Iterable

import jax.numpy as jnp
from jax.typing import DTypeLike

from vmcsr.errors import InputError
from vmcsr.schema import Count, Counts, checked


def require_per_axis(name: str, value: object, extent: tuple[int, ...]) -> tuple[int, ...]:
    """Return the setting `value` as one positive whole number for each axis of a lattice with `extent` cells.

    `value` gives a number for each axis, or one for all. Anything else raises an InputError, which calls the setting
    `name`.
    """
    if not isinstance(value, Iterable):
        return (checked(name, value, Count),) * len(extent)
    counts = checked(name, value, Counts)
    if len(counts) != len(extent):
        raise InputError(f"{name} must have one entry for each axis of the lattice {extent}, not {counts}.")
    return counts


def require_real(model: str, dtype: DTypeLike) -> None:
    """Raise InputError unless the parameters' `dtype` is a real floating type.

    `model` is the name, for the message, of a model that makes its phase from real parameters.
    """
    if not jnp.issubdtype(dtype, jnp.floating):
        raise InputError(
            f"{model} has real parameters: use float64 or float32, not {jnp.dtype(dtype).name}. "
            "It needs no complex ones to give ψ a sign or a phase."
        )


def require_sites(n_sites: int, extent: tuple[int, ...], sites_per_cell: int) -> None:
    """Raise InputError unless configurations of `n_sites` fit a lattice of `extent` cells with `sites_per_cell` each.

    A reshape could otherwise take a configuration of another lattice for a batch.
    """
    if n_sites != math.prod(extent) * sites_per_cell:
        raise InputError(
            f"The configurations have {n_sites} sites, but extent={extent} and sites_per_cell="
            f"{sites_per_cell} make {math.prod(extent) * sites_per_cell}. Give the system's own lattice."
        )
