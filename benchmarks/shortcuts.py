"""What two shortcuts gain: a model's own ratios over full passes in lanes, and merging repeated samples."""

from benchmarks.ours import driver_for, take_step

# isort: split
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import netket as nk

from benchmarks.scale import TRAINING_STEPS, sized
from benchmarks.tables import ratio, table
from benchmarks.workloads import MLP, Workload, heisenberg, ising, slater
from vmcsr import models

RATE = 1e-4


class WithoutRatios(nn.Module):
    inner: nn.Module

    def __call__(self, x):
        return self.inner(x + 0)  # Given the very same x, the inner module would keep its ratios.


def _cnn(side: int, samples: int) -> Workload:
    model = models.CNN((side, side), channels=16, depth=3)
    return heisenberg(model, samples, RATE, size=(side, side), chains=samples)


def _slater() -> Workload:
    workload = slater(8, 25)
    model = nk.models.Slater2nd(workload.sampler.hilbert, restricted=False, param_dtype=float)
    return dataclasses.replace(workload, model=model, rate=RATE)


# The cost of a move does not depend on the weights, so these are not trained.
WITH_RATIOS: dict[str, Callable[[], Workload]] = sized(
    {
        "`RBM`, 10×10 Ising": lambda: ising(nk.models.RBM(alpha=1), 512, RATE),
        "`Jastrow`, 10×10 Heisenberg": lambda: heisenberg(nk.models.Jastrow(), 512, RATE, size=(10, 10)),
        "`Plaquette`, 10×10 Heisenberg": lambda: heisenberg(models.Plaquette((10, 10)), 512, RATE, size=(10, 10)),
        "`Slater2nd`, 8×8 Hubbard, 25 + 25": _slater,
        "`CNN`, 16×16 Heisenberg": lambda: _cnn(16, 32),
    },
    {"`Jastrow`": lambda: heisenberg(nk.models.Jastrow(), 128, RATE, size=(4,))},
)


def _row(label: str, slow: Any, fast: Any, rate: float, phases: Sequence[str], rounds: int) -> list[str]:
    steps = [[take_step(driver, rate)["seconds"] for driver in (slow, fast)] for _ in range(1 + rounds)][1:]
    gains = {phase: ratio(*([step[side][phase] for step in steps] for side in (0, 1))) for phase in phases}
    return [label, *(gains.get(phase, "") for phase in ("sample", "local_energies", "solve"))]


def main(_: Any, rounds: int) -> None:
    rows = []
    for label, build in WITH_RATIOS.items():
        fast = build()
        slow = dataclasses.replace(fast, model=WithoutRatios(fast.model))
        drivers = (driver_for(each, solver="minsr") for each in (slow, fast))
        rows.append(_row(f"ratios of {label}", *drivers, RATE, ["sample", "local_energies"], rounds))

    small = heisenberg(MLP(), sized(16384, 256), 0.003, size=(sized(12, 4),))
    merged, plain = driver_for(small), driver_for(small, unique=False)
    merged.run(sized(TRAINING_STEPS, 1), show_progress=False)
    plain.state.parameters = merged.state.parameters
    label = "unique samples: `mlp` on a 12-site chain, 16,384 samples"
    rows.append(_row(label, plain, merged, small.rate, ["local_energies", "solve"], rounds))
    table("Gains from two shortcuts.", ["", "sampling", "local energies", "solve"], rows)
