"""Do the error bars hold? Many measurements of hard states, against sums over their whole Hilbert spaces.

`python -m benchmarks.error_bars NAME ...` takes only these states.
"""

import vmcsr.netket  # noqa: F401

# isort: split
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scale import sized
from benchmarks.tables import table
from tests.measure.coverage import OPERATORS, dense, in_basis_of_ansatz, scores, with_all_observables
from vmcsr import VmcsrWarning
from vmcsr.jobs.opening import Opened, final_state
from vmcsr.jobs.request import read_request
from vmcsr.jobs.resolve import plan_for
from vmcsr.jobs.run import run_plan
from vmcsr.jobs.stopping import StopRequest
from vmcsr.measure.fidelity import fidelity
from vmcsr.measure.survey import Survey
from vmcsr.parallel import SERIAL
from vmcsr.storage.run_folder import RunFolder
from vmcsr.vmc.penalty import LowerState, Penalty

DRAWS, SAMPLES, SQUARES = sized(40, 2), 4096, 512
_RBM = "ansatz.kind=rbm", "ansatz.alpha=1"
# The system, the steps of the optimisation, and further settings.
STATES = {
    "triangular": ('model = "heisenberg", lattice = "triangular", size = 3, total_sz = 0.5', 8, _RBM),
    "projected": (
        'model = "heisenberg", lattice = "chain", size = 6, spin = 1',
        20,
        (*_RBM, "ansatz.symmetry=translation", "ansatz.wave_vector=2"),
    ),
    "determinant": (
        'model = "hubbard", lattice = "chain", size = 4, U = 8, n_up = 2, n_down = 2',
        0,
        ("ansatz.kind=pair", "ansatz.symmetry=translation", "ansatz.wave_vector=1"),
    ),
    "mott": ('model = "bose_hubbard", lattice = "chain", size = 4, U = 100, particles = 4, n_max = 3', 40, _RBM),
    "slow": ('model = "ising", lattice = "square", size = 3, h = 2.2', 20, (*_RBM, "sampling.chains=8")),
}
# The first part of the paths of the figures in each column. All others are observables.
_COLUMNS = {
    "energy": ("energy",),
    "observables": ("",),
    "operators": ("operators",),
    "fidelity, overlap": ("fidelity", "overlap"),
    "Lanczos step": ("lanczos.energy", "lanczos.variance", "lanczos.alpha", "zero_variance"),
    "its observables": ("lanczos.",),
}


def scores_of(name: str, folder: Path) -> dict[str, np.ndarray]:
    """Return the deviations of each figure in error bars. The fidelity is with the state at another step."""
    system, steps, settings = STATES[name]
    (folder / "job.toml").write_text(f"system = {{ {system} }}")
    (folder / "own.py").write_text(OPERATORS)
    finished, other_steps = {}, steps // 2 or 2
    for count in sorted([steps, other_steps]):
        overrides = [*settings, "sampling.samples=256", f"optimizer.steps={count}", "measure.exact=false"]
        plan = plan_for(read_request(folder / "job.toml", overrides), folder / "run", SERIAL)
        run_plan(plan, folder / "run", SERIAL, StopRequest(None))
        finished[count] = final_state(RunFolder(folder / "run"), SERIAL)
    code = read_request(folder / "job.toml", [f"measure.python='{folder}/own.py:build'"]).first.measure.code
    state = with_all_observables(finished[steps], samples=SAMPLES, lanczos=SQUARES, code=code)
    other, setup, job = finished[other_steps], state.setup, state.setup.stage

    a, b = (dense(in_basis_of_ansatz(each), setup.operator)[1] for each in (state, other))
    overlap = abs(np.vdot(a, b)) / np.linalg.norm(a) / np.linalg.norm(b)
    other = other._replace(chains=other.chains.forked())
    of_other = other.walk(SAMPLES)
    lower = LowerState(other._replace(chains=of_other.chains).walk(SAMPLES), np.zeros(setup.space.n_sites), 0.0)
    penalty = Penalty([lower], setup.problem.elements, job.sampling.samples)

    def with_the_other_state(state: Opened) -> Iterator[tuple[str, tuple[float, float]]]:
        draws = state.walk(SAMPLES).draw(), of_other.draw()
        found = fidelity(*(Survey(job.hamiltonian, job.sector.symmetries(), samples) for samples in draws))
        yield "fidelity", (found["mean"] - overlap**2, found["error"])
        ((size, error),) = penalty.overlaps(state.walk(), SAMPLES)
        yield "overlap", (size - overlap, error)

    return scores(state, DRAWS, with_the_other_state)


def _row(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=VmcsrWarning):
        found = scores_of(name, Path(folder))
    starts = {start: column for column, each in _COLUMNS.items() for start in each}
    columns: dict[str, list[float]] = {column: [] for column in _COLUMNS}
    for path, each in found.items():
        columns[starts[max(filter(path.startswith, starts), key=len)]] += list(abs(each))
    return [f"`{name}`", *(f"{np.mean(np.less(each, 2)):.0%}, {max(each):.1f}" for each in columns.values())]


def print_table(names: list[str]) -> None:
    title = f"The share of the figures within two error bars in {DRAWS} draws, and the largest deviation in error bars."
    table(title, ["state", *_COLUMNS], map(_row, names))


def main(*_: Any) -> None:
    print_table(sized(list(STATES), ["mott"]))


if __name__ == "__main__":
    print_table(sys.argv[1:] or list(STATES))
