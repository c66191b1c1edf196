"""The `vmcsr` command. Each of its commands is the function `main` in the file of that name."""

from collections.abc import Sequence
from importlib import import_module

import vmcsr
from vmcsr.cli import console
from vmcsr.cli.arguments import build_parser
from vmcsr.errors import InputError, LaunchError, NonFiniteError

FINISHED, FAILED, BAD_INPUT, STOPPED = 0, 1, 2, 75


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the words `argv`, by default those of this process, and return its exit status."""
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.version:
        print(f"vmcsr {vmcsr.__version__}")
        return FINISHED
    if arguments.command is None:
        parser.error("name a command")
    console.use_plain_warnings()
    console.print_any_character()
    try:
        return import_module(f"vmcsr.cli.{arguments.command}").main(arguments)
    except InputError as error:
        return console.fail(error, BAD_INPUT)
    except (LaunchError, NonFiniteError, OSError) as error:
        return console.fail(error, FAILED)
    except ImportError as error:
        advice = '"vmcsr doctor" examines the installation'
        return console.fail(ImportError(f"a library cannot be imported ({error}). {advice}"), FAILED)
    except KeyboardInterrupt:
        return FAILED
