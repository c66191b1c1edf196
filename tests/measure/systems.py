"""Rough, complex states without any symmetry, on a system of each kind."""

import vmcsr.netket as vnk  # isort: skip
import jax
import netket as nk
import numpy as np

from tests.measure.explicit import Explicit, assert_agrees, whole_vector
from vmcsr.jobs.build import set_up
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import resolve
from vmcsr.measure import OBSERVABLES
from vmcsr.measure.scope import lacking
from vmcsr.measure.survey import Survey
from vmcsr.parallel import SERIAL

SYSTEMS = {
    "square": 'model = "heisenberg", lattice = "square", size = [4, 3], periodic = [true, false], J2 = 0.5',
    "triangular": 'model = "heisenberg", lattice = "triangular", size = 3, total_sz = 0.5, units = "spin"',
    "kagome": 'model = "heisenberg", lattice = "kagome", size = 2, total_sz = 1, sign_rule = true',
    "spin 1, twisted": 'model = "heisenberg", lattice = "chain", size = 6, spin = 1, twist = 0.2',
    "spin 3/2 in a field": 'model = "heisenberg", lattice = "chain", size = 4, spin = 1.5, hx = 1, units = "spin"',
    "ising": 'model = "ising", lattice = "chain", size = 7, periodic = false, h = -1',
    "bosons": 'model = "bose_hubbard", lattice = "chain", size = 5, U = 2, particles = 4, n_max = 3, twist = 0.3',
    "spinless": 'model = "tv", lattice = "square", size = 3, V = 1, particles = 4, twist = [0.25, 0]',
    "hubbard": 'model = "hubbard", lattice = "square", size = [3, 2], periodic = false, U = 4, n_up = 3, n_down = 2',
    "tj": 'model = "tj", lattice = "chain", size = 6, J = 1, n_up = 2, n_down = 2, twist = 0.1',
}


def job_of(name, *overrides):
    return resolve(parse(f"system = {{ {SYSTEMS[name]} }}", overrides=["sampling.chains=64", *overrides])).stages[0]


def rough_state(job, samples=16384, *, own_ansatz=False):
    setup, random = set_up(job, SERIAL), np.random.default_rng(0)
    model = setup.model if own_ansatz else nk.models.RBM(alpha=1, param_dtype=complex)
    state = vnk.MCState(setup.netket_sampler(), model, n_samples=samples, n_discard_per_chain=30, seed=0)
    size = 0.6 / (state.hilbert.size**0.5 * np.std(state.hilbert.local_states))

    def draw(leaf):
        values = size * (random.normal(size=leaf.shape) + 0.5j * random.normal(size=leaf.shape))
        return jax.numpy.asarray(values if leaf.dtype.kind == "c" else values.real, leaf.dtype)

    state.parameters = jax.tree.map(draw, state.parameters)
    return state


def survey_of(job, state):
    return Survey(job.hamiltonian, job.sector.symmetries(), state.drawn(), job.measure.region)


def observe(job, state, names=None):
    survey = survey_of(job, state)
    return {name: OBSERVABLES[name](survey) for name in names or OBSERVABLES if not lacking(name, job.hamiltonian)}


def check(job, state, names=None):
    result = observe(job, state, names)
    assert_agrees(Explicit(job, whole_vector(job.hamiltonian, state)).compare(result, result), most_error=0.5)
    return result
