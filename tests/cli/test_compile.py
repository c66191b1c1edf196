"""`vmcsr compile`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import vmcsr
from vmcsr.cli import compile as command
from vmcsr.cli import main


def test_it_knows_every_module_that_declares_a_kernel():
    package = Path(vmcsr.__file__).parent
    declaring = [path for path in package.rglob("*.py") if re.search(r'\bKernel\(\s*"', path.read_text())]
    names = {".".join(path.relative_to(package.parent).with_suffix("").parts) for path in declaring}
    assert names == set(command.DECLARING_MODULES)


def test_with_the_kernels_off_it_says_so(monkeypatch, capsys):
    monkeypatch.setenv("VMCSR_KERNELS", "0")
    assert main(["compile"]) == 0
    assert "nothing to compile" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.usefixtures("kernels_on")
def test_after_it_a_job_compiles_and_tries_no_kernel(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "vmcsr", "compile"], capture_output=True, text=True, timeout=1500, check=True
    )
    assert re.search(r"compiling kernels (\d+)/\1", done.stderr) and "compiled and tested" in done.stdout
    (tmp_path / "job.toml").write_text(
        'system = { model = "ising", lattice = "square", size = 6, h = 3 }\nansatz.kind = "rbm"\noptimizer.steps = 2'
    )
    script = """
import sys, numba.core.event as events, vmcsr.cli
from vmcsr.backend.kernels import Kernel
Kernel._run_trial = None
with events.install_recorder("numba:compile") as seen:
    vmcsr.cli.main(["run", "job.toml"])
names = {event.data["dispatcher"].py_func.__module__ for _, event in seen.buffer}
print([name for name in names if name.startswith("vmcsr")])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=300, check=True
    )
    assert done.stdout.splitlines()[-1] == "[]" and "failed its trial" not in done.stderr
