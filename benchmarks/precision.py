"""Does `precision="auto"` change where an optimisation ends? Energies after the same steps, over several seeds."""

from benchmarks.ours import driver_for

# isort: split
import warnings
from typing import Any

import numpy as np

from benchmarks import networks
from benchmarks.scale import TRAINING_STEPS, sized
from benchmarks.tables import table
from benchmarks.workloads import CNN, FEW_CHAINS, MLP, heisenberg
from vmcsr import VmcsrWarning

SIDE, SEEDS = 4, range(sized(5, 2))
MODELS = sized({"mlp": MLP(), "cnn": CNN(SIDE), "transformer": networks.Transformer(SIDE)}, {"mlp": MLP()})


def final_energy(model: Any, precision: str, seed: int) -> float:
    """Summed over all configurations."""
    workload = heisenberg(model, 256, 0.003, 0.5, (SIDE, SIDE), FEW_CHAINS, seed=seed)
    driver = driver_for(workload, unique=False, precision=precision)
    with warnings.catch_warnings(action="ignore", category=VmcsrWarning):  # So few steps do not converge.
        driver.run(sized(TRAINING_STEPS, 1), show_progress=False)
    psi = np.asarray(driver.state.to_array())
    return np.vdot(psi, workload.hamiltonian.to_sparse() @ psi).real


def _row(name: str) -> list[str]:
    auto, full = (np.array([final_energy(MODELS[name], kind, seed) for seed in SEEDS]) for kind in ("auto", "full"))
    spreads = (f"{energies.mean():.3f} ± {energies.std(ddof=1):.3f}" for energies in (auto, full))
    return [f"`{name}`", *spreads, f"{abs(auto - full).max():.0e}"]


def main(*_: Any) -> None:
    table(
        f"J1-J2 {SIDE}×{SIDE} after {TRAINING_STEPS} steps: the mean and standard deviation over {len(SEEDS)} seeds.",
        ["model", '`"auto"`', '`"full"`', "largest difference for one seed"],
        map(_row, MODELS),
    )
