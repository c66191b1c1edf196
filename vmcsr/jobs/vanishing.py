"""Projections that leave nothing but rounding, since the ansatz has a symmetry which it does not declare.

`Symmetry.reduced_by` finds the same for the symmetries that are declared. Here it takes numbers: before a run, whether
the terms cancel; and after a trial of a search, whether the state has the symmetry of its sector.
"""

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.errors import InputError
from vmcsr.jobs.build import Setup
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.models.images import factors_of, log_sum
from vmcsr.models.projected import Projected
from vmcsr.physics.symmetry import Symmetry, reordering_signs
from vmcsr.pytrees import Variables
from vmcsr.vmc.samples import Samples

_ROUNDS, _CONFIGURATIONS = 64, 8  # In a small sector, most configurations may be zeros of every state.
_ROUNDING = 100  # of the sum, in units of that of its terms
_PROBES = 16  # samples, and symmetries to test on them


def refuse_if_it_vanishes(setup: Setup) -> None:
    """Raise InputError if the projection in `setup` leaves nothing of an ansatz that is unknown or has symmetries.

    A search passes over such sectors itself.
    """
    stage, model = setup.stage, setup.model
    is_at_risk = stage.sector.built_in or isinstance(stage.ansatz, OwnAnsatz)
    if not (is_at_risk and isinstance(model, Projected)) or stage.searches or model.symmetry().is_positive:
        return
    symmetry = model.symmetry()
    perturbed = setup.perturbed_variables(0)

    @jax.jit
    def cancels(variables: Variables, x: jax.Array) -> jax.Array:
        rows = symmetry.images(x).reshape(-1, x.shape[-1])
        log_phi = jnp.asarray(model.model.apply(variables, rows)).reshape(len(x), -1)
        noise = _ROUNDING * jnp.finfo(log_phi.dtype).eps * (1 + abs(log_phi)) * abs(symmetry.coefficients)
        log_psi = log_sum(log_phi, factors_of(symmetry, x, log_phi.dtype, None))
        return log_psi.real < (log_phi.real + jnp.log(noise)).max(axis=1)

    draws = (setup.space.random(jax.random.key(seed), _CONFIGURATIONS) for seed in range(_ROUNDS))
    if all(cancels(perturbed, x).all() for x in draws):
        raise InputError(
            "the projection leaves nothing of this ansatz: by its form it has a symmetry with another character than "
            "this sector's. Choose another wave_vector, irrep or spin_flip, or a larger or less symmetric ansatz"
        )


def has_symmetry(samples: Samples, symmetry: Symmetry) -> bool:
    """Return whether the ψ of `samples` has the characters of `symmetry`, judged on a few of this rank's samples.

    Where a projection vanishes, rounding can leave the module itself, with the energy of another sector.
    """
    rng = np.random.default_rng(0)
    x = samples.flat[rng.integers(len(samples.flat), size=_PROBES)]
    tested = rng.permutation(len(symmetry))[:_PROBES]
    permutations = symmetry.permutations[tested]
    images = x[:, permutations] * symmetry.signs[tested, None]
    ratios = np.exp(samples.evaluator.log_psi(images) - samples.evaluator.log_psi(x)[:, None])
    expected = symmetry.characters[tested] * (reordering_signs(x, permutations) if symmetry.fermions else 1)
    return bool(np.all(np.median(abs(ratios - expected), axis=0) < 0.01))
