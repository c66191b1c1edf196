"""Reports on folders that are written here, line by line."""

import csv
import json
import shutil
import tracemalloc

import numpy as np
import pytest

from tests.launching import ROOT
from vmcsr.cli import figure, report
from vmcsr.sampling.statistics import combine, summarise
from vmcsr.storage.run_folder import RunFolder, to_json

STORED = ROOT / "tests/jobs/format1"
LONG = 100_003


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    """Step k has energy −k. One solve in 1,000 fails, one step in 50 has a spectrum, and the last line is torn."""
    folder = tmp_path_factory.mktemp("long")
    shutil.copy(STORED / "job.json", folder)
    first = json.loads((STORED / "log.jsonl").read_text().partition("\n")[0]) | {"step": 777777, "energy": -777777}
    plain, failed, measured = (to_json(first | more) for more in ({}, {"converged": False}, {"spectrum": [777777, 1]}))
    with (folder / "log.jsonl").open("wb") as file:
        for k in range(LONG):
            file.write((failed if k % 1000 == 7 else plain if k % 50 else measured).replace(b"777777", b"%d" % k))
        file.write(failed[:-1])
    return folder


@pytest.mark.slow
def test_a_long_log_is_counted_in_full_and_held_in_part(long_run):
    tracemalloc.start()
    try:
        run = report.read_run(long_run)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40e6  # all its lines, parsed, take 240 MB
    summary = report.summarise([run])
    assert all(text in summary for text in (f"{LONG} of", f"last step        -{LONG - 1}.", " 100 solves"))
    assert [line["step"] for line in run.log] == list(range(0, LONG, 16))
    assert len(run.spectra) <= 101
    assert (run.spectra[0], run.spectra[-1]) == ([0, 1], [100_000, 1])


@pytest.mark.slow
def test_the_figure_of_a_long_log_says_that_it_leaves_steps_out(long_run, tmp_path):
    figure.draw([report.read_run(long_run)], tmp_path / "long.svg")
    assert all(text in (tmp_path / "long.svg").read_text() for text in ("one step in 16", "eigenvalue"))


def test_a_short_log_is_held_whole():
    assert report.read_run(STORED).log == [entry for entry, _ in RunFolder(STORED).read_log()]


def test_the_table_lists_the_codes_of_warnings(tmp_path):
    warned = shutil.copytree(STORED, tmp_path / "warned")
    warnings = [{"code": "stuck", "message": "No move was taken."}, {"code": "far_off", "message": "It is high."}]
    result = json.loads((STORED / "result.json").read_text())
    (warned / "result.json").write_text(json.dumps(result | {"warnings": warnings}))
    report.write_csv([report.read_run(STORED), report.read_run(warned)], tmp_path / "runs.csv")
    rows = csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())
    assert [(row["steps"], row["warnings"]) for row in rows] == [("60", ""), ("60", "stuck far_off")]


@pytest.mark.parametrize(("stuck", "expected"), [(False, 1.0), (True, 2**0.5)])
def test_the_figure_shows_r_hat_of_four_samples_a_chain_without_bias(stuck, expected):
    run = report.read_run(STORED)
    run.tables["sampling"] |= {"samples": 512, "chains": 128}
    rng = np.random.default_rng(0)
    for line in run.log:
        line["r_hat"] = combine([summarise(rng.normal(size=(128, 1 if stuck else 4)) + np.zeros(4))]).r_hat
    assert min(line["r_hat"] for line in run.log) > 1.05
    np.testing.assert_allclose(figure.r_hats(run), expected, atol=0.03)
    run.log[:] = [line | {"r_hat": expected, "chain_length": 4} for line in run.log]
    np.testing.assert_allclose(figure.r_hats(run), expected)
