"""The short runs of a search for the sector or the start, as search.json holds them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

# A trial has its "stage", "round", "keys" and "sector", the "folder" of its checkpoints, its "planned" and its actual
# "steps", and its "energy" and "energy_error", which may be None.
Trial = dict[str, Any]

_REPORTED = ("stage", "sector", "steps", "energy", "energy_error")


def ranked(trials: Iterable[Trial]) -> list[Trial]:
    """Return the `trials` in the order of their energies, from the lowest.

    An energy counts with its error bar added, since wild local energies can also err downwards.
    """
    return sorted(
        trials, key=lambda each: math.inf if each["energy"] is None else each["energy"] + each["energy_error"]
    )


def standings(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return the last of the `trials` in each sector, stage by stage, with the winner and other finalists first."""
    last = {(each["stage"], str(each["keys"])): each for each in trials if not is_of_a_start(each)}
    order = sorted(ranked(last.values()), key=lambda each: (each["stage"], -each["round"]))
    return [{name: each[name] for name in _REPORTED} for each in order]


def is_of_a_start(trial: Trial) -> bool:
    """Return whether `trial` is of a mean field to start from, and not of a sector."""
    return "start" in trial["keys"]


def standings_of_starts(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Return the keys, the steps and the energy of those `trials` that are of mean fields, with the winner first."""
    figures = ("steps", "energy", "energy_error")
    return [each["keys"] | {name: each[name] for name in figures} for each in ranked(filter(is_of_a_start, trials))]


def describe_start(keys: dict[str, Any]) -> str:
    """Return the mean field with these `keys` as a job file would name it."""
    return f'start = "{keys["start"]}"' + (f", stripes = {keys['stripes']}" if keys["stripes"] else "")
