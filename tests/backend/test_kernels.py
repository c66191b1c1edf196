"""A kernel runs only after it has agreed with its twin, and never when it is switched off."""

import contextlib
import subprocess
import sys
import threading

import jax
import numba
import numpy as np
import pytest

from vmcsr import InputError, VmcsrWarning
from vmcsr.backend import kernels
from vmcsr.backend.cpu import xla
from vmcsr.backend.device import Device
from vmcsr.qgt import unique

ON = Device("cpu", kernels=True)


@numba.njit
def is_call(frame):
    return xla.is_call(frame)


@pytest.fixture
def declare(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(kernels, "KERNELS", {})
    return lambda trial, name="unique": kernels.Kernel(name, trial, 1e-6)


def test_a_trial_runs_once_for_each_variant_and_later_processes_remember_it(declare):
    tried = []

    def trial(_, variant):
        tried.append(variant)
        return np.ones(3), np.ones(3) + 1e-7

    for kernel in (declare(trial), declare(trial)):
        assert all(ON.load(kernel, variant).by_hashing for variant in "aab")
    assert tried == ["a", "b"]
    assert Device("cpu", kernels=False).load(kernel, "c") is Device("gpu", kernels=True).load(kernel, "c") is None


@pytest.mark.parametrize(("patience", "trials"), [(60, 1), (0.05, 2)])
def test_of_two_processes_one_compiles_unless_it_keeps_the_other_too_long(declare, monkeypatch, patience, trials):
    """Locks on a file hold between threads as they do between processes."""
    monkeypatch.setattr(kernels, "_PATIENCE", patience)
    monkeypatch.setattr(kernels, "_PROVING", contextlib.nullcontext())
    tried, loaded = [], []
    second = threading.Thread(target=lambda: loaded.append(ON.load(declare(trial))))

    def trial(*_):
        tried.append(None)
        if len(tried) == 1:
            second.start()
            second.join(0.5 if trials == 1 else 60)
        return 1, 1

    loaded.append(ON.load(declare(trial)))
    second.join(60)
    assert len(tried) == trials
    assert [module.by_hashing is not None for module in loaded] == [True, True]


@pytest.mark.parametrize("found", [np.array([1, 1.01]), np.array([1, np.nan]), np.ones(1), None])
def test_a_kernel_that_disagrees_or_fails_is_left_out_and_tried_again_next_time(declare, found):
    for _ in range(2):
        kernel = declare(lambda _: (found[:], np.ones(2)))
        with pytest.warns(VmcsrWarning, match="'unique' failed its trial"):
            assert ON.load(kernel) is None
        assert ON.load(kernel) is None


def test_the_twin_takes_the_place_of_a_wrong_kernel(declare, monkeypatch, kernels_on):
    monkeypatch.setattr(unique, "_KERNEL", declare(unique._trial))
    monkeypatch.setattr("vmcsr.backend.cpu.unique.by_hashing", lambda words: (np.arange(len(words)),) * 2)
    with pytest.warns(VmcsrWarning, match="disagrees"):
        index, inverse = unique.first_occurrences(np.array([[5, 1], [2, 2], [5, 1], [0, 0]]))
    assert (index.tolist(), inverse.tolist()) == ([0, 1, 3], [0, 1, 0, 2])


@pytest.mark.parametrize("change", [None, "frame", "version", "operands", "results", "buffer"])
def test_a_call_frame_of_another_shape_is_not_touched(change, declare):
    """The structures of xla/ffi/api/c_api.h, with one operand and one result."""
    api, buffer = np.array([200, 0, 24, 0, 3 << 32]), np.array([48, 0, 0, 0, 0, 0])
    buffers = np.array([buffer.ctypes.data])
    frame = np.array([168, 0, api.ctypes.data, 0, 3, *[40, 0, 1, 0, buffers.ctypes.data] * 2])
    places = {"frame": (frame, 0), "version": (api, 4), "operands": (frame, 5), "results": (frame, 10)}
    if change:
        array, place = places.get(change, (buffer, 0))
        array[place] = 33
    try:
        assert is_call(frame.ctypes.data) == (change is None) != xla.has_refused()
        if change:
            with pytest.warns(VmcsrWarning, match="C interface has changed"):
                assert ON.load(declare(lambda _: (0, 0), "cnn")) is None
    finally:
        xla._REFUSED[0] = 0


def test_a_trial_may_begin_while_its_caller_is_traced(declare):
    kernel = declare(lambda _: (jax.numpy.ones(2) * 2, np.full(2, 2)))
    assert jax.jit(lambda x: x + bool(ON.load(kernel)))(1) == 2


@pytest.mark.slow
def test_switched_off_a_step_loads_no_kernel(monkeypatch):
    monkeypatch.setenv("VMCSR_KERNELS", "0")
    script = """
import sys, vmcsr.netket as vnk, netket as nk
spins = nk.hilbert.Spin(0.5, 4)
state = vnk.MCState(nk.sampler.MetropolisLocal(spins), nk.models.RBM(), n_samples=64, seed=0)
vnk.VMC_SR(nk.operator.Ising(spins, nk.graph.Chain(4), h=1.0), variational_state=state).run(1, show_progress=False)
print([name for name in sys.modules if name.startswith("vmcsr.backend.cpu")])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=300).strip() == "[]"


def test_a_switch_with_another_value_is_refused(monkeypatch):
    monkeypatch.setenv("VMCSR_KERNELS", "off")
    with pytest.raises(InputError, match="Set it to 0"):
        Device.here()
