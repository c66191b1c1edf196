"""How a model declares fast amplitude ratios.

A model opts in with a method ``ratios(n_sites, local_states)`` that returns a `Ratios`, or None where it
has nothing faster than a full pass. It is called on the unbound module, outside ``apply``.
"""

from typing import Any

from vmcsr.sampling.ratios import Ratios

__all__ = ["Ratios"]


def declared_ratios(model: object, n_sites: int, local_states: tuple[float, ...]) -> Ratios | None:
    """Return the ratios that `model` declares for `n_sites` sites with the values `local_states`, or None."""
    return declared(model, "ratios", n_sites, local_states)


def declared(model: object, method: str, *arguments: object) -> Any:
    """Return what `model` declares by this `method`, called with the `arguments`, or None if it has no such method.

    A subclass that overrides ``__call__`` or ``setup`` is another function, so it does not inherit that.
    """
    for cls in type(model).__mro__:
        if callable(vars(cls).get(method)):
            return getattr(model, method)(*arguments)
        if "__call__" in vars(cls) or "setup" in vars(cls):
            return None
    return None
