import pytest

from vmcsr.jobs.jobfile import read_job


@pytest.fixture
def job_from(tmp_path):
    """Read a job from the text of its file, with `files` written next to it."""

    def read(text, *overrides, files=None):
        for name, content in {"job.toml": text, **(files or {})}.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_job(tmp_path / "job.toml", overrides)

    return read
