"""A larger ansatz starts from a smaller one's ψ."""

import jax
import numpy as np
import pytest

from vmcsr.errors import InputError
from vmcsr.jobs.build import set_up
from vmcsr.jobs.request import read_request
from vmcsr.jobs.resolve import resolve
from vmcsr.models.ansatze.growth import cast
from vmcsr.parallel import SERIAL
from vmcsr.storage.leaves import from_arrays, to_arrays

RING = 'system = { model = "heisenberg", lattice = "chain", size = 8 }\n'
FERMIONS = 'system = { model = "hubbard", lattice = "chain", size = 4, U = 4, n_up = 2, n_down = 2 }\n'


def grow(tmp_path, kind, before, after):
    """log ψ of both on some configurations, as functions of their arrays; and the arrays."""
    rng, built = np.random.default_rng(1), []
    for keys in (before, after):
        (path := tmp_path / "job.toml").write_text(
            (FERMIONS if kind == "backflow" else RING) + f'ansatz = {{ kind = "{kind}", {keys} }}'
        )
        (job,) = resolve(read_request(path)).stages
        model = set_up(job, SERIAL).model
        x = np.asarray(job.hamiltonian.hilbert().all_states())[::3]
        shapes = jax.eval_shape(model.init, jax.random.key(0), x[:1])

        def draw(leaf):
            parts = 0.3 * rng.normal(size=(2, *leaf.shape))
            return (parts[0] + 1j * parts[1] if leaf.dtype.kind == "c" else parts[0]).astype(leaf.dtype)

        built.append((job, jax.jit(lambda v, model=model, x=x: model.apply(v, x)), jax.tree.map(draw, shapes)))
    (earlier, small, saved), (job, large, template) = built
    fresh = to_arrays(template)
    arrays = job.ansatz.parameters_from(earlier.ansatz, to_arrays(saved), fresh, job.hamiltonian)
    return np.asarray(small(saved)), large, from_arrays(template, cast(arrays, fresh), "ansatz")


def infidelity(first, second):
    first, second = (np.exp(each - each.real.max()) for each in map(np.asarray, (first, second)))
    return 1 - abs(np.vdot(first, second)) ** 2 / (np.vdot(first, first) * np.vdot(second, second)).real


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("rbm", "alpha = 1", 'alpha = 3, dtype = "complex128"'),
        ("tied_rbm", "filters = 1", 'filters = 3, dtype = "complex128"'),
        ("mlp", "features = [5]", 'features = [6, 5, 7], dtype = "complex128"'),
        ("backflow", "features = [5]", "features = [6, 6]"),
        ("cnn", "channels = 2, depth = 1, kernel_size = 2, complex_output = false", "channels = 3, depth = 2"),
        ("gcnn", "channels = 2, depth = 2, complex_output = false", "channels = 3, depth = 3, radius = 2"),
        ("cnn", "channels = 2, depth = 1", 'channels = 3, depth = 1, head = "sinh"'),
        ("vit", "features = 4, heads = 2, depth = 1, complex_output = false", "features = 9, heads = 3, depth = 2"),
        ("rnn", "features = 2", "features = 3"),
        ("pair", 'pairs = "singlet", cell = 2, alpha = 0.5', 'cell = 4, alpha = 0.5, dtype = "complex128"'),
    ],
)
def test_growth_keeps_the_state(tmp_path, kind, before, after):
    expected, log_psi, variables = grow(tmp_path, kind, before, after)
    assert infidelity(expected, log_psi(variables)) < 3e-3 * infidelity(expected, 0 * expected)


def test_a_projected_rbm_starts_as_the_projection_of_a_plain_one(tmp_path):
    _, log_psi, variables = grow(tmp_path, "rbm", "alpha = 1", 'alpha = 1, symmetry = "translation"')
    rng = np.random.default_rng(1)
    b, w, a = (0.3 * rng.normal(size=(2, *shape))[0] for shape in ((8,), (8, 8), (8,)))
    x = np.asarray(resolve(read_request(tmp_path / "job.toml")).hamiltonian.hilbert().all_states())[::3]
    images = np.stack([np.roll(x, shift, axis=1) for shift in range(8)])
    expected = np.log((np.exp(images @ a) * np.cosh(images @ w + b).prod(axis=2)).sum(axis=0))
    assert infidelity(expected, log_psi(variables)) < 1e-12


@pytest.mark.parametrize(
    ("kind", "before", "after", "cause"),
    [
        ("rbm", "alpha = 2", "alpha = 1", "alpha = 1.0 cannot start from 2.0"),
        ("rbm", 'dtype = "complex128"', "alpha = 2", "complex128.* there and float64"),
        ("mlp", "features = [5]", "features = [6, 4]", "at least 5"),
        ("pair", "cell = 4", "cell = 2", "so as to free parameters"),
        ("cnn", "depth = 1, residual = false", "depth = 2, residual = false", "only with ansatz.residual"),
    ],
)
def test_what_cannot_hold_the_state_is_refused(tmp_path, kind, before, after, cause):
    with pytest.raises(InputError, match=cause):
        grow(tmp_path, kind, before, after)
