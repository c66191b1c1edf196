"""Names for the types that cross many floors: trees of arrays, and the function that evaluates a model."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import jax

# Arrays in nested containers, such as a model's parameters. Python's types cannot describe JAX's pytrees more closely.
PyTree: TypeAlias = Any

# The collections of a flax model by name. "params" is the one that is optimised.
Variables: TypeAlias = Mapping[str, PyTree]

# It maps the variables and configurations (rows, n_sites) to log ψ, (rows,).
ApplyFunction: TypeAlias = Callable[[Variables, "jax.Array"], "jax.Array"]
