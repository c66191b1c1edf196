"""optimizer.orthogonal_to. test_whole_jobs.py finds an excited level, and tests/manual/check_excited.py more."""

import json
import shutil

import numpy as np
import pytest

import vmcsr
from tests.jobs.running import SMALL_JOB
from tests.launching import ROOT
from vmcsr.errors import InputError
from vmcsr.jobs.excited import verdict_on_excited
from vmcsr.jobs.fitting import doubt_about_signs
from vmcsr.optim.verdict import Evidence

RELEASED = ROOT / "tests/released/970d7d7/rbm"  # a ring of 6, after 4 steps


def above(*runs):
    return f"optimizer.orthogonal_to={json.dumps([str(run) for run in runs])}"


def overlap_of(one, other):
    return abs(np.vdot(vmcsr.load(one).to_array(), vmcsr.load(other).to_array()))


def codes(result):
    return {doubt["code"] for doubt in result["warnings"]}


@pytest.mark.slow
def test_a_released_folder_with_another_sign_rule_and_what_does_not_fit(run, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "old")
    keys = above("old"), "system.size=6", "optimizer.steps=0"
    result = run(*keys, "system.sign_rule=false").result
    (entry,) = result["orthogonal_to"]
    exact = overlap_of(tmp_path / "old", tmp_path / "run")  # Without the signs it would be near 1.
    assert exact < 0.3 and entry["overlap"] == pytest.approx(exact, abs=4 * entry["overlap_error"])
    shutil.rmtree(tmp_path / "old/checkpoints")
    assert "overlap" in codes(run(*keys, "system.sign_rule=true", out="same").result)
    for key, cause in (
        ("system.total_sz=1", "has the Hilbert space"),
        ("system.size=8", "has the Hilbert space"),
        ("system.J2=0.001", "has another Hamiltonian, with system.J2 = 0.0"),
        ("measure.lanczos=true", "would lead back"),
        (above("old", "run/../old"), "named twice"),
    ):
        with pytest.raises(InputError, match=cause):
            run(*keys, key, out="new")


def test_an_excited_state_needs_signs(job_from):
    job = job_from(SMALL_JOB, 'optimizer.orthogonal_to="runs/x 1"')
    assert job.optimizer.orthogonal_to[0].endswith("/runs/x 1")
    assert job.ansatz.dtype == "complex128"
    assert "changes sign: set dtype" in doubt_about_signs(job_from(SMALL_JOB, above("a"), "ansatz.dtype=float64"))


def test_only_an_energy_far_below_its_level_is_doubted():
    for energy, expected in (-10.03, []), (-10.3, ["below_exact"]), (-9.7, ["above_exact"]):
        found = Evidence(energy, 1e-3, 0.01, 0.01, 0.0, 8)
        assert [doubt["code"] for doubt in verdict_on_excited(found, (), -10.0)] == expected
