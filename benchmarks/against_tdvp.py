"""The time that our driver and NetKet's TDVP take for one quench of an Ising ring, to the same accuracy.

Both evolve the same module, NetKet's RBMSymm, from the same ground state. A setting counts if ⟨σˣ⟩ stays within 0.01 of
the exact value at ten times up to t = 1, for each of three seeds. That is measured afterwards, on many samples and
outside the timing. Each side gets the fastest setting of a grid that counts, and is timed once it has compiled.
"""

import functools
import time
import warnings
from typing import Any

import numpy as np

from benchmarks.exact_evolution import ising_ring
from benchmarks.scale import sized

SITES, BEFORE, AFTER = sized(32, 4), 2.0, 1.0
TIMES = np.linspace(0, sized(1.0, 0.1), sized(11, 2)).tolist()
SEEDS, ACCURACY = sized((1, 2, 3), (1,)), sized(0.01, 1.0)


class _Side:
    """What both sides share: the system, and the module with so many hidden units for each site."""

    def __init__(self) -> None:
        import netket as nk

        self.graph, self.hilbert = nk.graph.Chain(SITES), nk.hilbert.Spin(1 / 2, SITES)
        self.before, self.after = (nk.operator.IsingJax(self.hilbert, self.graph, h=h, J=-1.0) for h in (BEFORE, AFTER))
        warnings.simplefilter("ignore")

    @functools.cache  # noqa: B019
    def model(self, alpha: int) -> Any:
        import netket as nk

        group = self.graph.translation_group()
        return nk.models.RBMSymm(group, alpha=alpha, param_dtype=complex, use_hidden_bias=False, use_visible_bias=False)

    def state(self, kind: type, setting: dict, parameters: Any, seed: int, **options: Any) -> Any:
        import jax
        import netket as nk

        sampler = nk.sampler.MetropolisLocal(self.hilbert, n_chains=setting["chains"])
        state = kind(
            sampler, self.model(setting["alpha"]), n_samples=setting["samples"], seed=seed, sampler_seed=seed, **options
        )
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

    def ground_state(self, alpha: int) -> Any:
        import jax

        state = self.state(self.vnk.MCState, {"alpha": alpha, "samples": sized(2048, 64), "chains": 64}, None, 0)
        self.vnk.VMC_SR(self.before, None, variational_state=state).run(
            sized(300, 2), show_progress=False, verdict=False
        )
        return jax.device_get(state.parameters)

    def error_of(self, alpha: int, path: list) -> float:
        """Return the largest error of ⟨σˣ⟩ along the `path`, which has the parameters at each time."""
        import jax
        import netket as nk

        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(path)):
            return np.inf
        field = nk.operator.IsingJax(self.hilbert, self.graph, h=-1 / SITES, J=0.0)
        setting = {"alpha": alpha, "samples": sized(2**14, 64), "chains": 64}
        found = [self.state(self.vnk.MCState, setting, each, 0).expect(field).mean.real for each in path]
        return float(abs(np.array(found) - ising_ring(SITES, BEFORE, AFTER, TIMES)).max())

    def evolve(self, setting: dict, parameters: Any, seed: int) -> tuple[float, list]:
        state = self.state(self.vnk.MCState, setting, parameters, seed, n_discard_per_chain=1)
        return _timed(self.vnk.TDVP(self.after, state))


class NetKet(_Side):
    def evolve(self, setting: dict, parameters: Any, seed: int) -> tuple[float, list]:
        import netket as nk
        import netket.experimental as nkx

        state = self.state(nk.vqs.MCState, setting, parameters, seed, n_discard_per_chain=1)
        method = getattr(nkx.dynamics, setting["method"])(setting["step"])
        options = {
            "qgt": nk.optimizer.qgt.QGTJacobianDense(holomorphic=True),
            "linear_solver": _pinv(setting["cutoff"]),
        }
        return _timed(nkx.TDVP(self.after, state, method, **options), show_progress=False)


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
    print("steps", driver.step_count, end=" ")
    return time.perf_counter() - start, path
