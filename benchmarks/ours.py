"""vmcsr's side: the plugin's driver with `auto` settings, on a state trained for 100 steps."""

import vmcsr.netket as vnk

# isort: split
import logging
import time
from typing import Any

import jax
import numpy as np
import optax

from benchmarks.scale import CACHE, TRAINING_STEPS, sized
from benchmarks.workloads import DIAG_SHIFT, WORKLOADS, Workload

ROUND_SECONDS = sized(1.0, 0.0)

logging.getLogger("vmcsr").setLevel(logging.WARNING)


def driver_for(workload: Workload, unique: Any = "auto", precision: str = "auto", **options: Any) -> Any:
    state = workload.state(vnk.MCState, unique=unique, precision=precision)
    optimizer = optax.sgd(workload.rate)
    return vnk.VMC_SR(workload.hamiltonian, optimizer, variational_state=state, diag_shift=DIAG_SHIFT, **options)


def train(name: str) -> None:
    """Goes on from what is in the cache."""
    driver = driver_for(WORKLOADS[name]())
    driver.run(TRAINING_STEPS, checkpoint=CACHE / name, show_progress=False)


class Ours:
    def __init__(self, name: str, options: dict[str, Any] | None = None) -> None:
        self.workload, self.is_compiled = WORKLOADS[name](), False
        self.driver = driver_for(self.workload, **options or {})
        if not self.driver.restore(CACHE / name):
            raise RuntimeError(f"{name} has not been trained")

    def step(self) -> dict[str, Any]:
        """One real step: its times, and what the peer needs to take the same one."""
        return take_step(self.driver, self.workload.rate)

    def steps(self) -> dict[str, Any]:
        """The last of a few steps, with the mean times of all: what is done now and then must count too."""
        steps = [self.step()]
        if not self.is_compiled:
            self.step()  # a second solver or precision may still have to be compiled
        while sum(step["seconds"]["step"] for step in steps) < ROUND_SECONDS and self.is_compiled:
            steps.append(self.step())
        self.is_compiled = True
        mean = {phase: np.mean([step["seconds"][phase] for step in steps]) for phase in steps[0]["seconds"]}
        return {**steps[-1], "seconds": mean}


def take_step(driver: Any, rate: float) -> dict[str, Any]:
    before, seen = driver.state.parameters, {}

    def keep_samples(*_: Any) -> bool:
        seen["samples"] = np.asarray(driver.state.samples)
        return True

    start = time.perf_counter()
    driver.run(1, show_progress=False, callback=keep_samples)
    after = jax.block_until_ready(driver.state.parameters)
    whole = time.perf_counter() - start
    return {
        "seconds": {**driver.seconds, "step": whole},
        "info": driver.info,
        "energy": complex(driver.energy.mean),
        "parameters": jax.device_get(before),
        "direction": jax.device_get(jax.tree.map(lambda old, new: (old - new) / rate, before, after)),
        **seen,
    }
