import jax.numpy as jnp
import numpy as np
import pytest

import vmcsr
from tests import reference as ref

SAMPLES = ref.spins(40)


@pytest.mark.parametrize(
    ("name", "mode", "fitting"),
    [
        ("not_holomorphic", "holomorphic", "complex"),
        ("mixed", "holomorphic", "complex"),
        ("real", "holomorphic", "real"),
        ("complex_of_real_leaves", "real", "complex"),
        ("holomorphic", "real", "holomorphic"),
    ],
)
def test_a_wrong_mode_is_refused_with_the_one_that_fits(name, mode, fitting):
    case = ref.case(name)
    with pytest.raises(vmcsr.InputError, match=f"Use mode='{fitting}'"):
        vmcsr.geometric_tensor(case.apply_fun, case.params, SAMPLES, mode=mode)


def test_a_special_initial_point_does_not_fool_auto():
    def quadratic(variables, x):
        z = x @ variables["params"]
        return z + z.conj() ** 2

    assert vmcsr.geometric_tensor(quadratic, jnp.zeros(ref.SITES, complex), SAMPLES).mode == "complex"


def test_a_global_phase_is_real_only_when_centred():
    def phased(variables, x):
        return x @ variables["params"]["w"] + 1j * variables["params"]["phase"]

    params = {"w": jnp.ones(ref.SITES), "phase": jnp.asarray(0.3)}
    assert vmcsr.geometric_tensor(phased, params, SAMPLES).mode == "real"
    assert vmcsr.geometric_tensor(phased, params, SAMPLES, center=False).mode == "complex"


def test_complex_is_allowed_for_a_real_model():
    case = ref.case("real")
    exact, _ = ref.tensor_and_force(ref.jacobian(case.apply_fun, case.params, SAMPLES, "real"), "real")
    S = vmcsr.geometric_tensor(case.apply_fun, case.params, SAMPLES, mode="complex")
    assert ref.error(S.to_dense(), exact) < 1e-10


def test_samples_of_weight_zero_are_ignored_even_where_psi_is_zero():
    def with_nodes(variables, x):
        return jnp.log((x[:, 0] + 1) * jnp.cosh(x @ variables["params"]))

    params, kept = 0.1 * jnp.arange(1.0, ref.SITES + 1), SAMPLES[:, 0] > 0
    energies = np.where(kept, ref.energies_for(40), np.nan)
    rows = ref.jacobian(with_nodes, params, SAMPLES[kept], "real")
    exact, force = ref.tensor_and_force(rows, "real", energies[kept])
    S = vmcsr.geometric_tensor(with_nodes, params, SAMPLES, weights=kept, method="matrix_free")
    assert ref.error(S @ params, exact @ params) < 1e-10
    assert ref.error(S.force(energies), force) < 1e-10


def test_a_run_notices_when_its_mode_no_longer_fits():
    def far_out(variables, x):
        z = x @ variables["params"]
        return jnp.where(abs(variables["params"][0]) > 5, z.conj() ** 2, z)

    sr, near = vmcsr.NaturalGradient(far_out, solver="pinv"), jnp.full(ref.SITES, 0.1 + 0.2j)
    state, modes = sr.init(near), []
    for params in (near, near, 100 * near, near):
        _, state, info = sr.update(state, params, SAMPLES, ref.energies_for(40))
        modes.append(info.mode)
    assert modes == ["holomorphic", "holomorphic", "complex", "complex"]
