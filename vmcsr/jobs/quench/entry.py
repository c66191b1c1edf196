"""The entry "quench" of result.json, in which every figure has time as its first axis."""

from collections.abc import Sequence
from typing import Any

from vmcsr.evolution.state import TimeState
from vmcsr.jobs.build import Setup
from vmcsr.storage.records import ansatz_table

# These entries of an observable change in time. All others, such as distances and wave vectors, only label them.
_FIGURES = ("mean", "error", "imaginary", "time", "infidelity", "peak_k", "dot_peak_k")


def entry_of(state: TimeState, evolving: Setup) -> dict[str, Any]:
    """Return the entry for the evolution that has ended in `state`, with the ansatz of the `evolving` setup."""
    course = {
        "trusted_until": state.trusted_until,
        "broke_down_at": state.time if state.has_broken_down else None,
        "steps": state.step,
        "parameters": evolving.n_parameters,
        "ansatz": ansatz_table(evolving.stage.ansatz),
    }
    return _along_time(state.measured) | course


def _along_time(each: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Join the entries that were measured at `each` time into one, whose figures are lists over the times."""
    joined: dict[str, Any] = {}
    for name in dict.fromkeys(name for entry in each for name in entry):
        values = [entry.get(name, 0.0) for entry in each]  # Only an imaginary part is left out where it is 0.
        if isinstance(values[0], dict):
            joined[name] = _along_time(values)
        else:
            joined[name] = values if name in _FIGURES else values[0]
    return joined
