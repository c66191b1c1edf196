"""The budget of a job's dynamical structure factor, and the basis and the samples that it pays for."""

from vmcsr.jobs.cost import cost_of
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.plan import Stage
from vmcsr.measure import SPECTRUM
from vmcsr.measure.spectrum.design import Design, Prices, design_for

_SHARE_OF_THE_BUDGET = 0.5  # of resources.core_minutes, unless the job gives the spectrum a budget of its own
_FULL_PRECISION = 1.5  # times the cost of ψ in a step, which mostly takes single precision


def design_of_spectrum(stage: Stage, keys: MeasureKeys) -> Design | None:
    """Return how the state of `stage` gets the spectrum that the `keys` of [measure] ask for, if they ask for one."""
    if SPECTRUM not in keys.observables:
        return None
    minutes = keys.spectrum_minutes or _SHARE_OF_THE_BUDGET * stage.resources.core_minutes
    cost = cost_of(stage)
    prices = Prices(_FULL_PRECISION * (cost.sample - cost.local_energy), _FULL_PRECISION * cost.ratio)
    return design_for(stage.hamiltonian, stage.sector.symmetries(), prices, 60 * minutes)


def describe_design(design: Design) -> str:
    """Return the basis, the samples and the cost of `design` in words."""
    summed = "summed exactly" if design.samples is None else f"{design.samples:,} samples"
    minutes = max(design.seconds / 60, 0.1)
    return f"{design.states} states for each wave vector, {summed}, about {minutes:.{int(minutes < 10)}f} core-minutes"
