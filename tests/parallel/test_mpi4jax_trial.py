"""An mpi4jax that does not work must never break a job."""

import sys

import pytest

from tests.launching import BACKENDS, ROOT, run_ranks

pytestmark = pytest.mark.slow

# Like one built against a newer jaxlib: it imports, and registers a handler that XLA refuses when JAX starts.
TOO_NEW = """
import ctypes, jax

@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def handler(frame):
    word = lambda address, index: ctypes.c_int64.from_address(address + 8 * index).value
    version = (ctypes.c_int32 * 2).from_address(word(word(frame, 1), 3) + 24)
    version[:] = 0, 999

jax.ffi.register_ffi_target("too_new", jax.ffi.pycapsule(handler), platform="cpu")
allreduce = lambda x, op, comm: x
"""
COUNTS_IMPORTS = """
with open(__file__ + ".imports", "a") as file:
    file.write("x")
allreduce = lambda x, op, comm: x
"""
JOIN = "from vmcsr.parallel import get_communicator; comm = get_communicator()\n"
SUM = JOIN + "import jax; print(f'{comm.backend}:{jax.jit(comm.sum)(comm.rank + 1)}')"


@pytest.fixture
def installed(tmp_path):
    """The environment in which mpi4jax is this code."""

    def install(code):
        (tmp_path / "mpi4jax.py").write_text(code)
        return {"PYTHONPATH": f"{tmp_path}:{ROOT}", "XDG_CACHE_HOME": str(tmp_path)}

    return install


def test_one_built_against_a_newer_jaxlib_is_left_out_and_the_doctor_names_it(installed):
    command = [sys.executable, "-m", "vmcsr", "doctor"]
    done = run_ranks(2, command, backend="", env=installed(TOO_NEW))
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("all ranks use mpi4py alone") == 1
    assert all(text in done.stdout for text in ("back end     mpi4py", "API version (0.999)", "--no-build-isolation"))


def test_one_that_crashes_on_one_rank_is_left_out_on_all(installed, tmp_path):
    env = installed("import os; os._exit(9)") | {"PYTHONPATH": str(ROOT)}
    only_on_1 = f"import os, sys; sys.path[:0] = [{str(tmp_path)!r}] * int(os.environ['PMI_RANK'])\n"
    done = run_ranks(2, [sys.executable, "-c", only_on_1 + SUM], backend="", env=env)
    assert done.stdout.count("mpi4py:3") == 2, done.stderr
    assert "all ranks use mpi4py alone" in done.stderr


def test_a_broken_one_that_is_asked_for_is_refused(installed):
    done = run_ranks(2, [sys.executable, "-c", JOIN], backend="mpi4jax", env=installed("raise OSError('no libmpi')"))
    assert done.returncode != 0
    assert "does not work on rank 0: OSError: no libmpi" in done.stderr


def test_one_rank_makes_the_trial_and_only_once_for_each_installation(installed, tmp_path):
    env, command = installed(COUNTS_IMPORTS), [sys.executable, "-c", JOIN + "print(comm.backend)"]
    for imports in (3, 5):
        assert run_ranks(2, command, backend="", env=env).stdout.count("mpi4jax") == 2
        assert len((tmp_path / "mpi4jax.py.imports").read_text()) == imports
    assert run_ranks(2, command, backend="", env=installed("import os; os._exit(9)")).stdout.count("mpi4py") == 2


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_a_sound_one_passes_the_trial(backend, tmp_path):
    done = run_ranks(2, [sys.executable, "-c", SUM], backend="", env={"XDG_CACHE_HOME": str(tmp_path)})
    assert done.stdout.count(f"{backend}:3") == 2, done.stderr
