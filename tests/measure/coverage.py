"""How often the error bars of a job's measurement hold: many draws of one state, against sums over its whole space."""

import collections
import dataclasses
import functools
from types import SimpleNamespace

import numpy as np

from tests.measure.explicit import Explicit, paired, whole_vector
from vmcsr.jobs.build import set_up
from vmcsr.jobs.opening import Opened
from vmcsr.jobs.result import measure, own_operators
from vmcsr.measure import OBSERVABLES
from vmcsr.measure.scope import lacking
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.parallel import SERIAL
from vmcsr.vmc.walk import Walk

_ROUNDING = 1e-9
# A file for measure.python that suits spins, bosons and fermions. One of its operators is not Hermitian.
OPERATORS = """
from functools import partial

import netket as nk
from netket.operator import boson, fermion, spin

def build(hilbert):
    if isinstance(hilbert, nk.hilbert.Spin):
        up, down = spin.sigmap, spin.sigmam
    elif isinstance(hilbert, nk.hilbert.Fock):
        up, down = boson.create, boson.destroy
    else:
        up, down = partial(fermion.create, sz=1), partial(fermion.destroy, sz=1)
    hop, back = up(hilbert, 0) @ down(hilbert, 2), up(hilbert, 2) @ down(hilbert, 0)
    return {"hop": hop, "both_ways": hop + back}
"""


def opened(job, model, variables):
    """Return the state of `job` with another `model` in place of its ansatz, and with fresh chains."""
    setup = set_up(job, SERIAL)
    problem = dataclasses.replace(setup.problem, wave_function=wave_function_for(model, setup.space.hilbert))
    setup = dataclasses.replace(setup, module=model, model=model, problem=problem)
    return Opened(setup, variables, setup.fresh_chains())


def in_basis_of_ansatz(state):
    """Return what `dense` and `whole_vector` need of an `Opened` state. Its ψ takes no fast path."""
    log_value = functools.partial(state.setup.problem.wave_function.plain_log_psi, state.variables)
    return SimpleNamespace(hilbert=state.setup.space.hilbert, log_value=log_value)


def dense(state, operator):
    """Return all configurations, ψ on them, and H from NetKet's list of its elements."""
    x = np.asarray(state.hilbert.all_states())
    targets, elements = map(np.asarray, operator.get_conn_padded(x))
    H, filled = np.zeros((len(x), len(x)), complex), np.nonzero(elements)
    np.add.at(H, (filled[0], places(x, targets[filled])), elements[filled])
    return x, np.exp(np.asarray(state.log_value(x))), H


def places(x, rows):
    numbers = {row.tobytes(): number for number, row in enumerate(x.astype(np.int8))}
    return [numbers[row.tobytes()] for row in rows.astype(np.int8)]


def energy_and_variance(vector, H):
    vector = vector / np.linalg.norm(vector)
    energy = np.vdot(vector, H @ vector).real
    return energy, np.linalg.norm(H @ vector - energy * vector) ** 2


def best_step(psi, H):
    """Return the α of the lowest state (1 + αH)ψ, and its energy and variance."""
    basis, triangle = np.linalg.qr(np.column_stack([psi, H @ psi]))
    lowest = np.linalg.eigh(basis.conj().T @ H @ basis)[1][:, 0]
    constant, slope = np.linalg.solve(triangle, lowest)
    return (slope / constant).real, *energy_and_variance(basis @ lowest, H)


def with_all_observables(state, **keys):
    """Return the `Opened` state with every observable that its system has, and these other `keys`, in [measure]."""
    job = state.setup.stage
    names = tuple(name for name in OBSERVABLES if not lacking(name, job.hamiltonian))
    return state._replace(
        setup=dataclasses.replace(state.setup, stage=job.with_keys("measure", observables=names, **keys))
    )


def in_error_bars(difference, error):
    """Return each deviation over its error bar. A figure without a value, or an exact one, does not count."""
    difference, error = np.ravel(difference).astype(float), np.ravel(error).astype(float)
    counts = ~np.isnan(error) & ~((abs(difference) < _ROUNDING) & (error < _ROUNDING))
    with np.errstate(divide="ignore"):
        return list(difference[counts] / error[counts])


class Exact:
    """The exact value of each figure that a job reports of a state."""

    def __init__(self, state):
        self.job, self.hilbert = state.setup.stage, state.setup.space.hilbert
        self.x, self.psi, self.H = dense(in_basis_of_ansatz(state), state.setup.operator)
        self.energy, variance = energy_and_variance(self.psi, self.H)
        alpha, energy, after = best_step(self.psi, self.H)
        self.step = {"energy": energy, "variance": after, "alpha": alpha}
        self.extrapolated = energy - after * (self.energy - energy) / (variance - after)
        self.physical = [self.embedded(vector) for vector in (self.psi, self.H @ self.psi)]
        self.explicit = Explicit(self.job, self.physical[0])
        self.of_psi = {}
        physical = np.exp(np.asarray(state.as_netket_state().log_value(self.x)))
        self.operators = {
            name: np.vdot(physical, each.to_dense() @ physical).real / np.linalg.norm(physical) ** 2
            for name, each in own_operators(self.job).items()
        }

    def embedded(self, vector):
        """Return a vector of the ansatz's space as `Explicit` takes it, but with its norm."""
        logs = np.log(vector + 1e-300j)
        state = SimpleNamespace(hilbert=self.hilbert, log_value=lambda rows: logs[places(self.x, rows)])
        return whole_vector(self.job.hamiltonian, state) * np.linalg.norm(vector)

    def observable(self, name, entry, alpha=0.0):
        vector = self.physical[0] + alpha * self.physical[1]
        self.explicit.psi = vector / np.linalg.norm(vector)
        return getattr(self.explicit, name)(entry)

    def deviations(self, result):
        """Yield the path of each figure of a result, its deviation from the exact value, and its error bar."""
        yield "energy", (result["energy"] - self.energy, result["energy_error"])
        for name in OBSERVABLES.keys() & result.keys():
            if name not in self.of_psi:
                self.of_psi[name] = self.observable(name, result[name])
            yield from paired(name, result[name], self.of_psi[name])
        yield from paired("operators", result.get("operators", {}), self.operators)
        if "lanczos" not in result:
            return
        step, line = result["lanczos"], result["zero_variance"]
        for name, exact in self.step.items():
            yield f"lanczos.{name}", (step[name] - exact, step.get(f"{name}_error", np.inf))
        if line["energy"] is not None:
            yield "zero_variance", (line["energy"] - self.extrapolated, line["energy_error"])
        for name in OBSERVABLES.keys() & step.keys():
            yield from paired(f"lanczos.{name}", step[name], self.observable(name, step[name], step["alpha"]))


def scores(state, draws, more=lambda state: ()):
    """Measure an `Opened` state `draws` times as its job does. Return each figure's deviations in error bars, by path.

    `more` yields paths and (deviation, error bar) for further figures of the state in each draw.
    """
    exact, found = Exact(state), collections.defaultdict(list)
    for _ in range(draws):
        # This moves the chains on, and gives the measurement another random stream.
        state = state._replace(chains=Walk(state.setup.problem, state.variables, state.chains).draw(length=64).chains)
        result = measure(state)[0]
        for path, (difference, error) in [*exact.deviations(result), *more(state)]:
            found[path] += in_error_bars(difference, error)
    return {path: np.array(each) for path, each in found.items() if each}
