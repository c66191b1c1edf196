"""Before a walk: look at samples of ψ, choose the guide, and decide how many walkers walk for how long.

Nothing here depends on a clock. The seconds are those of one core by the cost model.
"""

import math
from typing import NamedTuple

import numpy as np

from vmcsr.measure.gfmc.fitting import Features, best_jastrow
from vmcsr.measure.gfmc.hops import Guide, Outlook
from vmcsr.measure.gfmc.jastrow import Jastrow, has_kernel
from vmcsr.physics.sectors import Sector
from vmcsr.physics.symmetry import reordering_signs
from vmcsr.sampling.connections import Operator
from vmcsr.sampling.elements import has_signs
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.vmc.samples import Samples

PILOT_SAMPLES = 2048
SMALL_SHARE = 8  # The second population, which shows the bias of the first, is so many times smaller.

_LEAST_WALKERS, _MOST_WALKERS = 32, 16384
_LEAST_WALKERS_OF_A_RANK = 8
_LEAST_SWEEPS, _ENOUGH_SWEEPS = 24, 512  # Beyond the second number, more work goes into more walkers.
_LEAST_GENERATIONS_OF_A_SWEEP = 4
_SPREAD = 0.5  # of the logarithms of the weights, which one generation may reach
_MOST_SITES_FOR_A_CHEAPER_GUIDE = 1024
_GAIN_OF_A_CHEAPER_GUIDE = 8  # It must promise so much, since its larger fluctuations also last longer.

# These are seconds under the Jastrow guide: for each move of a walker in NumPy and in the kernel, and for a hop there.
_MOVE_IN_NUMPY, _MOVE_IN_KERNEL, _HOP_IN_KERNEL = 2.5e-7, 5e-9, 1e-7
_RESTART_IN_KERNEL = 6
_PASS = 2e-4  # seconds for one pass through Python, for all walkers


class Costs(NamedTuple):
    """The work of a walk under one guide.

    Attributes:
        hop: the seconds for one hop of one walker, which takes a local energy.
        restart: how many hops it costs a walker to begin a generation.
        python: the seconds for each hop of all walkers together.
    """

    hop: float
    restart: float = 1.0
    python: float = _PASS


class Pilot(NamedTuple):
    """The guide of a walk, and what samples of ψ have shown about it. It is the same on all ranks.

    Attributes:
        is_positive: whether H has no signs, so that the guide is positive and the walk is exact.
        jastrow: the guide, if it is a Jastrow factor and not ψ itself.
        energy: the mean of the guide's local energy.
        spread: the standard deviation of that local energy.
        rate: the mean number of hops of a walker per unit of imaginary time.
        costs: the work that the guide takes.
    """

    is_positive: bool
    jastrow: Jastrow | None
    energy: float
    spread: float
    rate: float
    costs: Costs

    def guide(self, operator: Operator, evaluator: Evaluator, x: np.ndarray) -> Guide:
        """Return the guide for the `operator` and the ψ of `evaluator`, and about as many walkers as `x` has rows."""
        if self.jastrow is not None:
            return self.jastrow.guide(operator, evaluator.device)
        return Guide.of_state(operator, evaluator, x, takes_modulus=self.is_positive)


class Design(NamedTuple):
    """The size of a walk. A sweep is the time in which a walker is evaluated about once for each site.

    Attributes:
        walkers: the size of the main population, over all ranks.
        interval: the imaginary time of a generation, after which the walkers are resampled.
        sweep: the generations in a sweep.
        lag: the sweeps of forward walking, which are an even number.
        generation_seconds: the work of one generation.
    """

    walkers: int
    interval: float
    sweep: int
    lag: int
    generation_seconds: float

    def generations(self, seconds: float) -> int:
        """Return the generations of a walk with a budget of so many `seconds`, or the fewest that give a result."""
        return max(int(seconds / self.generation_seconds), max(_LEAST_SWEEPS, 12 * self.lag) * self.sweep)


def fly_pilot(operator: Operator, sector: Sector, samples: Samples, seconds: float) -> tuple[Pilot, np.ndarray]:
    """Choose the guide for the `operator` and the ψ that the `samples` are of. All ranks must call it.

    ψ lies in `sector`, and one of its local energies takes so many `seconds`. The second result has samples of the
    guide, (samples of all ranks, n_sites), from which the walkers start.
    """
    comm, evaluator = samples.comm, samples.evaluator
    x = np.concatenate(comm.host_gather(samples.flat))
    picks = np.random.default_rng(samples.seed).random(len(x))
    mine = np.asarray(comm.share(len(x)))

    def look_with(guide: Guide) -> Outlook:
        parts = comm.gather_or_raise(lambda: (None, guide.look(x[mine], picks[mine])))[1]
        return Outlook._make(map(np.concatenate, zip(*parts, strict=True)))

    with comm.together():
        is_positive = not has_signs(operator, evaluator.space) and _holds_a_positive_state(sector, x[0])
        signed = Guide.of_state(operator, evaluator, x[mine], takes_modulus=False)
        changes_sign = is_positive and evaluator.output_dtype.kind == "c" and signed.crosses_nodes(x[mine])
    outlook = look_with(Guide.of_state(operator, evaluator, x[mine], takes_modulus=is_positive))
    has_nodes = comm.any(changes_sign) or (is_positive and outlook.is_fixed.any())
    own = _pilot_of(outlook, is_positive, None, Costs(seconds))
    if not has_nodes and not (is_positive and x.shape[1] <= _MOST_SITES_FOR_A_CHEAPER_GUIDE):
        return comm.host_broadcast(own), x

    def with_a_jastrow_factor() -> tuple[Pilot, np.ndarray]:
        hamiltonian, device = sector.hamiltonian, evaluator.device
        jastrow, starts = best_jastrow(Features(hamiltonian), x, outlook, operator, device, samples.seed)
        moves = hamiltonian.moves_of_a_sample()
        costs = Costs(_MOVE_IN_NUMPY * moves)
        if has_kernel(operator, device):
            costs = Costs(_HOP_IN_KERNEL + _MOVE_IN_KERNEL * moves, restart=_RESTART_IN_KERNEL, python=0.0)
        return _pilot_of(jastrow.guide(operator, device).look(starts, picks), is_positive, jastrow, costs), starts

    with comm.together():
        found = with_a_jastrow_factor() if comm.rank == 0 else None
    cheap, starts = comm.host_broadcast(found)
    is_better = _GAIN_OF_A_CHEAPER_GUIDE * cheap.costs.hop * cheap.spread**2 < own.costs.hop * own.spread**2
    # Walkers never cross a node of their guide, so with nodes |ψ| would not lead to the exact energy.
    return comm.host_broadcast((cheap, starts) if has_nodes or is_better else (own, x))


def _pilot_of(outlook: Outlook, is_positive: bool, jastrow: Jastrow | None, costs: Costs) -> Pilot:
    figures = outlook.energies.mean(), outlook.energies.std(), outlook.rates.mean()
    energy, spread, rate = map(float, figures)
    return Pilot(is_positive, jastrow, energy, spread, rate, costs)


def _holds_a_positive_state(sector: Sector, x: np.ndarray) -> bool:
    """Return whether a state that is positive in the basis of the ansatz lies in `sector`. `x` is any configuration.

    That is the ground state if H has no signs. Any other sector needs the nodes of ψ to keep the walkers in it.
    """
    symmetry = sector.projection()
    signs = [reordering_signs(x, each) for each in symmetry.permutations] if symmetry.fermions else 1
    return bool(np.allclose(symmetry.coefficients * signs, 1))


def design_for(pilot: Pilot, n_sites: int, seconds: float, ranks: int) -> Design:
    """Return the design of a walk with this `pilot` on `n_sites` sites, for so many `seconds` of work on `ranks` ranks.

    A large population has a small bias, and a long walk has sound error bars. The work is divided evenly between the
    two, until the walk is long enough.
    """
    # A generation ends before the weights have spread far, and after a quarter of a hop for each site at the latest.
    frequency = max(pilot.spread / _SPREAD, _LEAST_GENERATIONS_OF_A_SWEEP * pilot.rate / n_sites) or 1.0
    hops = pilot.rate / frequency
    sweep = max(round(n_sites / (hops + 1)), _LEAST_GENERATIONS_OF_A_SWEEP)
    of_a_walker = (hops + pilot.costs.restart) * pilot.costs.hop * (1 + 1 / SMALL_SHARE)
    of_python = 2 * _PASS + pilot.costs.python * (hops + 3 * math.sqrt(hops) + 2)  # The busiest walker decides.

    sweeps = min(max(math.sqrt(seconds / (sweep * of_a_walker)), _LEAST_SWEEPS), _ENOUGH_SWEEPS)
    sweeps = max(min(sweeps, seconds / (2 * sweep * of_python)), _LEAST_SWEEPS)
    affordable = (seconds / (sweeps * sweep) - of_python) / of_a_walker
    walkers = max(min(int(affordable), _MOST_WALKERS), _LEAST_WALKERS, _LEAST_WALKERS_OF_A_RANK * ranks)
    lag = 2 * int(np.clip(sweeps // 64, 1, 4))
    return Design(walkers, 1 / frequency, sweep, lag, walkers * of_a_walker + of_python)


def seconds_for(pilot: Pilot, n_sites: int, error: float) -> float:
    """Return about how much work brings the error bar of a walk with this `pilot` on `n_sites` sites down to `error`.

    The local energy is supposed to stay correlated while a walker makes one hop for every other site.
    """
    return n_sites * (pilot.spread / error) ** 2 * pilot.costs.hop if error else math.inf
