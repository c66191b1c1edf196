"""Kernels on disk. These tests also cover every private name of numba that the cache uses."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from tests.launching import ROOT
from vmcsr.backend.cpu.cache import cached_cfunc, cached_njit

HELPER = """
import numba
from llvmlite import binding

LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4

@numba.njit(forceinline=True)
def helper():
    return LANES * 1
"""
KERNEL = """
from vmcsr.backend.helper import helper
from vmcsr.backend.cpu.cache import cached_njit

@cached_njit
def kernel():
    return helper()
"""
ON_A_NODE = """
import sys
from llvmlite import binding

features = binding.get_host_cpu_features()
features["avx512f"] = sys.argv[1] == "wide"
binding.get_host_cpu_features = lambda: features
from vmcsr.kernel import kernel
print(kernel(), "loaded" if kernel.stats.cache_hits else "compiled")
"""


def twice(x):
    return 2 * x


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return lambda: sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())


def hits(*arguments):
    """How many of these calls a new process would load from disk."""
    compiled = cached_njit(twice)
    assert all(np.all(compiled(x) == x + x) for x in arguments)
    return len(compiled.stats.cache_hits)


@pytest.mark.slow
def test_code_belongs_to_the_whole_back_end_and_to_the_hosts_lanes(tmp_path, entries):
    package = shutil.copytree(ROOT / "vmcsr", tmp_path / "vmcsr", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "backend" / "helper.py").write_text(HELPER)
    (package / "kernel.py").write_text(KERNEL)

    def run(node):
        env = {**os.environ, "NUMBA_CPU_NAME": "generic", "PYTHONPATH": str(tmp_path)}
        return subprocess.check_output(
            [sys.executable, "-c", ON_A_NODE, node], cwd=tmp_path, env=env, text=True
        ).strip()

    assert [run("wide"), run("narrow"), run("wide")] == ["8 compiled", "4 compiled", "8 loaded"]
    (package / "cli" / "unrelated.py").write_text("")
    assert run("wide") == "8 loaded"
    (package / "backend" / "helper.py").write_text(HELPER.replace("* 1", "* 100"))
    assert run("wide") == "800 compiled"
    assert len(entries()) == 1  # the old package's code is gone


def test_a_c_callback_is_loaded_the_second_time():
    first, second = cached_cfunc(twice), cached_cfunc(twice)
    assert (first.cache_hits, second.cache_hits, second.ctypes(21)) == (0, 1, 42)


@pytest.mark.parametrize("other", [3, 0.25])
def test_a_writer_that_is_overtaken_by_another_spoils_nothing(other, monkeypatch, entries):
    replace = Path.replace

    def late(draft, entry):
        monkeypatch.setattr(Path, "replace", replace)
        assert hits(other) == 0
        return replace(draft, entry)

    monkeypatch.setattr(Path, "replace", late)
    assert hits(3) == 0
    assert hits(3, other) == len(entries()) == len({3, other})


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:900] + bytes(99) + data[999:]]
)
def test_a_damaged_entry_is_compiled_and_written_anew(entries, damage):
    assert hits(3) == 0
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [hits(3), hits(3)] == [0, 1]


def test_a_full_quota_only_costs_the_compiling(entries, monkeypatch):
    write = Path.write_bytes

    def full(path, data):
        write(path, data[:100])
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert [hits(3), hits(3), entries()] == [0, 0, []]
    assert cached_cfunc(twice).ctypes(4) == 8
