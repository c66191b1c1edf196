"""Rows of the Jacobian from a model's own CPU kernel, in place of automatic differentiation."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import numpy as np

from vmcsr.backend.aligned import aligned_zeros
from vmcsr.backend.device import Device
from vmcsr.backend.threads import map_threads, shares
from vmcsr.qgt.blocks import DenseBlock
from vmcsr.qgt.structure.layout import Layout
from vmcsr.qgt.structure.plan import Plan


class Derivatives(Protocol):
    """A kernel that differentiates a log ψ which is holomorphic in its parameters."""

    def derivatives(self, x: np.ndarray, out: np.ndarray) -> None:
        """Write ∂ log ψ at the rows of `x` into `out`, which is (rows, parameters) and comes filled with zeros."""


class OwnRows(NamedTuple):
    """The offer of a model to give its own Jacobian, at fixed parameters.

    Attributes:
        kernel: returns the kernel, or None if it cannot run with these parameters.
        is_real: whether ψ is real for real parameters.
    """

    kernel: Callable[[], Derivatives | None]
    is_real: bool

    def modes(self, layout: Layout) -> set[str]:
        """Return the modes of differentiation that are right for parameters of this `layout`."""
        if layout.all_complex:
            return {"complex", "holomorphic"}
        return {"complex", "real"} if self.is_real else {"complex"}

    def block(self, samples: np.ndarray, plan: Plan, device: Device) -> DenseBlock | None:
        """Return the rows for this rank's `samples` as `plan` lays them out, filled by the threads of `device`.

        The result is None if the kernel cannot run.
        """
        kernel = self.kernel()
        if kernel is None:
            return None
        x, layout = np.asarray(samples), plan.layout
        values = aligned_zeros((len(x), plan.parts, layout.size), layout.dtype)
        count = layout.size // (1 + layout.is_split(0))

        def fill(rows: slice) -> None:
            if layout.holomorphic or (self.is_real and not layout.all_complex and plan.parts == 1):
                return kernel.derivatives(x[rows], values[rows, 0])
            found = np.zeros((len(x[rows]), count), np.result_type(layout.dtype, np.complex64))
            kernel.derivatives(x[rows], found)
            values[rows, 0, :count] = found.real
            values[rows, 1, :count] = found.imag
            if layout.all_complex:
                values[rows, 0, count:] = -found.imag
                values[rows, 1, count:] = found.real

        map_threads(fill, shares(len(x), device.threads), device.threads)
        return DenseBlock(jax.device_put(values, may_alias=True))
