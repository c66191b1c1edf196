"""Compile a function into lanes where that can be done, and say what stood in the way where it cannot."""

from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel, in_one_line
from vmcsr.backend.lanes.graph import Unsupported
from vmcsr.backend.lanes.real import Bounds
from vmcsr.backend.lanes.translate import precision_of
from vmcsr.backend.lanes.unroll import unrolled
from vmcsr.parallel import announce
from vmcsr.pytrees import PyTree


class InLanes:
    """A JAX function of one configuration as a lane program, or the reason why it cannot be one.

    A program is a `LaneFunction` of `backend/cpu/lanes.py`. Only a device may load that module, so the class cannot be
    named as a type here.

    Args:
        function: the function to compile, which is called as `function(fixed, x)`.
        fixed: what all configurations share, such as the parameters. Only its shapes and dtypes count.
        x: one configuration, (n_sites,). Only its shape and dtype count.
        bounds: the least and the largest entry that a configuration may have.
        device: this rank's device. Lanes need a CPU whose kernels are on.

    Attributes:
        own: the program in the function's own precision, or None if there is none.
        obstacle: why there is no program, or why it must not be used any more. It is empty if the program may be used.
        rounding: the relative error of the narrowest numbers that the function works with. It is set only if there is a
            program.
    """

    def __init__(
        self,
        function: Callable[[PyTree, jax.Array], PyTree],
        fixed: PyTree,
        x: np.ndarray | jax.ShapeDtypeStruct,
        bounds: Bounds,
        device: Device,
    ) -> None:
        self.own: Any = None
        self.obstacle = ""
        self._bounds = bounds
        if not device.offers(KERNEL):
            self.obstacle = "the CPU kernels are off" if device.is_cpu else "it does not run on a CPU"
            return
        try:
            cpu = device.load(KERNEL)
            if cpu is None:
                raise RuntimeError("the kernel has failed its trial")
            self._cpu = cpu
            self._program = unrolled(function, fixed, x)
            narrowest, widest = precision_of(self._program)
            if narrowest.itemsize < 4:
                raise Unsupported(f"numbers in {narrowest}")
            self.own = cpu.LaneFunction(self._program, bounds, widest)
            self.rounding = float(np.finfo(narrowest).eps)
        except Unsupported as cause:
            self.obstacle = f"it uses {cause}"
        except Exception as error:  # A model may not take a batch of one, and JAX's operations change.
            self.obstacle = f"it could not be compiled ({in_one_line(error)})"

    @property
    def has_while_loop(self) -> bool:
        """True if there is a program and it has a `while` loop. Such a loop can read only the fixed arguments."""
        return self.own is not None and "while" in self._program.primitives

    def drop(self, subject: str, obstacle: str) -> None:
        """Give the program up for the rest of this process, after it has failed a comparison with XLA.

        The user is told that XLA computes `subject`, such as "the model", from now on. `obstacle` is the reason.
        """
        self.obstacle = obstacle
        announce(f"XLA computes {subject} from here on, which is slower than in SIMD lanes: {obstacle}.")

    @cached_property
    def single(self) -> Any:
        """The program in single precision, or None unless `own` is in double and single precision can hold it too."""
        if self.own is None or self.own.dtype == np.float32:
            return None
        try:
            return self._cpu.LaneFunction(self._program, self._bounds, np.float32)
        except Unsupported:  # whole numbers that only double precision holds
            return None


def _trial(cpu: ModuleType) -> tuple[PyTree, PyTree]:
    """Return the values of a small network from lanes in both precisions, and those from XLA."""

    def function(weights: jax.Array, x: jax.Array) -> jax.Array:
        h = jnp.tanh(x.reshape(3, 4) @ weights)
        return jnp.log(1 + jnp.exp(h @ h.T).sum()) + weights.ravel()[(x > 0).sum()]

    random = np.random.default_rng(0)
    weights = random.normal(size=(4, 7))
    x = random.choice([-1.0, 1.0], (19, 12))
    programs = [cpu.LaneFunction(unrolled(function, weights, x[0]), (-1, 1), dtype) for dtype in (np.float32, float)]

    def both(weights: jax.Array, x: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        in_lanes = [program(program.prepare(weights), x) for program in programs]
        by_xla = jax.vmap(function, (None, 0))(weights, x)
        return in_lanes, by_xla

    in_lanes, by_xla = jax.jit(both)(weights, x)
    on_host = programs[1].on_host(jax.jit(programs[1].prepare)(weights), x, threads=2)
    return [*in_lanes, on_host], [by_xla] * 3


KERNEL = Kernel("lanes", _trial, 1e-5)
