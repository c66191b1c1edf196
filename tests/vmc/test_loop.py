"""The loop without NetKet. Its logic is tested with a stand-in for the step, which compiles nothing."""

import sys
from dataclasses import replace

import numpy as np
import optax
import pytest

from tests.launching import ROOT, run_ranks
from tests.vmc import ring
from vmcsr import InputError, NonFiniteError, vmc
from vmcsr.vmc.loop import Pauses, take_steps


def adding_one(problem, settings, state):
    weights = np.asarray(state.parameters["weights"]) + 1
    return replace(state.with_parameters({"weights": weights}), step=state.step + 1), state.step


def test_checkpoints_come_when_they_are_due_and_at_the_end(tmp_path):
    saved, seen = [], []
    pauses = Pauses(tmp_path, every=3, before_writing=lambda content: saved.append(len(seen)))
    last = take_steps(*ring.start(), 7, pauses, seen.append, adding_one)
    assert (last.step, seen, saved) == (7, list(range(7)), [3, 6, 7])


def test_a_request_to_stop_saves_the_step_that_was_reached(tmp_path):
    seen = []
    problem, settings, first = ring.start()
    take_steps(problem, settings, first, 10, Pauses(tmp_path, stop=lambda: len(seen) == 4), seen.append, adding_one)
    restored = vmc.run(problem, settings, first, 10, checkpoint=tmp_path, stop=lambda: True)
    assert restored.step == 4
    np.testing.assert_allclose(restored.parameters["weights"], first.parameters["weights"] + 4)


def test_a_step_that_is_not_finite_loses_none_of_those_before(tmp_path):
    def failing(problem, settings, state):
        if state.step == 2:
            raise NonFiniteError("step 2")
        return adding_one(problem, settings, state)

    with pytest.raises(NonFiniteError, match="step 2"):
        take_steps(*ring.start(), 5, Pauses(tmp_path), take_step=failing)
    assert vmc.run(*ring.start(), 5, checkpoint=tmp_path, stop=lambda: True).step == 2


def test_a_step_solves_the_equation_of_sr_and_leaves_its_state_alone():
    rate, shift = 0.1, 0.01
    problem, settings, first = ring.start(optimizer=optax.sgd(rate), diag_shift=shift, tol=1e-10)
    problem = replace(problem, sampling=replace(problem.sampling, precision="full"))
    second, report = vmc.step(problem, settings, first)

    weights = np.asarray(first.parameters["weights"])
    spins = report.samples.x.reshape(-1, ring.SITES).astype(float)
    flipped = spins[:, None] * (1 - 2 * np.eye(ring.SITES))
    ratios = np.cosh(flipped @ weights).prod(axis=-1) / np.cosh(spins @ weights).prod(axis=-1)[:, None]
    energies = -(spins * np.roll(spins, 1, axis=1)).sum(axis=1) - ring.FIELD * ratios.sum(axis=1)
    rows = (spins[:, :, None] * np.tanh(spins @ weights)[:, None]).reshape(len(spins), -1)
    rows -= rows.mean(axis=0)
    tensor = rows.T @ rows / len(spins) + shift * np.eye(weights.size)
    direction = np.linalg.solve(tensor, 2 * rows.T @ energies / len(spins))

    assert report.energy.mean == pytest.approx(energies.mean())
    np.testing.assert_allclose(second.parameters["weights"].ravel(), weights.ravel() - rate * direction, atol=1e-7)
    again, _ = vmc.step(problem, settings, first)
    np.testing.assert_allclose(again.parameters["weights"], second.parameters["weights"], atol=1e-12)


def test_an_interrupted_run_ends_like_a_whole_one_at_the_ground_state(tmp_path):
    whole = vmc.run(*ring.start(), 60)
    reports = []
    vmc.run(*ring.start(), 60, checkpoint=tmp_path, on_step=reports.append, stop=lambda: len(reports) == 25)
    resumed = vmc.run(*ring.start(), 60, checkpoint=tmp_path, on_step=reports.append)
    assert [report.step for report in reports] == list(range(60))
    np.testing.assert_allclose(resumed.parameters["weights"], whole.parameters["weights"], atol=1e-9)
    assert vmc.measure_energy(ring.problem(), resumed, 4096).energy == pytest.approx(
        ring.free_fermion_energy(), rel=2e-3
    )


def test_the_checkpoint_of_another_hamiltonian_is_refused(tmp_path):
    vmc.run(*ring.start(), 0, checkpoint=tmp_path)
    with pytest.raises(InputError, match="Hamiltonian"):
        vmc.run(*ring.start(field=2.0), 1, checkpoint=tmp_path)


@pytest.mark.slow
def test_the_example_extends_its_run_on_two_ranks_and_never_imports_netket(tmp_path):
    script = (ROOT / "examples/jax_loop.py").read_text() + "import sys\nassert 'netket' not in sys.modules\n"
    for ranks, steps in (0, 40), (2, 100):
        (tmp_path / "loop.py").write_text(script.replace("SITES, STEPS = 10, 100", f"SITES, STEPS = 10, {steps}"))
        done = run_ranks(ranks, [sys.executable, "loop.py"], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert "Going on from step 40" in done.stderr
    assert abs(float(done.stdout.split("relative error")[1])) < 1e-3
