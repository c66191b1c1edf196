"""What a release has stored opens as the same state, and goes on."""

import json
import shutil
from pathlib import Path

import netket as nk
import numpy as np
import pytest
from flax.serialization import msgpack_restore

import vmcsr
from tests.jobs.running import SMALL_JOB, read_log, read_result, run_request
from vmcsr.cli import main
from vmcsr.errors import InputError
from vmcsr.jobs.request import parse, read_request
from vmcsr.jobs.resolve import resolve
from vmcsr.jobs.stored import stored_stage
from vmcsr.models.ansatze import ANSATZE
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.sampling.elements import matrix_of
from vmcsr.storage.run_folder import RunFolder

HERE = Path(__file__).parent
FOLDERS = sorted(path.parent for path in HERE.glob("*/*/job.json"))
FINISHED = [folder for folder in FOLDERS if (folder / "result.json").exists()]
LATEST = HERE / "55427a0"
# The release read their job files in another way than today's does.
MISREAD = {"rbm-wave-vector", "stages", "wave-vector-twist", "excited", "boson-terms", "skewed-cell"}
# Today their job files are refused.
UPGRADE_STEPS = {
    "vanishing-term": ["system.term=[]"],
    "spin-terms": ["system.term.0.operators=s z s z", "system.term.1.repeat=[false]"],
}
# They share their compiled code with other tests, or have little of it.
QUICK = {"rbm", "rbm-complex", "rbm-tiny-bond", "python"}
EACH_FINISHED = [
    pytest.param(
        folder, id=f"{folder.parent.name}-{folder.name}", marks=() if folder.name in QUICK else pytest.mark.slow
    )
    for folder in FINISHED
]


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


@pytest.mark.slow
def test_a_new_run_may_start_from_a_stored_rbm_of_bosons(tmp_path):
    stored = HERE / "970d7d7" / "rbm-bosons"
    run_request(read_request(stored / "job.toml", [f"ansatz.init='{stored}'", "optimizer.steps=0"]), tmp_path)
    saved = np.load(stored / "amplitudes.npz")
    np.testing.assert_allclose(
        amplitudes(vmcsr.load(tmp_path).log_value(saved["states"])), amplitudes(saved["log_psi"])
    )


def test_every_ansatz_kind_has_a_stored_folder():
    kinds = {json.loads((folder / "job.json").read_text())["ansatz"].get("kind") for folder in FOLDERS}
    assert kinds >= {None, *ANSATZE} - {"auto"}  # None is the user's own.
    assert any("choice" in json.loads((folder / "job.json").read_text()).get("defaults", {}) for folder in FOLDERS)


def amplitudes(log_psi):
    log_psi = np.asarray(log_psi)
    return np.exp(log_psi - log_psi.real.max())


@pytest.mark.parametrize("stored", EACH_FINISHED)
def test_a_stored_folder_opens_as_the_same_state(stored, tmp_path, capsys):
    folder = shutil.copytree(stored, tmp_path / "run")
    saved = np.load(folder / "amplitudes.npz")
    found = vmcsr.load(folder).log_value(saved["states"])
    tolerance = 1e-5 if "float32" in (folder / "job.toml").read_text() else 1e-11
    np.testing.assert_allclose(amplitudes(found), amplitudes(saved["log_psi"]), rtol=0, atol=tolerance)

    if "h_psi" in saved:
        hamiltonian = stored_stage(RunFolder(folder)).hamiltonian
        operator = as_operator(hamiltonian.operator(physical=True))
        matrix = matrix_of(operator, space_of(hamiltonian.hilbert()), saved["states"])
        np.testing.assert_allclose(matrix @ amplitudes(saved["log_psi"]), saved["h_psi"], atol=1e-10)

    assert main(["report", str(folder)]) == 0
    steps = read_result(folder)["steps"]
    assert f"finished, {steps} of {steps} steps" in capsys.readouterr().out


def go_on(folder, *overrides):
    return run_request(read_request(folder / "job.toml", overrides), folder).result


@pytest.mark.parametrize("stored", EACH_FINISHED)
def test_a_stored_folder_goes_on(stored, tmp_path):
    """From its own job file, but for the upgrade steps of the changelog."""
    folder = shutil.copytree(stored, tmp_path / "run")
    log, result, saved = read_log(folder), read_result(folder), np.load(folder / "amplitudes.npz")
    overrides = ["stage.1.optimizer.steps=4" if stored.name == "stages" else "optimizer.steps=6"]
    new = go_on(folder, *overrides, *UPGRADE_STEPS.get(stored.name, []))
    assert read_log(folder)[: len(log)] == log
    assert [line["step"] for line in read_log(folder)] == list(range(len(log) + 2))
    assert new.keys() >= result.keys()
    if "exact_energy" in result:  # The first release gave the lowest level of all sectors under this name.
        levels = [new["exact_energy"], new.get("lower_energy")]
        assert pytest.approx(result["exact_energy"], abs=1e-9) in levels
    assert ("misread" in codes(new)) == (stored.name in MISREAD)
    after = amplitudes(vmcsr.load(folder).log_value(saved["states"]))
    before = amplitudes(saved["log_psi"])
    # Two steps move it a little, and never out of its sector, which would make the overlap 0.
    assert abs(np.vdot(before, after)) / np.linalg.norm(before) / np.linalg.norm(after) > 0.5
    has_moved = abs(after / after[abs(before).argmax()] - before / before[abs(before).argmax()]).max() > 1e-7
    assert has_moved != (stored.name == "table")  # That one is exact already.
    assert_written_in_todays_format(folder)


@pytest.mark.slow
def test_a_stored_quench_goes_on(tmp_path):
    folder = shutil.copytree(HERE / "0.2.0" / "quench", tmp_path / "run")
    before, after = read_result(folder)["quench"], go_on(folder, "quench.time=0.04")["quench"]
    assert after["time"] == [0.0, 0.02, 0.04] and after["steps"] > before["steps"]
    assert after["correlations"]["zz"]["mean"][:2] == before["correlations"]["zz"]["mean"]


def assert_written_in_todays_format(folder):
    """Check each file that the last command has written. The checkpoint that it began from stays as a spare."""
    for name in ("job.json", "result.json", "versions.json", "stages.json"):
        if (folder / name).exists():
            text = (folder / name).read_text()
            assert json.loads(text)["format"] == 3, name
            assert '"sector_rule"' not in text and '"uses_120"' not in text, name
    assert np.load(folder / "parameters.npz")["format"] == 3
    stored = RunFolder(folder)
    newest = max(stored.checkpoints_of(stored.newest_stage()).glob("step-*.ckpt"))
    header, _, body = newest.read_bytes().partition(b"\n")
    content = msgpack_restore(body)
    assert header.split()[1] == b"3" and "cutoff" not in content
    assert not [name for name in content["solver"] if name.startswith("cache/rest_")]


@pytest.mark.slow
def test_a_run_in_the_default_sector_of_the_first_release_keeps_it_and_is_warned(tmp_path):
    folder = shutil.copytree(HERE / "970d7d7" / "rbm-default-sector", tmp_path / "run")
    saved = np.load(folder / "amplitudes.npz")
    psi = amplitudes(saved["log_psi"])
    at = {tuple(state): place for place, state in enumerate(saved["states"])}
    flipped = [at[tuple(-state)] for state in saved["states"]]
    parity = round((np.vdot(psi, psi[flipped]) / np.vdot(psi, psi)).real)
    assert resolve(read_request(folder / "job.toml")).stages[0].sector.spin_flip != parity

    for steps in (5, 6):  # The second command reads the job.json that the first has written.
        result = go_on(folder, f"optimizer.steps={steps}")
        assert result["sector"]["spin_flip"] == parity
        messages = [warning["message"] for warning in result["warnings"] if warning["code"] == "sector"]
        assert sum("began this run in its default sector" in message for message in messages) == 1
    psi = amplitudes(vmcsr.load(folder).log_value(saved["states"]))
    np.testing.assert_allclose(psi[flipped], parity * psi, atol=1e-10)


@pytest.mark.slow
def test_a_stored_run_with_j2_alone_keeps_its_basis_without_a_sign_rule(tmp_path):
    """The folder is made with today's `sign_rule = false`, which is the basis that "auto" gave in format 2."""
    keys = "system.J=0", "system.J2=1", "ansatz.dtype=complex128"
    run_request(parse(SMALL_JOB, overrides=[*keys, "system.sign_rule=false", "optimizer.steps=1"]), tmp_path)
    record = json.loads((tmp_path / "job.json").read_text())
    record |= {"format": 2, "defaults": {"sector_rule": 2, "uses_120": False}}
    record["system"]["sign_rule"] = "auto"
    del record["system"]["short_axis"]
    (tmp_path / "job.json").write_text(json.dumps(record))

    second_neighbours = nk.graph.Graph([(i, (i + 2) % 8) for i in range(8)])
    physical = nk.operator.Heisenberg(
        nk.hilbert.Spin(0.5, 8, total_sz=0), second_neighbours, sign_rule=False
    ).to_dense()
    for steps in (2, 3):  # The second command reads the job.json that the first has written.
        request = parse(SMALL_JOB, overrides=[*keys, f"optimizer.steps={steps}"])
        assert run_request(request, tmp_path).result["steps"] == steps
        np.testing.assert_allclose(stored_stage(RunFolder(tmp_path)).hamiltonian.operator().to_dense(), physical)
    off_diagonal = ~np.eye(len(physical), dtype=bool)
    of_a_new_run = resolve(request).hamiltonian.operator().to_dense()
    np.testing.assert_allclose(of_a_new_run[off_diagonal], -physical[off_diagonal])


@pytest.mark.parametrize("name", ["search", "stages", "wave-vector-twist", "excited"])
def test_a_stored_wave_vector_gets_its_true_name(name):
    folder, saved = RunFolder(LATEST / name), np.load(LATEST / name / "amplitudes.npz")
    job, (k,) = stored_stage(folder), folder.read_result()["sector"]["wave_vector"]
    assert job.sector.wave_vector == [k] != read_result(folder.path)["sector"]["wave_vector"]
    # In the gauge with the twist spread, moving a configuration on by one site multiplies ψ by exp(iq).
    gauge = np.exp(-1j * saved["states"] @ job.hamiltonian.twist_angles())
    psi = dict(zip(map(tuple, saved["states"]), amplitudes(saved["log_psi"]) * gauge, strict=True))
    moved = [psi[tuple(np.roll(state, 1))] for state in psi]
    np.testing.assert_allclose(moved, np.exp(2j * np.pi * k / 5) * np.array(list(psi.values())), atol=1e-9)


@pytest.mark.slow
def test_a_stored_wave_vector_goes_on_under_either_name_and_under_no_other(tmp_path):
    folder = shutil.copytree(LATEST / "wave-vector-twist", tmp_path / "run")
    for written, is_warned in ((1, True), (-1, False), (4, False), (1, True)):
        result = go_on(folder, f"ansatz.wave_vector={written}")
        assert result["sector"]["wave_vector"] == [4] and result["format"] == 3
        assert ("misread" in codes(result)) == is_warned
    with pytest.raises(InputError, match=r"wave_vector was \[4\] and is now \[2\]"):
        go_on(folder, "ansatz.wave_vector=2")


def test_a_stored_hamiltonian_never_changes_in_mid_run(tmp_path):
    folder = shutil.copytree(LATEST / "spin-terms", tmp_path / "run")
    difference = r'term.0.operators was "s z s z" and is now "z z"; system.term.1.repeat was \[false\] and is now true'
    with pytest.raises(InputError, match=difference):
        go_on(folder, "system.term.0.operators=z z")
    with pytest.raises(InputError, match='short_axis was "once" and is now "twice"'):
        go_on(folder, *UPGRADE_STEPS["spin-terms"], "system.short_axis=twice")


def test_a_stored_search_that_was_stopped_keeps_its_trials(tmp_path):
    folder = shutil.copytree(LATEST / "search-stopped", tmp_path / "run")
    (tried,) = json.loads((folder / "search.json").read_text())["trials"]
    result = go_on(folder)
    assert json.loads((folder / "search.json").read_text())["trials"][0].items() >= tried.items()
    assert len(result["sectors"]) == 3 and result["steps"] == 4
    assert result["exact_energy"] == pytest.approx(read_result(LATEST / "search")["exact_energy"])


def test_a_stored_search_that_was_stopped_after_its_last_trial_repeats_none(tmp_path):
    folder = shutil.copytree(LATEST / "search", tmp_path / "run")
    for path in (folder / "result.json", folder / "parameters.npz", *folder.glob("checkpoints/step-*")):
        path.unlink()
    result, stored = go_on(folder), RunFolder(LATEST / "search").read_result()
    assert result["sectors"] == stored["sectors"] and result["sector"] == stored["sector"]
