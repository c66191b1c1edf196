"""Whole jobs with sums of exponentials, against exact diagonalisation: pytest tests/manual/check_networks.py"""

import netket as nk
import numpy as np
import pytest

import vmcsr
from tests.jobs.conftest import request_from, run  # noqa: F401

RING = """
system = { model = "heisenberg", lattice = "chain", size = 8, J2 = 0.4 }
sampling = { samples = 256, chains = 32 }
optimizer.steps = 100
measure = { samples = 256, exact = false }
"""


@pytest.mark.parametrize(
    ("ansatz", "wave_number"),
    [
        ('kind = "gcnn", channels = 4, depth = 2, symmetry = "translation", wave_vector = [1]', 1),
        ('kind = "cnn", channels = 6, depth = 2, kernel_size = 5, head = "sinh", complex_output = false', 0),
    ],
    ids=["gcnn", "cnn"],
)
def test_it_finds_the_lowest_state_of_its_wave_vector(run, ansatz, wave_number):  # noqa: F811
    state = vmcsr.load(run(text=f"{RING}ansatz = {{ {ansatz} }}").folder)
    hilbert, ring = state.hilbert, nk.graph.Chain(8, max_neighbor_order=2)
    H = nk.operator.Heisenberg(hilbert, ring, J=[1, 0.4], sign_rule=[False, False]).to_dense()
    shift = np.eye(len(H))[hilbert.states_to_numbers(np.roll(hilbert.all_states(), 1, axis=1))]
    off = shift + shift.T - 2 * np.cos(2 * np.pi * wave_number / 8) * np.eye(len(H))
    psi = np.asarray(state.to_array())
    assert np.linalg.norm(off @ psi) < 1e-10
    assert np.vdot(psi, H @ psi).real == pytest.approx(np.linalg.eigvalsh(H + 100 * off @ off)[0], rel=2e-3)
