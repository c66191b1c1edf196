"""The progress of `vmcsr run`: a bar where someone may be watching; in a batch job's file, a line now and then."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from vmcsr.cli.summary import with_error

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def show_progress(first: int, steps: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Gives a function that takes each line of the log."""
    # A launcher pipes its ranks' output, so a terminal cannot be asked for.
    to_file = ("SLURM_JOB_ID" in os.environ and not sys.stderr.isatty()) or stat.S_ISREG(os.fstat(2).st_mode)
    next_line, bar = 0.0, None

    def show(entry: dict[str, Any]) -> None:
        nonlocal next_line, bar
        done, status = entry["step"] + 1, f"E = {with_error(entry['energy'], entry['energy_error'])}"
        if to_file:
            if time.monotonic() >= next_line or done == steps:
                print(f"step {done}/{steps}: {status}", file=sys.stderr, flush=True)
                next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
        elif bar is None:  # The first step says nothing about the time of the others.
            bar = stack.enter_context(tqdm(total=steps, initial=done, unit="step", mininterval=0.5, postfix=status))
        else:
            bar.set_postfix_str(status, refresh=False)
            bar.update()

    if not to_file:
        print("compiling ...", end="\r", file=sys.stderr, flush=True)
    with ExitStack() as stack:
        yield show
