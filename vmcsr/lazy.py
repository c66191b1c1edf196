"""Names whose modules are imported at first use, so that a job file can be read and checked without JAX."""

from collections import UserDict
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any


class Table(UserDict[str, Any]):
    """The objects among which a name chooses, such as the solvers.

    An entry is the object itself, or the text "module:Name", which is imported when the entry is asked for.
    """

    def __getitem__(self, name: str) -> Any:
        entry = self.data[name]
        return resolve_name(entry) if isinstance(entry, str) else entry


def lazy_attributes(package: str, **homes: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for the package named `package`, which imports each attribute at its first use.

    `homes` maps the name of each attribute to the module that holds it.
    """

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve_name(f"{homes[name]}:{name}")

    return attribute
