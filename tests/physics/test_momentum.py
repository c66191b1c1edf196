"""A wave vector has the sign of NetKet's and of n(q), wherever it is chosen or named."""

import netket as nk
import numpy as np
import pytest

from tests.physics.test_models import job_of, term  # noqa: F401
from vmcsr.measure.exact import Diagonalised

ONE_BOSON = "model = bose_hubbard; particles = 1; "


def wave_of_one_particle(job):
    """ψ(r) in the job's sector, from a random one. There is no sign rule, so the ansatz's basis is the physical one."""
    permutations, characters, _ = job.sector.projection().arguments()
    phi = np.random.default_rng(0).normal(size=(job.hamiltonian.n_sites, 2)) @ [1, 1j]
    return sum(
        np.conj(each) * np.eye(len(phi))[:, image] @ phi for image, each in zip(permutations, characters, strict=True)
    )


@pytest.mark.parametrize(
    ("shape", "k", "more"),
    [
        ("lattice = chain; size = 5", [1], ["ansatz.symmetry=translation"]),
        ("lattice = square; cluster = [[3, 1], [-1, 3]]", [1, 0], ["ansatz.symmetry=translation"]),
        ("lattice = triangular; size = [4, 3]", [1, 1], ["ansatz.symmetry=full"]),
        ("lattice = square; size = [3, 3]", [1, 0], ["ansatz.symmetry=full", "ansatz.irrep=A"]),
    ],
)
def test_one_particle_is_the_wave_exp_iqr(job_of, shape, k, more):  # noqa: F811
    job = job_of(ONE_BOSON + shape, f"ansatz.wave_vector={k}", *more)
    lattice, psi = job.hamiltonian.lattice, wave_of_one_particle(job)
    positions = lattice.positions() @ lattice.basis
    np.testing.assert_allclose(psi / psi[0], np.exp(1j * positions @ lattice.momenta(k)), atol=1e-12)
    np.testing.assert_allclose(lattice.wave(job.sector.wave_vector, np.eye(len(k))), lattice.wave(k, np.eye(len(k))))


@pytest.mark.slow
def test_the_characters_are_those_of_netket(job_of):  # noqa: F811
    graph, hilbert = nk.graph.Chain(5), nk.hilbert.Fock(1, 5, n_particles=1)
    representation = nk.symmetry.canonical_representation(hilbert, graph.translation_group())
    projector = representation.projector(k=2 * np.pi / 5).to_dense()
    theirs = np.asarray(hilbert.all_states()).T @ projector[:, 0]
    ours = wave_of_one_particle(
        job_of(ONE_BOSON + "lattice = chain; size = 5", "ansatz.symmetry=translation", "ansatz.wave_vector=1")
    )
    np.testing.assert_allclose(ours / ours[0], theirs / theirs[0], atol=1e-12)


@pytest.mark.parametrize("model", ["tv", "bose_hubbard"])
def test_a_dispersion_is_not_mirrored(job_of, model):  # noqa: F811
    """H = −Σ (exp(2πi 0.05) c†_j c_j+1 + h.c.) has ε(q) = −2 cos(q + 2π 0.05)."""
    letter = "c" if model == "tv" else "b"
    keys = f"model = {model}; lattice = chain; size = 5; t = 0; particles = 1"
    keys += term(f"{letter}+ {letter}", 1, -1, "phase = 0.05; add_conjugate = true")
    diagonalised = Diagonalised(job_of(keys).hamiltonian.operator())
    for k in (1, 2, -1):
        sector = job_of(keys, "ansatz.symmetry=translation", f"ansatz.wave_vector={k}").sector
        assert diagonalised.lowest(sector).energy == pytest.approx(-2 * np.cos(2 * np.pi * (k / 5 + 0.05)))


def test_a_default_sector_is_named_by_its_true_momentum(job_of):  # noqa: F811
    keys = "model = tv; lattice = chain; size = 5; t = 0; particles = 1"
    keys += term("c+ c", 1, -1, "phase = -0.2; add_conjugate = true")  # The band is lowest at q = 2π / 5.
    assert job_of(keys, "ansatz.symmetry=translation").sector.wave_vector == [1]


@pytest.mark.slow
@pytest.mark.parametrize("twist", [0, 0.2])
def test_a_run_has_its_momentum_distribution_at_its_wave_vector(run, twist):
    text = f"""
    system = {{ model = "bose_hubbard", lattice = "chain", size = 5, particles = 1, twist = {twist} }}
    ansatz = {{ kind = "rbm", alpha = 1, symmetry = "translation", wave_vector = 1 }}
    sampling.samples = 64
    optimizer.steps = 0
    measure = {{ samples = 256, observables = "momentum_distribution" }}
    """
    result = run(text=text).result
    assert result["momentum_distribution"]["peak_k"] == result["sector"]["wave_vector"] == [1]
    assert result["energy"] == pytest.approx(-2 * np.cos(2 * np.pi * (1 - twist) / 5))


def test_an_exact_level_in_the_middle_of_the_band_gets_no_warning(run):
    """With the phase 0.05, ε(q) = −2 cos(q + 2π 0.05) is 0 at q = 2π / 5, as is the energy at infinite temperature."""
    text = """
    ansatz = { kind = "rbm", alpha = 1, symmetry = "translation", wave_vector = 1 }
    sampling.samples = 64
    optimizer.steps = 0
    measure.samples = 256
    [system]
    model = "bose_hubbard"
    lattice = "chain"
    size = 5
    t = 0
    particles = 1
    term = [{ operators = "b+ b", on = 1, coupling = -1, phase = 0.05, add_conjugate = true }]
    """
    result = run(text=text).result
    assert result["energy"] == pytest.approx(0, abs=1e-12)
    assert result["warnings"] == []
