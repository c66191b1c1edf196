"""What `auto` takes at sizes that are never allocated here."""

import jax
import netket as nk
import pytest

from tests import reference as ref
from vmcsr.backend.device import Device
from vmcsr.qgt.structure.plan import trace_model
from vmcsr.solve.choice import Choice, Experience, choose_solver
from vmcsr.solve.cost import Problem


def problem(sites, counts, factored=True):
    model, samples = nk.models.RBM(alpha=1), ref.spins(1, sites)
    params = jax.eval_shape(model.init, jax.random.key(0), samples)["params"]
    return Problem(
        trace_model(model.apply, params, {}, samples[0]).plan("real", factored=factored),
        counts,
        True,
        False,
        device=Device("cpu", kernels=True),
    )


@pytest.mark.parametrize(
    ("sites", "counts", "solver"),
    [(100, (512,), "minsr"), (10, (40960,), "cholesky"), (400, (1024,) * 256, "cg")],
)
def test_the_smaller_matrix_is_factorised_and_none_past_the_budget(sites, counts, solver):
    hard = Experience(iterations=1e5)
    assert choose_solver(problem(sites, counts), 1e-3, hard, 4e9).solver == solver
    assert choose_solver(problem(sites, counts), 1e-3, hard, 1e4) == Choice("cg")


def test_cg_is_taken_while_it_needs_few_iterations():
    sizes = problem(100, (4096,))
    easy, hard = (choose_solver(sizes, 1e-3, Experience(iterations=k), 4e9) for k in (20, 5000))
    assert (easy.solver, easy.reserve, hard.solver) == ("cg", "minsr", "minsr")


def test_a_series_of_solves_with_many_samples_gets_a_sketch_until_that_fails():
    many, few = problem(25, (40960,), factored=False), problem(25, (512,), factored=False)
    seen = Experience(iterations=250)
    assert choose_solver(many, 1e-3, seen, 4e9, may_sketch=True).sketch
    assert not choose_solver(many, 1e-3, seen, 4e9).sketch
    assert not choose_solver(many, 1e-3, seen._replace(rest_sketch=1), 4e9, may_sketch=True).sketch
    assert not choose_solver(few, 1e-3, seen, 4e9, may_sketch=True).sketch


def test_many_samples_of_one_dense_layer_are_factorised_from_pairs():
    many, seen = problem(25, (40960,)), Experience(iterations=250)
    assert many.by_pairs and choose_solver(many, 1e-3, seen, 4e9, may_sketch=True) == Choice("cholesky")
