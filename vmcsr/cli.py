"""The `vmcsr` command: its arguments and its exit status.

Everything heavy is imported inside the commands, so that `--help` and mistakes are answered at once.
"""

import argparse
import os
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import vmcsr
from vmcsr.errors import InputError, LaunchError, NonFiniteError
from vmcsr.jobs import console
from vmcsr.jobs.stopping import StopRequest, ignore_signals
from vmcsr.jobs.values import Expected, duration

FINISHED, FAILED, BAD_INPUT, STOPPED = 0, 1, 2, 75


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.version:
        print(f"vmcsr {vmcsr.__version__}")
        return FINISHED
    if arguments.command is None:
        parser.error("name a command")
    console.use_plain_warnings()
    try:
        return arguments.command(arguments)
    except InputError as error:
        return console.fail(error, BAD_INPUT)
    except (LaunchError, NonFiniteError, OSError) as error:
        return console.fail(error, FAILED)
    except KeyboardInterrupt:
        return FAILED


def _run(arguments: argparse.Namespace) -> int:
    stop = StopRequest(arguments.max_time)
    stop.listen()
    from vmcsr.jobs.jobfile import read_job

    job = read_job(*_job_and_overrides(arguments))
    comm = console.join_ranks()
    stop.listen()
    with console.importing():
        from vmcsr.backend.compilation import use_compilation_cache

        use_compilation_cache(prune=comm.rank == 0)
        from vmcsr.jobs.profile import Profile
        from vmcsr.jobs.run import run_job

    with Profile() if arguments.profile else nullcontext() as profile:
        outcome = run_job(job, arguments.out, comm, stop, progress=not arguments.no_progress)
    ignore_signals()
    if profile is not None and comm.rank == 0:
        console.say(profile.describe(outcome.folder))
    if outcome.result is not None:
        console.say(console.describe_result(outcome.result) + f"\nSaved in {outcome.folder}")
        return FINISHED
    steps = job["optimizer"]["steps"]
    console.say(
        f"Stopped by {outcome.stopped_by} after {outcome.step} of {steps} steps. To go on:\n"
        f"  {console.launcher()}{_command_to_go_on(arguments, outcome.folder)}"
    )
    return STOPPED


def _command_to_go_on(arguments: argparse.Namespace, folder: Path) -> str:
    path, overrides = _job_and_overrides(arguments)
    words = ["vmcsr", "run", str(path), "--out", str(folder)]
    words += [word for override in overrides for word in ("--set", override)]
    return shlex.join(words + (["--max-time", f"{arguments.max_time:g}"] if arguments.max_time else []))


def _job_and_overrides(arguments: argparse.Namespace) -> tuple[Path, list[str]]:
    """`--set` takes several values, so it swallows a job file that follows it."""
    overrides = list(arguments.set)
    if arguments.job is not None:
        return arguments.job, overrides
    files = [word for word in overrides if "=" not in word]
    if len(files) != 1:
        raise InputError('name a job file, as in "vmcsr run job.toml"; "vmcsr init" writes one')
    overrides.remove(files[0])
    return _path(files[0]), overrides


def _doctor(arguments: argparse.Namespace) -> int:
    from vmcsr.jobs.doctor import examine

    report, healthy = examine()
    console.say(report)
    return FINISHED if healthy else FAILED


def _init(arguments: argparse.Namespace) -> int:
    from vmcsr.jobs.template import write_template

    write_template(arguments.file)
    print(f"Wrote {arguments.file}. Edit it, then: vmcsr run {shlex.quote(str(arguments.file))}")
    return FINISHED


def _check(arguments: argparse.Namespace) -> int:
    from vmcsr.jobs import figure
    from vmcsr.jobs.jobfile import read_job

    job = read_job(*_job_and_overrides(arguments))
    if arguments.plot:
        figure.check_can_plot(arguments.plot)
    from vmcsr.jobs.check import check_job

    report = check_job(job)
    console.say(str(report))
    if arguments.plot:
        report.plot(arguments.plot)
    return FINISHED if report.ok else FAILED


def _plan(arguments: argparse.Namespace) -> int:
    from vmcsr.jobs.jobfile import read_job

    job = read_job(*_job_and_overrides(arguments))
    if not 1 <= arguments.ranks <= 10**6:
        raise InputError(f"--ranks {arguments.ranks}: expected 1 to 1000000")
    from vmcsr.jobs.plan import plan_alone

    plan = plan_alone(job, arguments.ranks)
    console.say(str(plan))
    plan.require_room(1)
    return FINISHED


def _report(arguments: argparse.Namespace) -> int:
    from vmcsr.jobs import figure, report

    if arguments.plot:
        figure.check_can_plot(arguments.plot)
    runs = [report.read_run(folder) for folder in arguments.folders]
    print(report.summarise(runs))
    if arguments.csv:
        report.write_csv(runs, arguments.csv)
    if arguments.plot:
        figure.draw(runs, arguments.plot)
    return FINISHED


def _path(text: str) -> Path:
    """A shell leaves the ~ of --out=~/run, and of a name in quotes, as it is."""
    return Path(os.path.expanduser(text))


def _seconds(text: str) -> float:
    try:
        return duration(text)
    except Expected as expected:
        raise argparse.ArgumentTypeError(f"expected {expected}") from None


def _add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", type=_path, metavar="JOB.toml", help="the job file")
    parser.add_argument(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        metavar="TABLE.KEY=VALUE",
        help="change a key of the job file, as in system.J2=0.5",
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vmcsr",
        description="Find ground states by variational Monte Carlo, alone or under mpirun or srun.",
        epilog="Exit status: 0 finished, 2 bad input, 75 stopped early and can go on, 1 anything else.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    parser.set_defaults(command=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    init = commands.add_parser("init", help="write a commented job file to start from")
    init.add_argument("file", nargs="?", type=_path, default=Path("job.toml"), help="default: job.toml")
    init.set_defaults(command=_init)

    check = commands.add_parser("check", help="test a job's derivatives, fast paths and Hamiltonian")
    _add_job_arguments(check)
    check.add_argument("--plot", type=_path, metavar="FILE", help="draw a histogram of the relative errors")
    check.set_defaults(command=_check)

    plan = commands.add_parser("plan", help="show a job's parameters, solver and memory, without running it")
    _add_job_arguments(plan)
    plan.add_argument("--ranks", type=int, default=1, metavar="R", help="the ranks that will run it; default: 1")
    plan.set_defaults(command=_plan)

    run = commands.add_parser("run", help="optimise a job, or go on with one that stopped")
    _add_job_arguments(run)
    run.add_argument(
        "--out",
        type=_path,
        metavar="DIR",
        help="the run folder; a run that it holds goes on (default: the next free folder under runs/)",
    )
    run.add_argument(
        "--max-time",
        type=_seconds,
        metavar="TIME",
        help="checkpoint and exit 75 after this long, as in 90 (seconds), 45m, 1.5h or 11:50:00",
    )
    run.add_argument("--no-progress", action="store_true", help="show no progress bar")
    run.add_argument("--profile", action="store_true", help="report time per phase, and the live arrays")
    run.set_defaults(command=_run)

    report = commands.add_parser("report", help="summarise and plot runs, finished or not")
    report.add_argument("folders", nargs="+", type=_path, metavar="DIR", help="run folders")
    report.add_argument("--plot", type=_path, metavar="FILE", help="draw the runs as .png, .pdf or .svg")
    report.add_argument("--csv", type=_path, metavar="FILE", help="write a table with a row for each run")
    report.set_defaults(command=_report)

    doctor = commands.add_parser("doctor", help="examine the installation and, under a launcher, the ranks")
    doctor.set_defaults(command=_doctor)
    return parser
