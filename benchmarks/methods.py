"""`matrix_free` and `dense` against NetKet's tensors of the same kind, and how chunked products scale."""

from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

from benchmarks import scan
from benchmarks.scale import sized
from benchmarks.steps import OURS, require_trained
from benchmarks.tables import figure, ratio, table
from benchmarks.workers import Worker, in_new_process, peak_gb, timed

COUNTERPARTS = {"matrix_free": "QGTOnTheFly", "dense": "QGTJacobianDense"}


def _against_netket(name: str, method: str, rounds: int) -> list[str]:
    """Conjugate gradients on both sides, with NetKet at its best chunk size."""
    ours, theirs = [], []
    with Worker(OURS, name, {"method": method, "solver": "cg"}) as worker, Worker(scan.PEER, name) as peer:
        for _ in range(1 + rounds):
            step = worker.call("steps")
            best = scan.best_configuration(name, step)
            candidates = [entry for entry in best["tried"] if entry[0].get("qgt") == COUNTERPARTS[method]]
            solver, _ = min(reversed(candidates), key=lambda e: e[1] if isinstance(e[1], float) else np.inf)
            peer.call("take", step)
            peer.call("local_energies", best["chunk_size"], best["packed"])
            ours.append(step["seconds"]["solve"])
            theirs.append(peer.call("solve", solver))
    times = [figure(median(side[1:])) for side in (ours, theirs)]
    return [
        f"`{name}`",
        f"`{method}`",
        times[0],
        scan.describe(solver),
        times[1],
        ratio(theirs[1:], ours[1:]),
    ]


def chunked_product(n_samples: int) -> list[Any]:
    import jax

    import vmcsr
    from benchmarks.workloads import WORKLOADS

    model = WORKLOADS["mlp"]().model
    samples = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (n_samples, 36))
    params = model.init(jax.random.key(0), samples[:1])["params"]
    tensor = vmcsr.geometric_tensor(model.apply, params, samples, method="matrix_free", chunk_size=512)
    seconds = median(timed(lambda: tensor @ params)[0] for _ in range(9))
    compiled = jax.jit(lambda tensor, v: tensor @ v).lower(tensor, params).compile()
    working = compiled.memory_analysis().temp_size_in_bytes
    return [f"{n_samples:,}", figure(seconds), f"{working / 1e6:.1f}", f"{peak_gb():.2f}"]


def main(names: Sequence[str], rounds: int) -> None:
    names = [name for name in names if name in ("tfi", "j1j2")]  # the others' rows are too large
    for name in names:
        require_trained(name)
    table(
        "Seconds for a solve by conjugate gradients, with the method forced.",
        ["workload", "method", "vmcsr", "NetKet's tensor", "NetKet", "ratio"],
        [_against_netket(name, method, rounds) for name in names for method in COUNTERPARTS],
    )
    table(
        "One `matrix_free` product on `mlp`, in chunks of 512.",
        ["samples", "seconds", "working memory, MB", "peak of the process, GB"],
        [in_new_process(f"{__name__}:chunked_product", n) for n in sized((4096, 40960), (1024,))],
    )
