"""The progress of `vmcsr run`: a bar on a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from vmcsr.cli.summary import with_error

# Seconds between lines. They double, since someone may be watching at first: a launcher pipes its ranks' output.
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0

Show = Callable[[dict[str, Any]], None]


@contextmanager
def show_progress(steps: int) -> Iterator[Show]:
    """Give a function that takes each line of the log, for a run of so many `steps`."""
    with ExitStack() as stack:
        yield _as_bar(steps, stack) if sys.stderr.isatty() else _as_lines(steps)


def _energy_of(entry: dict[str, Any]) -> str:
    return f"E = {with_error(entry['energy'], entry['energy_error'])}"


def _as_lines(steps: int) -> Show:
    next_line = 0.0
    pause = _FIRST_PAUSE

    def show(entry: dict[str, Any]) -> None:
        nonlocal next_line, pause
        done = entry["step"] + 1
        if time.monotonic() >= next_line or done == steps:
            print(f"step {done}/{steps}: {_energy_of(entry)}", file=sys.stderr, flush=True)
            next_line = time.monotonic() + pause
            pause = min(2 * pause, _LONGEST_PAUSE)

    return show


def _as_bar(steps: int, stack: ExitStack) -> Show:
    print("compiling ...", end="\r", file=sys.stderr, flush=True)
    bar = None

    def show(entry: dict[str, Any]) -> None:
        nonlocal bar
        if bar is None:  # The first step says nothing about the time of the others.
            bar = tqdm(total=steps, initial=entry["step"] + 1, unit="step", mininterval=0.5, postfix=_energy_of(entry))
            stack.enter_context(bar)
        else:
            bar.set_postfix_str(_energy_of(entry), refresh=False)
            bar.update()

    return show
