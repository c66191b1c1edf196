"""What one step hands to the next, and its form in a checkpoint."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.arithmetic import placed
from vmcsr.errors import InputError
from vmcsr.optim.control import Control
from vmcsr.pytrees import PyTree
from vmcsr.solve.experience import Experience
from vmcsr.solve.modes import LargeModes


class StepState(NamedTuple):
    """What one solve hands to the next. Only `experience` depends on the ranks or on the solver.

    Attributes:
        step: the number of solves so far.
        previous: the last direction, shaped like the parameters.
        spread: MARCH's decaying sum, or None.
        control: what step control has learnt.
        experience: what the solvers have learnt.
    """

    step: np.int32
    previous: PyTree
    spread: PyTree
    control: Control
    experience: Experience


def state_to_arrays(state: StepState) -> dict[str, np.ndarray]:
    """Return the arrays of `state` by name. Those under "cache/" only hold for the same version and ranks."""
    arrays: dict[str, Any] = {"step": state.step}
    for name, tree in (("previous", state.previous), ("spread", state.spread)):
        arrays |= {f"{name}/{k}": leaf for k, leaf in enumerate(jax.tree.leaves(tree))}
    arrays |= {f"control/{name}": value for name, value in state.control._asdict().items()}
    counters = state.experience._asdict()
    modes = counters.pop("modes")
    if modes is not None:
        counters |= {"basis": modes.basis, "values": modes.values}
    arrays |= {f"cache/{name}": value for name, value in counters.items()}
    return {name: np.asarray(value) for name, value in arrays.items()}


def state_from_arrays(template: StepState, arrays: Mapping[str, np.ndarray], keep_caches: bool) -> StepState:
    """Undo `state_to_arrays`. `template` is a fresh state for the same parameters as the `arrays`.

    What the solvers had learnt is taken over only with `keep_caches`.
    """

    def tree(name: str, like: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(like)
        saved = [arrays.get(f"{name}/{k}") for k in range(len(leaves))]
        if any(old is None or old.shape != leaf.shape for old, leaf in zip(saved, leaves, strict=True)):
            raise InputError("The saved optimizer state is for other parameters. Use the model that wrote it.")
        return jax.tree.unflatten(structure, map(jnp.asarray, saved, [leaf.dtype for leaf in leaves]))

    def numbers(group: str, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: arrays[f"{group}/{name}"].item() for name in names if f"{group}/{name}" in arrays}

    experience = Experience(**numbers("cache", Experience._fields)) if keep_caches else Experience()
    if keep_caches and "cache/basis" in arrays:
        modes = LargeModes(*placed((arrays["cache/basis"], arrays["cache/values"])))
        experience = experience._replace(modes=modes)
    spread = tree("spread", template.spread) if "spread/0" in arrays else template.spread
    control = Control(**numbers("control", Control._fields))
    return StepState(np.int32(arrays["step"]), tree("previous", template.previous), spread, control, experience)
