"""A solver is one class and one line of registration."""

import numpy as np
import pytest

import vmcsr
from tests.netket.systems import ISING, REAL_RBM, assert_close, make_driver, make_state
from tests.solve.toy import Inverse
from vmcsr.backend.device import Device
from vmcsr.diagnostics.forecast import forecast
from vmcsr.solve.options import Request
from vmcsr.solve.solvers import SOLVERS


@pytest.mark.slow
@pytest.mark.parametrize("solver", [pytest.param("toy", marks=pytest.mark.slow), "auto"])
def test_a_new_solver_serves_everywhere_and_auto_ranks_it(monkeypatch, solver):
    monkeypatch.setitem(SOLVERS, "toy", Inverse)
    state = make_state()
    params, samples, energies = state.parameters, np.asarray(state.samples), state.local_estimators(ISING).data

    S = vmcsr.geometric_tensor(REAL_RBM.apply, params, samples, diag_shift=0.01)
    x, info = S.solve(S.force(energies), solver=solver, tol=1e-11)
    assert_close(S @ x, S.force(energies))
    sr = vmcsr.NaturalGradient(REAL_RBM.apply, diag_shift=0.01, solver=solver, tol=1e-11)
    direction, _, step_info = sr.update(sr.init(params), params, samples, energies)
    driver = make_driver(state, solver=solver)
    assert_close([direction, driver.compute_loss_and_update()[1]], [x, x])
    options = {"method": "auto", "mode": "auto", "shift": 0.01, "scaled": False, "device": Device.here()}
    found = forecast(REAL_RBM.apply, params, {}, samples[0], (96,), Request(solver, 1e-5, None), **options)
    assert {info.solver, step_info.solver, driver.info.solver, found.solver} == {"toy"}
