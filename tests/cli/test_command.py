"""The `vmcsr` command in processes of its own: ranks, signals, exit status, the compilation cache."""

import os
import re
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.jobs.running import SMALL_JOB, VMCSR, read_log, vmcsr, wait_for
from tests.launching import run_ranks
from vmcsr.cli.doctor import Rank, find_problems
from vmcsr.errors import InputError

NOTE_PID = ["sh", "-c", 'echo $$ > "pid$PMI_RANK"; exec "$@"', "sh"]


@pytest.mark.slow
def test_a_signal_to_one_rank_stops_all_and_the_printed_command_goes_on(tmp_path, run):
    (tmp_path / "my job.toml").write_text(SMALL_JOB.replace("steps = 60", "steps = 1000000"))
    folder, command = tmp_path / "run", [*NOTE_PID, *VMCSR, "run", "my job.toml", "--out", "run"]
    with ThreadPoolExecutor() as pool:
        job = pool.submit(run_ranks, 2, [*command, "--set", "system.J=1"], cwd=tmp_path)
        wait_for(lambda: read_log(folder) or job.done())
        try:
            with pytest.raises(InputError, match="in use"):
                run()
        finally:
            for number in (signal.SIGUSR1, signal.SIGINT, signal.SIGUSR1):
                os.kill(int((tmp_path / "pid1").read_text()), number)
    done, before = job.result(), read_log(folder)
    assert done.returncode == 75, done.stderr
    assert re.match(rf"Stopped by SIG\w+ after {len(before)} of 1000000 steps", done.stdout)
    words = shlex.split(done.stdout.splitlines()[-1])
    assert words == [
        "mpirun",
        "-n",
        "2",
        "vmcsr",
        "run",
        "my job.toml",
        "--out",
        "run",
        "--set",
        "system.J=1",
    ]

    run(f"optimizer.steps={len(before) + 2}")  # on one rank now
    assert read_log(folder)[:-2] == before


@pytest.mark.slow
def test_a_signal_before_jax_is_imported_stops_the_job_cleanly(tmp_path):
    os.mkfifo(tmp_path / "job.toml")
    command = [*VMCSR, "run", "job.toml"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        with (tmp_path / "job.toml").open("w") as pipe:  # opens once the job waits for its file
            process.terminate()
            pipe.write(SMALL_JOB)
        out, _ = process.communicate(timeout=150)
    assert process.returncode == 75
    assert "after 0 of 60 steps" in out
    assert "--out runs/001" in out


@pytest.mark.slow
def test_bad_input_on_one_rank_ends_all_with_one_message(tmp_path):
    (tmp_path / "job.toml").write_text('system.python = "own.py:build"')
    code = "import os, netket as nk\ndef build():\n    1 / (1 - int(os.environ['PMI_RANK']))\n"
    (tmp_path / "own.py").write_text(code + "    return nk.operator.spin.sigmaz(nk.hilbert.Spin(0.5, 2), 0)")
    assert vmcsr(2, "run", "job.toml", cwd=tmp_path, status=2).stderr.count("line 3: ZeroDivisionError") == 1
    assert vmcsr(2, "run", "none.toml", cwd=tmp_path, status=2).stderr.count("does not exist") == 1


@pytest.mark.slow
def test_a_restart_compiles_nothing_and_a_torn_cache_entry_heals(tmp_path):
    script = (
        "from vmcsr.backend.compilation import keep_compiled_code; keep_compiled_code(prune=True)\n"
        "import jax, numpy; print(jax.jit(lambda x: x @ x)(numpy.arange(3.0)))"
    )
    env = {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1", "JAX_ENABLE_COMPILATION_CACHE": "1"}
    unset = ["env", "-u", "JAX_COMPILATION_CACHE_DIR", "-u", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"]

    def was_cached():
        done = run_ranks(0, [*unset, VMCSR[0], "-c", script], env=env)
        assert (done.stdout, "Warning" in done.stderr) == ("5.0\n", False), done.stderr
        return "cache hit" in done.stderr

    assert not was_cached()
    (entry,) = tmp_path.glob("vmcsr/jax/*/*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    assert [was_cached(), was_cached()] == [False, True]

    script = (
        "import vmcsr.netket as vnk, netket as nk, jax; jax.numpy.ones(2)\n"
        "vnk.MCState(nk.sampler.MetropolisLocal(nk.hilbert.Spin(0.5, 2)), nk.models.Jastrow()); print(5.0)"
    )
    was_cached()
    assert len(list(tmp_path.glob("vmcsr/jax/*/*-cache"))) > 1, "a script keeps its code too"


@pytest.mark.slow
def test_the_doctor_on_two_ranks():
    report = vmcsr(2, "doctor", backend="mpi4py").stdout
    assert re.search(r"^back end +mpi4py$", report, flags=re.M)
    assert len(re.findall(r"^rank \d .*cores .*threads \d+, devices", report, flags=re.M)) == 2
    assert all(float(figure) > 0 for figure in re.search(r"latency (\S+) µs, bandwidth (\S+)", report).groups())


def test_the_doctor_names_each_problem(monkeypatch):
    monkeypatch.delenv("VMCSR_MPI", raising=False)
    first = Rank("a", [0], 1, ["cpu:0"], None, {"jax": "1", "mpi4py": "4"})
    gpu = first._replace(devices=["cuda:0"], visible_gpus="0")

    def found(*ranks, backend="mpi4jax", library="MPICH"):
        return " ".join(problem.what for problem in find_problems(list(ranks), backend, library))

    assert found(first, first._replace(cores=[1]), first._replace(host="b")) == ""
    assert found(first, first) == "2 ranks share 1 core on a."
    assert "versions of jax" in found(first, first._replace(host="b", versions={"jax": "2", "mpi4py": "4"}))
    assert "share a GPU" in found(gpu, gpu._replace(cores=[1]))
    assert "JAX runs on the CPU" in found(first._replace(visible_gpus="0"))
    assert "mpi4jax is not in use" in found(first, backend="mpi4py")
    assert "one rank only" in found(first, backend="serial", library=None)
