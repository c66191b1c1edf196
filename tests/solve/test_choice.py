"""What `auto` takes at sizes that are never allocated here."""

import jax
import netket as nk
import pytest

from tests import reference as ref
from vmcsr.backend.device import Device
from vmcsr.qgt.structure.plan import trace_model
from vmcsr.solve.auto import choose_solver
from vmcsr.solve.experience import Experience
from vmcsr.solve.options import Request
from vmcsr.solve.sizes import Sizes
from vmcsr.solve.task import Task


def chosen(sites, counts, experience, *, method="factored", memory_gb=None, step=0):
    model, samples = nk.models.RBM(alpha=1), ref.spins(1, sites)
    params = jax.eval_shape(model.init, jax.random.key(0), samples)["params"]
    plan = trace_model(model.apply, params, {}, samples[0]).plan("real", factored=method == "factored")
    sizes = Sizes(plan, counts, method, False, Device("cpu", kernels=True, memory_gb=memory_gb))
    return choose_solver(Task(Request("auto", 1e-5, None), sizes, 1e-3, experience, step))


@pytest.mark.parametrize(
    ("sites", "counts", "solver"),
    [(100, (512,), "minsr"), (10, (40960,), "cholesky"), (400, (1024,) * 256, "cg")],
)
def test_the_smaller_matrix_is_factorised_and_none_past_the_budget(sites, counts, solver):
    hard = Experience(iterations=1e5)
    assert chosen(sites, counts, hard).name == solver
    cramped = chosen(sites, counts, hard, memory_gb=1e-5)
    assert (cramped.name, cramped.runner_up, cramped.wants_sketch()) == ("cg", None, False)


def test_cg_is_taken_while_it_needs_few_iterations():
    easy, hard = (chosen(100, (4096,), Experience(iterations=k)) for k in (20, 5000))
    assert (easy.name, easy.runner_up.name, hard.name) == ("cg", "minsr", "minsr")


def test_a_series_of_solves_with_many_samples_gets_a_sketch_until_that_fails():
    def sketches(n_samples, experience, step):
        solver = chosen(25, (n_samples,), experience, method="dense", step=step)
        return solver.name == "cg" and solver.wants_sketch()

    seen = Experience(iterations=250)
    assert sketches(40960, seen, step=1)
    assert not sketches(40960, seen, step=0)
    assert not sketches(40960, seen._replace(skip_sketch=1), step=1)
    assert not sketches(512, seen, step=1)


def test_many_samples_of_one_dense_layer_are_factorised_from_moments():
    solver = chosen(25, (40960,), Experience(iterations=250), step=1)
    assert solver.name == "cholesky" and solver.from_moments
