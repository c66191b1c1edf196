"""What a new NetKet must still offer for `vmcsr.netket.insides` to work. Each test's name says one thing."""

import ast
import inspect
import re

import flax.serialization
import jax
import netket as nk
import numpy as np
import optax
import pytest

from tests.launching import ROOT
from tests.netket.foreign import Centred, Seen
from tests.netket.systems import GRAPH, ISING, REAL_RBM, SPINS, make_driver, make_state
from vmcsr.netket.insides import patches, private, streams
from vmcsr.netket.state.chains import PerRank


def test_a_state_keeps_its_samples_model_and_function_in_plain_attributes():
    state = nk.vqs.MCState(nk.sampler.MetropolisLocal(SPINS, n_chains=8), REAL_RBM, seed=0)
    samples = SPINS.all_states().reshape(8, 8, 6)
    assert private.cached_samples(state) is None
    private.cache_samples(state, samples, state.sampler_state)
    assert state.samples is private.cached_samples(state) is samples
    assert private.linen_model(state) is REAL_RBM
    assert np.allclose(private.apply_function(state)(state.variables, samples[0]), state.log_value(samples[0]))
    assert type(private.as_stock(make_state())) is nk.vqs.MCState
    other = nk.vqs.MCState(state.sampler, REAL_RBM, seed=1)
    private.take_attributes(other, state)
    assert other.samples is samples
    ours = make_state()
    assert private.as_stock(ours).sampler_state is ours.sampler_state


def test_a_metropolis_state_has_a_row_for_each_chain_and_counts_its_moves():
    sampler, variables = nk.sampler.MetropolisLocal(SPINS, n_chains=8), make_state().variables
    _, state = sampler.sample(REAL_RBM, variables, chain_length=2)
    assert set(private.chain_fields(state, sampler)) == {"σ", "log_prob", "n_accepted_proc"}
    accepted, proposed = private.move_counts(state)
    assert (accepted.shape, proposed, accepted.sum() / proposed) == ((8,), 8 * 2 * 6, state.acceptance)
    assert private.with_move_counts(state, np.ones(8), 32).acceptance == 0.25 != state.acceptance
    assert private.move_counts(nk.sampler.ExactSampler(SPINS).init_state(REAL_RBM, variables)) is None
    private.set_chain_count(sampler, 3)
    assert sampler.n_batches == 3


def test_dispatched_rules_show_their_methods_and_ising_its_field():
    state = make_state()
    assert private.is_netkets_rule(nk.vqs.local_estimators, state, ISING, None)
    assert not private.is_netkets_rule(nk.vqs.local_estimators, state, Centred(SPINS), None)
    assert not private.is_netkets_rule(nk.vqs.get_local_kernel, state, Seen(SPINS))
    assert [private.ising_field(nk.operator.IsingJax(SPINS, GRAPH, h=h)) for h in (0, 0.5)] == [0, 0.5]


def test_a_driver_keeps_its_operator_statistics_optimizer_state_and_step_in_plain_attributes():
    driver = nk.driver.VMC(ISING, optax.adam(0.1), variational_state=make_state())
    driver.run(1, show_progress=False)
    assert private.hamiltonian(driver) is ISING
    assert private.operators_of(driver) == [ISING]
    infidelity = nk.driver.Infidelity_SR(make_state(), optax.sgd(0.1), variational_state=make_state(), diag_shift=0.1)
    assert private.hamiltonian(infidelity) is None
    assert private.loss_statistics(driver) is driver.energy
    adam, rest = private.optimizer_state(driver)
    private.set_optimizer_state(driver, (adam._replace(count=adam.count + 10), rest))
    private.set_step_count(driver, 5)
    driver.run(1, show_progress=False)
    assert (driver.step_count, private.optimizer_state(driver)[0].count) == (6, 12)


def test_auto_chunk_size_asks_a_dispatched_function_for_the_operator():
    driver = make_driver(make_state())
    driver.run(1, callback=nk.callbacks.AutoChunkSize(), show_progress=False)
    assert driver.step_count == 1


def test_a_log_keeps_its_history_in_data_and_writes_only_on_the_master_process(tmp_path):
    log, earlier = nk.logging.RuntimeLog(), nk.logging.RuntimeLog()
    earlier(0, {"x": 1.0})
    private.set_log_data(log, {"x": earlier["x"]})
    log(1, {"x": 2.0})
    assert list(log["x"].values) == [1.0, 2.0]
    try:
        private.set_log_writer(False)
        log.serialize(tmp_path / "log.json")
        assert not list(tmp_path.iterdir())
    finally:
        private.set_log_writer(True)
    log.serialize(tmp_path / "log.json")
    assert list(tmp_path.iterdir())


def test_all_drivers_share_one_run_whose_arguments_have_these_names():
    assert nk.driver.VMC.run is nk.driver.VMC_SR.run is nk.driver.AbstractDriver.run is not patches.STOCK_RUN
    names = {"n_iter", "out", "obs", "step_size", "callback", "show_progress", "timeit"}
    assert names | {"save_params_every", "write_every"} <= set(inspect.signature(patches.STOCK_RUN).parameters)


def test_metropolis_samplers_hand_n_chains_per_rank_to_one_constructor_and_keep_the_count_as_it_is():
    for build in (nk.sampler.MetropolisLocal, nk.sampler.ParallelTemperingLocal):
        assert isinstance(build(SPINS, n_chains_per_rank=4).n_chains, PerRank)
        assert not isinstance(build(SPINS, n_chains=4).n_chains, PerRank)


def test_a_sampler_state_has_its_random_key_among_its_leaves():
    key = jax.random.key(5)
    assert streams.stream_of(streams.with_stream(make_state().sampler_state, key)) == key


def test_a_state_is_serialised_by_flax_with_its_sampler_state_and_number_of_samples():
    ours, stock = (flax.serialization.to_state_dict(each) for each in (make_state(), private.as_stock(make_state())))
    assert ours.keys() - stock.keys() == {"first_chain"} and "n_samples" in stock
    assert {"σ", "rng", "rule_state"} <= stock["sampler_state"].keys()


def test_freezing_parameters_goes_through_replace_model():
    assert "_replace_model" in vars(nk.vqs.MCState)


def test_our_driver_adds_to_the_log_through_log_additional_data():
    (log,) = make_driver(make_state()).run(1, nk.logging.RuntimeLog(), show_progress=False)
    assert {"info", "seconds"} <= set(log.data)


# Names without an underscore that belong to the insides of NetKet or of its dispatcher.
UNDOCUMENTED = {"n_accepted_proc", "n_steps_proc", "resolve_method", "implementation", "__dict__"}
# NetKet's modules that are meant for users and extensions.
PUBLIC_MODULES = {
    "netket.experimental.models",
    "netket.callbacks",
    "netket.driver",
    "netket.hilbert",
    "netket.hilbert.constraint",
    "netket.observable",
    "netket.operator",
    "netket.optimizer.preconditioner",
    "netket.sampler",
    "netket.sampler.rules",
    "netket.stats",
    "netket.utils",
    "netket.utils.history",
    "netket.vqs",
}


def private_names_in(tree, ours):
    """What a module uses of other packages' insides. `ours` are the private names that vmcsr defines."""
    for node in ast.walk(tree):
        name = node.attr if isinstance(node, ast.Attribute) else None
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            if node.func.id == "vars":
                yield "vars"
            elif node.func.id in ("getattr", "setattr", "hasattr"):
                name = getattr(node.args[1], "value", None)
        elif isinstance(node, ast.Constant) and node.value in UNDOCUMENTED:
            yield node.value
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("netket."):
            yield from {node.module} - PUBLIC_MODULES
        if isinstance(name, str) and name not in ours:
            yield from [name] * (name in UNDOCUMENTED or (name.startswith("_") and not name.endswith("__")))


def members_defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                targets = getattr(member, "targets", [getattr(member, "target", member)])
                yield from (getattr(target, "name", getattr(target, "id", None)) for target in targets)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


@pytest.mark.parametrize(
    "source",
    ["state._samples", "vars(state)", "getattr(driver, '_ham')", "x.n_steps_proc", "from netket.vqs.mc import y"],
)
def test_a_private_name_is_noticed(source):
    assert list(private_names_in(ast.parse(source), {"_alone"}))


def test_no_other_file_patches_netket_or_reads_the_call_stack():
    pattern = re.compile(r"^\s*nk\.[\w.]+ = |\.dispatch\b|register_serialization_state|currentframe|f_back", re.M)
    files = [path for path in (ROOT / "vmcsr" / "netket").rglob("*.py") if pattern.search(path.read_text())]
    assert {path.name for path in files} == {"patches.py"}


def test_no_other_file_uses_private_names():
    trees = {path: ast.parse(path.read_text()) for path in (ROOT / "vmcsr").rglob("*.py")}
    ours = {name for tree in trees.values() for name in members_defined_in(tree)} | {"_replace", "_asdict", "_fields"}
    # Ours too, but with a meaning that NetKet gives them.
    ours -= {*dir(nk.vqs.MCState), *dir(nk.driver.VMC)}
    found = {
        (path.name, name)
        for path, tree in trees.items()
        if (ROOT / "vmcsr" / "netket" in path.parents or "import netket" in path.read_text()) and path.stem != "private"
        for name in private_names_in(tree, ours)
    }
    assert not found, (
        "Move these to netket/insides/private.py, or add a module that NetKet documents to PUBLIC_MODULES."
    )
