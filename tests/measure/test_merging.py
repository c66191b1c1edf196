"""What is left when two results of one state are merged."""

import pytest

from tests.launching import ROOT
from vmcsr.storage.migrate import upgraded_findings
from vmcsr.storage.results import merged
from vmcsr.storage.run_folder import RunFolder


def result(samples=100, measured=None, **entries):
    return {"energy": -1.0, "energy_error": samples**-0.5, "samples": samples, "measured": measured or {}, **entries}


def figure(error):
    return {"mean": 1.0, "error": error}


def step(alpha, samples, squares, *observables):
    counts = {"lanczos": samples} | ({"lanczos.squares": squares} if squares else {})
    entry = {"energy": -2.0, "alpha": alpha} | {name: {"zz": figure(alpha)} for name in observables}
    stored = result(measured=counts, lanczos=entry, zero_variance={"energy": -alpha})
    return stored if squares else upgraded_findings(stored, RunFolder(ROOT / "tests/jobs/format1").read_job())


def codes(result):
    return [doubt["code"] for doubt in result.get("warnings", [])]


@pytest.mark.parametrize(
    ("old", "new", "winner"),
    [
        ((4096, 4096), (4096, 32), "old"),
        ((4096, 512), (8192, 256), "old"),
        ((4096, 512), (2048, 1024), "old"),
        ((4096, 512, "dimers"), (4096, 512), "old"),
        ((4096, 512, "dimers"), (4096, 256, "correlations"), "old"),
        ((4096, 512, "dimers"), (4096, 512, "dimers", "correlations"), "new"),
        ((4096, 512, "dimers"), (4096, 1024, "correlations"), "new"),
        ((4096, None, "dimers"), (4096, 32), "new"),
        ((4096, None), (2048, 2048), "old"),
    ],
)
def test_a_lanczos_step_is_kept_or_replaced_whole(old, new, winner):
    both = {"old": step(0.1, *old), "new": step(0.2, *new)}
    found = merged(both["old"], both["new"])
    for name in ("lanczos", "zero_variance", "measured"):
        assert found[name] == both[winner][name]
    assert codes(found) == ([] if "lanczos.squares" in found["measured"] else ["lanczos_error"])


def test_a_figure_that_a_release_did_not_count_has_the_samples_of_its_energy():
    old = result(4096, correlations={"zz": figure(0.1)}, renyi={"half": figure(0.1)})
    del old["measured"]
    fewer = result(
        32, {"correlations": 32, "renyi.half": 32}, correlations={"zz": figure(1)}, renyi={"half": figure(1)}
    )
    found = merged(old, fewer)
    assert (found["correlations"], found["renyi"]) == (old["correlations"], old["renyi"])
    # A finer energy does not lend its samples to the older figures.
    finer = merged(old, result(8192))
    assert finer["measured"] == {"correlations": 4096, "renyi.half": 4096}


def test_overlaps_stay_with_the_energy_that_their_gaps_are_of():
    old, new = (result(n, orthogonal_to=[{"run": "a", "gap": n}]) for n in (4096, 32))
    assert merged(old, new)["orthogonal_to"] == merged(new, old)["orthogonal_to"] == old["orthogonal_to"]


def test_a_missed_error_bar_is_doubted_while_the_kept_figure_misses_it():
    verdict = [{"code": "v_score", "message": "far"}]
    rough = result(measured={"dimers": 100}, dimers={"order": figure(0.1)}, wanted_errors={"dimers": 0.05})
    missed = merged(result(), rough | {"warnings": verdict})
    assert codes(missed) == codes(merged(missed, missed)) == ["v_score", "measure_error"]
    assert codes(merged(missed, result(warnings=[]))) == ["measure_error"]
    fine = result(measured={"dimers": 1000}, dimers={"order": figure(0.03)}, warnings=verdict)
    assert codes(merged(missed, fine)) == ["v_score"]
    assert codes(merged(fine, missed)) == ["v_score"]
    assert codes(merged(missed, rough | {"wanted_errors": {"dimers": 0.2}})) == []


def test_an_entropy_without_a_value_is_doubted_until_it_has_one():
    unresolved = merged(result(), result(measured={"renyi.half": 100}, renyi={"half": {"mean": None, "error": None}}))
    other_region = merged(unresolved, result(measured={"renyi.0": 100}, renyi={"0": figure(0.1)}))
    assert codes(unresolved) == codes(other_region) == ["renyi"]
    assert codes(merged(other_region, result(measured={"renyi.half": 999}, renyi={"half": figure(0.1)}))) == []
