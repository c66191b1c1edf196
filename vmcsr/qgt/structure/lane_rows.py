"""A plan's rows of the Jacobian from a lane program, which is used only while it agrees with XLA."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from vmcsr.backend.compilation import quickly_compiled
from vmcsr.backend.device import Device
from vmcsr.backend.lanes.compiler import InLanes
from vmcsr.backend.lanes.real import Bounds
from vmcsr.backend.lanes.watch import Watch, agrees, log_psi_errors
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt.blocks import Block

# So many samples are compared before the first use, and so many in each spot check.
# XLA takes as long for one sample as the lanes take for dozens, and one sample already has an entry for each parameter.
_FIRST_SAMPLES, _SPOT_SAMPLES = 8, 1
# An array of gradients that is smaller than this may be nothing but rounding.
_LEAST_SCALE = 1e-3


class ReadyRows(NamedTuple):
    """A lane program that has passed its comparisons, with its weights.

    Attributes:
        function: the `LaneFunction` of `backend/cpu/lanes.py` that gives the blocks and log ψ of a batch of samples.
        weights: its weights at the present parameters.
    """

    function: Any
    weights: jax.Array

    def evaluate(self, samples: np.ndarray, threads: int) -> tuple[tuple[Block, ...], jax.Array]:
        """Return the blocks of O and log ψ, (n,), for `samples`, (n, n_sites), computed on so many `threads`."""
        return jax.device_put(self.function.on_host(self.weights, samples, threads), may_alias=True)


class LaneRows:
    """The lane program of `one(params, model_state, sample)`, which gives the blocks and log ψ of one sample.

    Args:
        one: that function, under `jax.jit`. XLA runs it for the comparisons.
        arguments: the shapes and dtypes of its three arguments.
        bounds: the least and the largest entry that a sample may have.
        device: what this rank computes on.

    Attributes:
        lanes: the compiled program, or the obstacle to it.
    """

    def __init__(
        self, one: Callable, arguments: tuple[PyTree, Variables, jax.ShapeDtypeStruct], bounds: Bounds, device: Device
    ) -> None:
        *fixed, sample = arguments
        self._one = quickly_compiled(one)
        self.lanes = InLanes(lambda fixed, x: one(*fixed, x), fixed, sample, bounds, device)
        self._watch = Watch(may_wander=not self.lanes.has_while_loop)
        if self.lanes.own is not None:
            self._prepare = jax.jit(self.lanes.own.prepare)
        self._random = np.random.default_rng(0)

    def at(self, params: PyTree, model_state: Variables, samples: np.ndarray) -> ReadyRows | None:
        """Return the program at `params` and `model_state`, or None if XLA has to form the rows.

        This rank decides alone. A comparison that is due draws from its `samples`, (n, n_sites), anew each time.
        """
        if self.lanes.obstacle:
            return None
        if not self._watch.passes({"params": params, "state": model_state}, lambda at: self._agrees(at, samples)):
            self.lanes.drop("the gradients of the model", "its gradients in lanes differ from XLA's")
            return None
        return ReadyRows(self.lanes.own, self._prepare(params, model_state))

    def _agrees(self, variables: Variables, samples: np.ndarray) -> bool:
        """Say whether the lanes and XLA give the same blocks and log ψ at `variables`, for a few of the `samples`."""
        x = samples[np.resize(self._random.permutation(len(samples)), _FIRST_SAMPLES)]
        count = _FIRST_SAMPLES if self._watch.is_new else _SPOT_SAMPLES

        def by_xla(at: Variables) -> list[np.ndarray]:
            each = [jax.tree.leaves(self._by_xla(at, sample)) for sample in x[:count]]
            return [np.stack(arrays) for arrays in zip(*each, strict=True)]

        found = self.lanes.own.on_host(self._prepare(variables["params"], variables["state"]), x)
        found = [array[:count] for array in jax.tree.leaves(found)]
        return agrees(found, by_xla, variables, self._errors, self.lanes.rounding)

    def _by_xla(self, variables: Variables, sample: np.ndarray) -> PyTree:
        """Return XLA's blocks and log ψ of one `sample`, on the host."""
        arguments = variables["params"], variables["state"], sample
        try:
            return jax.device_get(self._one(*arguments))
        except jax.errors.JaxRuntimeError:  # XLA's fft fails on some layouts that XLA picks within a whole program.
            with jax.disable_jit():
                return jax.device_get(self._one(*arguments))

    def _errors(self, found: list[np.ndarray], expected: list[np.ndarray]) -> np.ndarray:
        """Return the relative error of each array of each sample, (arrays, samples). The last array is log ψ."""
        errors = [log_psi_errors(found[-1], expected[-1], self.lanes.rounding)]
        for ours, theirs in zip(found[:-1], expected[:-1], strict=True):
            axes = tuple(range(1, ours.ndim))
            with np.errstate(all="ignore"):
                scale = abs(theirs).max(axes, initial=0) + _LEAST_SCALE
                error = abs(ours - theirs).max(axes, initial=0) / scale
            errors.append(np.where(np.isfinite(scale), np.where(np.isnan(error), np.inf, error), 0))
        return np.array(errors)
