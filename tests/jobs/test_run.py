"""Jobs from file to run folder, in this process."""

import csv
import functools
import shutil
import warnings

import netket as nk
import numpy as np
import pytest

import vmcsr
from tests.jobs.running import SMALL_JOB, read_log
from tests.launching import ROOT
from vmcsr.cli import figure, report
from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.jobs.check import check_plan

EXACT = -14.6043736357  # the 8-site Heisenberg ring; test_whole_jobs.py diagonalises it
OWN_JOB = """
system.python = "own.py:system"
ansatz.python = "own.py:ansatz"
sampling = { samples = 256, chains = 16 }
optimizer = { steps = 40, learning_rate = 0.05 }
measure = { samples = 1024 }
"""
OWN_CODE = """
import flax.linen as nn
import netket as nk

def system():
    return nk.operator.Ising(nk.hilbert.Spin(0.5, 4), nk.graph.Chain(4), h=2.0, J=-1.0)

class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nk.nn.activation.log_cosh(nn.Dense(4, param_dtype=float)(x / 4)).sum(axis=-1)

def ansatz(hilbert):
    return Net()
"""


def test_stopping_and_extending_give_the_uninterrupted_run(run, tmp_path):
    run = functools.partial(run, "optimizer.learning_rate=0.02")  # an automatic one would anneal twice
    whole = run("optimizer.steps=12", out="whole")
    stopped = run("optimizer.steps=8", max_time=1e-9)
    assert (stopped.step, stopped.stopped_by, stopped.result) == (1, "--max-time", None)
    run("optimizer.steps=8")
    kept = {path: path.read_bytes() for path in (stopped.folder / "result.json", stopped.folder / "parameters.npz")}
    with (stopped.folder / "log.jsonl").open("a") as log:  # what a kill leaves beyond the checkpoint
        log.write('{"step": 8, "energy": 0.0}\n{"step": 9, "ener')
    run("optimizer.steps=12", max_time=1e-9)
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert "not finished, 9 of 12 steps" in report.summarise([report.read_run(stopped.folder)])

    newest = max((stopped.folder / "checkpoints").glob("*.ckpt"))
    newest.write_bytes(newest.read_bytes()[:-1])
    with pytest.warns(VmcsrWarning, match="damaged"):
        assert run("optimizer.steps=12").result == whole.result
    assert run("optimizer.steps=12").result == whole.result
    assert read_log(stopped.folder) == read_log(whole.folder)
    assert ": finished, 12 of 12 steps" in report.summarise([report.read_run(stopped.folder)])

    changed = run("optimizer.steps=13", "optimizer.learning_rate={start=0.1,end=0.01}", "optimizer.diag_shift=0.5")
    assert read_log(changed.folder)[-1]["diag_shift"] == 0.5


def test_a_job_that_does_not_fit_is_refused_and_changes_nothing(run, tmp_path):
    folder = run("optimizer.steps=3").folder

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    for override, message in [
        ("system.J2=-0.1", "system.J2 was 0.0 and is now -0.1"),
        ("ansatz.alpha=1", "ansatz.alpha was 2.0 and is now 1.0"),
        ("sampling.seed=1", "sampling.seed was 0 and is now 1"),
        ("optimizer.steps=2", "is at step 3 already"),
    ]:
        with pytest.raises(InputError, match=message):
            run(override)
    assert contents() == before

    shutil.rmtree(folder / "checkpoints")
    with pytest.raises(InputError, match="finished run but no checkpoint"):
        run()
    (folder / "job.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        run()
    (folder / "job.json").unlink()
    with pytest.raises(InputError, match="not a run folder"):
        run()
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="too many for this machine"):
        run("ansatz.alpha=1024", "system.size=20000")


def test_a_folder_of_format_1_opens_and_goes_on(run, tmp_path):
    """tests/jobs/format1 was written by version 0.1.0 on two ranks. Never write it again."""
    folder = shutil.copytree(ROOT / "tests/jobs/format1", tmp_path / "run")
    text, before = (folder / "job.toml").read_text(), read_log(folder)
    with np.load(folder / "parameters.npz") as arrays:
        kernel = vmcsr.load(folder).parameters["Dense"]["kernel"]
        np.testing.assert_array_equal(arrays["params/Dense/kernel"], kernel)
    assert "finished, 60 of 60 steps" in report.summarise([report.read_run(folder)])
    assert run("optimizer.steps=62", text=text).result["energy"] == pytest.approx(EXACT, rel=1e-3)
    assert read_log(folder)[:-2] == before


@pytest.mark.slow
def test_the_users_own_system_and_ansatz(run, tmp_path):
    outcome = run(text=OWN_JOB, files={"own.py": OWN_CODE})
    assert outcome.result["exact_energy"] == pytest.approx(-2 * sum((5 + s * 8**0.5) ** 0.5 for s in (1, -1)))
    assert abs(outcome.result["relative_error"]) < 3e-3
    with pytest.raises(InputError, match=r"the code of system\.python has changed"):
        run(text=OWN_JOB, files={"own.py": OWN_CODE.replace("h=2.0", "h=2.5")})
    run("measure.exact=false", text=OWN_JOB, files={"own.py": "# a remark\n" + OWN_CODE})
    (tmp_path / "own.py").unlink()
    assert vmcsr.load(outcome.folder).n_parameters == 20


@pytest.mark.parametrize(
    ("ansatz", "parameters"),
    [('kind = "jastrow"', 28), ('kind = "plaquette"\nshape = 3\nsymmetry = "translation"', 8)],
    ids=["jastrow", "plaquette"],
)
@pytest.mark.slow
def test_a_small_ansatz_learns(run, ansatz, parameters):
    """tests/manual/check_problems.py has the other kinds, which take long to compile."""
    assert_learns(run, ansatz, parameters)


def assert_learns(run, ansatz, parameters=None):
    with warnings.catch_warnings():
        warnings.simplefilter("error", VmcsrWarning)
        outcome = run("measure.samples=256", text=SMALL_JOB.replace("alpha = 2", ansatz))
    assert outcome.result["energy"] == pytest.approx(EXACT, rel=0.06)
    if parameters:
        with np.load(outcome.folder / "parameters.npz") as arrays:
            assert sum(arrays[name].size for name in arrays if name != "format") == parameters
    if "rnn" in ansatz:
        state = vmcsr.load(outcome.folder)
        physical = nk.operator.Heisenberg(state.hilbert, nk.graph.Chain(8), sign_rule=False)
        assert state.sampler.is_exact
        assert state.expect(physical).mean.real == pytest.approx(EXACT, rel=0.06)


def test_report(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finished = run("optimizer.steps=4", "measure.exact=-14.6", out="=a")
    run("optimizer.steps=4", "measure.exact=-14.6", "system.J=2", out="b", max_time=1e-9)
    runs = [report.read_run(path.relative_to(tmp_path)) for path in (tmp_path / "=a", tmp_path / "b")]
    assert "b: not finished, 1 of 4 steps\nsystem.J = 2.0" in report.summarise(runs)

    report.write_csv(runs, tmp_path / "scan.csv")
    rows = list(csv.DictReader((tmp_path / "scan.csv").read_text().splitlines()))
    assert [(row["run"], row["system.J"], row["steps"]) for row in rows] == [
        ("'=a", "1.0", "4"),
        ("b", "2.0", "1"),
    ]
    assert (float(rows[0]["energy"]), rows[1]["energy"]) == (finished.result["energy"], "")

    figure.draw(runs, tmp_path / "runs.svg")
    assert all(text in (tmp_path / "runs.svg").read_text() for text in ("exact", "=a", "seconds per step"))
    with pytest.raises(InputError, match="not a run folder"):
        report.read_run(tmp_path)


@pytest.mark.slow
def test_check_finds_a_wrong_derivative_and_a_missing_conjugate(plan_from):
    assert check_plan(plan_from(OWN_JOB, files={"own.py": OWN_CODE})).ok
    code = "import jax\n" + OWN_CODE.replace("J=-1.0)", "J=-1.0) + nk.operator.spin.sigmap(nk.hilbert.Spin(0.5, 4), 2)")
    code = code.replace("nk.nn.activation.log_cosh(", "(lambda y: y * jax.lax.stop_gradient(y))(")
    found = check_plan(plan_from(OWN_JOB, files={"own.py": code}))
    assert "Dense_0/kernel" in found.faulty_leaves
    assert [finding.status for finding in found.findings if finding.check == "hermitian"] == ["failed"]
