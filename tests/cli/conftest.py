from tests.cli.written import drawn, folder  # noqa: F401
from tests.jobs.conftest import job_from, plan_from, request_from, run  # noqa: F401
