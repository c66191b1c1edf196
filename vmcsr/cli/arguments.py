"""The arguments of every command. It imports nothing heavy, so that `--help` and mistakes are answered at once."""

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from vmcsr.errors import InputError

if TYPE_CHECKING:
    from vmcsr.jobs.request import Request


def _add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", type=_path, metavar="JOB.toml", help="the job file")
    _add_list(parser, "--set", "TABLE.KEY=VALUE", "change a key of the job file, as in system.J2=0.5")


def _add_list(parser: argparse.ArgumentParser, flag: str, metavar: str, about: str) -> None:
    """Add an option that takes several values, and may be given again."""
    parser.add_argument(flag, action="extend", nargs="+", default=[], metavar=metavar, help=about)


def _add_options_of_long_work(parser: argparse.ArgumentParser, about_the_limit: str) -> None:
    forms = "as in 90 (seconds), 45m, 1.5h or 11:50:00"
    parser.add_argument("--max-time", type=duration, metavar="TIME", help=f"{about_the_limit}, {forms}")
    parser.add_argument("--no-progress", action="store_true", help="show no progress bar")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser for `vmcsr` and all its commands."""
    parser = argparse.ArgumentParser(
        prog="vmcsr",
        description="Find ground states by variational Monte Carlo, alone or under mpirun or srun.",
        epilog="Exit status: 0 finished, 2 bad input, 75 stopped early and can go on, 1 anything else.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")

    init = commands.add_parser("init", help="write a commented job file to start from")
    init.add_argument("file", nargs="?", type=_path, default=Path("job.toml"), help="default: job.toml")

    check = commands.add_parser("check", help="test a job's derivatives, fast paths and Hamiltonian")
    _add_job_arguments(check)
    check.add_argument("--plot", type=_path, metavar="FILE", help="draw a histogram of the relative errors")

    plan = commands.add_parser("plan", help="show a job's parameters, solver and memory, without running it")
    _add_job_arguments(plan)
    plan.add_argument("--ranks", type=int, default=1, metavar="R", help="the ranks that will run it; default: 1")

    run = commands.add_parser("run", help="optimise a job, or go on with one that stopped")
    _add_job_arguments(run)
    run.add_argument(
        "--out",
        type=_path,
        metavar="DIR",
        help="the run folder; a run that it holds goes on (default: the next free folder under runs/)",
    )
    _add_options_of_long_work(run, "checkpoint and exit 75 after this long")
    run.add_argument("--profile", action="store_true", help="report time per phase, and the live arrays")

    measure = commands.add_parser("measure", help="measure a finished run again, and add to its result")
    measure.add_argument("folder", type=_path, metavar="DIR", help="the run folder")
    _add_list(measure, "--set", "measure.KEY=VALUE", "change a key of [measure], as in measure.observables=dimers")
    _add_options_of_long_work(measure, "let measure.gfmc checkpoint and exit 75 after this long")

    report = commands.add_parser("report", help="summarise and plot runs, finished or not")
    report.add_argument("folders", nargs="+", type=_path, metavar="DIR", help="run folders")
    report.add_argument("--plot", type=_path, metavar="FILE", help="draw the runs as .png, .pdf or .svg")
    report.add_argument("--csv", type=_path, metavar="FILE", help="write a table with a row for each run")
    shown = "what to tabulate and plot, such as gap, correlations.zz, structure_factor.zz@pi,pi or quench"
    _add_list(report, "--show", "QUANTITY", shown)
    against = "the key to plot against; default: the one that varies most. core_minutes draws each run in time"
    report.add_argument("--against", metavar="KEY", help=against)

    commands.add_parser("compile", help="compile the CPU kernels now, so that no job has to")
    commands.add_parser("doctor", help="examine the installation and, under a launcher, the ranks")
    return parser


def request_of(arguments: argparse.Namespace) -> "Request":
    """Return the request in the job file that the `arguments` of a command name, with their options --set."""
    from vmcsr.jobs.request import read_request

    return read_request(*job_and_overrides(arguments))


def job_and_overrides(arguments: argparse.Namespace) -> tuple[Path, list[str]]:
    """Return the job file and the options --set in the `arguments` of a command.

    --set takes several values, so a job file that follows it has to be picked out from among them.
    """
    overrides = list(arguments.set)
    if arguments.job is not None:
        return arguments.job, overrides
    files = [word for word in overrides if "=" not in word]
    if len(files) != 1:
        raise InputError('name a job file, as in "vmcsr run job.toml"; "vmcsr init" writes one')
    overrides.remove(files[0])
    return _path(files[0]), overrides


def require_place_for(option: str, file: Path) -> None:
    """Raise InputError unless the `file` that a command's `option` names can be made."""
    if file.is_dir():
        raise InputError(f"{option} {file}: that is a folder. Name a file")
    if not file.parent.is_dir():
        raise InputError(f"{option} {file}: the folder {file.parent} does not exist. Make it, or name another file")


def as_argument(path: Path) -> str:
    """Return the path as a word of a command, where a leading hyphen would make it an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _path(text: str) -> Path:
    """A shell leaves the ~ of --out=~/run, and of a name in quotes, as it is."""
    return Path(os.path.expanduser(text))


def duration(text: str) -> float:
    """Return the seconds in `text`, which has a form such as "90", "45m", "1.5h", "2d", "H:MM:SS" or "D-H:MM:SS"."""
    text = text.strip().lower()
    seconds = 0.0
    clock = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6}):(\d\d):(\d\d)", text)
    plain = re.fullmatch(r"\+?((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?) *(s|m|min|h|d|)", text)
    if clock:
        parts = zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        seconds = float(sum(int(part or 0) * unit for part, unit in parts))
    elif plain:
        seconds = float(plain[1]) * {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}[plain[2]]
    if seconds <= 0:
        raise argparse.ArgumentTypeError(
            "expected a time above 0, such as 90 (seconds), 45m, 1.5h, 11:50:00 or 2-00:00:00"
        )
    return seconds
