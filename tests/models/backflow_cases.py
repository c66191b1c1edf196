"""Bond-backflow states of every form, and a comparison of their kernel with their module."""

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from tests.models.pair_cases import moves_from
from vmcsr.backend.device import Device
from vmcsr.jobs.build import set_up
from vmcsr.jobs.request import parse
from vmcsr.jobs.resolve import resolve
from vmcsr.parallel import SERIAL
from vmcsr.sampling.full_pass import FullPass
from vmcsr.sampling.metropolis import sweep_in_jax

_HUBBARD = 'model = "hubbard", lattice = "square",'
CASES = {
    "stripes": (
        f"{_HUBBARD} size = [5, 4], periodic = [false, true], U = 8, n_up = 9, n_down = 9",
        'start = "stripes", symmetry = "full"',
    ),
    "d-wave": (f"{_HUBBARD} size = [4, 3], U = 4, n_up = 5, n_down = 5", 'start = "d_wave", symmetry = "full"'),
    "twisted": (f"{_HUBBARD} size = 3, U = 4, n_up = 4, n_down = 2, twist = [0.2, 0]", "channels = 3"),
    "moving": (
        'model = "tv", lattice = "honeycomb", size = 3, V = 1, particles = 7',
        'shells = 4, channels = 4, symmetry = "translation", wave_vector = [1, 0]',
    ),
    "t-J": ('model = "tj", lattice = "triangular", size = 3, J = 0.4, n_up = 4, n_down = 3', 'orbitals = "fixed"'),
}


def setup_of(system, ansatz=""):
    text = f'system = {{ {system} }}\nansatz = {{ kind = "bond_backflow"{ansatz and ", " + ansatz} }}'
    return set_up(resolve(parse(text)).stages[0], SERIAL)


def roughened(variables, size=0.05):
    random = np.random.default_rng(1)
    return jax.tree.map(lambda leaf: np.asarray(leaf) + size * random.normal(size=leaf.shape), variables)


def assert_kernel_is_module(name, *, single=False):
    setup = setup_of(*CASES[name])
    model, variables, x = setup.model, roughened(setup.fresh_variables), setup.space.probes()[:6]
    native = setup.problem.wave_function.kernel.at(variables, Device("cpu", kernels=True))
    native, tolerance = (native.in_single(), 5e-3) if single else (native, 1e-7)

    flat, unravel = ravel_pytree(variables["params"])
    moves = moves_from(x, (0, 1), len(setup.stage.hamiltonian.fermion_counts()))
    both, direction = np.vstack([x, moves.targets(x)]), np.cos(np.arange(len(flat)))

    def log_psi_at(flat, both):
        return model.apply(variables | {"params": unravel(flat)}, both)

    log_psi, slopes = map(
        np.asarray, jax.jit(lambda p, t, x: jax.jvp(lambda p: log_psi_at(p, x), (p,), (t,)))(flat, direction, both)
    )
    np.testing.assert_allclose(np.exp(native.log_psi(x) - log_psi[:6]), 1, atol=tolerance)
    expected = np.exp(log_psi[6:] - log_psi[moves.rows])
    np.testing.assert_allclose(native.of_moves(x, moves), expected, tolerance, tolerance)
    rows = np.zeros((len(x), len(flat)), complex)
    native.derivatives(x, rows)
    np.testing.assert_allclose(rows @ direction, slopes[:6], tolerance, tolerance)

    move, numbers = setup.moves.rule.move, np.random.default_rng(4).random((2, 4, 60, 2))
    paths = sweep_in_jax(FullPass(model.apply), variables, move, 1.5, x[:2], numbers)
    np.testing.assert_equal(native.sweeper(move, 1.5)(x[:2], numbers), paths)
    assert paths[1].min() > 10
