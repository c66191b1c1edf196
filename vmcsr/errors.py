"""The errors and the warning that vmcsr raises on purpose."""

__all__ = ["InputError", "LaunchError", "NonFiniteError", "VmcsrWarning"]


class InputError(ValueError):
    """An argument or a file cannot be used. The message names the cause and the remedy."""


class LaunchError(RuntimeError):
    """The ranks of a job cannot talk to each other."""


class NonFiniteError(ArithmeticError):
    """A local energy or an update is NaN or infinite. Nothing was applied."""


class VmcsrWarning(UserWarning):
    """A result that can be used, but that is not all that was asked for."""
