import pytest

from tests.jobs.running import SMALL_JOB
from vmcsr.jobs.reading.jobfile import read_job
from vmcsr.jobs.stopping import StopRequest
from vmcsr.parallel import SERIAL


@pytest.fixture
def job_from(tmp_path):
    """Read a job from the text of its file, with `files` written next to it."""

    def read(text, *overrides, files=None):
        for name, content in {"job.toml": text, **(files or {})}.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_job(tmp_path / "job.toml", overrides)

    return read


@pytest.fixture
def run(job_from, tmp_path):
    """Run a job in this process, on one rank, into `out` under the test's folder."""
    from vmcsr.cli.progress import show_progress
    from vmcsr.jobs.run import run_job

    def start(*overrides, text=SMALL_JOB, out="run", max_time=None, files=None):
        job = job_from(text, *overrides, files=files)
        return run_job(job, out and tmp_path / out, SERIAL, StopRequest(max_time), show_progress)

    return start
