"""`vmcsr check`: test a job's ansatz and Hamiltonian before it queues."""

from argparse import Namespace

from vmcsr.cli import FAILED, FINISHED, console, figure
from vmcsr.cli.arguments import request_of
from vmcsr.jobs.resolve import resolve


def main(arguments: Namespace) -> int:
    """Check the job that the `arguments` name, print the findings, and return the exit status."""
    request = request_of(arguments)
    if arguments.plot:
        figure.check_can_plot(arguments.plot)
    with console.importing():
        plan = resolve(request)
        from vmcsr.jobs.check import check_plan

    def show(number: int, report: object) -> None:
        console.say(f"stage {number}\n{report}" if plan.has_stages else str(report))

    report = check_plan(plan, show)
    if arguments.plot:
        report.plot(arguments.plot)
    return FINISHED if report.ok else FAILED
