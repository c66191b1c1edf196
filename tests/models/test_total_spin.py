"""ansatz.total_spin, against the operator S² from Kronecker products."""

import types

import numpy as np
import pytest

from tests.measure.explicit import Explicit, whole_vector
from tests.measure.walking import state_of
from vmcsr.backend.device import Device
from vmcsr.errors import InputError
from vmcsr.jobs.plan import Plan
from vmcsr.jobs.refusals import refuse_what_would_fail
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import resolve

RING = 'model = "heisenberg", lattice = "chain", size = 8, J2 = 0.3, units = "spin"'
ELECTRONS = 'model = "hubbard", lattice = "chain", size = 4, U = 4, units = "spin"'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "ansatz", "spin"),
    [
        (RING, "", 0),
        (RING, 'cell = 2, symmetry = "full", wave_vector = 4,', 1),
        (f"{RING}, total_sz = -1", "", 3),
        (f"{ELECTRONS}, n_up = 2, n_down = 2", 'symmetry = "full", wave_vector = 0, irrep = "none",', 1),
        (f"{ELECTRONS}, n_up = 2, n_down = 2", 'pairs = "singlet",', 0),
        (f"{ELECTRONS}, n_up = 2, n_down = 1", "", 0.5),
    ],
)
def test_any_parameters_give_that_spin_exactly(system, ansatz, spin):
    state = state_of(system, f'kind = "pair", {ansatz} total_spin = {spin}', roughness=0.2)
    stage = state.setup.stage
    native = state.setup.problem.wave_function.kernel.at(state.variables, Device("cpu", kernels=True))
    psi = whole_vector(
        stage.hamiltonian, types.SimpleNamespace(hilbert=stage.hamiltonian.hilbert(), log_value=native.log_psi)
    )
    explicit = Explicit(stage, psi)
    lowering, z = sum(explicit.minus), sum(explicit.z)
    squared = lowering.conj().T @ lowering + z @ z - z
    np.testing.assert_allclose(squared @ psi.ravel(), spin * (spin + 1) * psi.ravel(), atol=1e-5)
    assert state.setup.sector_name["total_spin"] == spin


@pytest.mark.parametrize(
    ("system", "ansatz", "cause"),
    [
        (f"{RING}, delta = 0.5", "total_spin = 0", "keep the total spin"),
        (f"{RING}, spin = 1", "total_spin = 0", "spins ½ or electrons"),
        (RING, "total_spin = 0.5", "from 0 to 4 in steps of 1"),
        (f"{RING}, total_sz = 2", "total_spin = 1", "from 2 to 4"),
        (RING, 'kind = "pair", total_spin = 0, alpha = 1', "would break it"),
        (RING, 'kind = "pair", total_spin = 1, pairs = "singlet"', "antiparallel"),
        (RING, 'kind = "pair", total_spin = 1, symmetry = "full", spin_flip = 1', "has spin_flip = -1"),
        (RING, 'kind = "rbm", total_spin = 0', "total_spin"),
        (RING, 'start = "stripes"', "need fermions"),
    ],
)
def test_refusals(system, ansatz, cause):
    with pytest.raises(InputError, match=cause):
        resolve(parse(f"system = {{ {system} }}\nansatz = {{ {ansatz} }}"))


def test_gfmc_is_refused_for_a_spin_that_it_would_leave():
    setup = state_of(RING, 'kind = "pair", total_spin = 1').setup
    with pytest.raises(InputError, match="lower spins"):
        refuse_what_would_fail(Plan((setup.stage,)), [setup])
