"""A wave function before it is given its variables: the model, and the faster ways to evaluate it that it offers."""

import dataclasses
from collections.abc import Callable

import numpy as np

from vmcsr.pytrees import ApplyFunction, Variables
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.gauge import Gauge
from vmcsr.sampling.passes import build_cache
from vmcsr.sampling.ratios import ModelKernel, Ratios
from vmcsr.sampling.space import Domain


def _no_constants(variables: Variables) -> Variables:
    return {}


@dataclasses.dataclass(frozen=True, eq=False)
class WaveFunction:
    """All that an `Evaluator` needs to know of a model, but for the values of its variables.

    Attributes:
        apply: maps the variables and configurations (rows, n_sites) to log ψ, (rows,). Compiled code is kept for each
            such function, so it must be hashable, and should be equal for equal models.
        space: the configurations that ψ is defined on.
        ratios: the model's fast ratios in JAX, if it has any.
        kernel: the model's own CPU kernel, if it has one.
        constants: gives, from the variables, more collections that `apply` and `ratios` read. They are arguments of
            compiled code, but are neither optimised nor saved. A projected model has its characters there.
        gauge: phases that multiply ψ, if it is not in the basis of the model.
    """

    apply: ApplyFunction
    space: Domain
    ratios: Ratios | None = None
    kernel: ModelKernel | None = None
    constants: Callable[[Variables], Variables] = _no_constants
    gauge: Gauge | None = None

    @property
    def has_fast_ratios(self) -> bool:
        """True if the model offers something faster than a full pass for each move."""
        return self.ratios is not None or self.kernel is not None

    @property
    def has_ratios_in_jax(self) -> bool:
        """True if JAX can price some moves faster than by a full pass, without any CPU kernel."""
        return self.ratios is not None and self.ratios.max_sites > 0

    def arguments(self, variables: Variables) -> Variables:
        """Return what `apply` takes: the model's `variables` together with the constants."""
        return {**variables, **self.constants(variables)}

    def plain_log_psi(self, variables: Variables, x: np.ndarray) -> np.ndarray:
        """Return log ψ at the rows of `x` for these `variables`, from the model itself and by no fast path."""
        log_psi = np.asarray(build_cache(FullPass(self.apply), self.arguments(variables), x))
        return log_psi if self.gauge is None else self.gauge.log_psi(x, lambda inside: log_psi[inside])
