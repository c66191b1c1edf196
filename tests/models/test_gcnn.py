"""The group convolutions, and the sums of exponentials that they and the CNN end in."""

import jax
import netket as nk
import numpy as np
import pytest

from tests.launching import ROOT
from tests.models.examples import configurations, random_variables
from tests.models.test_ansatze import dense, gelu
from tests.models.test_growth import grow, infidelity
from vmcsr.errors import InputError
from vmcsr.jobs.build import set_up
from vmcsr.jobs.request import read_request
from vmcsr.jobs.resolve import resolve
from vmcsr.models import CNN, GCNN
from vmcsr.parallel import SERIAL

TERM = {"exp": np.exp, "sinh": lambda z: np.sinh(z) + 1}
SQUARE = nk.graph.Square(3).space_group()  # 72 elements, which do not commute
RING = np.array([np.roll(np.arange(9), shift) for shift in range(9)])
X = configurations(CNN((9,)), 3, seed=2)


def sum_of_terms(model, params, h):
    z = dense(params["terms"], h)
    real, imaginary = np.split(z, 2, axis=-1) if model.complex_output else (z, 0)
    return TERM[model.head](real + 1j * imaginary).sum(axis=-1)


def psi_of(model, variables, x):
    return np.exp(jax.jit(model.apply)(variables, x))


@pytest.mark.parametrize(("head", "complex_output"), [("exp", True), ("sinh", False)])
def test_the_head_of_the_cnn_follows_its_formula(head, complex_output):
    model = CNN((9,), channels=3, depth=1, complex_output=complex_output, head=head)
    variables = random_variables(model, X, scale=1.0)
    p = variables["params"]
    windows = np.stack([np.roll(X, shift, axis=1) for shift in (1, 0, -1)], axis=-1)
    h = gelu(windows @ p["Conv_0"]["kernel"][:, 0] + p["Conv_0"]["bias"])
    linear = dense(p["Dense_0"], h).sum(axis=1) @ [1, 1j][: 1 + complex_output]
    expected = np.exp(linear) * sum_of_terms(model, p, h).sum(axis=1)
    np.testing.assert_allclose(psi_of(model, variables, X), expected, 1e-11)


def test_a_cnn_with_a_head_does_not_offer_the_ratios_of_one_without():
    with jax.enable_x64(False):  # so that no kernel is compiled
        assert CNN((64,)).ratios(64, (-1, 1)) is not None
        assert CNN((64,), head="exp").ratios(64, (-1, 1)) is None


@pytest.mark.parametrize(
    "model",
    [
        GCNN(SQUARE, SQUARE.character_table()[-1], -1, taps=(0, 3, 13), channels=2),
        GCNN(RING, np.exp(2j * np.pi * np.arange(9) / 9), channels=3, depth=2, head="sinh"),
        GCNN(RING, spin_flip=1, taps=(1, 8), channels=2, head="sinh", complex_output=False),
    ],
    ids=["a representation of four dimensions", "complex characters", "real"],
)
def test_the_gcnn_is_a_sum_over_images_of_a_network_that_knows_no_product_table(model):
    variables, permutations = random_variables(model, X), np.asarray(model.permutations)
    p = variables["params"]

    def features(x, layer):
        if layer == 0:
            return gelu(dense(p["Conv_0"], x))
        inputs = np.concatenate([features(x[..., permutations[t]], layer - 1) for t in model.taps], axis=-1)
        return features(x, layer - 1) + gelu(dense(p[f"Conv_{layer}"], inputs))

    def projected(x):
        return sum_of_terms(model, p, features(x[:, permutations], model.depth - 1)) @ np.conj(model.characters)

    expected = projected(X) + model.spin_flip * projected(-X)
    assert abs(expected).max() > 1e-3
    np.testing.assert_allclose(psi_of(model, variables, X), expected, 1e-10, 1e-11)


def test_a_layer_is_netkets_group_convolution():
    model = GCNN(SQUARE, channels=2, depth=2)
    variables = random_variables(model, X)
    p = variables["params"]
    first = nk.nn.DenseSymm(SQUARE, mode="matrix", features=2)
    second = nk.nn.DenseEquivariant(SQUARE, mode="matrix", features=2)
    weights = p["Conv_0"] | {"kernel": p["Conv_0"]["kernel"].T[:, None]}
    h = gelu(np.asarray(jax.jit(first.apply)({"params": weights}, X[:, None])))
    weights = p["Conv_1"] | {"kernel": p["Conv_1"]["kernel"].reshape(72, 2, 2).T}
    h = h + gelu(np.asarray(jax.jit(second.apply)({"params": weights}, h)))
    np.testing.assert_allclose(psi_of(model, variables, X), sum_of_terms(model, p, h.swapaxes(1, 2)).sum(axis=1), 1e-10)


def built(tmp_path, system, keys=""):
    (path := tmp_path / "job.toml").write_text(f'system = {{ {system} }}\nansatz = {{ kind = "gcnn"{keys} }}')
    return set_up(resolve(read_request(path)).stages[0], SERIAL).model


@pytest.mark.parametrize(
    ("lattice", "keys", "taps"),
    [
        ('"square", size = 6', "", 5 * 8),
        ('"square", size = 6', ', symmetry = "translation", radius = 1.5', 9),
        ('"square", size = 6', ", radius = 0", 8),
        ('"honeycomb", size = 4', "", 10 * 6),
    ],
)
def test_the_radius_chooses_the_neighbours_of_a_site_with_their_point_symmetries(tmp_path, lattice, keys, taps):
    assert len(built(tmp_path, f'model = "heisenberg", lattice = {lattice}', keys).taps) == taps


def test_with_more_symmetries_a_gcnn_starts_as_the_projection_of_the_earlier_one(tmp_path):
    keys = "channels = 2, depth = 2, spin_flip = 0"
    _, log_psi, variables = grow(tmp_path, "gcnn", f'{keys}, symmetry = "translation"', keys)
    system = 'model = "heisenberg", lattice = "chain", size = 8'
    earlier = built(tmp_path, system, f', {keys}, symmetry = "translation"')
    x = np.asarray(nk.hilbert.Spin(1 / 2, 8, total_sz=0).all_states())[::3]
    saved = random_variables(earlier, x)  # as `grow` draws them first
    alone, mirrored = np.split(psi_of(earlier, saved, np.vstack([x, x[:, ::-1]])), 2)
    expected = np.log(alone + mirrored)
    assert infidelity(expected, log_psi(variables)) < 1e-6 * infidelity(expected, np.log(alone))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "before", "after", "cause"),
    [
        ("gcnn", 'symmetry = "full"', 'symmetry = "translation"', "needs all the symmetries"),
        ("gcnn", "radius = 2", "radius = 1", "may only grow"),
        ("cnn", 'head = "exp"', 'head = "linear"', "cannot change"),
    ],
)
def test_what_cannot_hold_the_state_is_refused(tmp_path, kind, before, after, cause):
    with pytest.raises(InputError, match=cause):
        grow(tmp_path, kind, before, after)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GCNN(RING[:4]).init(jax.random.key(0), X), "must form a group"),
        (lambda: GCNN(np.vstack([RING, RING])).init(jax.random.key(0), X), "each element once"),
        (lambda: GCNN(RING).init(jax.random.key(0), X[:, :8]), "have 8 sites"),
        (lambda: GCNN(RING, taps=(9,)), "from 0 to 8"),
        (lambda: GCNN(RING, head="linear"), "head is"),
        (lambda: GCNN(RING, param_dtype=complex), "real parameters"),
        (lambda: GCNN(RING, spin_flip=1).ratios(9, (0, 1, 2)), "spin_flip=0"),
        (lambda: CNN((9,), head="cosh"), "head is"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.slow
def test_a_job_of_fermions_is_refused(tmp_path):
    system = f"python = '{ROOT}/benchmarks/problems/own.py:spinless_ring'"
    with pytest.raises(InputError, match="no signs of fermions"):
        built(tmp_path, f"{system}, permutations = [{np.roll(np.arange(10), 5).tolist()}]")
