"""ansatz.sector = "search". tests/manual/check_search.py has restarts, stages and ranks."""

import json

import netket as nk
import numpy as np
import pytest

import vmcsr
from vmcsr.cli import main
from vmcsr.errors import InputError
from vmcsr.jobs.judgement import _doubt_about_search
from vmcsr.jobs.search import Round, candidates_of, contenders
from vmcsr.measure.exact import Diagonalised
from vmcsr.physics.sectors import QuantumNumbers
from vmcsr.storage.trials import standings

RING = """
system = { model = "heisenberg", lattice = "chain", size = 5, total_sz = 0.5 }
ansatz = { kind = "rbm", alpha = 2, symmetry = "translation", sector = "search" }
sampling = { samples = 256, chains = 16 }
optimizer = { steps = 20, search_steps = 20 }
measure.samples = 1024
"""
SQUARE = """
system = { model = "heisenberg", lattice = "square", size = 4 }
ansatz = { kind = "rbm", symmetry = "translation", sector = "search" }
optimizer.steps = 5
[[stage]]
ansatz.symmetry = "full"
"""


def ring_levels():
    """H and the lowest energy at each wave vector of RING, by NetKet and NumPy alone."""
    hilbert = nk.hilbert.Spin(0.5, 5, total_sz=0.5)
    h = nk.operator.Heisenberg(hilbert, nk.graph.Chain(5), sign_rule=False).to_dense()
    shift = np.eye(10)[hilbert.states_to_numbers(np.roll(hilbert.all_states(), 1, axis=1))]
    away = [shift - np.exp(2j * np.pi * k / 5) * np.eye(10) for k in range(3)]
    return h, [np.linalg.eigvalsh(h + 100 * each.conj().T @ each)[0] for each in away]


@pytest.mark.slow
def test_a_search_finds_the_lowest_sector_and_gives_the_energies_of_the_others(run, job_from, tmp_path, capsys):
    h, levels = ring_levels()
    assert np.argmin(levels) == 1
    result = (end := run(text=RING)).result
    assert (result["sector"]["wave_vector"], result["steps"], result["warnings"]) == ([1], 20, [])
    assert [each["sector"]["wave_vector"] for each in result["sectors"]] == [[k] for k in np.argsort(levels)]
    np.testing.assert_allclose([each["energy"] for each in result["sectors"]], sorted(levels), atol=0.1)
    psi = np.asarray(vmcsr.load(end.folder).to_array())
    assert np.vdot(psi, h @ psi).real == pytest.approx(levels[1], abs=0.01)
    assert json.loads((end.folder / "job.json").read_text())["format"] == 3
    assert main(["report", str(end.folder)]) == 0
    assert "after 20 steps: wave_vector = [2]" in capsys.readouterr().out

    longer = run("optimizer.steps=21", text=RING).result
    assert (longer["steps"], longer["sectors"]) == (21, result["sectors"])
    automatic = job_from(RING.replace(RING.splitlines()[2], 'ansatz.init = "run"'))
    assert (automatic.searches, automatic.sector.wave_vector) == (False, [1])


def test_a_later_stage_keeps_what_was_found_and_searches_what_its_symmetry_adds(job_from, plan_from):
    first, second = plan_from(SQUARE).stages
    assert len(candidates_of(first)) == 6
    corner = QuantumNumbers(wave_vector=(2, 2))
    candidates = candidates_of(second.in_sector(second.inherited(corner)))
    assert {(*each.wave_vector, each.irrep, each.spin_flip) for each in candidates} == {
        (2, 2, irrep, parity) for irrep in ("A1", "A2", "B1", "B2", "E") for parity in (1, -1)
    }
    found = candidates[3]
    assert candidates_of(second.in_sector(second.inherited(found))) == [found]
    assert first.inherited(found) == corner
    assert second.with_keys("ansatz", wave_vector=(0, 0)).inherited(found) == QuantumNumbers()
    with pytest.raises(InputError, match="is for ground states"):
        job_from(SQUARE, "optimizer.orthogonal_to=other")


def test_a_search_that_missed_or_could_not_decide_says_so(job_from):
    job = job_from(RING).in_sector(QuantumNumbers(wave_vector=(2,)))
    diagonalised = Diagonalised(job.hamiltonian.operator())
    assert "Set ansatz.wave_vector = [1]" in _doubt_about_search(job, diagonalised, [])
    assert _doubt_about_search(job.in_sector(QuantumNumbers(wave_vector=(1,))), diagonalised, []) is None

    def doubt(*figures):
        trials = [
            {"stage": 0, "round": 1, "keys": {"wave_vector": [k]}, "sector": {"wave_vector": [k]}, "steps": 1}
            | {"energy": energy, "energy_error": error}
            for k, (energy, error) in enumerate(figures)
        ]
        return _doubt_about_search(job, None, standings(trials))

    assert "from that with wave_vector = [0]" in doubt((-7.0, 0.1), (None, None), (-7.1, 0.1))
    assert doubt((-6.0, 0.1), (None, None), (-7.1, 0.1)) is None


def test_a_slow_start_stays_in_the_race_and_a_settled_higher_level_leaves_it():
    trials = [(-9, 0.01), (-8, 0.01), (-7, 0.3), (-6, 0.2), (-5, 0.5), (-4, 0.55), (None, None)]
    order = [{"energy": energy, "energy_error": error} for energy, error in trials]
    for least, expected in ((7, [-9, -7, -5, -4]), (3, [-9, -7, -5])):
        assert [each["energy"] for each in contenders(order, 100, Round(3, 0, least, 1.0), 7)] == expected
