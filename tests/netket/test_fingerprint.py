import tracemalloc

import netket as nk
import numpy as np
import pytest

from tests.netket.systems import GRAPH, SPINS, make_driver, make_state
from vmcsr.errors import InputError
from vmcsr.models import SymmetricRBM
from vmcsr.netket.adapters.operators import fingerprint_of
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.vmc import fingerprint

BOSONS = nk.hilbert.Fock(3, 6)
FERMIONS = nk.hilbert.SpinOrbitalFermions(6, s=1 / 2, n_fermions_per_spin=(2, 3))
spin = nk.operator.spin


def from_listed_connections(operator, probes):
    """The fingerprint's definition, which checkpoints on disk rely on."""
    connected, elements = map(np.asarray, operator.get_conn_padded(probes))
    return (elements * np.exp(1j * (connected @ np.sqrt(2.0 + np.arange(probes.shape[1]))))).sum(axis=1)


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(
            lambda: nk.operator.IsingNumba(nk.hilbert.Spin(0.5, 400), nk.graph.Chain(400), h=0.7),
            marks=pytest.mark.slow,
        ),
        lambda: 2 + spin.sigmay(SPINS, 0) @ spin.sigmax(SPINS, 3) + spin.sigmaz(SPINS, 1) + spin.sigmap(SPINS, 5),
        lambda: 1e-12 * nk.operator.Heisenberg(SPINS, GRAPH),
        pytest.param(
            lambda: nk.operator.PauliStringsNumba(SPINS, ["ZZIIII", "IIIIZI"], [1.0, 0.3]), marks=pytest.mark.slow
        ),
        pytest.param(lambda: nk.operator.BoseHubbardNumba(BOSONS, GRAPH, U=4.0), marks=pytest.mark.slow),
        pytest.param(lambda: nk.operator.FermiHubbardJax(FERMIONS, GRAPH, t=1.0, U=4.0), marks=pytest.mark.slow),
    ],
    ids=["400 sites", "local", "tiny", "diagonal", "bosons", "fermions"],
)
def test_a_hamiltonians_fingerprint_keeps_its_definition(build):
    operator = build()
    probes = space_of(operator.hilbert).probes()
    ours, defined = fingerprint_of(operator, probes), from_listed_connections(operator, probes)
    assert ours.matches(defined)


def test_a_hamiltonians_fingerprint_is_linear_in_the_sites_and_sees_one_bond():
    n = 2000
    space, bonds = nk.hilbert.Spin(0.5, n), np.stack([np.arange(n - 1), np.arange(1, n)], axis=1)
    one, other = (nk.operator.IsingNumba(space, each, h=1.0) for each in (bonds, bonds[1:]))
    probes = space_of(space).probes()
    first = fingerprint_of(one, probes)
    tracemalloc.start()
    second = fingerprint_of(other, probes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * probes.size  # Whole configurations would take 2000 bytes or more for each.
    assert not first.matches(second.values)


@pytest.mark.slow
def test_nodes_do_not_matter_to_a_checkpoint_but_the_sector_does(tmp_path):
    shifts = np.array([np.roll(np.arange(6), -step) for step in range(6)])

    def driver(wave_vector, order=range(6)):
        characters = np.exp(2j * np.pi * wave_vector * np.arange(6) / 6)
        model = SymmetricRBM(shifts[list(order)], characters[list(order)], init_scale=0.3)
        return make_driver(make_state(model))

    # Adding the terms in another order rounds differently, as another processor does.
    saved, reordered = driver(1), driver(1, [3, 1, 4, 0, 5, 2])
    probes = space_of(SPINS).probes()
    one, other = (
        fingerprint.of_amplitudes(each.problem.wave_function, each.state.variables, probes)
        for each in (saved, reordered)
    )
    assert not fingerprint.agree(one, other, 1e-3)
    saved.run(0, checkpoint=tmp_path, show_progress=False)
    assert reordered.restore(tmp_path)
    for wave_vector in (0, 2, -1):
        with pytest.raises(InputError, match="other amplitudes"):
            driver(wave_vector).restore(tmp_path)


def test_a_small_amplitude_is_no_node():
    log_size = np.array([40.0, 30.0, 3.0, -np.inf])
    one = np.stack([log_size, np.ones(4), np.zeros(4)])
    for probe, change, same in [(1, 0.01, False), (2, 30, False), (2, 2, True), (3, np.nan, False)]:
        other = one.copy()
        other[0, probe] += change
        assert fingerprint.amplitudes_agree(one, other, 1e-6) == same
    assert fingerprint.amplitudes_agree(one, np.where(np.isinf(one), 4.0, one), 1e-6)
