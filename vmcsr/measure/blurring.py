"""Move the samples of a measurement along an operator, so that they reach where the operator takes ψ.

`vmcsr.sampling.blur` has the idea, and `Local.density` the density that the moved samples follow.
"""

from collections.abc import Sequence

import numpy as np

from vmcsr.sampling.blur import SHARE, draw_neighbours
from vmcsr.sampling.connections import Operator
from vmcsr.vmc.samples import Samples


def blur_along(
    operators: Sequence[Operator], samples: Samples, x: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, float]:
    """Let each row of `x` pick one of the `operators` O, and move to x' with the chance rate · |O(x, x')|.

    `numbers` has two random numbers in [0, 1) for each row. Returns the rows after that, and the rate, which gives the
    row with the most moves the chance `SHARE`. All ranks that share the `samples` must call it.
    """
    chosen, picks = np.divmod(numbers[:, 1] * len(operators), 1)

    def draw() -> tuple[tuple[np.ndarray, np.ndarray], float]:
        targets, couplings = x.copy(), np.zeros(len(x))
        for number, operator in enumerate(operators):
            own = chosen == number
            targets[own], couplings[own] = draw_neighbours(operator, x[own], picks[own], samples.evaluator.device)
        return (targets, couplings), couplings.max(initial=0)

    drawn, largest = samples.comm.gather_or_raise(draw)
    targets, couplings = drawn
    rate = SHARE / max(largest) if max(largest) > 0 else 0.0
    return np.where((numbers[:, 0] < rate * couplings)[:, None], targets, x), rate
