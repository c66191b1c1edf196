"""The variants of SR, each a term around (X†X + D) d = F + μ D d_previous. One whose option is None changes nothing.

Vectors have the shape (P,), in the order of X's columns, and are the same on all ranks. `e`, (n, c), and `deviations`,
(n,), are this rank's.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import NonFiniteError
from vmcsr.optim.control import Control, Observation, StepControl, bounded_rate
from vmcsr.pytrees import PyTree
from vmcsr.qgt.jacobian import Jacobian
from vmcsr.qgt.structure.plan import Plan
from vmcsr.schema import NotNegative, checked
from vmcsr.solve.iteration import squared_norm
from vmcsr.solve.options import TOL
from vmcsr.solve.system import System

# So large a D holds a parameter still, to well below rounding.
_STIFF = 1e24
# These were set by the argument in `noise_tolerance`, and not tuned. `benchmarks/tolerance.py` tests them.
_NOISY_MODES, _LOOSEST_TOL = 4.0, 1e-2


@jax.jit
def momentum(F: jax.Array, mu: float, D: jax.Array, d_previous: jax.Array) -> jax.Array:
    """Return the right-hand side F + μ D d_previous of SPRING (arXiv:2401.10190).

    Where the samples say nothing, the direction d then stays at μ d_previous. `F` is the force, `mu` the momentum μ,
    `D` the regulariser, and `d_previous` the direction of the last step.
    """
    return F + mu * D * d_previous


def march(system: System, shift: float, spread: PyTree, decay: float | None) -> System:
    """Return the system of MARCH (arXiv:2507.02644), in which the shift λ becomes λ √spread for each parameter.

    Args:
        system: The matrix X†X + D.
        shift: The diag_shift λ that D contains.
        spread: A decaying sum of |d − d_previous|², as a pytree like the parameters.
        decay: The decay β of that sum. With None, the system is returned as it is.
    """
    if not decay:
        return system
    return system.replace(regulariser=_march(system.jacobian.plan, system.regulariser, shift, spread))


@jax.jit(static_argnums=0)
def _march(plan: Plan, D: jax.Array, shift: float, spread: PyTree) -> jax.Array:
    # A split leaf has the same spread in its real and its imaginary part.
    leaves = [v * (1 + 1j) if plan.layout.is_split(leaf) else v for leaf, v in enumerate(jax.tree.leaves(spread))]
    root = jnp.sqrt(plan.to_columns(plan.layout.structure.unflatten(leaves)).real)
    return (D - shift) + shift * jnp.maximum(root, jnp.finfo(root.dtype).eps ** 0.5)


@jax.jit
def next_spread(spread: PyTree, direction: PyTree, previous: PyTree, decay: float) -> PyTree:
    """Return MARCH's next spread, β v + |d − d_previous|².

    v is `spread`, d is `direction` and d_previous is `previous`, all pytrees like the parameters, and β is `decay`.
    Unlike Adam's second moment, MARCH's v has no factor 1 − β before the change.
    """
    return jax.tree.map(lambda v, d, d_previous: decay * v + abs(d - d_previous) ** 2, spread, direction, previous)


def freeze(system: System, threshold: float | None) -> tuple[System, jax.Array | None]:
    """Hold still the parameters with S_kk < threshold · max S_kk, as mVMC does. All ranks must call it.

    Return `system` with a huge D for those parameters, and their mask, (P,). Without a `threshold`, the system is
    unchanged and the mask is None.
    """
    return _freeze(system, threshold) if threshold else (system, None)


@jax.jit
def _freeze(system: System, threshold: float) -> tuple[System, jax.Array]:
    diagonal = system.jacobian.diagonal()
    frozen = diagonal < threshold * diagonal.max()
    # A regulariser of 0 would mean that ψ ignores the parameter.
    least = jnp.maximum(system.regulariser, jnp.finfo(diagonal.dtype).eps * diagonal)
    return system.replace(regulariser=jnp.where(frozen, _STIFF * (1 + diagonal.max()), least)), frozen


def clip(deviations: np.ndarray, X: Jacobian, width: float | None) -> np.ndarray:
    """Return this rank's `deviations` E − ⟨E⟩, (n,), with outliers clipped, and centred again.

    The real and the imaginary part are each brought within `width` times their mean size over all ranks. `X` gives the
    weights of the samples. All ranks must call it.
    """
    if not width:
        return deviations
    p = np.asarray(X.weights, float)
    parts = np.stack([deviations.real, deviations.imag])
    bounds = width * X.comm.host_sum(np.sum(p * abs(parts), axis=1))[:, None]
    real, imaginary = np.clip(parts, -bounds, bounds)
    clipped = real + 1j * imaginary
    return clipped - X.comm.host_sum(np.sum(p * clipped))


def signal_filter(X: Jacobian, e: np.ndarray, n_samples: float | None, threshold: float | None) -> Callable | None:
    """Return the function for `Task.damping` that damps noisy eigenmodes, as jVMC does. All ranks must call it.

    The eigenmode V_k of X†X + D is damped by 1 / (1 + (threshold / ratio_k)⁶). Its force is a sum over samples, Σ_n
    conj((XV)_nk) e_n, and ratio_k is the size of that sum over its standard error.

    Args:
        X: This rank's rows of the Jacobian.
        e: This rank's 2 √p (E − ⟨E⟩), (n, c).
        n_samples: The number of samples that the rows of all ranks stand for. With None, it is 1 / Σ p².
        threshold: The signal-to-noise ratio at which a mode is halved. With None, the result is None.
    """
    if not threshold:
        return None
    n_samples = n_samples or 1 / float(X.comm.host_sum(np.sum(np.square(X.weights))))
    return jax.tree_util.Partial(_damping, e, n_samples, threshold)


def _damping(e: jax.Array, n_samples: float, threshold: float, X: Jacobian, V: jax.Array) -> jax.Array:
    """Return the damping factor, (P,), of each eigenmode in the columns of `V`."""
    inverse_weights = jnp.where(X.weights > 0, 1 / X.weights, 0)

    def moments(vector: jax.Array) -> tuple[jax.Array, jax.Array]:
        terms = (X.times(vector).conj() * e).sum(axis=1)
        return terms.sum(), (abs(terms) ** 2 * inverse_weights).sum()

    force, square = X.comm.sum(jax.lax.map(moments, V.T, batch_size=32))
    signal = abs(force) ** 2
    noise = jnp.maximum(square - signal, 0) / n_samples
    return jnp.where(noise > 0, 1 / (1 + (threshold**2 * noise / signal) ** 3), 1)


def noise_tolerance(system: System, e: np.ndarray, b: jax.Array, n_samples: float) -> float:
    """Return the relative residual at which the error of a solve is hidden by the sampling noise of its right side.

    A residual r leaves an error of at most ‖r‖² / λ in the squared length d†(S + λ)d, where λ is the least entry of D.
    Sampling adds about 4 Var(E) / N to that for each eigenmode of S above λ, and there are usually hundreds of those.
    The tolerance allows the solve as much error as `_NOISY_MODES` of them have. All ranks must call it.

    Args:
        system: The matrix X†X + D.
        e: This rank's 2 √p (E − ⟨E⟩), (n, c).
        b: The right-hand side.
        n_samples: The number N of samples over all ranks. It is infinite for exact sums, which get the usual tolerance.
    """
    noise_of_a_mode = float(system.jacobian.comm.host_sum(np.array(squared_norm(e)))) / n_samples
    regulariser = np.asarray(system.regulariser)
    shift = float(regulariser[regulariser > 0].min()) if regulariser.any() else 0.0
    allowed = _NOISY_MODES * shift * noise_of_a_mode / (squared_norm(np.asarray(b)) or 1)
    return min(math.sqrt(allowed), _LOOSEST_TOL) if allowed > TOL**2 else TOL


def observe(
    X: Jacobian,
    d: jax.Array,
    square: float,
    d_previous: jax.Array,
    F: jax.Array,
    e: np.ndarray,
    n_samples: float,
    rate_adapts: bool,
) -> Observation:
    """Measure on this step's samples what step control adapts to. All ranks must call it.

    Args:
        X: This rank's rows of the Jacobian.
        d: The new direction.
        square: Its squared Euclidean length d†d.
        d_previous: The direction of the last step.
        F: The force X†e.
        e: This rank's 2 √p (E − ⟨E⟩), (n, c).
        n_samples: The number of samples over all ranks, which is infinite if the weights may be exact.
        rate_adapts: True if the rate in use is step control's own. Otherwise the noise is reported as 0.
    """
    length, last_length, slope, variance = map(float, np.asarray(_observe(X, d, d_previous, F, e)))
    if not math.isfinite(length + last_length + slope + variance + square):
        raise NonFiniteError("The direction overflows, so no update was made. Raise diag_shift.")
    noise = variance / n_samples if rate_adapts else 0.0
    crowding = len(d) / n_samples if n_samples < math.inf else 1
    return Observation(length, last_length, slope, noise, length * length / (square or 1), crowding)


@jax.jit
def _observe(X: Jacobian, d: jax.Array, d_previous: jax.Array, F: jax.Array, e: jax.Array) -> jax.Array:
    """Return ‖Xd‖, ‖X d_previous‖, Re F†d_previous and Var(E), over all ranks."""
    squares = jax.lax.map(lambda v: (abs(X.times(v)) ** 2).sum(), jnp.stack([d, d_previous]))
    # F†d_previous is already whole on every rank, so only rank 0 adds it to the sum.
    others = jnp.array([jnp.vdot(F, d_previous).real * (X.comm.rank == 0), (abs(e) ** 2).sum() / 4])
    squares, others = X.comm.agreed_sum((squares, others))
    return jnp.append(jnp.sqrt(squares), others)


def rate(asked: StepControl, control: Control, step: int, progress: float, square: float) -> float:
    """Return the factor for the direction d: step control's rate or the user's, within SPRING's norm constraint.

    Args:
        asked: The user's learning rate and norm constraint.
        control: The state of step control, after it has adapted to d.
        step: The number of the step, for a learning rate that is a function of it.
        progress: How far the run has come, from 0 to 1.
        square: The squared Euclidean length d†d.
    """
    given = asked.learning_rate
    if given == "auto":
        factor = bounded_rate(control, progress, math.sqrt(square))
    else:
        factor = control.caution * checked("learning_rate", given(step) if callable(given) else given, NotNegative)
    return min(factor, math.sqrt(asked.norm_constraint / square)) if asked.norm_constraint and square else factor
