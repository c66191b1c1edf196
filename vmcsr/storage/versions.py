"""The versions of the packages that a result depends on."""

import platform
from importlib import metadata

_PACKAGES = ("vmcsr", "netket", "jax", "jaxlib", "flax", "optax", "numpy", "scipy", "numba", "mpi4py", "mpi4jax")


def package_versions() -> dict[str, str | None]:
    """Return the versions of Python and of the packages by name, with None for a package that is not installed."""
    versions: dict[str, str | None] = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = None
    return versions
