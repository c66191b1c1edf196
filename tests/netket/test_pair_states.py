"""A pair-product state keeps its CPU kernel in all that the plugin does with it."""

import netket as nk
import numpy as np
import pytest

import vmcsr.netket as vnk
from tests.netket.adapters.cases import RING, N, log_psi, random_variables
from tests.netket.systems import assert_close, make_driver, make_state, replay
from vmcsr.models import PairProduct
from vmcsr.models.pair.native import NativePairs
from vmcsr.netket.adapters.physical import InPhysicalBasis

pytestmark = [pytest.mark.usefixtures("kernels_on"), pytest.mark.slow]

SECTOR = nk.hilbert.Spin(0.5, N, total_sz=0)
SAMPLER = nk.sampler.MetropolisExchange(SECTOR, graph=RING, n_chains=8)
PAIRS = PairProduct(counts=(3, 3), jastrow="full")


def rows_given_to(method, monkeypatch):
    """Return a list that collects the number of configurations in each call of this `method` of the kernel."""
    counts, stock = [], getattr(NativePairs, method)

    def counting(kernel, x, *rest):
        counts.append(len(x))
        return stock(kernel, x, *rest)

    monkeypatch.setattr(NativePairs, method, counting)
    return counts


def test_the_tensor_and_the_driver_take_the_kernels_rows(monkeypatch):
    state = make_state(PAIRS, SAMPLER, variables=random_variables(PAIRS))
    expected = nk.optimizer.qgt.QGTJacobianDense(replay(state), mode="holomorphic").to_dense()
    counts = rows_given_to("derivatives", monkeypatch)
    assert_close(vnk.QGT(state, mode="holomorphic").to_dense(), expected, 1e-9)
    assert sum(counts) == state.n_samples
    make_driver(state, nk.operator.Heisenberg(SECTOR, RING)).compute_loss_and_update()
    assert sum(counts) == 2 * state.n_samples


def test_a_state_in_the_physical_basis_keeps_the_kernel_and_is_zero_outside_its_sector(monkeypatch):
    slopes, offset, variables = np.linspace(0.2, 1.9, N), 0.4, random_variables(PAIRS)
    arguments = InPhysicalBasis(PAIRS, SECTOR, slopes, offset).arguments_of_a_state()
    state = make_state(sampler=SAMPLER, variables=variables, **arguments)

    def operator(hilbert):
        x, y = nk.operator.spin.sigmax, nk.operator.spin.sigmay
        return sum(x(hilbert, i, dtype=complex) @ (x(hilbert, j) + 0.5 * y(hilbert, j)) for i, j in RING.edges())

    free = nk.hilbert.Spin(0.5, N)
    x = np.asarray(free.all_states())
    psi = np.exp(log_psi(PAIRS, variables, x) + 1j * (x @ slopes + offset)) * (x.sum(axis=1) == 0)
    places = np.asarray(free.states_to_numbers(state.samples))
    h_psi = operator(free).to_dense() @ psi
    assert abs(h_psi[psi == 0]).max() > 0.1 * abs(psi).max()

    counts = rows_given_to("of_moves", monkeypatch)
    assert_close(state.local_estimators(operator(SECTOR)).data, h_psi[places] / psi[places], 1e-9)
    assert sum(counts) == state.n_samples
    assert_close(np.exp(state.log_value(x)), psi, 1e-9)
