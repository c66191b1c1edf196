"""A new Hamiltonian, ansatz, solver or move is one class and one line in a table."""

import functools
import json
import re
from typing import Annotated

import flax.linen as nn
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

import vmcsr
from tests.jobs.conftest import job_from, plan_from, request_from, run  # noqa: F401
from tests.jobs.running import read_log
from tests.solve.toy import Inverse
from vmcsr.errors import InputError
from vmcsr.models.ansatze import ANSATZE
from vmcsr.models.ansatze.base import Ansatz
from vmcsr.physics.hamiltonians import HAMILTONIANS
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.sampling.moves import MOVES
from vmcsr.sampling.moves.move import Fitted, Move, Proposal
from vmcsr.schema import key
from vmcsr.solve.solvers import SOLVERS

X, Z = np.array([[0.0, 1.0], [1.0, 0.0]]), np.diag([1.0, -1.0])


class TiltedField(Hamiltonian, frozen=True):
    """H = −Σ σᶻσᶻ − field Σ (σˣ sin tilt + σᶻ cos tilt)"""

    field: Annotated[float, key("Its strength.", gt=0, le=10)]
    tilt: Annotated[float, key("Its angle to z.", ge=0, le=3)] = 1.0

    def operator(self, *, physical=False):
        bonds, sites = self.graph.bonds(), range(self.n_sites)
        terms = [-J * np.kron(Z, Z) for _, _, J in bonds]
        terms += [-self.field * (np.sin(self.tilt) * X + np.cos(self.tilt) * Z) for _ in sites]
        return nk.operator.LocalOperator(self.hilbert(), terms, [[i, j] for i, j, _ in bonds] + [[i] for i in sites])


class Squares(Ansatz, frozen=True):
    """log ψ = Σ_k (w_k · σ + b_k)²"""

    terms: Annotated[int, key("How many squares.", ge=1, le=8)] = 2

    def module(self, hamiltonian, sector):
        start = nn.initializers.normal(0.1)
        layer = nn.Dense(self.terms, param_dtype=np.dtype(self.dtype), kernel_init=start, bias_init=start)
        return nn.Sequential((layer, lambda y: (y**2).sum(axis=-1)))


class MostlyUp(Move):
    """Set a random spin up three times in four, and else down. Without its odds, the energy would be far off."""

    n_changed = 1

    @classmethod
    def fit(cls, space, changes):
        return Fitted(cls())

    def propose(self, x, uniform):
        site, rest = jnp.divmod(uniform[:, None] * x.shape[1], 1)
        sites, values = site.astype(jnp.int32), jnp.where(rest < 0.75, 1, -1).astype(x.dtype)
        return Proposal(sites, values, 3.0 ** ((jnp.take_along_axis(x, sites, 1) - values)[:, 0] / 2))


JOB = """
system = { model = "tilted", lattice = "chain", size = 4, field = 3, tilt = 1.2 }
ansatz = { kind = "squares", terms = 3 }
sampling = { samples = 256, chains = 16, moves = "mostly up" }
optimizer = { steps = 40, solver = "inverse" }
measure.samples = 1024
"""


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(HAMILTONIANS, "tilted", TiltedField)
    monkeypatch.setitem(ANSATZE, "squares", Squares)
    monkeypatch.setitem(SOLVERS, "inverse", Inverse)
    monkeypatch.setitem(MOVES, "mostly up", MostlyUp)


def exact_energy(n, field, tilt):
    def on(factors):
        return functools.reduce(np.kron, [factors.get(i, np.eye(2)) for i in range(n)])

    along = np.sin(tilt) * X + np.cos(tilt) * Z
    return np.linalg.eigvalsh(-sum(on({i: Z, (i + 1) % n: Z}) + field * on({i: along}) for i in range(n)))[0]


def test_a_toy_of_each_kind_runs_from_a_job_file(run):  # noqa: F811
    end, exact = run(text=JOB), exact_energy(4, 3, 1.2)
    assert end.result["exact_energy"] == pytest.approx(exact)
    assert end.result["energy"] == pytest.approx(exact, rel=3e-3)
    record = json.loads((end.folder / "job.json").read_text())
    assert (record["system"]["model"], record["system"]["tilt"]) == ("tilted", 1.2)
    assert record["ansatz"] == {"kind": "squares", "terms": 3, "dtype": "float64", "init": None}
    assert {line["solver"] for line in read_log(end.folder)} == {"inverse"}
    state = vmcsr.load(end.folder)
    assert (state.n_parameters, type(state.sampler.rule.move)) == (3 * (4 + 1), MostlyUp)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("system.field=0", "system.field = 0: expected a number > 0 and <= 10"),
        ("ansatz.terms=9", "ansatz.terms = 9: expected a whole number from 1 to 8"),
        ("system.feild=1", "Did you mean field?"),
        ("system.model=tillted", "Did you mean tilted?"),
        ("system.h=1", "system.h does not apply with the tilted model"),
        ("measure.observables=densities", "densities needs bosons or fermions"),
    ],
)
def test_a_toys_keys_are_checked_like_any_other(job_from, override, message):  # noqa: F811
    with pytest.raises(InputError, match=re.escape(message)):
        job_from(JOB, override)
