"""What `NaturalGradient` carries from step to step, and its form in a checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError


class Hints(NamedTuple):
    """What earlier solves have shown. Losing it costs time, never accuracy.

    cg_iterations: what CG last took, or 0. double_until: single precision is not tried before this step.
    """

    cg_iterations: Any = np.int32(0)
    double_until: Any = np.int32(0)


class State(NamedTuple):
    """`step` and `previous`, the last direction, depend on neither the ranks nor the solver."""

    step: Any
    previous: Any
    hints: Hints


def state_to_arrays(state: State) -> dict[str, np.ndarray]:
    """The state by name. Names under "cache/" are only worth restoring on the same version and ranks."""
    arrays = {"step": state.step}
    arrays |= {f"previous/{k}": leaf for k, leaf in enumerate(jax.tree.leaves(state.previous))}
    arrays |= {f"cache/{name}": value for name, value in state.hints._asdict().items()}
    return {name: np.asarray(value) for name, value in arrays.items()}


def state_from_arrays(template: State, arrays: Mapping[str, np.ndarray], keep_caches: bool) -> State:
    """The inverse of `state_to_arrays`. `template` is a fresh state for the same parameters."""
    leaves, structure = jax.tree.flatten(template.previous)
    saved = [arrays.get(f"previous/{k}") for k in range(len(leaves))]
    if any(old is None or old.shape != leaf.shape for old, leaf in zip(saved, leaves, strict=True)):
        raise InputError("The saved optimizer state is for other parameters. Use the model that wrote it.")
    previous = structure.unflatten(
        jnp.asarray(old, leaf.dtype) for old, leaf in zip(saved, leaves, strict=True)
    )
    names = [name for name in Hints._fields if keep_caches and f"cache/{name}" in arrays]
    hints = Hints(**{name: arrays[f"cache/{name}"][()] for name in names})
    return State(np.int32(arrays["step"]), previous, hints)
