"""`vmcsr measure`, and what a result keeps."""

import dataclasses
import json
import shutil
import warnings

import numpy as np
import pytest

import vmcsr
from tests.jobs.running import read_result
from tests.jobs.running import vmcsr as command
from tests.launching import ROOT
from tests.measure.explicit import Explicit, assert_agrees, whole_vector
from vmcsr.cli import main
from vmcsr.errors import VmcsrWarning
from vmcsr.jobs.opening import final_state
from vmcsr.jobs.result import measure as final_measurement
from vmcsr.jobs.stored import stored_stage
from vmcsr.parallel import SERIAL
from vmcsr.storage.doubts import largest_error
from vmcsr.storage.migrate import FORMAT
from vmcsr.storage.run_folder import RunFolder

RELEASED = ROOT / "tests" / "released" / "970d7d7"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "tests" / "jobs" / "format1", tmp_path / "old")


def measure(folder, *overrides):
    assert main(["measure", str(folder), *(f"--set=measure.{each}" for each in overrides)]) == 0
    return read_result(folder)


def vector_of(folder):
    return whole_vector(stored_stage(RunFolder(folder)).hamiltonian, vmcsr.load(folder), is_physical=True)


@pytest.mark.slow
def test_all_is_added_to_a_released_run_on_two_ranks_and_survives_another_run(folder):
    before, output = read_result(folder), command(2, "measure", folder).stdout
    after = read_result(folder)
    assert after.items() >= (before | {"format": FORMAT}).items()
    assert output.count("dimers.order") == 1
    names = after.keys() - before.keys() - {"measured"}
    assert names == {"magnetisation", "correlations", "structure_factor", "dimers", "total_spin", "renyi"}
    assert_agrees(Explicit(stored_stage(RunFolder(folder)), vector_of(folder)).compare(after, names), 0.5)

    finer = measure(folder, "samples=4096", "observables=dimers", "region=[1, 2]")
    assert finer["samples"] == finer["measured"]["dimers"] == 4096
    assert finer["renyi"].keys() == {"half", "1-2"}
    assert finer["correlations"] == after["correlations"]
    again = ["run", str(folder / "job.toml"), "--out", str(folder), "--no-progress", "--set"]
    assert main([*again, "measure.observables=dimers"]) == 0
    assert read_result(folder).items() >= (finer | {"ranks": 1}).items()
    assert main([*again, "optimizer.steps=61"]) == 0
    assert not read_result(folder).keys() & {"dimers", "measured"}


def test_a_wanted_error_bar_is_reached_or_said_to_be_missed(folder, run):
    rough = measure(folder, "observables=magnetisation,correlations")
    assert largest_error(rough["magnetisation"]) < 0.01 < largest_error(rough["correlations"])
    fine = measure(folder, "error=0.01")
    assert 0.005 < largest_error(fine["correlations"]) <= 0.01
    assert fine["measured"]["correlations"] > fine["measured"]["magnetisation"] == 2048
    assert not fine.get("warnings")
    with pytest.warns(VmcsrWarning, match="0.005 is not reached") as printed:
        missed = measure(folder, "error=0.005", "samples=32", "observables=correlations")
    assert missed["correlations"] == fine["correlations"]
    assert missed["warnings"] == [{"code": "measure_error", "message": str(each.message)} for each in printed]
    assert measure(folder, "samples=65536", "observables=correlations")["warnings"] == []
    result = run("optimizer.steps=4", "measure.error=0.02").result
    assert result["energy_error"] <= 0.02 and result["samples"] > 2048


def test_the_final_measurement_returns_a_missed_error_bar_and_grows_only_as_far_as_it_fits(folder, monkeypatch):
    monkeypatch.setattr("vmcsr.jobs.measure_memory.usable_memory", lambda: 0.9e9 + 1e6)
    state = final_state(RunFolder(folder), SERIAL)
    job = state.setup.stage.with_keys("measure", samples=512, error=1e-9)
    with warnings.catch_warnings(action="error", category=VmcsrWarning):  # The summary of the run prints it.
        result, _ = final_measurement(state._replace(setup=dataclasses.replace(state.setup, stage=job)))
    (doubt,) = result["warnings"]
    assert doubt["code"] == "measure_error" and f"{result['samples']} samples give" in doubt["message"]
    assert 512 < result["samples"] <= 1e6 / 200


def test_the_lanczos_figures_share_one_alpha_and_never_lose_samples(folder):
    first = measure(folder, "lanczos=512", "observables=magnetisation")
    assert measure(folder, "lanczos=32") == first
    wider = measure(folder, "lanczos=32", "samples=256", "observables=correlations")
    assert (wider["measured"]["lanczos"], wider["measured"]["lanczos.squares"]) == (2048, 512)
    finer = measure(folder, "lanczos=1024")
    assert finer["measured"]["lanczos.squares"] == 1024
    assert finer["lanczos"]["alpha"] != wider["lanczos"]["alpha"]
    for name in ("magnetisation", "correlations"):
        assert finer["lanczos"][name] != wider["lanczos"][name]


def test_a_lanczos_step_of_an_earlier_release_is_doubted_until_it_is_replaced(folder):
    step = {"energy": -99.0, "energy_error": 1e-6, "variance": 0.1, "alpha": 0.2}
    earlier = read_result(folder) | {"lanczos": step, "measured": {"lanczos": 4096}}
    (folder / "result.json").write_text(json.dumps(earlier))
    with pytest.warns(VmcsrWarning, match="from an earlier vmcsr") as printed:
        kept = measure(folder, "observables=magnetisation")["lanczos"]
    assert kept == step | {"doubt": str(printed[0].message)}
    after = measure(folder, "lanczos=32")
    assert after["lanczos"]["energy"] > -20 and after["warnings"] == [] and "doubt" not in after["lanczos"]
    assert (after["measured"]["lanczos"], after["measured"]["lanczos.squares"]) == (4096, 1024)


def test_a_changed_operator_is_measured_with_as_many_samples_as_before(folder, tmp_path):
    text = "from netket.operator.spin import sigmaz\ndef build(h): return {'z': %d * sigmaz(h, 0) @ sigmaz(h, 1)}"
    found = []
    for factor, samples in ((1, 2048), (3, 32)):
        path = tmp_path / f"own{factor}.py"
        path.write_text(text % factor)
        found.append(measure(folder, f"python='{path}:build'", f"samples={samples}"))
    assert [each["measured"]["operators.z"] for each in found] == [2048, 2048]
    before, after = (each["operators"]["z"] for each in found)
    assert abs(after["mean"] - 3 * before["mean"]) < 5 * after["error"] < abs(before["mean"])


def test_the_fidelity_with_another_sign_rule_and_a_run_without_checkpoints(folder, run):
    other = run("optimizer.steps=4", "system.sign_rule=false", "ansatz.dtype=float64", "ansatz.alpha=1").folder
    exact = abs(np.vdot(vector_of(folder), vector_of(other))) ** 2
    shutil.rmtree(folder / "checkpoints")
    for here, there in ((folder, other), (other, folder)):
        found = measure(here, f"fidelity='{there}'")["fidelity"][there.name]
        assert abs(found["mean"] - exact) < 4.5 * found["error"] < 0.05


def test_an_interruption_leaves_the_result_as_it_was(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = (folder / "result.json").read_bytes()
    monkeypatch.setattr("vmcsr.jobs.result.lanczos_step", interrupt)
    assert main(["measure", str(folder), "--set", "measure.observables=magnetisation", "measure.lanczos=true"]) == 1
    assert (folder / "result.json").read_bytes() == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("system.J=2", "expected measure.key=value"),
        ("measure.observables=dimer", "Did you mean dimers?"),
        ("measure.observables=pairing", "pairing needs fermions"),
        ("measure.exact=true", 'repeat "vmcsr run"'),
        ("measure.error=0", "expected a number > 0"),
        ("measure.samples=1000000000", "lower measure.samples to"),
        ("measure.lanczos=1000000000", "lower measure.lanczos to"),
        ("measure.fidelity=nowhere", "is not a run folder"),
        (f"measure.fidelity='{RELEASED / 'rbm-bosons'}'", "has the Hilbert space Fock"),
    ],
)
def test_bad_input_changes_nothing(folder, capsys, monkeypatch, override, message):
    monkeypatch.setattr("vmcsr.jobs.measure_memory.usable_memory", lambda: 8e9)
    before = read_result(folder)
    assert main(["measure", str(folder), "--set", override]) == 2
    assert message in capsys.readouterr().err
    assert read_result(folder) == before


def test_an_unfinished_or_busy_folder_is_refused(folder, capsys):
    import fcntl

    with open(folder / "lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert main(["measure", str(folder)]) == 2
    RunFolder(folder).mark_outdated(60)
    assert main(["measure", str(folder)]) == 2
    busy, unfinished = capsys.readouterr().err.splitlines()
    assert "is in use" in busy and "is not finished" in unfinished
