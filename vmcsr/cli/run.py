"""`vmcsr run`: optimise a job, or go on with one that stopped."""

import shlex
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from vmcsr.cli import FINISHED, STOPPED, console
from vmcsr.cli.arguments import as_argument, job_and_overrides, request_of
from vmcsr.jobs.resolve import plan_for
from vmcsr.jobs.stopping import StopRequest, ignore_signals


def main(arguments: Namespace) -> int:
    """Run the job that the `arguments` name, and return the exit status."""
    stop = StopRequest(arguments.max_time)
    stop.listen()
    request = request_of(arguments)
    comm = console.join_ranks()
    stop.listen()
    stop.watch_slurm(comm)
    with console.importing():
        plan = plan_for(request, arguments.out, comm)  # Most mistakes are found before this imports JAX.
        from vmcsr.cli.profile import Profile
        from vmcsr.cli.progress import ProgressDisplay
        from vmcsr.cli.summary import describe_result
        from vmcsr.jobs.run import run_plan

    with Profile() if arguments.profile else nullcontext() as profile:
        end = run_plan(plan, arguments.out, comm, stop, None if arguments.no_progress else ProgressDisplay())
    ignore_signals()
    if profile is not None and comm.rank == 0:
        console.say(profile.describe(end.folder))
    if end.result is not None:
        console.say(describe_result(end.result) + f"\nSaved in {end.folder}")
        return FINISHED
    done = f"all steps, and {end.beyond_steps}" if end.beyond_steps else plan.describe_steps(end.step)
    console.say(
        f"Stopped by {end.stopped_by} after {done}. To go on:\n"
        f"  {console.launcher()}{_command_to_go_on(arguments, end.folder)}"
    )
    return STOPPED


def _command_to_go_on(arguments: Namespace, folder: Path) -> str:
    path, overrides = job_and_overrides(arguments)
    words = ["vmcsr", "run", as_argument(path), "--out", as_argument(folder)]
    words += [word for override in overrides for word in ("--set", override)]
    return shlex.join(words + (["--max-time", f"{arguments.max_time:g}"] if arguments.max_time else []))
