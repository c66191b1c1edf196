"""Run the `vmcsr` command from tests, and read what it leaves."""

import json
import sys
import time

from tests.launching import run_ranks
from vmcsr.jobs.resolve import plan_for
from vmcsr.jobs.stopping import StopRequest
from vmcsr.parallel import SERIAL

VMCSR = [sys.executable, "-m", "vmcsr"]

# Most tests share this job, so that it compiles once.
SMALL_JOB = """
[system]
model = "heisenberg"
lattice = "chain"
size = 8

[ansatz]
alpha = 2

[sampling]
samples = 256
chains = 16

[optimizer]
steps = 60

[measure]
samples = 2048
exact = false
"""


def vmcsr(ranks, *arguments, status=0, **options):
    done = run_ranks(ranks, [*VMCSR, *arguments], **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_request(request, out, stop=None, progress=None):
    """Do in this process what `vmcsr run` does."""
    plan = plan_for(request, out, SERIAL)
    from vmcsr.jobs.run import run_plan

    return run_plan(plan, out, SERIAL, stop or StopRequest(), progress)


def read_log(folder):
    """The log's whole lines, without their timings."""
    path = folder / "log.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    timings = "seconds", "core_minutes"
    return [{key: value for key, value in json.loads(line).items() if key not in timings} for line in lines]


def read_result(folder):
    return json.loads((folder / "result.json").read_text())


def wait_for(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was not met in {seconds} s"
        time.sleep(0.05)
    return value
