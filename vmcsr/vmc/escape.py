"""Push the start of an excited run out of the lower states.

A lower state is a stationary point of the energy and of the penalty alike. A run that starts in one, as it does from
the parameters of the ground state, feels no force, and step control has nothing to measure.
"""

from dataclasses import replace

import jax
import numpy as np

from vmcsr.optim.control import Control
from vmcsr.parallel import announce
from vmcsr.pytrees import PyTree
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.state import RunState
from vmcsr.vmc.walk import Walk

_MOST_WEIGHT = 0.9  # in the lower states. With more, the energy of the rest of ψ cannot be measured.
_NOISES = 0.01 * 1.5 ** np.arange(13)  # relative to the typical size of a parameter


def out_of_lower_states(problem: Problem, state: RunState) -> RunState:
    """Return `state`, with just enough noise on its parameters that it does not lie in the lower states of `problem`.

    A state that needs none is returned as it is. All ranks must call it.
    """
    if problem.penalty is None or _weight(problem, state) <= _MOST_WEIGHT:
        return state
    announce("The start lies in the lower states, so its parameters get some noise.")
    for size in _NOISES:
        pushed = state.with_parameters(_with_noise(state.parameters, size))
        if _weight(problem, pushed) <= _MOST_WEIGHT:
            break
    # What step control has learnt near an eigenstate does not hold here.
    return replace(pushed, solver=pushed.solver._replace(control=Control()))


def _weight(problem: Problem, state: RunState) -> float:
    """Return Σ |⟨φ_k|ψ⟩|², from samples that leave the chains of the run as they are."""
    assert problem.penalty is not None and state.chains is not None
    with problem.comm.together():
        samples = Walk.for_measuring(problem, state.variables, state.chains, None).draw()
    _, overlaps = problem.penalty.at(samples.evaluator, samples.rows(), 0.0, 0.0)
    return float(overlaps @ overlaps)


def _with_noise(parameters: PyTree, size: float) -> PyTree:
    """Return the parameters with the same random change at every call, times `size`."""
    rng = np.random.default_rng(0)

    def noisy(leaf: jax.Array) -> jax.Array:
        values = np.asarray(leaf)
        noise = rng.normal(size=values.shape)
        if np.iscomplexobj(values):
            noise = (noise + 1j * rng.normal(size=values.shape)) / np.sqrt(2)
        return jax.device_put((values + size * np.sqrt(np.mean(abs(values) ** 2)) * noise).astype(values.dtype))

    return jax.tree.map(noisy, parameters)
