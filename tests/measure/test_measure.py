"""Observables, the Lanczos step, sectors and the Hubbard model, against dense linear algebra."""

import functools
import shutil

import numpy as np
import pytest

import vmcsr
from tests.jobs.running import SMALL_JOB, read_log
from tests.physics.test_system import X, Y, Z, basis, heisenberg, product
from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.jobs.judgement import diagonalise

N = 8
RING = [(i, (i + 1) % N, 1.0) for i in range(N)]
OPERATORS = """
from netket.operator.spin import sigmam, sigmap

def build(hilbert):
    return {"hop": sigmap(hilbert, 0) @ sigmam(hilbert, 1)}
"""


def whole_vector(state):
    """ψ on all 2^N configurations, in the order of Kronecker products."""
    spins, psi = basis(state.hilbert), np.zeros(2**N, complex)
    psi[(1 - spins) // 2 @ 2 ** np.arange(N)[::-1]] = np.exp(state.log_value(spins))
    return psi / np.linalg.norm(psi)


def assert_within_errors(entry, exact, mean="mean", error="error"):
    assert np.all(abs(np.array(entry[mean]) - exact) <= 4.5 * np.array(entry[error]) + 1e-10)
    assert np.max(entry[error]) < 0.05


@pytest.mark.slow
def test_observables_and_the_lanczos_step_of_a_rough_state(run):
    outcome = run(
        "optimizer.steps=4",
        "measure.samples=32768",
        "measure.lanczos=4096",
        'measure.observables="Magnetization, correlations, structure factor"',
        'measure.python="own.py:build"',
        files={"own.py": OPERATORS},
    )
    result, psi = outcome.result, whole_vector(vmcsr.load(outcome.folder))

    def mean(matrix, psi=psi):
        return np.vdot(psi, matrix @ psi).real

    def pair(pauli, j, origins=range(N)):
        return sum(product(N, {i: pauli}) @ product(N, {(i + j) % N: pauli}) for i in origins) / len(origins)

    assert_within_errors(result["correlations"]["zz"], [mean(pair(Z, j)) for j in range(N)])
    assert_within_errors(result["correlations"]["dot"], [sum(mean(pair(s, j)) for s in (X, Y, Z)) for j in range(N)])
    assert_within_errors(result["operators"]["hop"], mean(pair(X, 1, [0]) + pair(Y, 1, [0])) / 4)
    waves = [sum(np.exp(2j * np.pi * k * j / N) * product(N, {j: Z}) for j in range(N)) for k in range(N)]
    factor = np.array([mean(wave.conj().T @ wave) for wave in waves]) / N
    assert_within_errors(result["structure_factor"]["zz"], factor)
    assert_within_errors(result["magnetisation"]["staggered_z_squared"], factor[N // 2] / N)

    H = heisenberg(N, RING)
    krylov = np.linalg.qr(np.stack([psi, H @ psi], axis=1))[0]
    energies, vectors = np.linalg.eigh(krylov.conj().T @ H @ krylov)
    before, after = (
        np.linalg.norm(H @ v) ** 2 - e**2 for v, e in ((psi, mean(H)), (krylov @ vectors[:, 0], energies[0]))
    )
    assert energies[0] < mean(H) - 0.3
    assert_within_errors(result["lanczos"], energies[0], "energy", "energy_error")
    stepped = krylov @ vectors[:, 0]
    assert_within_errors(result["lanczos"]["correlations"]["zz"], [mean(pair(Z, j), stepped) for j in range(N)])
    line = energies[0] - after * (mean(H) - energies[0]) / (before - after)
    assert abs(result["zero_variance"]["energy"] - line) < 4.5 * result["zero_variance"]["energy_error"]
    assert result["zero_variance"]["variational"] is False


def test_the_transverse_magnetisation_has_the_sign_of_the_field(run):
    text = SMALL_JOB.replace('"heisenberg"', '"ising"\nh = -4')
    result = run('measure.observables=["magnetisation"]', text=text).result
    assert -1 < result["magnetisation"]["x"]["mean"] < -0.97


@pytest.mark.parametrize("sign_rule", ["true", "false"])
@pytest.mark.parametrize(("k", "parity"), [(0, 1), (4, -1), (1, -1), (3, 1)])
def test_a_sector_is_named_in_the_physical_basis(job_from, k, parity, sign_rule):
    sector = ["ansatz.symmetry=translation", f"ansatz.wave_vector={k}", f"ansatz.spin_flip={parity}"]
    job = job_from(SMALL_JOB, *sector, f"system.sign_rule={sign_rule}", "measure.exact=true")
    numbers = np.arange(2**N)
    shift = np.eye(2**N)[(numbers >> 1) | (numbers & 1) << (N - 1)]
    projector = sum(np.exp(2j * np.pi * k * r / N) * np.linalg.matrix_power(shift, r) for r in range(N)) / N
    projector = projector @ (np.eye(2**N) + parity * np.eye(2**N)[::-1]) / 2 * (np.bitwise_count(numbers) == N // 2)
    exact = np.linalg.eigvalsh(projector @ heisenberg(N, RING).toarray() @ projector)[0]
    assert diagonalise(job).lowest(job.sector).energy == pytest.approx(exact)


@pytest.mark.slow
def test_the_hubbard_model_equals_jordan_wigner(job_from):
    text = 'system = { model = "hubbard", bonds = "b.csv", t = 0.5, U = 3, n_up = 2, n_down = 1 }'
    job = job_from(text, files={"b.csv": "0 1 1\n1 2 1\n0 2 -2\n2 3 1\n"})
    c = [functools.reduce(np.kron, [Z] * m + [np.array([[0, 1], [0, 0]])] + [np.eye(2)] * (7 - m)) for m in range(8)]
    n = [op.T @ op for op in c]
    hops = sum(
        -0.5 * t * c[i + s].T @ c[j + s] for i, j, t in ((0, 1, 1), (1, 2, 1), (0, 2, -2), (2, 3, 1)) for s in (0, 4)
    )
    H = hops + hops.T + 3 * sum(n[i] @ n[i + 4] for i in range(4))
    kept = (sum(n[:4]).diagonal() == 2) & (sum(n[4:]).diagonal() == 1)
    np.testing.assert_allclose(
        np.linalg.eigvalsh(job.hamiltonian.operator().to_dense()),
        np.linalg.eigvalsh(H[kept][:, kept]),
        atol=1e-12,
    )
    assert job.tables()["ansatz"]["kind"] == "pair"


def test_init_starts_from_another_run_and_is_not_needed_to_go_on(run, tmp_path):
    first = run(out="first")
    second = run("ansatz.init=first", "optimizer.steps=2", "sampling.seed=1", "sampling.discard=20", out="second")
    assert read_log(second.folder)[0]["energy"] == pytest.approx(first.result["energy"], rel=0.01)
    with pytest.raises(InputError, match=r"ansatz\.init: .*may only grow"):
        run("ansatz.init=first", "ansatz.alpha=1", out="third")
    first.folder.rename(tmp_path / "moved")
    assert run("ansatz.init=first", "optimizer.steps=3", "sampling.seed=1", out="second").step == 3


def test_init_needs_no_checkpoints(run):
    first = run("optimizer.steps=2", out="first").folder
    kernel = np.load(first / "parameters.npz")["params/Dense/kernel"]
    shutil.rmtree(first / "checkpoints")
    second = run("ansatz.init=first", "optimizer.steps=0", "sampling.seed=1", out="second").folder
    np.testing.assert_array_equal(np.load(second / "parameters.npz")["params/Dense/kernel"], kernel)
    (first / "parameters.npz").write_bytes((first / "parameters.npz").read_bytes()[:100])
    with pytest.raises(InputError, match=r"parameters\.npz is damaged"):
        run("ansatz.init=first", out="third")


def test_init_from_another_lattice_says_so(run, recwarn):
    text = SMALL_JOB.replace('"heisenberg"', '"ising"\nh = 1').replace("steps = 60", "steps = 0")
    run(text=text, out="chain")
    run("ansatz.init=chain", "system.h=2", "system.J=0.5", text=text, out="stronger")
    assert not [warning for warning in recwarn if "ansatz.init" in str(warning.message)]
    with pytest.warns(VmcsrWarning, match="has another lattice"):
        run("ansatz.init=chain", "system.lattice=square", "system.size=[2,4]", text=text, out="square")
