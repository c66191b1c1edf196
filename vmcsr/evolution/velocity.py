"""The velocity θ̇ of the parameters, by McLachlan's variational principle.

The exact evolution changes log ψ(x) at the rate −i E(x), where E is the local energy. The parameters change it at the
rate O(x) θ̇. With the centred Jacobian X = √p (O − ⟨O⟩) and e = −i √p (E − ⟨E⟩), the best velocity solves

    (X†X + shift) θ̇ = X†e.

For a holomorphic ψ that is S θ̇ = −iF, and for real parameters Re S θ̇ = Im F. What is left over, ‖X θ̇ − e‖, is the
angle per unit time by which ψ leaves the exact evolution.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from vmcsr.errors import InputError, NonFiniteError
from vmcsr.evolution.points import Points, noise_of
from vmcsr.parallel import Communicator
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.sampling.local_energy import local_energies
from vmcsr.solve.build import TensorBuilder
from vmcsr.solve.experience import Experience
from vmcsr.solve.options import Request
from vmcsr.solve.sizes import sizes_of
from vmcsr.solve.solvers.base import solver_named
from vmcsr.solve.task import Task
from vmcsr.solve.tensor import GeometricTensor, deviations_of, system_of
from vmcsr.vmc.problem import Problem

# The shift cuts off the directions that the samples cannot resolve. As a share of the trace of S, it is the first
# number over the square of the samples, and at least the second. A larger one biases the path, and a smaller one only
# makes the steps short.
_SHIFT_OF_ONE_SAMPLE, _LEAST_SHIFT = 0.5, 3e-8
_TOLERANCE = 1e-7
# A point with less weight than this, relative to the largest, lies on a zero of ψ, where E and O are rounding noise.
_LEAST_WEIGHT = 1e-29
# The tensor skips a row whose weight is 0. With this weight it keeps the row, and the solve does not notice it.
_UNNOTICED = 1e-200


class Velocity(NamedTuple):
    """The solution of the equation of motion at some parameters. The numbers and θ̇ are the same on every rank.

    Attributes:
        of_parameters: θ̇, a pytree like the parameters.
        energy: ⟨H⟩ on the points.
        spread: the standard deviation of H in the state, which is the angle per unit time of the exact evolution.
        error_rate: ‖X θ̇ − e‖ on the points that were held out of the solve.
        log_spread: the standard deviation of log |ψ| in the state.
        shift: the shift of the solve.
        tensor: the geometric tensor, which `angle_of` needs.
        check_weights: the weight of each of this rank's points in that measure, (rows,).
    """

    of_parameters: PyTree
    energy: float
    spread: float
    error_rate: float
    log_spread: float
    shift: float
    tensor: GeometricTensor
    check_weights: np.ndarray

    def angle_of(self, change: PyTree) -> float:
        """Return the angle by which a small `change` of the parameters turns ψ. All ranks must call it."""
        jacobian = system_of(self.tensor).jacobian
        rates = _rates(jacobian, jacobian.plan.to_columns(change))
        return _deviation(rates, self.check_weights, jacobian.comm)


@dataclasses.dataclass
class EquationOfMotion:
    """The solves of one evolution of the wave function of `problem`. All ranks must call its method."""

    problem: Problem

    def __post_init__(self) -> None:
        problem = self.problem
        with problem.comm.together():
            apply = problem.wave_function.apply
            self._builder = TensorBuilder(apply, "auto", "auto", problem.device, problem.comm, keep_log_psi=False)

    def velocity(self, problem: Problem, variables: Variables, points: Points, shift: float | None = None) -> Velocity:
        """Return the velocity of these `variables` under the Hamiltonian of `problem`, on the `points`.

        Without a `shift`, it follows from the trace of S. NonFiniteError is raised on all ranks if ψ, a local energy or
        the solution is not finite.
        """
        comm = problem.comm
        with comm.together(), np.errstate(all="ignore"):
            evaluator = problem.evaluator(variables, points.x.dtype)
            x = points.x.astype(evaluator.dtype)
            log_sizes = evaluator.log_psi(x).real
            energies = local_energies(problem.elements, evaluator, x) if points.energies is None else points.energies
        fit_weights, check_weights = _weights(points, log_sizes, comm)
        counts = fit_weights + check_weights > 0
        energies, log_sizes = np.where(counts, energies, 0), np.where(counts, log_sizes, 0)

        weights = np.where(counts, np.maximum(fit_weights, _UNNOTICED), 0)
        parameters = variables["params"]
        tensor = self._builder.build(parameters, evaluator.model_state, x, weights, 0, 0, evaluator.jacobian())
        self._builder.last_mode = tensor.mode
        if tensor.mode == "real":
            raise InputError(
                "This state cannot evolve in real time: its parameters are real, and none of them changes the phase of "
                "ψ. Give the model complex parameters."
            )
        jacobian = system_of(tensor).jacobian
        if shift is None:
            shift = max(_SHIFT_OF_ONE_SAMPLE * noise_of(problem) ** 4, _LEAST_SHIFT) * float(_trace(jacobian))
        e = jacobian.energy_rows(-0.5j * deviations_of(tensor, energies))
        solution = _solve(tensor.replace(diag_shift=shift), e, shift)

        misses = _rates(jacobian, solution) + 1j * energies
        energy = float(comm.host_sum(np.sum(fit_weights * energies.real)))
        spread, log_spread = (_deviation(values, fit_weights, comm) for values in (energies, log_sizes))
        error_rate = _deviation(misses, check_weights, comm)
        if comm.any(not np.isfinite(error_rate)):
            raise NonFiniteError("The velocity of the parameters is NaN or infinite.")
        of_parameters = jacobian.plan.from_columns(solution)
        return Velocity(of_parameters, energy, spread, error_rate, log_spread, shift, tensor, check_weights)


def _weights(points: Points, log_sizes: np.ndarray, comm: Communicator) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of the `points` in the solve and in the check, for a ψ that has these `log_sizes` there.

    Each of the two sums to 1 over the ranks of `comm`, which must all call this.
    """
    with np.errstate(all="ignore"):
        logarithms = np.where(points.fitted + points.checked > 0, 2 * log_sizes - points.log_densities, -np.inf)
        ratios = np.exp(logarithms - comm.host_max(logarithms.max()))
    weights = np.where(ratios < _LEAST_WEIGHT, 0, ratios) * np.stack([points.fitted, points.checked])
    totals = comm.host_sum(weights.sum(axis=1))
    if not np.all(totals > 0):
        raise NonFiniteError("ψ is NaN, infinite or 0 on the samples.")
    return weights[0] / totals[0], weights[1] / totals[1]


def _solve(tensor: GeometricTensor, e: np.ndarray, shift: float) -> jax.Array:
    """Return the solution of (X†X + `shift`) θ̇ = X†`e` for the X of `tensor`, (P,). All ranks must call it.

    The shift is far too small for conjugate gradients and for single precision, so the matrix is factorised in double.
    """
    system = system_of(tensor)
    force = system.jacobian.force(e)
    if system.jacobian.comm.any(not (np.isfinite(force).all() and shift > 0)):
        raise NonFiniteError("The model's gradient is NaN or infinite, or 0 everywhere.")
    sizes = sizes_of(system, tensor.method)
    task = Task(Request("auto", _TOLERANCE, None), sizes, shift, Experience(skip_single=1), force=(e, force))
    solvers = [solver for name in ("cholesky", "minsr") if (solver := solver_named(name, task)).suits_auto()]
    if not solvers:
        raise InputError(
            f"A step in time with {sizes.columns:,} parameters and {sum(sizes.counts):,} samples does not fit in the "
            "solver's memory. Raise memory_gb, add ranks, or take a smaller ansatz or fewer samples."
        )
    solution, _ = min(solvers, key=lambda solver: solver.seconds()).solve(system, force, None)
    return solution


def _rates(jacobian: Jacobian, velocity: jax.Array) -> np.ndarray:
    """Return O θ̇, the complex rate of log ψ at each of this rank's rows, for the `velocity` θ̇, (P,)."""
    parts = np.asarray(_raw_times(jacobian, velocity))
    return parts[:, 0] + 1j * parts[:, 1] if parts.shape[1] == 2 else parts[:, 0]


def _deviation(values: np.ndarray, weights: np.ndarray, comm: Communicator) -> float:
    """Return the standard deviation of the `values` with these `weights`, over all ranks of `comm`."""
    with np.errstate(all="ignore"):
        values = np.where(weights > 0, values, 0)
        mean = comm.host_sum(np.sum(weights * values))
        return float(np.sqrt(comm.host_sum(np.sum(weights * abs(values - mean) ** 2))))


@jax.jit
def _raw_times(jacobian: Jacobian, vector: jax.Array) -> jax.Array:
    return jacobian.raw_times(vector)


@jax.jit
def _trace(jacobian: Jacobian) -> jax.Array:
    return jacobian.diagonal().sum()
