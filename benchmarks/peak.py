"""The share of this machine's matrix-product rate that each phase reaches.

Only multiplications and additions that the algorithm needs are counted: none for random numbers, activation
functions or moving data. So the shares are lower bounds on how busy the cores are.
"""

import math
import timeit
from statistics import median
from typing import Any

import jax
import numpy as np

from benchmarks.ours import driver_for
from benchmarks.scale import sized
from benchmarks.tables import table
from benchmarks.workloads import DISCARD, WORKLOADS
from vmcsr.backend.device import Device
from vmcsr.netket.insides import private
from vmcsr.qgt.structure.plan import trace_model
from vmcsr.solve.options import Request
from vmcsr.solve.sizes import Sizes
from vmcsr.solve.solvers.base import solver_named
from vmcsr.solve.task import Task

# For one ψ(σ')/ψ(σ). An RBM multiplies once per changed site, adds, and multiplies, for each hidden unit.
FLOPS_PER_RATIO = {
    "tfi": 100 * 3,
    "j1j2": 72 * (3 * 6 + 2),
    "mlp": 2 * (36 * 256 + 256 * 256 + 256),
    "cnn": 2 * 36 * 9 * (16 + 2 * 16 * 16),
    "vit": 2 * (9 * (4 * 60 + 2 * (6 * 60 * 60 + 9 * 60)) + 2 * 60 * 60),
    "transformer": 2 * (25 * (4 * 32 + 2 * (6 * 32 * 32 + 25 * 32)) + 2 * 32 * 32),
    "attention": 2 * (9 * (4 * 32 + 2 * (8 * 32 * 32 + 2 * 9 * 32)) + 2 * 32 * 32),
    "resnet": 2 * 100 * 9 * (8 + 6 * 8 * 8),
}


def matmul_rate(dtype: type) -> float:
    """The better of BLAS's and XLA's."""
    size = sized(2048, 128)
    a, b = np.ones((size, size), dtype), jax.numpy.ones((size, size), dtype)
    products = (lambda: jax.block_until_ready(b @ b), lambda: a @ a)
    return 2 * size**3 / min(min(timeit.repeat(product, number=1, repeat=6)) for product in products)


def print_shares(measured: dict[str, tuple[dict[str, float], list[Any]]]) -> None:
    double, single = matmul_rate(np.float64), matmul_rate(np.float32)
    rows = []
    for name, (seconds, infos) in measured.items():
        if name not in FLOPS_PER_RATIO:
            continue
        workload = WORKLOADS[name]()
        state, sites = driver_for(workload).state, workload.hamiltonian.hilbert.size
        samples = np.asarray(workload.hamiltonian.hilbert.random_state(jax.random.key(0), 256))
        targets, elements = workload.hamiltonian.get_conn_padded(samples)
        moves = np.sum((elements != 0) & (targets != samples[:, None]).any(axis=-1)) / len(samples)
        ratios = {
            "sample": (workload.samples + DISCARD * workload.sampler.n_chains) * sites,
            "local_energies": workload.samples * moves,
        }
        peak = double if name in ("tfi", "j1j2") else single  # The others' passes are in single precision.
        shares = [count * FLOPS_PER_RATIO[name] / seconds[phase] / peak for phase, count in ratios.items()]

        model = trace_model(private.apply_function(state), state.parameters, state.model_state, samples[0])
        last = infos[-1]
        sizes = Sizes(model.plan(last.mode, factored=True), (workload.samples,), "factored", False, Device.here())
        solver = solver_named(last.solver, Task(Request(last.solver, 1e-5, None), sizes, last.diag_shift))
        flops = solver.flops() + math.ceil(median(info.iterations for info in infos)) * sizes.product_flops
        rows.append([f"`{name}`", *(f"{share:.0%}" for share in [*shares, flops / seconds["solve"] / single])])
    table(
        f"Share of the matrix-product peak: {double / 1e9:.0f} GFLOP/s for the RBMs' ratios in double precision, "
        f"and {single / 1e9:.0f} for the rest in single.",
        ["workload", "sampling", "local energies", "solve"],
        rows,
    )
