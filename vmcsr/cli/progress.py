"""The progress of `vmcsr run`: a bar where someone may be watching; in a batch job's file, a line now and then."""

import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from vmcsr.cli.summary import with_error

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def show_progress(first: int, steps: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Gives a function that takes each line of the log."""
    # A launcher pipes its ranks' output, so a terminal cannot be asked for.
    to_file = ("SLURM_JOB_ID" in os.environ and not sys.stderr.isatty()) or stat.S_ISREG(os.fstat(2).st_mode)
    next_line = 0.0

    def show(entry: dict[str, Any]) -> None:
        nonlocal next_line
        done, status = entry["step"] + 1, f"E = {with_error(entry['energy'], entry['energy_error'])}"
        if not to_file:
            bar.set_postfix_str(status, refresh=False)
            bar.update()
        elif time.monotonic() >= next_line or done == steps:
            print(f"step {done}/{steps}: {status}", file=sys.stderr, flush=True)
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    with tqdm(total=steps, initial=first, unit="step", mininterval=0.5, disable=to_file) as bar:
        yield show
