"""What a report needs of a run folder. The log is read in one pass, in memory that does not grow with the run."""

import contextlib
import json
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from vmcsr.storage.records import stage_records, tables_of
from vmcsr.storage.run_folder import RunFolder
from vmcsr.storage.trials import standings

MOST_LINES = 10_000
_MOST_SPECTRA = 100
_RECENT_STEPS = 20


class Digest(NamedTuple):
    """The figures of one run, finished or not, that a report shows.

    Attributes:
        path: the run folder.
        tables: the keys of the job, or of its last stage.
        result: the content of result.json, or None if the run is not finished.
        steps: the number of steps that the log has.
        not_converged: the number of those whose solve missed its tolerance.
        log: one line in `stride` of the log, which is all of a log of up to `MOST_LINES`.
        stride: the steps from one of those lines to the next.
        recent: the last lines of the log.
        spectra: eigenvalues of the QGT, from steps that are spread evenly over the run, with the last spectrum.
        planned: the steps of all stages together.
        stages: an entry for each stage that is over, in a job that has stages.
        sectors: an entry for each sector that a search has tried.
    """

    path: Path
    tables: dict[str, dict[str, Any]]
    result: dict[str, Any] | None
    steps: int
    not_converged: int
    log: list[dict[str, Any]]
    stride: int
    recent: list[dict[str, Any]]
    spectra: list[list[float]]
    planned: int
    stages: list[dict[str, Any]]
    sectors: list[dict[str, Any]]

    @property
    def exact_energy(self) -> float | None:
        """The exact energy in the result, or else the one that measure.exact gives, or None."""
        given = self.tables["measure"]["exact"]
        return (self.result or {}).get("exact_energy", given if isinstance(given, float) else None)


class _Thinned:
    """A selection of one in `stride` of the lines added so far. The stride doubles when it exceeds `most` lines."""

    def __init__(self, most: int) -> None:
        self.kept: list[bytes] = []
        self.count, self.stride, self.last, self._most = 0, 1, b"", most

    def add(self, line: bytes) -> None:
        if self.count % self.stride == 0:
            self.kept.append(line)
            if len(self.kept) > self._most:
                self.kept, self.stride = self.kept[::2], 2 * self.stride
        self.count, self.last = self.count + 1, line


def read_run(path: Path) -> Digest:
    """Return the digest of the run folder at `path`.

    Parsing is ten times slower than reading, so only the lines of the log that are kept are parsed.
    """
    folder = RunFolder(path)
    records = stage_records(folder.read_job())
    lines, spectra, not_converged = _Thinned(MOST_LINES), _Thinned(_MOST_SPECTRA), 0
    recent: deque[bytes] = deque(maxlen=_RECENT_STEPS)
    with contextlib.suppress(FileNotFoundError), folder.log_file.open("rb", buffering=2**20) as file:
        for line in file:
            # A kill can cut the last line short.
            if line.startswith(b"{") and line.endswith((b"}\n", b"}\r\n")) and b'"step"' in line:
                lines.add(line)
                recent.append(line)
                not_converged += b'"converged": false' in line
                if b'"spectrum":' in line:
                    spectra.add(line)
    with_spectra = _parse(dict.fromkeys([*spectra.kept, spectra.last]))
    return Digest(
        path=path,
        tables=tables_of(records[-1]),
        result=folder.read_result(),
        steps=lines.count,
        not_converged=not_converged,
        log=_parse(lines.kept),
        stride=lines.stride,
        recent=_parse(recent),
        spectra=[entry["spectrum"] for entry in with_spectra],
        planned=sum(record["optimizer"]["steps"] for record in records),
        stages=folder.read_stages(),
        sectors=standings(folder.read_search()["trials"]),
    )


def _parse(lines: Iterable[bytes]) -> list[dict[str, Any]]:
    entries = []
    for line in lines:
        with contextlib.suppress(ValueError):
            entries.append(json.loads(line))
    return entries
