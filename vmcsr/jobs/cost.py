"""The cost model: how many seconds of one core the work of a stage takes.

It looks at no clock, so that a choice which rests on it is the same on any machine and any number of ranks. The
constants are those of one core with AVX2, whose kernels are compiled already.
"""

from typing import NamedTuple

import jax
import numpy as np

from vmcsr.jobs.build import set_up
from vmcsr.jobs.plan import Stage
from vmcsr.models.ansatze.base import Work
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.parallel import SERIAL

COMPILING = 10.0  # seconds, for a stage whose ansatz or number of samples is new

_STEP = 0.012  # seconds for the small operations of any step
_PROPOSAL = 5e-8  # seconds to list a move, whatever the ansatz is
_GRAM_PRODUCT = 2.5e-11  # seconds for one product in the matrix of the solve
_ENTRY = 3e-9  # seconds to store and read one entry of the Jacobian
_OPERATION = 3e-11  # seconds for one operation of a module in SIMD lanes
_ROW_OVER_PASS = 15


class Cost(NamedTuple):
    """The seconds of one core for the work of a stage.

    Attributes:
        step: a whole step.
        sample: drawing one sample, together with its local energy.
        local_energy: that local energy alone.
        ratio: one ratio of ψ.
    """

    step: float
    sample: float
    local_energy: float
    ratio: float


def cost_of(stage: Stage) -> Cost:
    """Return the cost of `stage`, which supposes that no sample repeats unless the Hilbert space forces it."""
    hamiltonian, keys = stage.hamiltonian, stage.sampling
    work = stage.ansatz_in_sector.work(hamiltonian, stage.sector) or _counted(stage)
    hilbert = hamiltonian.hilbert()
    proposals = hilbert.size * (1 if max(hilbert.shape) == 2 else 2)
    sweep = proposals * (_PROPOSAL + work.ratio_seconds)
    local_energy = hamiltonian.moves_of_a_sample() * (_PROPOSAL + work.ratio_seconds)
    sweeps = keys.samples + keys.discard * (keys.chains or 1)
    rows = hilbert.n_states if keys.unique and space_of(hilbert).has_at_most(keys.samples) else keys.samples
    is_complex = "complex" in str(stage.ansatz.dtype) or np.iscomplexobj(stage.sector.projection().coefficients)
    solve = _solve(rows, work.parameters, is_complex=is_complex)
    step = _STEP + sweeps * sweep + rows * (local_energy + work.row_seconds) + solve
    return Cost(step, sweep + local_energy, local_energy, work.ratio_seconds)


def _solve(rows: int, parameters: int, *, is_complex: bool) -> float:
    """Return the seconds for a direct solve with a Jacobian of so many `rows` and `parameters`."""
    entries, order = rows * parameters, min(rows, parameters)
    return (4 if is_complex else 1) * (_ENTRY * entries + _GRAM_PRODUCT * order * (entries + order**2))


def _counted(stage: Stage) -> Work:
    """Return the cost of an ansatz that has no formula for it, from the operations that XLA counts in one pass."""
    setup = set_up(stage, SERIAL)
    wave_function, probes = setup.problem.wave_function, setup.space.probes()
    lowered = jax.jit(wave_function.apply).lower(wave_function.arguments(setup.fresh_variables), probes)
    seconds = _OPERATION * (lowered.cost_analysis() or {}).get("flops", 0) / len(probes)
    # Fast ratios redo only what a move reaches.
    share = min(8 / setup.space.n_sites, 1) if wave_function.has_fast_ratios else 1
    return Work(_PROPOSAL + share * seconds, _ROW_OVER_PASS * seconds, setup.n_parameters)
