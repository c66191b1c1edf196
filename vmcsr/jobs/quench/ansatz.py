"""The stage that evolves in time: the last one of the ground state, with an ansatz that has complex parameters."""

from dataclasses import replace

import jax
import numpy as np

from vmcsr.evolution.points import is_summed_exactly
from vmcsr.jobs.build import Setup, set_up
from vmcsr.jobs.cost import cost_of
from vmcsr.jobs.plan import Stage
from vmcsr.parallel import Communicator
from vmcsr.pytrees import Variables
from vmcsr.sampling.chunking import power_of_two
from vmcsr.storage.leaves import from_arrays, to_arrays

_SAMPLES_PER_PARAMETER, _LEAST_SAMPLES, _MOST_SAMPLES = 16, 2048, 32768
_LEAST_SAMPLED_SITES = 2**16  # So a small system gets more samples, which cost little there.
_ROWS_OF_AN_EXACT_SUM = 2  # for each sample. A sum needs no sweeps and holds nothing out, so it is no slower.


def set_up_evolving(last: Stage, comm: Communicator, *, may_grow: bool) -> Setup:
    """Return the objects that evolve the state of the `last` stage on the ranks of `comm`. It is not collective.

    With `may_grow`, the ansatz is not the user's own choice, and gets the freedom that an evolution needs. The setup's
    problem draws the samples of a step in time.
    """
    assert last.quench is not None
    ansatz = last.ansatz.for_real_time(last.hamiltonian, may_grow=may_grow)
    setup = set_up(replace(last, ansatz=ansatz), comm)
    samples = last.quench.samples or _default_samples(setup)
    sampling = replace(setup.problem.sampling, n_samples=samples, discard=1, power=2.0, precision="full")
    return replace(setup, problem=replace(setup.problem, sampling=sampling))


def _default_samples(setup: Setup) -> int:
    for_the_sites = _LEAST_SAMPLED_SITES // max(setup.stage.hamiltonian.n_sites, 16)
    wanted = max(_SAMPLES_PER_PARAMETER * setup.n_parameters, for_the_sites, _LEAST_SAMPLES)
    samples = min(power_of_two(2 * wanted - 1), _MOST_SAMPLES)
    for_a_sum = _ROWS_OF_AN_EXACT_SUM * samples
    return for_a_sum if setup.space.has_at_most(for_a_sum) else samples


def describe_evolving(evolving: Setup) -> str:
    """Return the parameters and the samples of the `evolving` setup in words."""
    problem = evolving.problem
    summed = "summed exactly" if is_summed_exactly(problem) else f"{problem.sampling.n_samples:,} samples"
    return f"{evolving.n_parameters:,} parameters, {summed}"


def seconds_of_a_step(evolving: Setup) -> float:
    """Return the seconds of one core for a step in time of the `evolving` setup. It solves three times."""
    return 3 * cost_of(evolving.stage.with_keys("sampling", samples=evolving.problem.sampling.n_samples)).step


def evolving_variables(last: Stage, variables: Variables, evolving: Setup) -> Variables:
    """Return the variables for the `evolving` setup that hold the state which the `last` stage has with `variables`."""
    ansatz, fresh = evolving.stage.ansatz, to_arrays(evolving.fresh_variables)
    saved = ansatz.parameters_from(last.ansatz, to_arrays(variables), fresh, last.hamiltonian)
    arrays = {name: np.asarray(array, fresh[name].dtype) for name, array in saved.items()}
    return jax.device_put(from_arrays(evolving.fresh_variables, arrays, "ansatz"))
