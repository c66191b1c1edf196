"""Checks of an ansatz's settings, made when it is constructed."""

import math
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp

from vmcsr.errors import InputError
from vmcsr.schema import Count, Counts, checked


def require_per_axis(name: str, value: object, extent: tuple[int, ...]) -> tuple[int, ...]:
    """One whole number for each axis of the lattice, from as many or from one for all."""
    if not isinstance(value, Iterable):
        return (checked(name, value, Count),) * len(extent)
    counts = checked(name, value, Counts)
    if len(counts) != len(extent):
        raise InputError(f"{name} must have one entry for each axis of the lattice {extent}, not {counts}.")
    return counts


def require_real(model: str, dtype: Any) -> None:
    """Refuse parameters that are not real, for a model that makes its phase from real ones."""
    if not jnp.issubdtype(dtype, jnp.floating):
        raise InputError(
            f"{model} has real parameters: use float64 or float32, not {jnp.dtype(dtype).name}. "
            "Its log ψ is complex all the same, unless complex_output is false."
        )


def require_sites(n_sites: int, extent: tuple[int, ...], sites_per_cell: int) -> None:
    """Refuse configurations of another lattice, which a reshape could otherwise take for a batch."""
    if n_sites != math.prod(extent) * sites_per_cell:
        raise InputError(
            f"The configurations have {n_sites} sites, but extent={extent} and sites_per_cell="
            f"{sites_per_cell} make {math.prod(extent) * sites_per_cell}. Give the system's own lattice."
        )
