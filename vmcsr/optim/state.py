"""What `NaturalGradient` carries from step to step, and its form in a checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError
from vmcsr.optim.control import Control
from vmcsr.solve.choice import Experience
from vmcsr.solve.nystrom import Nystrom


class State(NamedTuple):
    """All but `experience` depends on neither the ranks nor the solver.

    previous: the last direction. spread: MARCH's running mean, or None.
    """

    step: Any
    previous: Any
    spread: Any
    control: Control
    experience: Experience


def state_to_arrays(state: State) -> dict[str, np.ndarray]:
    """The state by name. Names under "cache/" are only worth restoring on the same version and ranks."""
    arrays = {"step": state.step}
    for name, tree in (("previous", state.previous), ("spread", state.spread)):
        arrays |= {f"{name}/{k}": leaf for k, leaf in enumerate(jax.tree.leaves(tree))}
    arrays |= {f"control/{name}": value for name, value in state.control._asdict().items()}
    counters = state.experience._asdict()
    if (sketch := counters.pop("sketch")) is not None:
        counters |= {"basis": sketch.basis, "values": sketch.values}
    arrays |= {f"cache/{name}": value for name, value in counters.items()}
    return {name: np.asarray(value) for name, value in arrays.items()}


def state_from_arrays(template: State, arrays: Mapping[str, np.ndarray], keep_caches: bool) -> State:
    """The inverse of `state_to_arrays`. `template` is a fresh state for the same parameters."""

    def tree(name: str, like: Any) -> Any:
        leaves, structure = jax.tree.flatten(like)
        saved = [arrays.get(f"{name}/{k}") for k in range(len(leaves))]
        if any(old is None or old.shape != leaf.shape for old, leaf in zip(saved, leaves, strict=True)):
            raise InputError("The saved optimizer state is for other parameters. Use the model that wrote it.")
        return jax.tree.unflatten(
            structure, [jnp.asarray(old, leaf.dtype) for old, leaf in zip(saved, leaves, strict=True)]
        )

    def numbers(group: str, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: arrays[f"{group}/{name}"].item() for name in names if f"{group}/{name}" in arrays}

    experience = Experience(**numbers("cache", Experience._fields)) if keep_caches else Experience()
    if keep_caches and "cache/basis" in arrays:
        sketch = Nystrom(jnp.asarray(arrays["cache/basis"]), jnp.asarray(arrays["cache/values"]))
        experience = experience._replace(sketch=sketch)
    spread = tree("spread", template.spread) if "spread/0" in arrays else template.spread
    control = Control(**numbers("control", Control._fields))
    return State(np.int32(arrays["step"]), tree("previous", template.previous), spread, control, experience)
