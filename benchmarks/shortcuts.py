"""What two shortcuts gain: recomputing only the units that a move reaches, and merging repeated samples."""

from benchmarks.ours import driver_for, take_step

# isort: split
from collections.abc import Sequence
from typing import Any

from benchmarks.scale import TRAINING_STEPS, sized
from benchmarks.tables import ratio, table
from benchmarks.workloads import MLP, heisenberg, our_cnn
from vmcsr import models


class FullPassCNN(models.CNN):
    def ratios(self, n_sites: int, local_states: Any) -> None:
        return None


def _row(label: str, slow: Any, fast: Any, rate: float, phases: Sequence[str], rounds: int) -> list[str]:
    steps = [[take_step(driver, rate)["seconds"] for driver in (slow, fast)] for _ in range(1 + rounds)][1:]
    gains = {phase: ratio(*([step[side][phase] for step in steps] for side in (0, 1))) for phase in phases}
    return [label, *(gains.get(phase, "") for phase in ("sample", "local_energies", "solve"))]


def main(_: Any, rounds: int) -> None:
    # The cost of a move does not depend on the weights, so these two are not trained.
    side, n = sized((16, 16), (4, 2))
    large = [
        heisenberg(our_cnn(side, kind), n, 1e-4, size=(side, side), chains=n) for kind in (FullPassCNN, models.CNN)
    ]
    label = "`cnn (ours)`, 16×16, 16 samples: local recomputation against full passes"
    rows = [
        _row(
            label,
            *(driver_for(each, solver="minsr") for each in large),
            1e-4,
            ["sample", "local_energies"],
            min(rounds, 2),
        )
    ]

    small = heisenberg(MLP(), sized(16384, 256), 0.003, size=(sized(12, 4),))
    merged, plain = driver_for(small), driver_for(small, unique=False)
    merged.run(sized(TRAINING_STEPS, 1), show_progress=False)
    plain.state.parameters = merged.state.parameters
    label = "`mlp`, 12-site chain, 16,384 samples: unique samples on against off"
    rows.append(_row(label, plain, merged, small.rate, ["local_energies", "solve"], rounds))
    table("Gains from two shortcuts.", ["", "sampling", "local energies", "solve"], rows)
