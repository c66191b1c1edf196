"""The time that our driver and NetKet's TDVP take for a quench of an Ising ring, to the same accuracy.

Both evolve the same module, NetKet's RBMSymm, from the same ground state. A setting counts if ⟨σˣ⟩ stays within 0.01 of
the exact value at ten times up to t = 1, for each of three seeds. That is measured afterwards, on many samples and
outside the timing. Each side gets the fastest setting of its grid that counts, and is timed once it has compiled.
"""

import functools
import itertools
import sys
import time
import warnings
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.exact_evolution import ising_ring
from benchmarks.scale import sized
from benchmarks.tables import figure, ratio, table
from benchmarks.workers import Worker

SITES = sized(32, 4)
FIELDS = sized([(2.0, 1.0), (1.5, 2.5)], [(2.0, 1.0)])  # before and after the quench
TIMES = np.linspace(0, sized(1.0, 0.1), sized(11, 2)).tolist()
SEEDS, ACCURACY = sized((1, 2, 3), (1,)), sized(0.01, 1.0)

_SAMPLES = sized((64, 128, 256, 512, 1024), (64,))
_CHAINS = 64
# These are NetKet's integrators and their steps, from the cheapest on.
_INTEGRATORS = sized([("Heun", 0.1), ("Heun", 0.05), ("RK4", 0.1), ("Heun", 0.025), ("RK4", 0.05)], [("Heun", 0.1)])
_CUTOFFS = sized((1e-3, 1e-4, 1e-6), (1e-4,))


class Setting(NamedTuple):
    """What may be tuned. Our driver takes only the number of samples."""

    samples: int
    integrator: tuple[str, float] | None = None
    cutoff: float | None = None

    def __str__(self) -> str:
        if self.integrator is None:
            return f"{self.samples} samples"
        return f"{self.samples} samples, {self.integrator[0]} by {self.integrator[1]}, cut-off {self.cutoff:g}"


class _Side:
    """What both sides share: the system and the module."""

    def __init__(self) -> None:
        import netket as nk

        self.graph, self.hilbert = nk.graph.Chain(SITES), nk.hilbert.Spin(1 / 2, SITES)
        self.model = nk.models.RBMSymm(
            self.graph.translation_group(), alpha=1, param_dtype=complex, use_hidden_bias=False, use_visible_bias=False
        )
        warnings.simplefilter("ignore")

    def hamiltonian(self, field: float, coupling: float = -1.0) -> Any:
        import netket as nk

        return nk.operator.IsingJax(self.hilbert, self.graph, h=field, J=coupling)

    def state(self, kind: type, samples: int, parameters: Any, seed: int) -> Any:
        """Return a state of the class `kind` whose chains have settled, and which discards no samples from then on."""
        import jax
        import netket as nk

        sampler = nk.sampler.MetropolisLocal(self.hilbert, n_chains=_CHAINS)
        state = kind(sampler, self.model, n_samples=samples, n_discard_per_chain=0, seed=seed, sampler_seed=seed)
        if parameters is not None:
            state.parameters = jax.device_put(parameters)
        state.sample(n_discard_per_chain=32)
        state.reset()
        return state


class Ours(_Side):
    def __init__(self) -> None:
        import vmcsr.netket

        self.vnk = vmcsr.netket
        super().__init__()

    def ground_state(self, field: float) -> Any:
        import jax

        state = self.state(self.vnk.MCState, sized(2048, 64), None, 0)
        driver = self.vnk.VMC_SR(self.hamiltonian(field), None, variational_state=state)
        driver.run(sized(300, 2), show_progress=False, verdict=False)
        return jax.device_get(state.parameters)

    def error_of(self, fields: tuple[float, float], path: list) -> float:
        """Return the largest error of ⟨σˣ⟩ along the `path`, which has the parameters at each time."""
        import jax

        if len(path) < len(TIMES) or not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(path)):
            return np.inf
        mean_x = self.hamiltonian(-1 / SITES, 0.0)
        found = [self.state(self.vnk.MCState, sized(2**14, 64), each, 0).expect(mean_x).mean.real for each in path]
        return float(abs(np.array(found) - ising_ring(SITES, *fields, TIMES)).max())

    def evolve(self, field: float, setting: Setting, parameters: Any, seed: int) -> tuple[float, list]:
        state = self.state(self.vnk.MCState, setting.samples, parameters, seed)
        return _timed(self.vnk.TDVP(self.hamiltonian(field), state))


class NetKet(_Side):
    def evolve(self, field: float, setting: Setting, parameters: Any, seed: int) -> tuple[float, list]:
        import netket as nk
        import netket.experimental as nkx

        state = self.state(nk.vqs.MCState, setting.samples, parameters, seed)
        name, step = setting.integrator
        integrator = getattr(nkx.dynamics, name)(step)
        qgt = nk.optimizer.qgt.QGTJacobianDense(holomorphic=True)
        driver = nkx.TDVP(self.hamiltonian(field), state, integrator, qgt=qgt, linear_solver=_pinv(setting.cutoff))
        return _timed(driver, show_progress=False)


@functools.cache
def _pinv(cutoff: float) -> Any:
    import netket as nk

    return functools.partial(nk.optimizer.solver.pinv_smooth, rtol=1e-14, rtol_smooth=cutoff)


def _timed(driver: Any, **options: Any) -> tuple[float, list]:
    """Run the `driver`, and return its seconds and its parameters at each time."""
    import jax

    path = []

    class Keeper:
        def __call__(self, step: float, data: Any, state: Any) -> None:
            if len(path) < len(TIMES) and abs(step - TIMES[len(path)]) < 1e-6:
                path.append(jax.device_get(state.parameters))

        def flush(self, state: Any) -> None:
            pass

    start = time.perf_counter()
    driver.run(TIMES[-1], [Keeper()], tstops=TIMES, **options)
    return time.perf_counter() - start, path


class Best(NamedTuple):
    """A setting that counts, with its seconds and its largest error for each seed."""

    setting: Setting
    seconds: list[float]
    errors: list[float]


def _fastest(side: Worker, grid: list[Setting], judge: Worker, fields: tuple[float, float], start: Any) -> Best | None:
    """Return the fastest setting of the `grid` with which this `side` is accurate enough, if there is one.

    The grid goes from cheap to costly for each number of samples. So once a setting counts, or is slower than the best
    so far, the rest with as many samples are left out.
    """
    best = None
    for _, settings in itertools.groupby(grid, lambda setting: setting.samples):
        for setting in settings:
            side.call("evolve", fields[1], setting, start, 0)  # This run compiles.
            found = Best(setting, [], [])
            for seed in SEEDS:
                seconds, path = side.call("evolve", fields[1], setting, start, seed)
                found.seconds.append(seconds)
                found.errors.append(judge.call("error_of", fields, path))
                if found.errors[-1] > ACCURACY:
                    break
            print(f"{setting}: {median(found.seconds):.2f} s, error {max(found.errors):.4f}", file=sys.stderr)
            if best is not None and median(found.seconds) > median(best.seconds):
                if setting[1:] == grid[0][1:]:  # Even the cheapest integrator is too slow with so many samples.
                    return best
                break
            if max(found.errors) <= ACCURACY:
                best = found
                break
    return best


def _cells(best: Best | None) -> list[str]:
    if best is None:
        return ["none is accurate enough", "", ""]
    return [str(best.setting), f"{max(best.errors):.3f}", figure(median(best.seconds))]


def main(*_: Any) -> None:
    our_grid = [Setting(samples) for samples in _SAMPLES]
    their_grid = [Setting(*each) for each in itertools.product(_SAMPLES, _INTEGRATORS, _CUTOFFS)]
    rows = []
    with Worker(f"{__name__}:Ours") as ours, Worker(f"{__name__}:NetKet") as netket:
        for fields in FIELDS:
            start = ours.call("ground_state", fields[0])
            theirs = _fastest(netket, their_grid, ours, fields, start)
            mine = _fastest(ours, our_grid, ours, fields, start)
            speed_up = ratio(theirs.seconds, mine.seconds) if theirs and mine else ""
            rows.append([f"{fields[0]:g} → {fields[1]:g}", *_cells(theirs), *_cells(mine), speed_up])
    header = ["field", "NetKet's setting", "error", "seconds", "ours", "error", "seconds", "speed-up"]
    table(f"A quench of the Ising ring of {SITES} up to t = {TIMES[-1]:g}, against NetKet's TDVP.", header, rows)
