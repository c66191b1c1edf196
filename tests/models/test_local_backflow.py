import jax
import numpy as np
import pytest

from tests.jobs.conftest import job_from, plan_from, request_from, run  # noqa: F401
from vmcsr.errors import InputError

pytestmark = pytest.mark.slow

ANSATZ = 'ansatz = { kind = "local_backflow", features = [3], shells = 2 }\n'


def built(job):
    model = job.ansatz.module(job.hamiltonian, job.sector)
    x = np.asarray(job.hamiltonian.hilbert().all_states())[::7][:20]
    shapes, rng = jax.eval_shape(model.init, jax.random.key(0), x), np.random.default_rng(0)
    return model, jax.tree.map(lambda leaf: 0.3 * rng.normal(size=leaf.shape), shapes), x


def test_it_is_its_formula_on_an_open_chain(job_from):  # noqa: F811
    system = (
        'system = { model = "hubbard", lattice = "chain", size = 5, periodic = false, U = 4, n_up = 2, n_down = 3 }'
    )
    model, variables, x = built(job_from(ANSATZ + system))
    p, phi = variables["params"], np.asarray(model.orbitals)
    hopping = -np.eye(5, k=1) - np.eye(5, k=-1)
    np.testing.assert_allclose(hopping @ phi, phi * np.linalg.eigvalsh(hopping)[:3], atol=1e-12)

    def psi(n):
        apart, value = abs(np.subtract.outer(range(5), range(5))), 1.0
        for own, other in (n, n[::-1]):
            rows = []
            for i in np.flatnonzero(own):
                near = [j if 0 <= j < 5 else None for j in i + np.array([0, -2, -1, 1, 2])]
                seen = [0 if j is None else 2 * block[j] - 1 for block in (own, other) for j in near]
                h = np.asarray(jax.nn.gelu(seen @ p["Dense_0"]["kernel"] + p["Dense_0"]["bias"]))
                eta = h @ p["Dense_1"]["kernel"] + p["Dense_1"]["bias"]
                rows.append(phi[i] + sum(e * phi[j] for e, j in zip(eta, near, strict=True) if j is not None))
            value *= np.linalg.det(np.array(rows)[:, : len(rows)])
        charge, spin = n[0] + n[1], n[0] - n[1]
        return value * np.exp((charge @ p["jastrow"][0][apart] @ charge + spin @ p["jastrow"][1][apart] @ spin) / 4)

    expected = [psi(n) for n in x.astype(int).reshape(-1, 2, 5)]
    np.testing.assert_allclose(np.exp(jax.jit(model.apply)(variables, x)), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "system",
    [
        'lattice = "triangular", size = [3, 4], particles = 4, twist = [0.3, 0.1]',
        'lattice = "honeycomb", size = [3, 2], particles = 2, twist = [0.5, 0]',
    ],
    ids=["twisted", "antiperiodic"],
)
def test_a_closed_shell_keeps_its_size_under_translations(job_from, system):  # noqa: F811
    job = job_from(f'{ANSATZ}system = {{ model = "tv", V = 1, {system} }}')
    model, variables, x = built(job)
    assert not model.learns_orbitals
    images = x[:, job.hamiltonian.lattice.translations()]
    sizes = np.exp(jax.jit(model.apply)(variables, images).real)
    assert sizes.std(axis=1).max() < 1e-9 * sizes.std()


def test_it_needs_a_lattice(job_from):  # noqa: F811
    with pytest.raises(InputError, match=r'system\.lattice: set it to "backflow"'):
        job_from(ANSATZ + 'system = { model = "tv", bonds = "b.txt", particles = 1 }', files={"b.txt": "0 1\n1 2\n"})


def test_an_open_shell_learns_its_orbitals_and_grows_in_stages(run):  # noqa: F811
    text = """
        system = { model = "hubbard", lattice = "chain", size = 6, U = 4, n_up = 2, n_down = 1, twist = 0 }
        ansatz = { kind = "local_backflow", features = [8] }
        sampling.samples = 512
        optimizer.steps = 60
        stage = [{ ansatz.features = [12, 12], optimizer.steps = 60 }]
    """
    end = run(text=text)
    assert "params/orbitals_1" in np.load(end.folder / "parameters.npz")
    assert abs(end.result["relative_error"]) < 2e-3
