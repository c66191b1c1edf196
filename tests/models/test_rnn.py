"""The recurrent ansatz is NetKet's own: the recipe of docs/models.md must sample |ψ|² and train."""

import netket as nk
import numpy as np
import optax
import pytest
from netket.experimental.models import FastLSTMNet
from scipy.stats import chisquare


def test_the_recipe_trains_and_samples_its_own_distribution():
    graph = nk.graph.Grid([3, 2], pbc=False)
    hilbert = nk.hilbert.Spin(1 / 2, graph.n_nodes)
    hamiltonian = nk.operator.Ising(hilbert, graph, h=2.0, J=-1.0)
    model = FastLSTMNet(hilbert, layers=2, features=16, graph=graph)
    state = nk.vqs.MCState(nk.sampler.ARDirectSampler(hilbert), model, n_samples=256, seed=0, sampler_seed=0)
    driver = nk.driver.VMC_SR(
        hamiltonian, optax.sgd(0.05), variational_state=state, diag_shift=1e-3, on_the_fly=False
    )
    driver.run(80, show_progress=False)

    psi = np.exp(state.log_value(hilbert.all_states()))
    assert psi @ psi == pytest.approx(1)
    matrix = hamiltonian.to_dense()
    assert psi @ matrix @ psi == pytest.approx(np.linalg.eigvalsh(matrix)[0], rel=5e-3)

    samples = np.concatenate([state.sample().reshape(-1, 6) for _ in range(40)])
    counts = np.bincount(hilbert.states_to_numbers(samples), minlength=64)
    assert chisquare(counts, len(samples) * psi**2).pvalue > 1e-3
