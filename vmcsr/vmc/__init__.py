"""The loop of variational Monte Carlo, which needs nothing of NetKet. Jobs and `vmcsr.netket.VMC_SR` both run on it.

A `Problem` says what is minimised, and `Settings` say how. A `RunState` is all that one step hands to the next. `step`
makes the next state from those three, and `run` repeats that, with checkpoints. examples/jax_loop.py uses them all.
"""

from vmcsr.models.wave_functions import wave_function_of
from vmcsr.vmc.chains import MetropolisChains
from vmcsr.vmc.evidence import measure_energy
from vmcsr.vmc.loop import run
from vmcsr.vmc.problem import Problem, Sampling
from vmcsr.vmc.settings import Settings
from vmcsr.vmc.state import RunState
from vmcsr.vmc.stepping import Report, step
from vmcsr.vmc.systems import Sites, exchanges, flips, sum_of_terms

__all__ = [
    "MetropolisChains",
    "Problem",
    "Report",
    "RunState",
    "Sampling",
    "Settings",
    "Sites",
    "exchanges",
    "flips",
    "measure_energy",
    "run",
    "step",
    "sum_of_terms",
    "wave_function_of",
]
