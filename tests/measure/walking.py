"""Green-function Monte Carlo from states that were never optimised, and the energies that it should give."""

import vmcsr.netket  # noqa: F401  # isort: skip
import jax
import numpy as np

from vmcsr.jobs.build import set_up
from vmcsr.jobs.gfmc import Projection
from vmcsr.jobs.opening import Opened
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import resolve
from vmcsr.jobs.stopping import StopRequest
from vmcsr.parallel import SERIAL
from vmcsr.storage.run_folder import RunFolder


def state_of(system, ansatz, *overrides, roughness=0.0):
    """The first state of a job, whose parameters are all moved by about `roughness`."""
    text = f"system = {{ {system} }}\nansatz = {{ {ansatz} }}\nmeasure.gfmc = 0.02"
    setup, random = set_up(resolve(parse(text, overrides=overrides)).stages[0], SERIAL), np.random.default_rng(0)

    def moved(leaf):
        noise = random.normal(size=leaf.shape) + (1j * random.normal(size=leaf.shape) if leaf.dtype.kind == "c" else 0)
        return jax.numpy.asarray(leaf + roughness * noise)

    variables = setup.fresh_variables | {"params": jax.tree.map(moved, setup.fresh_variables["params"])}
    return Opened(setup, variables, setup.fresh_chains())


def walk(state, folder, stop=None, keys=None):
    """The entry "gfmc" of a result."""
    projection = Projection(state, keys or state.setup.stage.measure, RunFolder(folder), stop or StopRequest(), None)
    return projection.entries({})["gfmc"]


def matrix_and_vector(state):
    """NetKet's matrix of H, and ψ, in the basis of the ansatz."""
    operator = state.setup.operator
    log_psi = np.asarray(state.setup.module.apply(state.variables, operator.hilbert.all_states()))
    psi = np.exp(log_psi - log_psi.real.max())
    return operator.to_dense(), psi / np.linalg.norm(psi)


def fixed_node_energy(matrix, psi):
    """The lowest level of the Hamiltonian whose hops with the wrong sign have become a potential."""
    terms = (matrix * psi / psi[:, None]).real
    off = terms - np.diag(terms.diagonal())
    effective = np.minimum(off, 0) + np.diag(terms.diagonal() + np.maximum(off, 0).sum(axis=1))
    return np.linalg.eigvalsh(abs(psi)[:, None] * effective / abs(psi))[0]
