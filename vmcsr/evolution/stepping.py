"""One step in time, by Kutta's method of third order, with a length that adapts.

The midpoint rule uses the same three velocities, and its difference from Kutta's step estimates the error. That error
is measured as an angle in Hilbert space, so a parameter that hardly changes ψ may be as wrong as it likes. The step
need not be much more accurate than the ansatz and the samples are, so its tolerance grows with their errors.
"""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np

from vmcsr.errors import NonFiniteError
from vmcsr.evolution.points import Points, draw_points, noise_of
from vmcsr.evolution.state import Evolution, StepRecord, TimeState, infidelity_of
from vmcsr.evolution.velocity import EquationOfMotion, Velocity
from vmcsr.pytrees import PyTree, Variables
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.reweighting import wider_power

# The midpoint rule may be off by these shares of the angle that ψ turns by, of the noise of that angle, or of the error
# of the velocity.
_SHARE_OF_THE_MOTION, _SHARE_OF_THE_NOISE, _SHARE_OF_THE_ERROR = 3e-3, 0.2, 0.5
_FEW_SAMPLES = 1600  # With fewer, the share of the noise grows, since the noisy velocity then limits the accuracy.
_KUTTA_OVER_MIDPOINT = 0.25  # the most that the ratio of their errors is, in a step that is stable
_ACCEPTED = 1.5  # times the tolerance
_SAFETY, _MOST_GROWTH, _MOST_SHRINKING = 0.85, 2.0, 0.2
# These are lengths of steps, in units of the inverse of the strength of H on one site.
_FIRST_LENGTH, _SHORTEST, _LONGEST = 0.02, 1e-3, 1.0


def step(evolution: Evolution, equation: EquationOfMotion, state: TimeState, end: float) -> TimeState:
    """Return the state one step of `evolution` after `state`, at the time `end` or earlier. All ranks must call it.

    `equation` solves for the velocities. If they are not finite even in the shortest step, the state is returned at the
    same time, and `has_broken_down`.
    """
    comm = evolution.problem.comm
    with comm.together():
        problem = evolution.problem_at(state.time)
        strength = max(_strength(problem), _strength(evolution.problem_at(end)))
    strength = comm.host_broadcast(strength)  # The ranks must take the same steps, however each has rounded.
    points, chains = draw_points(problem, state)
    state = dataclasses.replace(state, chains=chains)
    try:
        first = equation.velocity(problem, state.variables, points)
    except NonFiniteError:
        return dataclasses.replace(state, has_broken_down=True)

    # A state that hardly moves is held to the pace of one that does.
    motion = max(first.spread, 0.1 * strength * math.sqrt(evolution.n_sites))
    noise = noise_of(problem)
    share_of_the_noise = _SHARE_OF_THE_NOISE * max(1.0, noise * math.sqrt(_FEW_SAMPLES))
    share = max(_SHARE_OF_THE_MOTION, share_of_the_noise * noise)
    tolerance = max(share * motion, _SHARE_OF_THE_ERROR * first.error_rate)
    wanted, shortest, rejected = state.next_length or _FIRST_LENGTH / strength, _SHORTEST / strength, 0
    while True:
        n_steps = math.ceil((end - state.time) / wanted - 1e-9)  # Equal steps lead to the end.
        length = (end - state.time) / n_steps
        variables, error_of_ansatz, error_of_step = _try(evolution, equation, state, points, first, length)
        is_shortest = wanted <= shortest
        # The error per unit time grows as the square of the length.
        factor = _SAFETY * math.sqrt(tolerance / max(error_of_step, 1e-9 * tolerance))
        wanted = min(
            max(length * factor, _MOST_SHRINKING * length, shortest), _MOST_GROWTH * wanted, _LONGEST / strength
        )
        if error_of_step <= _ACCEPTED * tolerance or is_shortest:
            break
        rejected += 1
    if not math.isfinite(error_of_step):
        return dataclasses.replace(state, has_broken_down=True)

    # Kutta's step is only known to be better than the midpoint rule if that has met its tolerance.
    own_share = _KUTTA_OVER_MIDPOINT if error_of_step <= _ACCEPTED * tolerance else 1.0
    error_rate = math.hypot(error_of_ansatz, own_share * error_of_step)
    time, angle = end if n_steps == 1 else state.time + length, state.angle + length * error_rate
    distrusted_from = state.distrusted_from
    if distrusted_from is None and angle > evolution.trusted_angle:
        distrusted_from = state.time + (evolution.trusted_angle - state.angle) / error_rate
    record = StepRecord(state.step, time, length, first.energy, error_rate, infidelity_of(angle), rejected)
    return dataclasses.replace(
        state,
        variables=variables,
        time=time,
        next_length=wanted,
        power=round(wider_power(first.log_spread), 2),
        angle=angle,
        distrusted_from=distrusted_from,
        log=(*state.log, record),
    )


def _try(
    evolution: Evolution, equation: EquationOfMotion, state: TimeState, points: Points, first: Velocity, length: float
) -> tuple[Variables, float, float]:
    """Take a step of this `length` from `state`, whose velocity on the `points` is `first`.

    Returns:
        The variables after the step; the mean error of the velocity in it; and the error of the midpoint rule, which is
        infinite if a velocity was not finite. Both errors are angles per unit time.
    """
    comm, unsampled = evolution.problem.comm, points._replace(energies=None)

    def moved(velocities: Sequence[Velocity], shares: Sequence[float]) -> Variables:
        change = _combined(velocities, [length * share for share in shares])
        parameters = jax.tree.map(lambda old, step: np.asarray(old) + step, state.variables["params"], change)
        return {**state.variables, "params": jax.device_put(parameters)}

    def velocity(share_of_the_step: float, variables: Variables) -> Velocity:
        with comm.together():
            problem = evolution.problem_at(state.time + share_of_the_step * length)
        return equation.velocity(problem, variables, unsampled, first.shift)

    try:
        # The later tensors are dropped at once, so that no more than two are held.
        second = velocity(0.5, moved([first], [0.5]))._replace(tensor=first.tensor)
        third = velocity(1.0, moved([first, second], [-1, 2]))._replace(tensor=first.tensor)
    except NonFiniteError:
        return state.variables, math.inf, math.inf
    velocities = first, second, third
    error_of_step = first.angle_of(_combined(velocities, [1 / 6, -2 / 6, 1 / 6]))
    error_of_ansatz = (first.error_rate + 4 * second.error_rate + third.error_rate) / 6
    variables = moved(velocities, [1 / 6, 4 / 6, 1 / 6])
    return variables, error_of_ansatz, error_of_step if math.isfinite(error_of_step) else math.inf


def _combined(velocities: Sequence[Velocity], factors: Sequence[float]) -> PyTree:
    """Return the sum of the `velocities` of the parameters, each times its entry of the `factors`."""

    def add_up(*leaves: jax.Array) -> np.ndarray:
        return np.sum([factor * np.asarray(leaf) for factor, leaf in zip(factors, leaves, strict=True)], axis=0)

    return jax.tree.map(add_up, *(velocity.of_parameters for velocity in velocities))


def _strength(problem: Problem) -> float:
    """Return the size of the terms of the Hamiltonian of `problem` on one site, from some random configurations."""
    probes = problem.space.probes()
    moves = problem.elements.connect(probes)
    off_diagonal = abs(moves.elements).sum() / probes.size
    return float(off_diagonal + moves.diagonal.real.std() / math.sqrt(probes.shape[1])) or 1.0
