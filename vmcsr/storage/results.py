"""Merge two results of one state into one that loses no figure and no precision.

A figure is replaced only by one from as many samples or more. The entry "measured" of a result has those numbers, by
the name of the figure: an observable such as "dimers", or an entry of a collection such as "renyi.half".
"""

import math
from typing import Any

from vmcsr.storage.doubts import CODES, SQUARES, doubts_about_measurement

# These come from one draw of local energies.
OF_THE_ENERGY = (
    *("energy", "energy_error", "energy_per_site", "variance", "v_score", "r_hat", "tau", "samples"),
    "estimated_error",
)
# These belong to one α, so they are kept or replaced together.
_OF_THE_STEP = ("lanczos", "zero_variance")
# These have an entry for each region, other run or operator.
COLLECTIONS = ("renyi", "fidelity", "operators")


def merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return `new`, with the figures that only `old` has, or has from more samples, and the warnings that then hold."""
    before, now = sample_counts(old), new.get("measured", {})
    result, counts = dict(new), dict(now)
    for name, entry in old.items():
        if name in COLLECTIONS:
            result[name] = entry | new.get(name, {})
        elif isinstance(entry, dict) and name not in new:
            result[name] = entry

    for figure, count in before.items():
        name, _, label = figure.partition(".")
        # The other run, or the code of an operator, may have changed, so a new figure of that name always counts. It
        # has been measured with at least as many samples as the old one.
        is_renewed = name in ("fidelity", "operators") and figure in now
        if name == "lanczos" or is_renewed or count <= now.get(figure, 0):
            continue
        counts[figure] = count
        result[name] = result[name] | {label: old[name][label]} if label else old[name]
    for label, each in old.get("fidelity", {}).items():
        if result["fidelity"][label]["run"] != each["run"]:  # another folder of the same name
            result["fidelity"][each["run"]] = each
            counts[f"fidelity.{each['run']}"] = before[f"fidelity.{label}"]

    if "lanczos" in old and not _has_a_better_step(new, old):
        result |= {name: old[name] for name in _OF_THE_STEP if name in old}
        counts.pop(SQUARES, None)
        counts |= {figure: before[figure] for figure in ("lanczos", SQUARES) if figure in before}
    if old.get("samples", 0) > new.get("samples", 0):
        result |= {name: old[name] for name in OF_THE_ENERGY if name in old}
        if _lower_runs(old) and _lower_runs(old) == _lower_runs(new):
            result["orthogonal_to"] = old["orthogonal_to"]
    if "exact_energy" in result:
        result |= relative_error(result["energy"], result["energy_error"], result["exact_energy"])

    for name, entry in (("measured", counts), ("wanted_errors", _joined("wanted_errors", old, new))):
        result.pop(name, None)
        if entry:
            result[name] = entry
    doubts = doubts_about_measurement(result)
    if doubts or result.get("warnings"):
        result["warnings"] = [each for each in result.get("warnings") or () if each["code"] not in CODES] + doubts
    return result


def sample_counts(result: dict[str, Any]) -> dict[str, int]:
    """Return the number of samples behind each figure of `result`.

    A figure that "measured" does not list has the samples of the energy.
    """
    figures = [name for name, entry in result.items() if _has_estimates(entry) or name == "lanczos"]
    figures = [name for name in figures if name != "quench"]  # A new quench has all that an earlier one had.
    counts = {figure: result.get("samples", 0) for name in figures for figure in figures_in(name, result[name])}
    return counts | result.get("measured", {})


def figures_in(name: str, entry: dict[str, Any]) -> list[str]:
    """Return the keys under "measured" of the entry `name` of a result."""
    return [f"{name}.{label}" for label in entry] if name in COLLECTIONS else [name]


def observables_after_step(result: dict[str, Any]) -> list[str]:
    """Return the names of the observables that a result has of the state after its Lanczos step."""
    return [name for name, entry in result.get("lanczos", {}).items() if isinstance(entry, dict)]


def relative_error(energy: float, error: float | None, exact: float) -> dict[str, float]:
    """Return the entries of a result that compare an `energy` and its `error` with the `exact` one."""
    unit = abs(exact) or math.nan  # there is no ratio to 0
    return {
        "relative_error": (energy - exact) / unit,
        "relative_error_error": math.nan if error is None else error / unit,
    }


def whole_error(result: dict[str, Any]) -> float:
    """Return the error that the energy of `result` brings into a gap: the estimated one, or else its error bar."""
    error = result.get("estimated_error") or result["energy_error"]
    return math.nan if error is None else error


def _has_a_better_step(new: dict[str, Any], old: dict[str, Any]) -> bool:
    """Say whether `new` has as many samples of Hψ and of H²ψ, and either more of one kind or all the observables."""
    now, before = new.get("measured", {}), sample_counts(old)
    gains = [now.get(figure, 0) - before.get(figure, 0) for figure in ("lanczos", SQUARES)]
    has_all = set(observables_after_step(new)) >= set(observables_after_step(old))
    return SQUARES in now and min(gains) >= 0 and (max(gains) > 0 or has_all)


def _has_estimates(entry: object) -> bool:
    return isinstance(entry, dict) and ({"mean", "error"} <= entry.keys() or any(map(_has_estimates, entry.values())))


def _lower_runs(result: dict[str, Any]) -> list[str]:
    return [entry["run"] for entry in result.get("orthogonal_to", [])]


def _joined(name: str, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return old.get(name, {}) | new.get(name, {})
