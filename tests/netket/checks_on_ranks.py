"""Checks that every rank runs: `mpirun -n R python checks_on_ranks.py FOLDER CHECK...`.

Rank 0 prints the name of each check that all ranks have passed. A state on COMM_SELF is the 1-rank reference.
"""

import vmcsr.netket as vnk  # isort: skip

import contextlib
import errno
import io
import json
import logging
import sys
from pathlib import Path

import flax
import jax
import netket as nk
import numpy as np
import pytest
import scipy.linalg
from mpi4py import MPI

from tests.netket.foreign import WAYS, Centred, installed
from tests.netket.systems import (
    COMPLEX_RBM,
    GRAPH,
    ISING,
    REAL_RBM,
    SGD,
    SPINS,
    Normalised,
    all_samples,
    assert_close,
    assert_same_stats,
    evidence_of,
    flat,
    make_driver,
    make_state,
    replay,
)
from vmcsr.errors import InputError, NonFiniteError, VmcsrWarning
from vmcsr.netket.insides import patches, private
from vmcsr.netket.state import mc_state
from vmcsr.optim import StepControl
from vmcsr.parallel import get_communicator
from vmcsr.storage import checkpoints as store

COMM = get_communicator()
RANK, SIZE, LAST = COMM.rank, COMM.size, COMM.rank == COMM.size - 1
QUIET = {"show_progress": False}
Dense, cholesky = nk.optimizer.qgt.QGTJacobianDense, nk.optimizer.solver.cholesky


def alone(*args, **arguments):
    return make_state(*args, comm=MPI.COMM_SELF, **arguments)


def assert_same_everywhere(tree):
    assert len({part.tobytes() for part in COMM.host_gather(flat(tree))}) == 1


def assert_distinct_chains(state):
    chains = np.asarray(all_samples(state))
    assert len(np.unique(chains.reshape(len(chains), -1), axis=0)) == len(chains) == state.n_chains


def announced(action):
    """What `action` announces on rank 0."""
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("vmcsr").addHandler(handler)
    result = action()
    logging.getLogger("vmcsr").removeHandler(handler)
    assert RANK == 0 or not lines
    return result, COMM.host_broadcast(" ".join(lines))


def estimates_cover_all_ranks(folder):
    state = make_state()
    assert state.local_samples.shape == (len(COMM.share(8)), 12, 6)
    assert np.array_equal(all_samples(state), alone().samples)
    reference = replay(state)
    expected, gradient = reference.expect_and_grad(ISING)
    assert_same_stats(state.expect(ISING), expected)
    assert_close(state.expect_and_grad(ISING)[1], gradient)
    values = state.local_estimators(ISING)
    assert values.shape == (8, 12)
    assert_same_stats(values.to_stats(), expected)
    assert np.array_equal(state.local_values(ISING), values.data[np.asarray(COMM.share(8))])


def samples_are_those_of_all_ranks_for_every_caller(folder):
    read = installed(folder / str(RANK), "read = lambda state: state.samples")["read"]
    for caller in (lambda state: state.samples, read, vnk.MCState.sample):
        state = make_state()
        seen = caller(state)
        parts = MPI.COMM_WORLD.allgather(np.asarray(state.local_samples))
        assert min(map(len, parts)) >= 8 // SIZE
        assert np.array_equal(seen, np.concatenate(parts))


@contextlib.contextmanager
def refused_for_being_alone():
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=r"covers all ranks.*local"):
        patch.setattr(mc_state, "SECONDS_TO_MEET", 0.2)
        yield


def a_read_on_one_rank_alone_raises_and_harms_no_later_one(folder):
    state, single = make_state(), alone()
    reads = [lambda: state.samples, state.sample, lambda: state.local_estimators(ISING)]

    def read_on(rank, read):
        if rank == RANK:
            with refused_for_being_alone():
                read()

    def read_on_all_and_forget():
        assert np.array_equal(state.samples, single.samples)
        read_on_rank_zero = state.samples if RANK == 0 else single.samples  # It has them now, and needs nobody.
        assert np.array_equal(read_on_rank_zero, single.samples)
        state.reset(), single.reset()

    # The others wait in a barrier of the user's own. The ranks take turns, so each finds what another has left open.
    for rank, read in zip((0, SIZE - 1, 0), reads, strict=True):
        read_on(rank, read)
        MPI.COMM_WORLD.Barrier()
    read_on_all_and_forget()

    read_on(SIZE - 1, reads[0])
    assert_same_stats(state.expect(ISING), single.expect(ISING))
    read_on_all_and_forget()

    source = "class Log:\n  def __call__(self, step, data, state): state.samples\n  def flush(self, state): pass"
    with refused_for_being_alone():
        make_driver(make_state()).run(1, out=installed(folder / str(RANK), source)["Log"](), **QUIET)
    read_on_all_and_forget()

    # This check comes last, so that the processes have to exit with a read that nobody has answered.
    read_on(0, reads[0])


def steps_equal_those_of_one_rank(folder):
    ours, single = (make_driver(state, momentum=0.7) for state in (make_state(), alone()))
    logs = [driver.run(3, nk.logging.RuntimeLog(), **QUIET)[0] for driver in (ours, single)]
    assert_close(ours.state.parameters, single.state.parameters, 1e-8)
    assert_same_everywhere(ours.state.parameters)
    assert_close(*(log["Energy"]["Mean"] for log in logs), 1e-9)
    assert_close(*(log["acceptance"].values for log in logs))


def blurred_and_heated_steps_and_their_verdict_equal_those_of_one_rank(folder):
    frustrated, ends = nk.operator.IsingJax(SPINS, GRAPH, h=-1.0), []
    for state in make_state(COMPLEX_RBM), alone(COMPLEX_RBM):
        driver = vnk.VMC_SR(frustrated, StepControl(100), variational_state=state, solver="cholesky", tol=1e-11)
        driver.run(3, **QUIET)
        assert driver.settings.blur and driver.run_state.heat.first
        state.n_samples = 640  # That makes five blocks for the seen variance, which cut across chains and ranks.
        found = evidence_of(state, frustrated)
        ends.append((state.parameters, found.variance, found.seen_variance))
    assert_close(*ends, 1e-7)


def preconditioners_cover_all_ranks(folder):
    state = make_state()
    gradient = state.expect_and_grad(ISING)[1]
    expected = nk.optimizer.SR(Dense, cholesky)(replay(state), gradient)
    bicgstab = jax.tree_util.Partial(jax.scipy.sparse.linalg.bicgstab, tol=1e-12)
    for sr in (vnk.SR(tol=1e-11), nk.optimizer.SR(vnk.QGT, cholesky), nk.optimizer.SR(vnk.QGT, bicgstab)):
        assert_close(sr(state, gradient), expected, 1e-7)


def full_sum_state_without_a_seed(folder):
    state = nk.vqs.FullSumState(SPINS, REAL_RBM)
    start = COMM.host_broadcast(jax.device_get(state.variables))
    _, said = announced(lambda: make_driver(state).run(2, **QUIET))
    single = nk.vqs.FullSumState(SPINS, REAL_RBM, variables=start)
    make_driver(single, comm=MPI.COMM_SELF).run(2, **QUIET)
    assert_close(state.parameters, single.parameters, 1e-8)
    assert "rank 0" in said


def netkets_own_code_sees_all_chains(folder):
    state = make_state()
    reference = replay(state)
    renyi = nk.observable.Renyi2EntanglementEntropy(SPINS, [0, 1])
    for operator in (ISING, renyi):
        assert_same_stats(nk.vqs.expect(state, operator), reference.expect(operator))
    assert_same_stats(state.expect(renyi), reference.expect(renyi))
    assert_close(Dense(state).to_dense(), Dense(reference).to_dense())
    directions = [
        nk.driver.VMC_SR(ISING, SGD, variational_state=each, diag_shift=0.01).compute_loss_and_update()[1]
        for each in (state, reference)
    ]
    assert_close(*directions, 1e-8)


def code_written_for_netket_sees_all_chains(folder):
    folder, everything = folder / str(RANK), alone().samples
    for name, way in WAYS.items():
        assert np.array_equal(way(make_state(), folder), everything), name
        with pytest.raises(InputError, match="power to 2"):
            way(make_state(power=1), folder)

    state = make_state()
    first = np.asarray(everything[..., 0])
    assert_close(state.local_estimators(Centred(SPINS)).data, first - first.mean())
    variance = nk.observable.VarianceObservable(ISING)
    values = state.local_estimators(variance)
    assert len(values.data) == len(state.samples) == 8
    assert_same_stats(values.to_stats(), replay(state).local_estimators(variance).to_stats())


def infidelity_equals_one_rank(folder):
    def driver(build, seed=2, **arguments):
        target, settings = build(seed=seed), {"variational_state": build(), "diag_shift": 0.01}
        return nk.driver.Infidelity_SR(target, SGD, **settings, **arguments)

    ours, single, mapped = driver(make_state), driver(alone), driver(make_state, operator=ISING)
    for each in (ours, single):
        each.run(2, **QUIET)
    assert_close(ours.state.parameters, single.state.parameters, 1e-8)
    mapped.run(0, **QUIET)
    assert mapped.target_state.samples.shape == (8, 12, 6)
    assert_same_everywhere(mapped.target_state.samples)


def batch_statistics_are_those_of_all_ranks(folder):
    state = make_state(Normalised())
    reference, before = replay(state), flat(state.model_state)
    results = [each.expect_and_grad(ISING, mutable="batch_stats")[1] for each in (state, reference)]
    assert_close(*results)
    assert_close(state.model_state, reference.model_state)
    assert not np.allclose(flat(state.model_state), before)


def tdvp_equals_one_rank(folder):
    states = make_state(COMPLEX_RBM), alone(COMPLEX_RBM)
    for state in states:
        euler = nk.experimental.dynamics.Euler(dt=0.01)
        driver = nk.experimental.TDVP(ISING, state, euler, qgt=vnk.QGT(diag_shift=0.01))
        driver.run(0.02, callback=lambda *_: True, **QUIET)
    assert_close(*(state.parameters for state in states), 1e-8)


def our_tdvp_follows_the_exact_state_and_logs_on_rank_zero(folder):
    state = make_state(COMPLEX_RBM)
    exact = scipy.linalg.expm(-0.05j * ISING.to_dense()) @ np.asarray(state.to_array())
    log, _ = vnk.TDVP(ISING, state).run(0.05, [nk.logging.RuntimeLog(), nk.logging.JsonLog(str(folder))], tstops=[0])
    assert abs(np.vdot(exact, state.to_array())) ** 2 > 0.999
    assert_same_everywhere(state.parameters)
    assert ("Generator" in log.data) == (RANK == 0)
    assert json.loads(folder.with_suffix(".log").read_text())["Generator"]["iters"] == [0, 0.05]


def tdvp_on_ranks_that_differ_is_refused(folder):
    def ising(h):
        return nk.operator.IsingJax(SPINS, GRAPH, h=h)

    for generator, time in ((ising(1.0 + LAST), 0), (lambda t: ising(1.0 + float(t) * LAST), 0.02)):
        euler = nk.experimental.dynamics.Euler(dt=0.01)
        driver = nk.experimental.TDVP(generator, make_state(COMPLEX_RBM), euler, qgt=vnk.QGT(diag_shift=0.01))
        with pytest.raises(InputError, match="differ in the Hamiltonian"):
            driver.run(0.02, **QUIET)
        assert driver.t == pytest.approx(time)


def streams_differ_and_parameters_agree_without_a_seed(folder):
    for sampler in (
        None,
        nk.sampler.ExactSampler(SPINS),
        nk.sampler.ParallelTemperingLocal(SPINS, n_replicas=2, n_chains=5),
    ):
        state = make_state(sampler=sampler, seed=None)
        assert_same_everywhere(state.parameters)
        assert_distinct_chains(state)
        assert all_samples(state).size == 6 * state.n_samples
    state.init_parameters()
    assert_same_everywhere(state.parameters)


def chains_are_added_for_ranks(folder):
    sampler = nk.sampler.MetropolisLocal(SPINS, n_chains=1)
    state, said = announced(lambda: make_state(sampler=sampler, n_samples=95))
    assert (state.n_chains, state.n_samples, len(state.local_samples)) == (SIZE, 96, 1)
    assert f"from 1 to {SIZE}" in said
    assert "from 95 to 96" in said


def chains_per_rank_are_per_rank(folder):
    sampler = nk.sampler.MetropolisLocal(SPINS, n_chains_per_rank=8)
    state = make_state(sampler=sampler.replace(sweep_size=6))
    assert (len(state.local_samples), state.n_chains, alone(sampler=sampler).n_chains) == (8, 8 * SIZE, 8)
    state.sampler = state.sampler
    assert state.n_chains == 8 * SIZE


def only_rank_zero_shows_progress(folder):
    for driver in (make_driver(make_state()), nk.driver.VMC(ISING, SGD, variational_state=make_state())):
        with contextlib.redirect_stderr(io.StringIO()) as shown, contextlib.redirect_stdout(shown):
            driver.run(2, timeit=True)
        assert "100%" in shown.getvalue() if RANK == 0 else not shown.getvalue()


def only_rank_zero_writes(folder):
    own, calls = folder / f"logs of rank {RANK}", []

    class Custom:
        def __call__(self, step, *_):
            calls.append(step)

        def flush(self, *_):
            pass

    make_driver(make_state()).run(2, out=str(own / "ours"), **QUIET)
    memory = nk.logging.RuntimeLog()
    loggers = [memory, Custom(), nk.logging.StateLog(str(own / "states"))]
    nk.driver.VMC(ISING, SGD, variational_state=make_state()).run(2, out=loggers, **QUIET)
    memory.serialize(own / "memory.json")
    written = {path.name for path in own.rglob("*.*")}
    assert written == ({"ours.log", "ours.mpack", "memory.json", "0.mpack", "1.mpack"} if RANK == 0 else set())
    assert calls == ([0, 1] if RANK == 0 else [])
    assert_same_everywhere(memory["Energy"]["Mean"])


def one_rank_stops_all(folder):
    for build in (make_driver, lambda state: nk.driver.VMC(ISING, SGD, variational_state=state)):
        driver = build(make_state())
        driver.run(5, obs={"H": ISING}, callback=[lambda step, *_: step < 2] if LAST else None, **QUIET)
        assert driver.step_count == 2
        (log,) = driver.run(5, nk.logging.RuntimeLog(), callback=nk.callbacks.Timeout(1e-9 if LAST else 1e9), **QUIET)
        assert len(log["Energy"]) == 1
        assert_same_everywhere(driver.state.parameters)


def our_driver_needs_no_patch(folder):
    private.set_log_writer(True)  # as NetKet has it on every rank
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nk.driver.AbstractDriver, "run", patches.STOCK_RUN)
        patch.setattr(nk.sampler.MetropolisSampler, "__init__", patches.STOCK_CONSTRUCTOR)
        driver, own = make_driver(make_state()), folder / str(RANK)
        driver.run(5, out=str(own / "log"), callback=[lambda step, *_: step < 2] if LAST else None, **QUIET)
        assert (driver.step_count, (own / "log.log").exists()) == (2, RANK == 0)
        assert_same_everywhere(driver.state.parameters)
        with pytest.raises(InputError, match="Hamiltonian"):
            make_driver(make_state(), nk.operator.IsingJax(SPINS, GRAPH, h=1.0 + LAST)).run(1, **QUIET)


def one_rank_with_a_nan_stops_all(folder):
    class Broken(vnk.MCState):
        def local_estimators(self, op):
            return nk.stats.LocalEstimators(super().local_estimators(op).data * (np.nan if LAST else 1))

    state = make_state()
    state.__class__ = Broken
    driver, before = make_driver(state), flat(state.parameters)
    with pytest.raises(NonFiniteError, match="of the local energies"):
        driver.run(3, **QUIET)
    assert np.array_equal(flat(state.parameters), before)


def ranks_that_differ_are_found(folder):
    with pytest.raises(InputError, match="parameters"):
        make_state(seed=RANK)
    with pytest.raises(InputError, match="Hamiltonian"):
        make_driver(make_state(), nk.operator.IsingJax(SPINS, GRAPH, h=1.0 + 1e-6 * LAST)).run(1, **QUIET)

    def nudge(step, log_data, driver):
        driver.state.parameters = jax.tree.map(lambda leaf: leaf + 1e-15 * RANK, driver.state.parameters)
        return True

    driver = make_driver(make_state())
    _, said = announced(lambda: driver.run(2, callback=nudge, **QUIET))
    assert_same_everywhere(driver.state.parameters)
    assert "differed" in said
    nudge(0, {}, driver)
    with pytest.raises(InputError, match="parameters"):
        driver.run(1, **QUIET)


def netkets_state_is_never_silently_local(folder):
    stock = replay(make_state())
    for use in (make_driver, vnk.QGT, lambda state: vnk.SR()(state, state.parameters)):
        with pytest.raises(InputError, match=r"vmcsr\.netket\.MCState"):
            use(stock)
    with pytest.warns(VmcsrWarning, match="calculation of its own"):
        nk.driver.VMC(ISING, SGD, variational_state=stock).run(0, **QUIET)
    sampler = nk.sampler.MetropolisLocal(nk.hilbert.DoubledHilbert(nk.hilbert.Spin(0.5, 2)))
    with pytest.raises(InputError, match="Density matrices run on one rank only"):
        vnk.QGT(nk.vqs.MCMixedState(sampler, nk.models.Jastrow(), seed=0))


def a_state_saved_by_one_rank_gives_distinct_streams(folder):
    saved = make_state()
    data = COMM.host_broadcast(flax.serialization.to_bytes(saved) if RANK == 0 else None)
    state, said = announced(lambda: flax.serialization.from_bytes(make_state(seed=4), data))
    assert state.n_samples == 96
    assert_distinct_chains(state)
    assert "repeated" in said


def a_stop_on_one_rank_resumes_exactly(folder):
    whole, first, second = (make_driver(make_state(), momentum=0.5) for _ in range(3))
    whole.run(4, **QUIET)
    first.run(4, checkpoint=folder, stop=lambda: LAST and first.step_count == 2, **QUIET)
    assert first.step_count == 2
    second.run(4, out=str(folder / "log"), checkpoint=folder, **QUIET)
    assert np.array_equal(flat(second.state.parameters), flat(whole.state.parameters))
    assert json.loads((folder / "log.log").read_text())["Energy"]["iters"] == [2, 3]


def checkpoints_pass_between_numbers_of_ranks(folder):
    shared, own = folder / "shared", folder / f"rank {RANK}"
    ours, single = make_driver(make_state(), momentum=0.5), make_driver(alone(seed=5), momentum=0.5)
    ours.run(2, checkpoint=shared, **QUIET)
    assert single.restore(shared)
    assert np.array_equal(single.state.sampler_state.σ, np.concatenate(COMM.host_gather(ours.state.sampler_state.σ)))
    single.run(3, checkpoint=own, **QUIET)
    ours.run(2, **QUIET)
    back = make_driver(make_state(seed=6), momentum=0.5)
    back.run(4, checkpoint=folder / "rank 0", **QUIET)
    assert_close(back.state.parameters, ours.state.parameters, 1e-8)

    sampler = nk.sampler.MetropolisLocal(SPINS, n_chains=1)
    make_driver(make_state(sampler=sampler)).run(0, checkpoint=folder / "few", **QUIET)
    single = make_driver(alone(sampler=sampler))
    single.restore(folder / "few")
    assert (single.state.n_chains, single.state.n_samples) == (SIZE, 96)


def a_failed_write_ends_all_ranks(folder):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    driver = make_driver(make_state())
    driver.run(1, checkpoint=folder, **QUIET)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(store.os, "fsync", full)
        driver.run(5, checkpoint=folder, checkpoint_every=2, **QUIET)
    assert (driver.step_count, store.read_checkpoint(folder)["step"]) == (2, 1)
    full.flush = lambda state: None
    with pytest.raises(OSError, match="No space"):
        driver.run(5, out=[full] if RANK == 0 else [], **QUIET)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        globals()[name](Path(sys.argv[1]) / name)
        COMM.barrier()
        if RANK == 0:
            print(f"passed {name}", flush=True)
