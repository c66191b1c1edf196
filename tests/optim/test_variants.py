import pytest

import vmcsr
from tests import reference as ref
from tests.optim import formulas


@pytest.mark.parametrize(
    ("check", "solver"),
    [
        (formulas.march, "minsr"),
        *((formulas.freezing, solver) for solver in ref.SOLVERS),
        (formulas.clipping, "pinv"),
        (formulas.signal_to_noise, "auto"),
        (formulas.norm_constraint, "pinv"),
    ],
)
def test_against_the_formula(check, solver):
    check(slice(None), solver)


@pytest.mark.parametrize(
    "options",
    [
        {"march": 1.0},
        {"clip": 0},
        {"snr": 2, "solver": "cg"},
        {"step_control": "yes"},
        {"diag_scale": "auto"},
    ],
)
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(vmcsr.InputError, match=next(iter(options))):
        vmcsr.NaturalGradient(ref.network, **options)
