"""What a release offered still works, and what it stored opens as the same state and goes on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vmcsr
from tests.jobs.running import read_log, read_result
from tests.released.surface import surface
from vmcsr.cli import main
from vmcsr.jobs.reading.jobfile import read_job
from vmcsr.jobs.run import run_job
from vmcsr.jobs.stopping import StopRequest
from vmcsr.parallel import SERIAL

HERE = Path(__file__).parent
FOLDERS = sorted(path.parent for path in HERE.glob("*/*/job.json"))
QUICK = [folder for folder in FOLDERS if folder.name in ("rbm", "rbm-complex", "rbm-bosons", "rbm-tiny-bond", "python")]
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def name_of(folder):
    return f"{folder.parent.name}-{folder.name}"


def breaks_calls(old, new):
    """Whether a call that fitted the `old` arguments could fail, or mean something else, with the `new`."""
    old = [argument for argument in old if not argument[0].startswith("_")]  # private fields of a pytree
    new = [argument for argument in new if not argument[0].startswith("_")]
    places = [[name for name, kind, _ in arguments if kind in POSITIONAL] for arguments in (old, new)]
    before, now = ({name: default for name, _, default in arguments} for arguments in (old, new))
    variadic = {name for name, kind, _ in new if kind.startswith("VAR")}
    return (
        places[0] != places[1][: len(places[0])]
        or any(name not in now or default not in ("required", now[name]) for name, default in before.items())
        or any(now[name] == "required" for name in now.keys() - before.keys() - variadic)
    )


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        (lambda a, b=1, d=0, *, c=2, e=0: None, False),
        (lambda a=0, b=1, c=2: None, False),
        (lambda b=1, a=0, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=5, *, c=2: None, True),
        (lambda a, b=1: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
)
def test_a_broken_signature_is_noticed(new, breaks):
    from tests.released.surface import arguments_of

    assert breaks_calls(arguments_of(lambda a, b=1, *, c=2: None), arguments_of(new)) == breaks


@pytest.mark.parametrize("record", sorted(HERE.glob("*/surface.jsonl")), ids=lambda path: path.parent.name)
def test_names_flags_and_keys_stay(record):
    today = surface()
    for group, name, old in map(json.loads, record.read_text().splitlines()):
        assert name in today[group], f"{name} is gone"
        new = today[group][name]
        if group == "python":
            assert old is None or not breaks_calls(old, new), name
        elif group == "flags":
            assert set(old) <= set(new), name
        else:
            assert old in ("required", new), name


def test_a_new_run_may_start_from_a_stored_rbm_of_bosons(tmp_path):
    stored = HERE / "970d7d7" / "rbm-bosons"
    job = read_job(stored / "job.toml", [f"ansatz.init='{stored}'", "optimizer.steps=0"])
    run_job(job, tmp_path, SERIAL, StopRequest())
    saved = np.load(stored / "amplitudes.npz")
    np.testing.assert_allclose(amplitudes(vmcsr.load(tmp_path).log_value(saved["states"])), amplitudes(saved["log_psi"]))


def test_every_ansatz_kind_has_a_stored_folder():
    kinds = {json.loads((folder / "job.json").read_text())["ansatz"].get("kind") for folder in FOLDERS}
    assert kinds >= {"rbm", "jastrow", "mlp", "cnn", "vit", "rnn", "plaquette", "backflow", None}


def amplitudes(log_psi):
    log_psi = np.asarray(log_psi)
    return np.exp(log_psi - log_psi.real.max())


@pytest.mark.parametrize("stored", FOLDERS, ids=name_of)
def test_a_stored_folder_opens_as_the_same_state(stored, tmp_path, capsys):
    folder = shutil.copytree(stored, tmp_path / "run")
    saved = np.load(folder / "amplitudes.npz")
    found = vmcsr.load(folder).log_value(saved["states"])
    tolerance = 1e-5 if "float32" in (folder / "job.toml").read_text() else 1e-11
    np.testing.assert_allclose(amplitudes(found), amplitudes(saved["log_psi"]), rtol=0, atol=tolerance)

    assert main(["report", str(folder)]) == 0
    assert "finished, 4 of 4 steps" in capsys.readouterr().out


@pytest.mark.parametrize("stored", QUICK, ids=name_of)
def test_a_stored_folder_goes_on(stored, tmp_path):
    """tests/manual/check_problems.py has the others, which take long to compile."""
    assert_goes_on(stored, tmp_path)


def assert_goes_on(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    log, result, saved = read_log(folder), read_result(folder), np.load(folder / "amplitudes.npz")
    run_job(read_job(folder / "job.toml", ["optimizer.steps=6"]), folder, SERIAL, StopRequest())
    assert read_log(folder)[:4] == log
    assert [line["step"] for line in read_log(folder)] == list(range(6))
    assert read_result(folder).keys() >= result.keys()
    after = amplitudes(vmcsr.load(folder).log_value(saved["states"]))
    before = amplitudes(saved["log_psi"])
    # Two steps move it a little, and never out of its sector, which would make the overlap 0.
    assert 0.5 < abs(np.vdot(before, after)) / np.linalg.norm(before) / np.linalg.norm(after) < 1 - 1e-9
