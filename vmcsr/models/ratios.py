"""How a model declares fast amplitude ratios.

A model opts in with a method ``ratios(n_sites, local_states)`` that returns a `Ratios`, or None where it
has nothing faster than a full pass. It is called on the unbound module, outside ``apply``.
"""

from typing import Any

from vmcsr.sampling.ratios import Ratios

__all__ = ["Ratios"]


def declared_ratios(model: Any, n_sites: int, local_states: tuple[float, ...]) -> Ratios | None:
    """Return the ratios that ``model`` declares, or None.

    A subclass that overrides ``__call__`` or ``setup`` is another function, so it does not inherit them.
    """
    for cls in type(model).__mro__:
        if callable(vars(cls).get("ratios")):
            return model.ratios(n_sites, local_states)
        if "__call__" in vars(cls) or "setup" in vars(cls):
            return None
    return None
