"""A result in words."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from vmcsr.cli.study.observed import scalars_in
from vmcsr.measure import SPECTRUM
from vmcsr.physics.sectors import describe_sector
from vmcsr.storage.trials import describe_start

_WIDTH = 100
_SECTORS_SHOWN = 6


def with_error(value: float, error: float | None) -> str:
    """Return the text "value ± error", rounded to two significant digits of `error`.

    Without a finite error above 0, it is `value` alone.
    """
    if not error or not math.isfinite(error):
        return f"{value:.8g}"
    size = max(abs(value), error)
    if math.isfinite(size) and not 1e-4 <= size < 1e12:
        exponent = math.floor(math.log10(size))
        return f"({with_error(value / 10.0**exponent, error / 10.0**exponent)})e{exponent:+03}"
    digits = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.12f} ± {error:.1e}" if digits > 12 else f"{value:.{digits}f} ± {error:.{digits}f}"


def in_minutes(seconds: float) -> str:
    """Return a duration of so many `seconds` in the unit that suits it, such as "40 s", "7 min" or "2.5 h"."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 2 * 3600 else f"{seconds / 3600:,.1f} h"


def describe_result(result: dict[str, Any]) -> str:
    """Return `result`, the content of a result.json, as labelled rows of text."""
    rows = [*_about_starts(result.get("starts", [])), *about_sectors(result.get("sectors", []))]
    rows += about_stages(result.get("stages", []))
    rows.append(("energy", with_error(result["energy"], result["energy_error"])))
    if result.get("estimated_error") is not None:
        rows.append(("estimated error", _about_the_error(result)))
    if "sector" in result:
        rows.append(("sector", describe_sector(result["sector"])))
    spread = result.get("relative_error_error")
    for key, label, form in (
        ("exact_energy", "exact energy", "{:.10g}"),
        ("lower_energy", "lower energy", "{:.10g}, in another sector"),
        ("relative_error", "relative error", "{:.1e}" + ("" if spread is None else f" ± {spread:.1e}")),
        ("energy_per_site", "energy per site", "{:.7g}"),
        ("variance", "variance", "{:.3g}"),
        ("v_score", "V-score", "{:.2g}"),
        ("r_hat", "R-hat", "{:.3f}"),
    ):
        figure = result.get(key)
        if figure is not None and not math.isnan(figure):
            rows.append((label, form.format(figure)))
    for key, label in (("lanczos", "Lanczos step"), ("zero_variance", "zero variance")):
        entry = result.get(key)
        if entry and entry["energy"] is not None:
            note = " (extrapolated, not variational)" if key == "zero_variance" else ""
            rows.append((label, with_error(entry["energy"], entry["energy_error"]) + note))
    if "gfmc" in result:
        rows.append(("GFMC", about_gfmc(result["gfmc"])))
    if "quench" in result:
        rows.append(("quench", about_quench(result["quench"])))
    if SPECTRUM in result:
        rows.append(("spectrum", about_spectrum(result[SPECTRUM])))
    for lower in result.get("orthogonal_to", []):
        gap, overlap = (with_error(lower[name], lower[f"{name}_error"]) for name in ("gap", "overlap"))
        rows.append(("gap", f"{gap} above {lower['run']}, with an overlap of {overlap}"))
    scalars = scalars_in(result)
    labels = [re.sub(r"^magnetisation\.", "m, ", name).removeprefix("operators.") for name in scalars]
    width = max(map(len, labels), default=0) + 1
    rows += [(label.ljust(width), with_error(*found)) for label, found in zip(labels, scalars.values(), strict=True)]
    rows += [("warning", entry["message"]) for entry in result.get("warnings", [])]
    return "\n".join(labelled(label, text) for label, text in rows)


def about_gfmc(entry: dict[str, Any]) -> str:
    """Return the energy in `entry`, which is that of Green-function Monte Carlo in a result, and what it means."""
    meaning = "at fixed nodes, so an upper bound" if entry["fixed_node"] else "exact but for its error bar"
    return f"{with_error(entry['energy'], entry['energy_error'])} ({meaning})"


def about_quench(entry: dict[str, Any]) -> str:
    """Return how far the quench has come that has this `entry` in a result, and how far it can be trusted."""
    end, trusted = entry["time"][-1], entry["trusted_until"]
    trust = "trusted throughout" if trusted >= end else f"trusted up to t = {trusted:.3g}"
    return f"to t = {end:g} in {entry['steps']} steps, {trust}; the infidelity is at most {entry['infidelity'][-1]:.2g}"


def about_spectrum(entry: dict[str, Any]) -> str:
    """Return what the dynamical structure factor that has this `entry` in a result was measured with."""
    bases = " and ".join(f"{probe} from {entry[probe]['basis']} states" for probe in ("zz", "nn") if probe in entry)
    summed = "summed exactly" if entry["samples"] is None else f"on {entry['samples']:,} samples"
    return f"{bases} at each of {len(entry['q'])} wave vectors, {summed}"


def _about_the_error(result: dict[str, Any]) -> str:
    """Return the estimated error of `result`, as a share of its energy too, and why a run with a budget has ended."""
    error, energy = result["estimated_error"], result["energy"]
    text = f"{error:.2g}, or {error / abs(energy):.1e} of the energy" if energy else f"{error:.2g}"
    if result.get("ended_by") == "budget":
        return f"{text}. The budget is spent: to go on, raise resources.core_minutes and give the same --out"
    return text


def _about_starts(entries: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yield a row (label, text) for each of the `entries`, which are the mean fields that a run has tried."""
    for entry in entries:
        yield "mean fields" if entry is entries[0] else "", f"{_outcome_of(entry)}: {describe_start(entry)}"


def _outcome_of(trial: dict[str, Any]) -> str:
    energy = "no energy" if trial["energy"] is None else with_error(trial["energy"], trial["energy_error"])
    return f"{energy} after {trial['steps']} steps"


def about_sectors(entries: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yield a row (label, text) for each of the best few sectors of each search.

    `entries` has the last trial in each sector, stage by stage and with the best first, as `standings` gives them.
    """
    for _, group in itertools.groupby(entries, lambda entry: entry["stage"]):
        tried = list(group)
        compares_sz = len({entry["sector"].get("total_sz") for entry in tried}) > 1
        names = ("total_sz",) if compares_sz else ("wave_vector", "irrep", "spin_flip")
        for entry in tried[:_SECTORS_SHOWN]:
            numbers = {name: entry["sector"].get(name) for name in names}
            label = "search" if entry is tried[0] else ""
            yield label, f"{_outcome_of(entry)}: {describe_sector(numbers)}"
        more = len(tried[_SECTORS_SHOWN:])
        if more:
            yield "", f"and {more} more in search.json"


def about_stages(entries: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yield a row (label, text) for each of the `entries`, which are the records of a job's finished stages."""
    for entry in entries:
        ending = "" if entry["energy"] is None else f", ending near {entry['energy']:.7g}"
        state = f"{entry['parameters']:,} parameters; {describe_sector(entry['sector'])}"
        yield f"stage {entry['stage']}", f"{entry['steps']} steps{ending}; {state}"


def labelled(label: str, text: str) -> str:
    """Return a row of a summary: `label`, and beside it `text`, which is wrapped in its column if it is long."""
    # A key stays on one line with its value: textwrap does not break at a no-break space.
    glued = re.sub(r" = (\[.*?\])?", lambda match: match[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
    lines = textwrap.fill(
        glued, _WIDTH, initial_indent=f"{label:<17}", subsequent_indent=" " * 17, break_on_hyphens=False
    )
    return lines.replace("\N{NO-BREAK SPACE}", " ")
