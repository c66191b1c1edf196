import json
import os
import sys
from pathlib import Path

import pytest

import vmcsr
from tests.launching import BACKENDS, run_ranks
from vmcsr.parallel import get_communicator

JOIN = "from vmcsr.parallel import get_communicator; comm = get_communicator()\n"


def python(code):
    return [sys.executable, "-c", code]


@pytest.mark.parametrize("backend", BACKENDS)
def test_collectives(backend):
    done = run_ranks(3, [sys.executable, Path(__file__).with_name("collectives_on_ranks.py")], backend=backend)
    assert done.stdout.count("checked") == 3, done.stderr


def test_an_exception_on_one_rank_ends_the_job_with_its_traceback():
    code = JOIN + "if comm.rank == 1: raise KeyError('only here')\nimport time; time.sleep(100)"
    done = run_ranks(2, python(code), backend="mpi4py", timeout=60)
    assert done.returncode == 1
    assert all(text in done.stderr for text in ("rank 1 failed", "Traceback", "KeyError: 'only here'"))


@pytest.mark.parametrize("status", [0, 3])
def test_an_exit_on_one_rank_does_not_hang_the_others(status):
    code = JOIN + f"if comm.rank == 1: raise SystemExit({status})\ncomm.barrier()"
    done = run_ranks(2, python(code), backend="mpi4py", timeout=60)
    assert done.returncode != 0
    assert "Rank 1 exited" in done.stderr


def test_without_mpi4jax_the_back_end_is_mpi4py_unless_it_was_forced():
    code = python("import sys; sys.modules['mpi4jax'] = None\n" + JOIN + "print(comm.backend)")
    assert run_ranks(2, code, backend="").stdout.count("mpi4py") == 2
    assert "unset VMCSR_MPI" in run_ranks(2, code, backend="mpi4jax").stderr


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs affinity")
def test_ranks_divide_the_cores_and_gpus_of_their_host():
    code = (
        "import numpy, os, json, threadpoolctl, vmcsr; vmcsr.prepare_process()\n"
        + JOIN
        + "blas = max(pool['num_threads'] for pool in threadpoolctl.threadpool_info())\n"
        "mine = sorted(os.sched_getaffinity(0)), blas, os.environ['CUDA_VISIBLE_DEVICES']\n"
        "everyone = comm.host_gather(mine)\n"
        "if comm.rank == 0: print(json.dumps(everyone))"
    )
    done = run_ranks(2, python(code), backend="mpi4py", env={"CUDA_VISIBLE_DEVICES": "5,7"})
    cores, threads, gpus = zip(*json.loads(done.stdout), strict=True)
    available = len(os.sched_getaffinity(0))
    assert sum(threads) <= max(available, 2)
    assert available < 2 or not set(cores[0]) & set(cores[1])
    assert gpus == ("5", "7")


def test_bad_settings_are_named(monkeypatch):
    with pytest.raises(vmcsr.InputError, match="mpi4py communicator"):
        get_communicator("world")
    monkeypatch.setenv("VMCSR_MPI", "nccl")
    with pytest.raises(vmcsr.InputError, match="mpi4jax or mpi4py"):
        get_communicator()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, vmcsr, vmcsr.parallel; print({'jax', 'netket', 'mpi4py', 'numpy'} & set(sys.modules))"
    assert run_ranks(0, python(code)).stdout.strip() == "set()"


def test_too_low_a_thread_level_is_warned_of():
    done = run_ranks(2, python(JOIN), backend="mpi4py", env={"MPI4PY_RC_THREAD_LEVEL": "funneled"})
    assert done.stderr.count("from the main thread only") == 1


@pytest.mark.slow
def test_ranks_agree_though_each_rounds_its_sums_differently():
    done = run_ranks(2, [sys.executable, Path(__file__).with_name("rounding_on_ranks.py")], backend="mpi4py")
    assert done.stdout.count("checked") == 2, done.stderr
