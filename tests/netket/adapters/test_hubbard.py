"""The terms that are read off NetKet's `FermiHubbardJax`, against its own dense matrix."""

import netket as nk
import numpy as np
import pytest

from vmcsr.netket.adapters.operators import from_get_conn, tabulated


@pytest.mark.parametrize("counts", [(2, 3), pytest.param((4, 1), marks=pytest.mark.slow)])
def test_the_table_of_netket_s_hubbard_operator_has_its_matrix(counts):
    graph, hilbert = nk.graph.Chain(5), nk.hilbert.SpinOrbitalFermions(5, s=1 / 2, n_fermions_per_spin=counts)
    operator = nk.operator.FermiHubbardJax(hilbert, graph, t=[1.0, 0.3, -0.7, 2.0, 1.1], U=[4.0, 0.0, -1.0, 2.5, 8.0])
    table, x = tabulated(operator), np.asarray(hilbert.all_states())
    assert from_get_conn(operator).fixed_shape and not table.fixed_shape
    moves = table.connect(x)
    matrix = np.diag(moves.diagonal)
    np.add.at(matrix, (moves.rows, np.asarray(hilbert.states_to_numbers(moves.targets(x)))), moves.elements)
    np.testing.assert_allclose(matrix, operator.to_dense(), atol=1e-12)
