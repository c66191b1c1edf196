"""What NetKet's logs hold: `Energy_ema`, and the history of a `RuntimeLog` as plain data.

A checkpoint carries the history, since a kill can cut NetKet's own file short, and the next start overwrites it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import netket as nk
import numpy as np
from netket.utils.history import History, HistoryDict
from netket.vqs import VariationalState

from vmcsr.netket.agreement import Logger
from vmcsr.netket.insides import private
from vmcsr.storage.checkpoints import Checkpoint

# The samples of each chain that are pooled, as in NetKet.
_WINDOW = 50


class Recent(NamedTuple):
    """`Energy_ema`, as decaying sums over the steps: of 1, the squared error bars, and the other figures of `Stats`."""

    weight: float = 0.0
    squared_errors: float = 0.0
    figures: np.ndarray = np.zeros(4)

    def after(self, stats: nk.stats.Stats, chain_length: int) -> "Recent":
        """Return the sums after one more step, which gave these `stats` from chains of this `chain_length`."""
        decay = 0.0 if chain_length >= _WINDOW else min(max(1 - chain_length / _WINDOW, 0.5), 0.99)
        figures = np.array([stats.mean, stats.variance, stats.tau_corr, stats.R_hat])
        squared_errors = decay**2 * np.nan_to_num(self.squared_errors) + np.square(np.asarray(stats.error_of_mean))
        return Recent(decay * self.weight + 1, squared_errors, decay * np.nan_to_num(self.figures) + figures)

    @property
    def stats(self) -> nk.stats.Stats:
        """The pooled statistics."""
        mean, *others = self.figures / self.weight
        return nk.stats.Stats(mean, np.sqrt(self.squared_errors) / self.weight, *np.real(others))


def save_histories(loggers: Sequence[Logger], state: VariationalState, content: Checkpoint) -> None:
    """Let the `loggers` of `state` write their files, and put their histories into the `content` of a checkpoint."""
    for logger in loggers:
        if hasattr(logger, "flush"):
            logger.flush(state)
    content["logs"] = [_encode(logger.data) for logger in _with_history(loggers)]


def restore_histories(loggers: Sequence[Logger], saved: list[Any], *, replace: bool) -> None:
    """Give the `loggers` their `saved` histories. One that has a history already keeps it, unless `replace` is true."""
    for logger, history in zip(_with_history(loggers), saved, strict=False):
        if replace or not len(logger.data):
            private.set_log_data(logger, _decode(history))


def _with_history(loggers: Sequence[Logger]) -> list[nk.logging.RuntimeLog]:
    return [logger for logger in loggers if isinstance(logger, nk.logging.RuntimeLog)]


def _encode(node: object) -> dict[str, Any] | None:
    """Return a part of a history as plain data, or None if it is of anything but numbers."""
    if isinstance(node, History):
        columns = {name: np.asarray(column) for name, column in node.to_dict().items()}
        if any(column.dtype.kind not in "biufc" for column in columns.values()):
            return None
        return {"kind": "history", "columns": list(map(list, columns.items())), "main": node.main_value_name}
    if isinstance(node, dict | HistoryDict):
        return {"kind": "dict", "items": [[name, _encode(child)] for name, child in node.items()]}
    if isinstance(node, list | tuple):
        return {"kind": "list", "items": [_encode(child) for child in node]}
    return None


def _decode(saved: dict[str, Any] | None) -> Any:
    if saved is None:
        return None
    if saved["kind"] == "history":
        # History gives an array of one entry another axis; a list keeps its shape.
        return History({name: list(column) for name, column in saved["columns"]}, main_value_name=saved["main"])
    if saved["kind"] == "dict":
        return {name: _decode(child) for name, child in saved["items"] if child is not None}
    return [_decode(child) for child in saved["items"]]
