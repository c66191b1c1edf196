"""Bond-backflow states in every form and type, and their jobs: pytest tests/manual/check_backflow.py"""

import json

import numpy as np
import pytest

from tests.jobs.conftest import request_from, run  # noqa: F401
from tests.jobs.running import read_log, read_result, vmcsr
from tests.models.backflow_cases import assert_kernel_is_module


@pytest.mark.parametrize(
    ("name", "single"), [("stripes", True), ("d-wave", False), ("twisted", False), ("moving", False), ("t-J", False)]
)
def test_the_kernel_is_the_module(name, single):
    assert_kernel_is_module(name, single=single)


def test_a_job_in_stages_finds_the_exact_energy_and_is_the_same_on_two_ranks(run, tmp_path):  # noqa: F811
    text = """
        system = { model = "hubbard", lattice = "square", size = [4, 2], periodic = false, U = 6, n_up = 3, n_down = 3 }
        ansatz = { kind = "bond_backflow", shells = 1, channels = 4 }
        sampling = { samples = 512, precision = "full", unique = false }
        optimizer = { steps = 20, tol = 1e-10 }
        stage = [{ ansatz = { shells = 2, channels = 8, symmetry = "full" }, optimizer.steps = 60 }]
    """
    alone = run(text=text)
    vmcsr(2, "run", "job.toml", "--out", "two", cwd=tmp_path, timeout=600)
    energies = [[line["energy"] for line in read_log(folder)[:10]] for folder in (alone.folder, tmp_path / "two")]
    np.testing.assert_allclose(*energies, rtol=1e-6)
    assert abs(alone.result["relative_error"]) < 1e-2 and abs(read_result(tmp_path / "two")["relative_error"]) < 1e-2


def test_a_default_job_tries_its_mean_fields_and_goes_on_from_within_that_search(run):  # noqa: F811
    text = """
        sampling.samples = 256
        optimizer.steps = 50
        resources.core_minutes = 0.5
        [system]
        model = "hubbard"
        lattice = "square"
        size = [7, 4]
        periodic = [false, true]
        U = 8
        n_up = 12
        n_down = 12
    """
    assert run(text=text, max_time=1e-3).result is None
    end = run(text=text)
    result = end.result
    assert {each["start"] for each in result["starts"]} == {"hartree_fock", "stripes", "mean_field", "d_wave"}
    lowest = min(result["starts"], key=lambda each: each["energy"])
    assert json.loads((end.folder / "job.json").read_text())["ansatz"]["start"] == lowest["start"] != "hartree_fock"
    assert result["starts"][0] == lowest and result["energy"] < lowest["energy"] + 0.1
    assert run(text=text).result["starts"] == result["starts"]
