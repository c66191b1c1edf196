"""Pair-product states of every form, and a comparison of their kernel with their module."""

import itertools

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from tests.models.examples import random_variables
from vmcsr.backend.device import Device
from vmcsr.models import PairProduct, Projected
from vmcsr.sampling.connections import Connections
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.metropolis import sweep_in_jax
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.sampling.moves.shift import Shift
from vmcsr.sampling.moves.swap_sites import SwapSites


def ring(n, step=1, *, mirrored=False, blocks=1):
    shifts = (np.arange(n) + np.arange(0, n, step)[:, None]) % n
    group = np.vstack([shifts, shifts[:, ::-1]]) if mirrored else shifts
    return np.hstack([group + n * block for block in range(blocks)])


def cases(dtype):
    """By name: the fields of the model, the number of sites, and the arguments of `Projected`."""
    wave = np.exp(2j * np.pi * np.arange(5) / 5) if np.dtype(dtype).kind == "c" else None
    crossing = np.where(ring(12, 4) < np.arange(12), -1, 1)
    tied = {"translations": ring(12, 4), "boundary_signs": crossing, "sign_rule": (-1) ** np.arange(12)}
    electrons = {"fermions": True, "jastrow": "full"}
    return {
        "spins": ({"counts": (6, 6), "jastrow": "full"}, 12, (ring(12), None, -1)),
        "tied": (
            {"counts": (6, 6), "jastrow": "full", "singlet": True, **tied},
            12,
            (ring(12, mirrored=True), None, 1),
        ),
        "more up": ({"counts": (3, 2), "alpha": 0}, 5, (ring(5), wave)),
        "more down": ({"counts": (2, 5)}, 7, (ring(7)[:1],)),
        "electrons": ({"counts": (3, 3), **electrons}, 6, (ring(6, mirrored=True, blocks=2), None, -1, True)),
        "tied electrons": (
            {"counts": (3, 3), "singlet": True, "translations": ring(6, 2), **electrons},
            6,
            (ring(6, blocks=2), None, -1, True),
        ),
        "unpaired": ({**electrons, "counts": (1, 3), "jastrow": "gutzwiller"}, 5, (ring(5, blocks=2), wave, 0, True)),
        "free": ({}, 10, (ring(10), None, -1)),
        "free and odd": ({"alpha": 0}, 5, (ring(5), wave)),
        "triplet": (
            {"counts": (6, 6), "alpha": 0, "total_spin": 1, **tied},
            12,
            (ring(12), None, -1),
        ),
        "quartet": ({"counts": (3, 4), "alpha": 0, "total_spin": 1.5}, 7, (ring(7),)),
        "singlet electrons": ({"counts": (3, 3), "total_spin": 0, **electrons}, 6, (ring(6, blocks=2), None, -1, True)),
        "doublet": ({"counts": (3, 2), "total_spin": 0.5, **electrons}, 5, (ring(5, blocks=2), wave, 0, True)),
        "spinless": ({"counts": 3, **electrons}, 7, (ring(7), None, 0, True)),
    }


def built(name, dtype):
    """The model, the projected one, their variables, and six configurations."""
    fields, n, symmetries = cases(dtype)[name]
    model, random = PairProduct(param_dtype=dtype, **fields), np.random.default_rng(2)
    blocks = [[random.permutation(n) < count for _ in range(6)] for count in model.counts or [n // 2]]
    x = (np.hstack(blocks) if model.fermions else np.where(blocks[0], 1, -1)).astype(np.int8)
    variables = random_variables(model, x, 0.15)
    return model, Projected(model, *symmetries), variables, x


def moves_from(x, states, n_blocks, is_free=False):
    """Eight modes are shuffled within their blocks; some spins flip if it `is_free`; a last move leaves the space."""
    random, size = np.random.default_rng(3), x.shape[1] // n_blocks
    rows = np.repeat(np.arange(len(x), dtype=np.int32), 12)
    sites = np.array([random.permutation(x.shape[1])[:8] for _ in rows], np.int32)
    values = x[rows[:, None], sites]
    for row, block in itertools.product(range(len(rows)), range(n_blocks)):
        values[row, sites[row] // size == block] = random.permutation(values[row, sites[row] // size == block])
    if is_free:
        values = np.where(random.random(values.shape) < 0.2, -values, values)
    values[-1, 0] = sum(states) - values[-1, 0]
    return Connections(np.zeros(len(x)), rows, sites, values, np.ones(len(rows)))


def assert_kernel_is_module(name, dtype, *, single=False, change=lambda params: params):
    inner, model, variables, x = built(name, dtype)
    variables = {"params": change(variables["params"])}
    states, n_blocks = ((0, 1), len(inner.counts)) if inner.fermions else ((-1, 1), 1)
    kernel, n = model.cpu_kernel(x.shape[1], states), x.shape[1] // n_blocks
    native = kernel.at(variables, Device("cpu", kernels=True))
    native, tolerance = (native.in_single(), 2e-3) if single else (native, 1e-6)

    flat, unravel = ravel_pytree(variables)
    connections, direction = (
        moves_from(x, states, n_blocks, not inner.counts),
        np.cos(np.arange(len(flat))).astype(dtype),
    )
    both = np.vstack([x, connections.targets(x)])
    log_psi, slopes = jax.jit(lambda p, t: jax.jvp(lambda p: model.apply(unravel(p), both), (p,), (t,)))(
        flat, direction
    )
    log_psi, slopes = np.asarray(log_psi), np.asarray(slopes)
    terms = np.asarray(jax.jit(lambda x: inner.apply(variables, model.symmetry().images(x)))(x)).real
    is_sound = log_psi[:6].real > np.maximum(terms.max(axis=1) - 8, -25)  # A symmetry can make ψ vanish.
    assert is_sound.sum() >= 3
    np.testing.assert_allclose(np.exp(native.log_psi(x) - log_psi[:6])[is_sound], 1, atol=tolerance)
    found, expected = native.of_moves(x, connections), np.exp(log_psi[6:] - log_psi[connections.rows])
    np.testing.assert_allclose(*(a[is_sound[connections.rows]] for a in (found, expected)), tolerance, tolerance)
    native.derivatives(x := x[is_sound], rows := np.zeros((len(x), len(flat)), dtype))
    np.testing.assert_allclose(rows @ direction, slopes[:6][is_sound], tolerance, tolerance)

    bonds = np.array(
        [[i + b * n, (i + d) % n + b * n] for b in range(n_blocks) for i in range(n) for d in (1, 2)], np.int32
    )
    if name == "electrons":
        move = SwapSites(np.hstack(np.split(bonds, 2)))
    elif name == "unpaired":
        move = Shift(
            bonds, np.tile(np.int32([1, -1]), (len(bonds), 1)), np.zeros(2 * n), np.ones(2 * n), np.ones(2 * n)
        )
    elif name == "free":
        move = Flip(np.array([-1, 1]))
    elif name == "free and odd":
        steps = np.where(np.arange(len(bonds))[:, None] % 3, [1, 1], [1, -1]).astype(np.int32)
        move = Shift(bonds, steps, np.ones(n), np.full(n, -2.0), np.ones(n))
    else:
        move = Exchange(bonds, np.ones(len(bonds)))
    numbers = np.random.default_rng(4).random((len(x), 4, 15, 2))
    paths = sweep_in_jax(FullPass(model.apply), variables, move, 1.5, x, numbers)
    np.testing.assert_equal(native.sweeper(move, 1.5)(x, numbers), paths)
    assert paths[1].sum() > 20
