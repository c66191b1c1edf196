"""The Lanczos step against dense matrices."""

import netket as nk
import numpy as np
import pytest

import vmcsr.netket as vnk
from tests.measure.coverage import best_step, dense, places
from tests.measure.explicit import Explicit, assert_agrees, whole_vector
from tests.measure.systems import job_of, rough_state, survey_of
from vmcsr.measure import OBSERVABLES
from vmcsr.measure.double_moves import Applied
from vmcsr.measure.lanczos import lanczos_step
from vmcsr.measure.scope import lacking
from vmcsr.models.rbm import native
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.spaces import space_of

pytestmark = pytest.mark.slow


def applied_to(state, operator):
    return Applied(state.evaluator, as_operator(operator), space_of(state.hilbert))


def check_squares(state, operator):
    x, psi, H = dense(state, operator)
    (rows,) = np.nonzero(abs(psi) > 1e-6 * abs(psi).max())
    rows, once = rows[:: len(rows) // 40 + 1], H @ psi + 3 * psi
    found = applied_to(state, operator).twice(x[rows], -3)
    np.testing.assert_allclose(found, (H @ once + 3 * once)[rows] / psi[rows], rtol=1e-8, atol=1e-8)


def check_stepped(job, state, count, names=None):
    """The observables are those of (1 + αH)ψ, and differ from those of ψ."""
    operator = job.hamiltonian.operator()
    names = names or [name for name in OBSERVABLES if name != "renyi" and not lacking(name, job.hamiltonian)]
    x, psi, H = dense(state, operator)
    survey = survey_of(job, state)
    mean = np.vdot(psi, H @ psi).real / np.vdot(psi, psi).real
    found = lanczos_step(survey, mean, count, names)["lanczos"]
    _, energy, variance = best_step(psi, H)
    assert abs(found["energy"] - energy) < 4.5 * found["energy_error"] < (mean - energy) / 3
    assert found["variance"] == pytest.approx(variance, rel=0.3, abs=1e-9)

    class Stepped:
        hilbert, logs = state.hilbert, np.log(psi + found["alpha"] * (H @ psi) + 1e-300j)

        def log_value(self, rows):
            return self.logs[places(x, rows)]

    after, before = (Explicit(job, whole_vector(job.hamiltonian, each)) for each in (Stepped(), state))
    assert_agrees(after.compare(found, names), most_error=1)
    with pytest.raises(AssertionError):
        assert_agrees(before.compare(found, names), most_error=1)


@pytest.mark.parametrize("name", ["spin 1, twisted", "hubbard"])
def test_double_moves_give_the_square_of_h(name):
    job = job_of(name)
    check_squares(rough_state(job), job.hamiltonian.operator())


def test_each_double_move_is_priced_once_by_the_fast_ratios(monkeypatch, kernels_on):
    job, priced, of_moves = job_of("square"), [], native._Native.of_moves
    state, operator = rough_state(job), job.hamiltonian.operator()
    x, _, H = dense(state, operator)
    applied = applied_to(state, operator)
    applied.once(x[:1])  # the kernel's trial
    monkeypatch.setattr(native._Native, "of_moves", lambda *all: priced.append(all[2]) or of_moves(*all))
    applied.twice(x[300:301], 0)
    assert sorted(places(x, priced[0].targets(x[300:301]))) == np.flatnonzero(abs(H[300]) @ abs(H)).tolist()
    assert len(priced) == 1


def test_operators_without_a_table_and_ratios_too_short_for_a_double_move(monkeypatch):
    hilbert = nk.hilbert.Spin(0.5, 5)
    state = vnk.MCState(nk.sampler.MetropolisLocal(hilbert), nk.models.RBM(param_dtype=complex), seed=0)
    operator = nk.operator.PauliStringsJax(hilbert, ["XYZII", "IIXZY", "IXIII", "ZIIZI"], [1, 0.5, 0.3, 2])
    check_squares(state, operator)
    monkeypatch.setattr(Applied, "_has_double_moves", lambda *_: False)
    check_squares(state, operator)


def test_observables_of_the_new_state():
    """tests/manual/check_observables.py has other systems."""
    job = job_of("hubbard")
    check_stepped(job, rough_state(job, 8192), 2048)


@pytest.mark.parametrize("has_double_moves", [pytest.param(True, marks=pytest.mark.slow), False])
def test_nodes_of_the_state(job_from, monkeypatch, has_double_moves):
    monkeypatch.setattr(Applied, "_has_double_moves", lambda *_: has_double_moves)
    text = 'system = { model = "heisenberg", lattice = "chain", size = 8 }'
    job = job_from(text, "ansatz.symmetry=translation", "ansatz.wave_vector=1")
    state = rough_state(job, 8192, own_ansatz=True)
    assert np.sum(abs(dense(state, job.hamiltonian.operator())[1]) < 1e-12) >= 6
    check_squares(state, job.hamiltonian.operator())
    check_stepped(job, state, 2048, ["dimers"])


def test_few_squares_cost_little_precision_and_the_error_bar_is_right():
    job = job_of("ising")
    state, operator = rough_state(job, 4096), job.hamiltonian.operator()
    energy, found = best_step(*dense(state, operator)[1:])[1], []
    for _ in range(40):
        state.reset()
        survey = survey_of(job, state)
        steps = [lanczos_step(survey, energy, count)["lanczos"] for count in (512, 4096)]
        found.append([(step["energy"] - energy, step["energy_error"]) for step in steps])
    (off, error), (_, least) = np.transpose(found, (1, 2, 0))
    assert 0.7 < np.sqrt(np.mean((off / error) ** 2)) < 1.4
    assert error.mean() < 1.6 * least.mean()  # √8 if only those samples counted


def test_an_eigenstate_stays(job_from):
    job = job_from('system = { model = "heisenberg", lattice = "chain", size = 6, J = -1 }')
    state = rough_state(job, 256)
    state.parameters = {"Dense": {name: 0 * each for name, each in state.parameters["Dense"].items()}} | {
        "visible_bias": 1e-14 * np.arange(6.0) + 0j
    }
    survey = survey_of(job, state)
    found = lanczos_step(survey, -6.0, 64, ["total_spin"])["lanczos"]
    assert (found["energy"], found["alpha"]) == (pytest.approx(-6), 0)
    assert found["total_spin"]["spin"]["mean"] == pytest.approx(3)
