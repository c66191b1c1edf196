"""Packed rows and divided modes on two unequal ranks, against NumPy. This file is also the ranks' program."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref
from tests.launching import run_ranks
from tests.solve.test_nystrom import N, P, linear
from tests.solve.test_recycling import explicit
from vmcsr.parallel import get_communicator
from vmcsr.qgt import packed_gram
from vmcsr.solve.modes import LargeModes
from vmcsr.solve.solvers import cg, minsr


@pytest.mark.slow
@pytest.mark.usefixtures("kernels_on")
def test_two_ranks_find_the_direction_of_all_samples():
    done = run_ranks(2, [sys.executable, "-m", "tests.solve.test_kernels_on_ranks"], timeout=200)
    assert done.returncode == 0 and done.stdout.count("right") == 2, done.stdout + done.stderr


def steps(comm, n, count, **options):
    """Take so many steps as `count` on `n` samples, check each direction, and return the records of the solves."""
    params, mine = {"w": jnp.zeros(P)}, slice(n // 3, n) if comm.rank else slice(n // 3)
    sr = vmcsr.NaturalGradient(linear, tol=1e-9, **options)
    state, infos = sr.init(params), []
    for seed in range(count):
        samples, energies = ref.spins(n, P, seed), ref.energies_for(n, seed).real
        direction, state, info = sr.update(state, params, samples[mine], energies[mine])
        assert ref.error(direction["w"], np.linalg.solve(*explicit(samples, energies, 1e-3))) < 1e-6
        comm.require_same("the direction and the modes", (direction, state.experience.modes))
        infos.append(info)
    return infos


def counted(patch, owner, name):
    """Return a list that gets an entry at each call of the function `name` of `owner`."""
    calls, function = [], getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: calls.append(name) or function(*arguments))
    return calls


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    comm, patch = get_communicator(None), pytest.MonkeyPatch()

    patch.setattr(packed_gram, "_LEAST_WORK", 0)
    packings = counted(patch, minsr, "packed_product")
    (info,) = steps(comm, 301, 1, method="dense", solver="minsr")
    assert packings and not info.fallbacks and info.iterations <= 8, info

    for name in ("_SHARE_OF_AN_ITERATION", "_SHARE_WHILE_FILLING", "_SHARE_WHEN_FULL"):
        patch.setattr(cg, name, 1e9)
    patch.setattr(cg.ConjugateGradients, "_divided_seconds", lambda *_: 0.0)
    divisions = counted(patch, LargeModes, "divided")
    infos = steps(comm, N, 6, solver="cg")
    assert len(divisions) == 6 and infos[-1].iterations < infos[0].iterations / 3, infos
    print("right")
