from tests.jobs.conftest import job_from, run  # noqa: F401
