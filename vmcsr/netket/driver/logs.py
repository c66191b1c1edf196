"""What NetKet's logs hold: `Energy_ema`, and the history of a `RuntimeLog` as plain data.

A checkpoint carries the history, since a kill can cut NetKet's own file short, and the next start overwrites it.
"""

from typing import Any, NamedTuple

import netket as nk
import numpy as np
from netket.utils.history import History, HistoryDict

# The samples of each chain that are pooled, as in NetKet.
_WINDOW = 50


class Recent(NamedTuple):
    """`Energy_ema`, as decaying sums over the steps: of 1, the squared error bars, and the other figures of `Stats`."""

    weight: float = 0.0
    squared_errors: float = 0.0
    figures: Any = 0.0

    def after(self, stats: Any, chain_length: int) -> "Recent":
        decay = 0.0 if chain_length >= _WINDOW else min(max(1 - chain_length / _WINDOW, 0.5), 0.99)
        figures = np.array([stats.mean, stats.variance, stats.tau_corr, stats.R_hat])
        squared_errors = decay**2 * np.nan_to_num(self.squared_errors) + np.square(np.asarray(stats.error_of_mean))
        return Recent(decay * self.weight + 1, squared_errors, decay * np.nan_to_num(self.figures) + figures)

    @property
    def stats(self) -> nk.stats.Stats:
        mean, *others = self.figures / self.weight
        return nk.stats.Stats(mean, np.sqrt(self.squared_errors) / self.weight, *np.real(others))


def encode(node: Any) -> dict[str, Any] | None:
    """None for a history of anything but numbers."""
    if isinstance(node, History):
        columns = {name: np.asarray(column) for name, column in node.to_dict().items()}
        if any(column.dtype.kind not in "biufc" for column in columns.values()):
            return None
        return {"kind": "history", "columns": list(map(list, columns.items())), "main": node.main_value_name}
    if isinstance(node, dict | HistoryDict):
        return {"kind": "dict", "items": [[name, encode(child)] for name, child in node.items()]}
    if isinstance(node, list | tuple):
        return {"kind": "list", "items": [encode(child) for child in node]}
    return None


def decode(saved: dict[str, Any] | None) -> Any:
    if saved is None:
        return None
    if saved["kind"] == "history":
        # History gives an array of one entry another axis; a list keeps its shape.
        return History({name: list(column) for name, column in saved["columns"]}, main_value_name=saved["main"])
    if saved["kind"] == "dict":
        return {name: decode(child) for name, child in saved["items"] if child is not None}
    return [decode(child) for child in saved["items"]]
