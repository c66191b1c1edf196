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


def chosen(sites, counts, experience, *, method="factored", memory_gb=None, solver="auto", in_a_series=True):
    model, samples = nk.models.RBM(alpha=1), ref.spins(1, sites)
    params = jax.eval_shape(model.init, jax.random.key(0), samples)["params"]
    plan = trace_model(model.apply, params, {}, samples[0]).plan("real", factored=method == "factored")
    sizes = Sizes(plan, counts, method, False, Device("cpu", kernels=True, memory_gb=memory_gb))
    return choose_solver(
        Task(Request(solver, 1e-5, None), sizes, 1e-3, experience, warm_start=0 if in_a_series else None)
    )


@pytest.mark.parametrize(
    ("sites", "counts", "solver"),
    [(100, (512,), "minsr"), (10, (40960,), "cholesky"), (400, (1024,) * 256, "cg")],
)
def test_the_smaller_matrix_is_factorised_and_none_past_the_budget(sites, counts, solver):
    hard = Experience(iterations=1e5)
    assert chosen(sites, counts, hard).name == solver
    cramped = chosen(sites, counts, hard, memory_gb=1e-5)
    assert (cramped.name, cramped.runner_up, cramped.kind) == ("cg", None, "none")


def test_cg_is_taken_while_it_needs_few_iterations():
    easy, hard = (chosen(100, (4096,), Experience(iterations=k)) for k in (20, 5000))
    assert (easy.name, easy.runner_up.name, hard.name) == ("cg", "minsr", "minsr")


def test_a_series_of_solves_carries_more_modes_the_dearer_its_products_are():
    def modes(n_samples, method, **options):
        return chosen(60, (n_samples,), Experience(), method=method, solver="cg", **options).rank

    assert modes(40960, "dense") > modes(4096, "factored") > modes(256, "factored") == 0
    assert modes(40960, "dense", in_a_series=False) == 0


def test_many_samples_of_one_dense_layer_are_factorised_from_moments():
    solver = chosen(25, (40960,), Experience(iterations=250))
    assert solver.name == "cholesky" and solver.from_moments
