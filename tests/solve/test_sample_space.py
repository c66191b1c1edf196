"""In a step, `minsr` refines in sample space. CG would hide a wrong refinement, so it may not run here."""

import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from vmcsr.solve import iteration


def one_layer(variables, x):
    return jnp.tanh(x @ variables["params"]).sum(axis=-1)


@pytest.mark.parametrize(
    ("n", "sites", "scale"),
    [(40, 20, 0.0), (40, 20, 0.01), (256, 512, 0.0)],  # The last has inputs that are worth transposing once.
)
def test_refinement_alone_solves_steps_with_momentum(monkeypatch, n, sites, scale):
    monkeypatch.delattr(iteration, "_iterate")
    random, previous = np.random.default_rng(0), np.zeros(3 * sites)
    weights = random.normal(size=(sites, 3)) / sites**0.5
    sr = vmcsr.NaturalGradient(one_layer, solver="minsr", diag_shift=1e-3, diag_scale=scale, momentum=0.8, tol=1e-10)
    state = sr.init(weights)
    for _ in range(2):
        x, energies = random.choice([-1.0, 1.0], (n, sites)), random.normal(size=n)
        found, state, info = sr.update(state, weights, x, energies)

        rows = (x[:, :, None] / np.cosh(x @ weights)[:, None] ** 2).reshape(n, -1)
        rows -= rows.mean(axis=0)
        D = 1e-3 + scale * (rows**2).mean(axis=0)
        previous = np.linalg.solve(rows.T @ rows / n + np.diag(D), 2 * rows.T @ energies / n + 0.8 * D * previous)
        assert ref.error(np.ravel(found), previous) < 1e-8
        assert info.converged and 1 < info.iterations < 6 and not info.fallbacks
