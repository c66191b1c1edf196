import functools

import jax
import netket as nk
import numpy as np
import pytest

import vmcsr.netket as vnk
from tests.netket.systems import (
    COMPLEX_RBM,
    ISING,
    REAL_RBM,
    SGD,
    SPINS,
    assert_close,
    flat,
    make_state,
    replay,
)
from vmcsr.errors import InputError, NonFiniteError

Dense, cholesky = nk.optimizer.qgt.QGTJacobianDense, nk.optimizer.solver.cholesky
TIGHT_CG = functools.partial(jax.scipy.sparse.linalg.cg, tol=1e-12)
GMRES = functools.partial(jax.scipy.sparse.linalg.gmres, tol=1e-12, restart=100)


@pytest.mark.parametrize(
    ("model", "mode"), [(REAL_RBM, "real"), (COMPLEX_RBM, "holomorphic"), (COMPLEX_RBM, "complex")]
)
def test_operator_equals_netkets(model, mode):
    state = make_state(model)
    ours = vnk.QGT(state, mode=mode, diag_shift=0.004) + 0.006
    theirs = Dense(replay(state), mode=mode, diag_shift=0.01)
    vector = state.parameters
    assert_close(ours.to_dense(), theirs.to_dense())
    assert_close(ours @ vector, theirs @ vector)
    assert_close(ours @ flat(vector), flat(theirs @ vector))
    expected, _ = theirs.solve(cholesky, vector)
    for solver in (cholesky, TIGHT_CG, *([GMRES] if mode == "complex" else [])):
        assert_close(ours.solve(solver, vector, x0=vector)[0], expected, 1e-7)


@pytest.mark.parametrize(
    "preconditioner",
    [
        lambda **shifts: vnk.SR(tol=1e-11, solver_restart=True, **shifts),
        lambda **shifts: vnk.SR(Dense(mode="real"), cholesky, **shifts),
        lambda **shifts: nk.optimizer.SR(vnk.QGT, TIGHT_CG, **shifts),
    ],
    ids=["ours", "with NetKet's arguments", "NetKet's with our tensor"],
)
def test_vmc_takes_netkets_step(preconditioner):
    state = make_state()
    reference, start = replay(state), flat(state.parameters)
    state.sample_locally = lambda samples=state.samples: setattr(state, "_samples", samples)
    netket = nk.optimizer.SR(Dense, cholesky, diag_shift=0.01, diag_scale=0.02)
    for each, sr in (
        (state, preconditioner(diag_shift=lambda _: 0.01, diag_scale=0.02)),
        (reference, netket),
    ):
        nk.driver.VMC(ISING, SGD, variational_state=each, preconditioner=sr).run(2, show_progress=False)
    assert_close(flat(state.parameters) - start, flat(reference.parameters) - start, 1e-7)


@pytest.mark.parametrize("holomorphic", [True, False])
def test_tdvp_equals_netkets(holomorphic):
    ends = []
    for qgt in (vnk.QGT, Dense):
        state = nk.vqs.FullSumState(SPINS, COMPLEX_RBM, seed=0)
        tensor = qgt(diag_shift=1e-3, holomorphic=holomorphic)
        euler = nk.experimental.dynamics.Euler(dt=0.01)
        driver = nk.experimental.TDVP(ISING, state, euler, qgt=tensor, error_norm="qgt")
        ends.append(driver.ode())
    assert_close(*ends, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("is_sampled", [True, False])
def test_a_state_without_a_phase_is_refused_in_real_time_and_evolves_in_imaginary_time(is_sampled):
    def evolved(model, time):
        state = make_state(model) if is_sampled else nk.vqs.FullSumState(SPINS, model, seed=0)
        start, euler = flat(state.parameters), nk.experimental.dynamics.Euler(dt=0.01)
        driver = nk.experimental.TDVP(ISING, state, euler, qgt=vnk.QGT(diag_shift=1e-3), propagation_type=time)
        driver.run(0.01, show_progress=False)
        return abs(flat(state.parameters) - start).max()

    with pytest.raises(InputError, match=r"cannot evolve in real time.*complex128"):
        evolved(REAL_RBM, "real")
    assert evolved(REAL_RBM, "imag") > 1e-4
    if is_sampled:
        assert evolved(nk.models.RBMModPhase(alpha=1), "real") > 1e-4  # Its parameters are real too.


def test_a_gradient_that_is_not_finite_is_refused():
    state = make_state()
    with pytest.raises(NonFiniteError, match="gradient"):
        vnk.SR()(state, jax.tree.map(lambda leaf: leaf * np.nan, state.parameters), 0)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"qgt": Dense, "method": "factored"}, "method"),
        ({"solver": cholesky, "tol": 1e-3}, "tol"),
        ({"rescale_shift": True}, "rescale_shift"),
        ({"qgt": vnk.QGT(diag_shift=0.1)}, "diag_shift"),
        ({"qgt": print}, "counterpart"),
    ],
)
def test_no_option_of_sr_is_dropped(arguments, named):
    with pytest.raises(InputError, match=named):
        vnk.SR(**arguments)


@pytest.mark.parametrize(("model", "mode"), [(REAL_RBM, "real"), (COMPLEX_RBM, "complex")])
def test_no_part_of_a_flat_vector_is_dropped(model, mode):
    tensor = vnk.QGT(make_state(model), mode=mode, diag_shift=0.01)
    dense = np.asarray(tensor.to_dense())
    vector = np.cos(np.arange(len(dense)))
    assert_close(tensor @ (vector + 0j), dense @ vector)
    for use in (tensor.__matmul__, jax.jit(lambda v: tensor @ v), functools.partial(tensor.solve, cholesky)):
        with pytest.raises(InputError, match="real and imaginary"):
            use(1j * vector)
    with pytest.raises(InputError, match=f"length .*{len(dense)}, not"):
        tensor @ np.append(vector, 1.0)


def test_a_flat_vector_may_be_complex_only_where_the_parameters_are():
    state = make_state()
    state.parameters = {**state.parameters, "visible_bias": state.parameters["visible_bias"] + 0.1j}
    tensor, vector = vnk.QGT(state, diag_shift=0.01), flat(state.parameters)
    assert_close(tensor @ vector, tensor @ state.parameters)
    with pytest.raises(InputError, match="real and imaginary"):
        tensor @ (1j * vector)
    assert np.isnan(jax.jit(lambda v: tensor @ v)(1j * vector)).any()
