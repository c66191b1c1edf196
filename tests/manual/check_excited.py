"""Excited states of fermions, and on two ranks: pytest tests/manual/check_excited.py"""

import netket as nk
import numpy as np
import pytest

from tests.jobs.conftest import job_from, plan_from, request_from, run  # noqa: F401
from tests.jobs.running import read_log, read_result, vmcsr
from tests.jobs.test_excited import above

SETTINGS = "[sampling]\nsamples = 512\nchains = 64\n[optimizer]\nsteps = 120\n"
ISING = '[system]\nmodel = "ising"\nlattice = "chain"\nsize = 6\nperiodic = false\nJ = 1e-6\nh = 1.4e-6\n' + SETTINGS
HUBBARD = """
[system]
model = "hubbard"
lattice = "chain"
size = 4
periodic = false
U = 3
n_up = 2
n_down = 2
[ansatz]
features = [16]
"""


def assert_is_at(result, level):
    assert result["exact_energy"] == pytest.approx(level, rel=1e-9, abs=0)
    assert result["energy"] == pytest.approx(level, rel=5e-3, abs=0) and not result["warnings"]


def test_two_levels_in_a_small_unit_of_which_the_second_ends_on_two_ranks(run, tmp_path):  # noqa: F811
    hamiltonian = nk.operator.Ising(nk.hilbert.Spin(0.5, 6), nk.graph.Chain(6, pbc=False), h=1.4, J=-1)
    levels = 1e-6 * np.linalg.eigvalsh(hamiltonian.to_dense())
    run(text=ISING, out="0")
    assert_is_at(run(above(0), text=ISING, out="1").result, levels[1])
    keys = above(0, 1), "sampling.precision=full"
    for out in "alone", "alone", "2":  # a step each
        run(*keys, text=ISING, out=out, max_time=1e-9)
    vmcsr(2, "run", "job.toml", "--out", "2", *(f"--set={key}" for key in keys), cwd=tmp_path)
    assert_is_at(read_result(tmp_path / "2"), levels[2])
    one, two = read_log(tmp_path / "alone")[1], read_log(tmp_path / "2")[1]
    assert (two["energy"], two["overlap"]) == pytest.approx((one["energy"], one["overlap"]), rel=1e-6, abs=0)


def test_fermions_from_the_parameters_of_the_ground_state(run):  # noqa: F811
    hilbert = nk.hilbert.SpinOrbitalFermions(4, s=0.5, n_fermions_per_spin=(2, 2))
    hops = [f"{i}^ {j}" for left in (0, 1, 2, 4, 5, 6) for i, j in ((left, left + 1), (left + 1, left))]
    doubles = [f"{i}^ {i} {i + 4}^ {i + 4}" for i in range(4)]
    hamiltonian = nk.operator.FermionOperator2nd(hilbert, hops + doubles, [-1.0] * 12 + [3.0] * 4)
    run(text=HUBBARD + SETTINGS, out="ground")
    result = run(above("ground"), "ansatz.init=ground", text=HUBBARD + SETTINGS).result
    assert_is_at(result, np.linalg.eigvalsh(hamiltonian.to_dense())[1])
