"""Names whose modules are imported at first use, so that a job file can be read and checked without JAX."""

from collections import UserDict
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any


class Table(UserDict[str, Any]):
    """The objects among which a name chooses. An entry is the object, or "module:Name" until it is asked for."""

    def __getitem__(self, name: str) -> Any:
        entry = self.data[name]
        return resolve_name(entry) if isinstance(entry, str) else entry


def lazy_attributes(package: str, **homes: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, from the module that holds each of its names."""

    def attribute(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return resolve_name(f"{homes[name]}:{name}")

    return attribute
