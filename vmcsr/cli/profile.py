"""`vmcsr run --profile`: where rank 0's time went, and which arrays it held when they took most room."""

import math
import resource
import statistics
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import jax

from vmcsr.storage.run_folder import RunFolder

_SECONDS_BETWEEN_LOOKS = 0.01
_KINDS_SHOWN = 12


class Profile:
    """A context manager that times its block, and watches JAX's live arrays from a thread meanwhile.

    The temporaries of compiled code show only in the peak memory of the process.
    """

    def __init__(self) -> None:
        # How many arrays there were of each (shape, dtype, bytes), when they took most room.
        self._fullest: Counter[tuple[tuple[int, ...], str, int]] = Counter()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Profile":
        self._start = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._seconds = time.monotonic() - self._start
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(_SECONDS_BETWEEN_LOOKS):
            now = Counter((x.shape, str(x.dtype), math.prod(x.shape) * x.dtype.itemsize) for x in jax.live_arrays())
            self._fullest = max(self._fullest, now, key=_total)

    def describe(self, folder: Path) -> str:
        """Return two tables as text: the seconds of each phase in the log of the run `folder`, and the largest arrays.

        Call it after the block has ended.
        """
        phases: dict[str, list[float]] = defaultdict(list)
        for entry, _ in RunFolder(folder).read_log():
            for phase, spent in entry["seconds"].items():
                phases[phase].append(spent)
        steps = max(map(len, phases.values()), default=0)
        lines = [f"{'phase':<16}{'median s':>10}{'longest s':>11}{'total s':>10}   (over the log's {steps} steps)"]
        for phase, seconds in phases.items():
            lines.append(f"{phase:<16}{statistics.median(seconds):>10.3g}{max(seconds):>11.3g}{sum(seconds):>10.3g}")
        lines += [
            f"{'this command':<37}{self._seconds:>10.3g}",
            "",
            f"{'live arrays':<28}{'dtype':<12}{'count':>6}{'MB':>10}",
        ]
        kinds = sorted(self._fullest.items(), key=lambda item: -item[0][2] * item[1])
        for (shape, dtype, size), count in kinds[:_KINDS_SHOWN]:
            lines.append(f"{shape!s:<28}{dtype:<12}{count:>6}{count * size / 1e6:>10.3g}")
        lines.append(f"{'all':<40}{self._fullest.total():>6}{_total(self._fullest) / 1e6:>10.3g}")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return "\n".join([*lines, f"{'peak of the process':<46}{peak / 1e6:>10.0f}", ""])


def _total(arrays: Counter) -> int:
    """Return the bytes of all the `arrays`, which are counted by (shape, dtype, bytes)."""
    return sum(size * count for (_, _, size), count in arrays.items())
