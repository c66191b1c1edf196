"""Problems on which plain SR collapses or stalls: a job ends near the exact energy, or says that it has not."""

import warnings

import numpy as np
import pytest

import vmcsr
from benchmarks.problems import TUNING
from tests.jobs.running import read_log, read_result
from vmcsr.cli import main

SHORT = "sampling.samples=1024", "optimizer.steps=200", "measure.exact=false"


def text_of(name):
    return f"system = {{ {TUNING[name]} }}\nansatz.kind = 'rbm'"


def codes(outcome):
    return [doubt["code"] for doubt in outcome.result["warnings"]]


def moments(job, folder):
    """The energy and the variance of the stored state, by exact sums."""
    psi = np.asarray(vmcsr.load(folder).to_array())
    h_psi = job.hamiltonian.operator(physical=True).to_sparse() @ psi
    energy = np.vdot(psi, h_psi).real
    return energy, np.linalg.norm(h_psi - energy * psi) ** 2


def assert_near_and_judged_rightly(run, name, exact, tolerance):
    outcome = run(*SHORT, text=text_of(name))
    error = 1 - outcome.result["energy"] / exact
    assert abs(error) < tolerance
    assert bool(codes(outcome)) == (error > 0.02) or 0.002 < error < 0.02
    assert read_log(outcome.folder)[-1].get("heat", 0) == 0


@pytest.mark.slow
def test_an_odd_ring_ends_in_its_ground_state(run):
    """tests/manual/check_problems.py has the larger ones."""
    assert_near_and_judged_rightly(run, "ring of 7", -11.420717, 1e-4)


@pytest.mark.slow
def test_a_collapsed_state_shows_its_true_variance_and_is_reported(run, job_from, capsys):
    text = text_of("triangular 3×4")
    outcome = run(*SHORT, "optimizer.heat=0", "optimizer.blur=0", "optimizer.steps=100", text=text)
    energy, variance = moments(job_from(text), outcome.folder)
    assert energy > -26 and "collapse" in codes(outcome)
    assert outcome.result["variance"] == pytest.approx(variance, rel=0.15)
    assert read_result(outcome.folder)["warnings"] == outcome.result["warnings"]
    assert main(["report", str(outcome.folder)]) == 0
    assert "switched off configurations" in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
@pytest.mark.parametrize("exact", ["auto", "false"])
def test_a_classical_ground_state_is_no_collapse(run, exact):
    text = 'system = { model = "ising", lattice = "chain", size = 8, h = 0 }'
    with warnings.catch_warnings(action="error", category=vmcsr.VmcsrWarning):
        outcome = run("sampling.samples=512", "optimizer.steps=100", f"measure.exact={exact}", text=text)
    assert (outcome.result["energy"], codes(outcome)) == (pytest.approx(-8), [])


def test_a_run_that_is_too_short_and_a_wrong_reference_are_warned_of(run):
    assert {"v_score", "still_falling", "above_exact"} <= set(
        codes(run("optimizer.steps=50", "optimizer.learning_rate=0.001", "measure.exact=auto"))
    )
    assert codes(run("measure.exact=-14.0", out="other")) == ["below_exact"]


@pytest.mark.slow
def test_an_rbm_has_an_input_for_each_state_of_unlike_sites(run):
    folder = run("sampling.samples=256", "optimizer.steps=0", text=text_of("Dicke, 3 atoms")).folder
    state = vmcsr.load(folder)
    x, weights = np.asarray(state.hilbert.all_states()), state.parameters
    u = np.concatenate([(x[:, [0]] == np.arange(5)) - 1 / 5, *((x[:, [i]] == [1, -1]) - 1 / 2 for i in (1, 2, 3))], 1)
    angles = u @ weights["Dense_0"]["kernel"] + weights["Dense_0"]["bias"]
    np.testing.assert_allclose(
        state.log_value(x), np.log(np.cosh(angles)).sum(1) + u @ weights["visible_bias"], atol=1e-12
    )
