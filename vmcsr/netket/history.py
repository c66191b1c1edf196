"""The history in a NetKet `RuntimeLog`, as plain data. A checkpoint carries it, since NetKet's own log
file can be cut short by a kill and is overwritten by the next start."""

from typing import Any

import numpy as np
from netket.utils.history import History, HistoryDict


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
