"""The configurations that all evaluations within one step share.

With the same points for the whole step, dθ/dt is a smooth function of θ, so the step's own error can be told from the
noise of the samples. The points must reach where ψ is small, since that is where it grows fastest. So they follow a
power of |ψ| below 2, and are blurred along H as in `vmcsr.sampling.blur`. A fifth of them is held out of the solve, and
measures its error. A space with no more configurations than samples is summed exactly.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from vmcsr.evolution.state import TimeState
from vmcsr.parallel import Communicator
from vmcsr.qgt.unique import distinct_samples
from vmcsr.sampling.blur import SHARE
from vmcsr.sampling.space import Space
from vmcsr.vmc.blurred import blurred, moved_onto_zeros
from vmcsr.vmc.chains import Chains
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.samples import Samples
from vmcsr.vmc.walk import Walk

_HELD_OUT = 0.2


class Points(NamedTuple):
    """This rank's configurations for one step. All ranks have the same number of rows.

    A row stands for |ψ|² with the weight count · |ψ(x)|² / density, whatever the parameters of ψ are.

    Attributes:
        x: the configurations, (rows, n_sites).
        log_densities: the logarithm of the density with which each row was drawn, up to a constant, (rows,).
        fitted: the count of each row among the samples that the velocity is solved on, (rows,).
        checked: its count among the samples that measure the error of that velocity, (rows,).
        energies: the local energies of the state that was sampled, (rows,), or None if nothing was sampled.
    """

    x: np.ndarray
    log_densities: np.ndarray
    fitted: np.ndarray
    checked: np.ndarray
    energies: np.ndarray | None = None


def is_summed_exactly(problem: Problem) -> bool:
    """Return whether the steps of `problem` take all its configurations in place of samples."""
    space = problem.space
    return isinstance(space, Space) and space.has_at_most(problem.sampling.n_samples)


def noise_of(problem: Problem) -> float:
    """Return the relative noise of a mean over the points of `problem`, which is 0 if it is summed exactly."""
    return 0.0 if is_summed_exactly(problem) else problem.sampling.n_samples**-0.5


def draw_points(problem: Problem, state: TimeState) -> tuple[Points, Chains | None]:
    """Return the points for the step of `problem` from `state`, and the chains after them. All ranks must call it."""
    comm = problem.comm
    if state.chains is None:
        return _all_configurations(problem), None
    is_exact = is_summed_exactly(problem)
    power = 2.0 if is_exact or state.chains.is_direct else state.power
    sampling = dataclasses.replace(problem.sampling, power=power, precision="full")
    with comm.together():
        walk = Walk(dataclasses.replace(problem, sampling=sampling), state.variables, state.chains)
        # An exact sum needs no samples, but the chains have to keep up with ψ for the measurements.
        samples = walk.draw(length=1 if is_exact else None)
    points = _all_configurations(problem) if is_exact else _from_samples(problem, samples, state.step)
    return points, samples.chains


def _all_configurations(problem: Problem) -> Points:
    space, comm = problem.space, problem.comm
    assert isinstance(space, Space)
    with comm.together():
        states = space.all_states()
    rows_per_rank = -(-len(states) // comm.size)
    numbers = comm.rank * rows_per_rank + np.arange(rows_per_rank)
    counts = (numbers < len(states)).astype(float)
    return Points(states[numbers % len(states)], np.zeros(rows_per_rank), counts, counts)


def _from_samples(problem: Problem, samples: Samples, step: int) -> Points:
    """Blur the `samples` along the Hamiltonian of `problem` with the random numbers of this `step`, and merge them."""
    found = blurred(samples, problem.elements, SHARE, step)
    with samples.comm.together(), np.errstate(all="ignore"):
        is_kept = ~moved_onto_zeros(samples, found).ravel()
        x = np.where(is_kept[:, None], found.samples.reshape(samples.flat.shape), samples.flat)
        # The last chains of all ranks are held out, so that they are independent of the others.
        numbers = samples.chains.mine.start * samples.chain_length + np.arange(len(x))
        is_held_out = numbers >= (1 - _HELD_OUT) * samples.n_samples
        log_densities = samples.power * samples.evaluator.log_psi(x).real + np.log(found.densities.ravel())
        fitted, checked = (is_kept & ~is_held_out).astype(float), (is_kept & is_held_out).astype(float)
        # A sample that is left out has its old configuration, which must not give its figures to a row that counts.
        order = np.argsort(~is_kept, kind="stable")
        points = Points(*(column[order] for column in (x, log_densities, fitted, checked, found.energies.ravel())))
        merged = _merged(points, samples)
    return _padded(merged, samples.comm)


def _merged(points: Points, samples: Samples) -> Points:
    """Return the `points` with one row for each distinct configuration, if the evaluator of the `samples` merges."""
    distinct = distinct_samples(points.x, samples.evaluator.unique)
    if distinct is None:
        return points
    index, inverse = distinct.index, distinct.inverse
    fitted, checked = (np.bincount(inverse, counts, len(index)) for counts in (points.fitted, points.checked))
    assert points.energies is not None
    return Points(points.x[index], points.log_densities[index], fitted, checked, points.energies[index])


def _padded(points: Points, comm: Communicator) -> Points:
    """Return the `points` with rows that count for nothing, until they are as many as on any rank of `comm`."""
    missing = int(comm.host_max(len(points.x))) - len(points.x)
    order = np.append(np.arange(len(points.x)), np.zeros(missing, int))
    fitted, checked = (np.pad(counts, (0, missing)) for counts in (points.fitted, points.checked))
    assert points.energies is not None
    return Points(points.x[order], points.log_densities[order], fitted, checked, points.energies[order])
