"""Whole jobs with a quench, against exact evolution."""

import json

import numpy as np
import pytest

from benchmarks.exact_evolution import errors_of, ising_ring
from benchmarks.exact_spectra import exact_lines, l1_errors
from tests.jobs.running import read_result, run_request, vmcsr
from vmcsr.errors import InputError
from vmcsr.jobs.request import parse
from vmcsr.jobs.stopping import StopRequest

pytestmark = pytest.mark.slow

ISING = """
system = { model = "ising", lattice = "chain", size = 10, h = 2 }
sampling = { samples = 256, unique = false }
optimizer.steps = 60
measure = { samples = 8192, observables = ["magnetisation"] }
quench = { system.h = 1, time = 0.3, every = 0.1, samples = 512 }
"""
OWN = """
import netket as nk

def ising(h):
    return nk.operator.Ising(nk.hilbert.Spin(0.5, 4), nk.graph.Chain(4), h=h, J=-1.0)

before, after = (lambda: ising(0.02)), (lambda: ising(1.0))
"""


class StopInTheQuench(StopRequest):
    def __init__(self, folder):
        super().__init__()
        self._log = folder / "quench/log.jsonl"

    def reason(self, *, progressed):
        return "SIGTERM" if self._log.exists() and len(self._log.read_text().splitlines()) >= 5 else None


def test_a_quench_is_right_and_the_same_however_it_is_stopped_extended_or_added_to(tmp_path):
    def run(folder, *overrides, stop=None):
        return run_request(parse(ISING, overrides=overrides), tmp_path / folder, stop)

    whole = run("whole").result["quench"]
    assert whole["time"] == [0, 0.1, 0.2, 0.3] and whole["trusted_until"] == 0.3
    np.testing.assert_allclose(whole["magnetisation"]["x"]["mean"], ising_ring(10, 2, 1, whole["time"]), atol=0.01)
    assert np.ptp(whole["energy"]["mean"]) < 8 * max(whole["energy"]["error"])
    assert whole["infidelity"][0] == 0 and np.all(np.diff(whole["infidelity"]) > 0)

    stopped = run("parts", "quench.time=0.2", stop=StopInTheQuench(tmp_path / "parts"))
    assert stopped.result is None and stopped.beyond_steps.startswith("the quench up to t = 0.")
    run("parts", "quench.time=0.2")
    assert run("parts").result["quench"] == whole
    logs = [(tmp_path / folder / "quench/log.jsonl").read_text() for folder in ("whole", "parts")]
    assert logs[0] == logs[1] and json.loads(logs[0].splitlines()[-1])["infidelity"] == whole["infidelity"][-1]

    more = run("parts", "measure.observables=correlations", "quench.time=0.1").result["quench"]
    assert more["magnetisation"] == whole["magnetisation"] and np.shape(more["correlations"]["zz"]["mean"]) == (4, 10)
    with pytest.raises(InputError, match=r"holds a quench with another quench\.system"):
        run("parts", "quench.system.h=0.5")
    assert read_result(tmp_path / "parts")["quench"] == more


def test_electrons_follow_a_quench(tmp_path):
    job = """
    system = { model = "hubbard", lattice = "chain", size = 4, periodic = false, U = 1, n_up = 2, n_down = 1 }
    optimizer.steps = 60
    quench = { system.U = 5, system.t2 = 0.5, time = 0.4, every = 0.2 }
    """
    request = parse(job)
    found = run_request(request, tmp_path).result["quench"]
    assert found["ansatz"]["kind"] == "pair" and np.ptp(found["densities"]["double_occupancy"]["mean"]) > 0.01
    assert errors_of(request.first, found)[0].max() < 0.003


def test_the_users_own_operators_follow_a_quench_from_a_nearly_classical_state(run):
    job = 'system.python = "own.py:before"\nansatz.kind = "table"\noptimizer.steps = 0\n'
    job += 'quench = { system.python = "own.py:after", time = 0.5, every = 0.25 }'
    found = run(text=job, files={"own.py": OWN}).result["quench"]
    np.testing.assert_allclose(found["magnetisation"]["x"]["mean"], ising_ring(4, 0.02, 1, found["time"]), atol=0.005)


def test_two_ranks_give_the_exact_quench_and_spectrum(tmp_path):
    (tmp_path / "job.toml").write_text(ISING)
    spectrum = "measure.observables=magnetisation,dynamical_structure_factor", "measure.spectrum_minutes=0.02"
    vmcsr(2, "run", tmp_path / "job.toml", "--out", tmp_path / "run", "--set", *spectrum, timeout=400)
    result = read_result(tmp_path / "run")
    found, spectrum = result["quench"], result["dynamical_structure_factor"]
    np.testing.assert_allclose(found["magnetisation"]["x"]["mean"], ising_ring(10, 2, 1, found["time"]), atol=0.01)
    exact = exact_lines(parse(ISING).first.hamiltonian, "zz", spectrum["q"])
    assert l1_errors(spectrum["zz"], exact, 0.2).max() < 0.1 and result["warnings"] == []
