"""|⟨a|b⟩|² of two normalised states, by the overlap of `vmcsr.optim.orthogonality`, which samples both."""

import math
from typing import Any

import numpy as np
from scipy.special import expit

from vmcsr.measure.amplitudes import gauge_phase, shares
from vmcsr.measure.jackknife import error_of
from vmcsr.measure.survey import Survey
from vmcsr.optim.orthogonality import overlap


def fidelity(a: Survey, b: Survey) -> dict[str, Any]:
    """Return the "mean" and "error" of the fidelity of the states of the surveys `a` and `b`. All ranks must call it.

    The states may differ in gauge and in constraints, but have the same modes. Their samples are independent.
    """
    comm, slopes = a.comm, gauge_phase(a.hamiltonian)[0] - gauge_phase(b.hamiltonian)[0]
    with comm.together(), np.errstate(invalid="ignore"):
        on_a, on_b = (a.log_psi(x) - b.log_psi(x) + 1j * (x @ slopes) for x in (a.x, b.x))
    parts = np.append(~a.is_stray / a.samples.n_samples, ~b.is_stray / -b.samples.n_samples)
    value, log_norms = overlap(np.append(on_a, on_b), parts, 1, comm)
    means = _means(a, on_a - log_norms, 1), _means(b, on_b - log_norms, -1)

    # The ratio of the norms is estimated too: an imbalance shifts it, and that changes the overlap.
    _, _, change, stiffness = means[0][0] + means[1][0]
    response = change / stiffness if stiffness else 0
    # The phase of the overlap is turned away, so that only the real parts bear on its size in first order.
    linearised = [(each[:, 0] - response * each[:, 1]) * np.exp(-1j * np.angle(value)) for each in means]
    of_the_size = math.hypot(*(float(error_of(each.real)) for each in linearised))
    of_the_number = math.hypot(*(float(error_of(each)) for each in linearised))
    # The second term covers the bias of a square, which is all that there is where the states are orthogonal.
    return {"mean": abs(value) ** 2, "error": 2 * abs(value) * of_the_size + of_the_number**2}


def _means(survey: Survey, logs: np.ndarray, side: int) -> np.ndarray:
    """Return what the samples of one state add to the overlap and to the imbalance of the mixture, (replicates, 4).

    The last two columns are the derivatives of the first two by the logarithm of the ratio of the norms. `logs` has
    log (a/b) of the normalised states at each row, and `side` is 1 for the samples of a and −1 for those of b.
    """

    def local(rows: slice) -> np.ndarray:
        sizes, terms = logs[rows].real, shares(logs[rows])
        of_the_other = expit(-2 * side * sizes)
        stiffness = 2 * of_the_other * (1 - of_the_other)
        return np.column_stack([terms, side * of_the_other, terms * np.tanh(sizes), stiffness])

    return survey.groups.mean(local, 4)
