"""Which key a figure runs along, and which runs belong on one line."""

import json
from collections.abc import Sequence
from typing import Any

from vmcsr.cli.study.runs import (
    LEVEL,
    PARTICLES,
    SPIN_FLIP,
    STATE_KEYS,
    WAVE_VECTOR,
    Run,
    is_of_hamiltonian,
    varied_keys,
)
from vmcsr.errors import InputError

SHAPE = ("system.size", "system.cluster")
# They make no other physics.
_ASIDE = ("sampling.seed", "ansatz.init", "measure.", "output.", "resources.")


class Scan:
    """Runs arranged for a figure, along the key that `against` names, or by default the one that varies most.

    Attributes:
        runs: All the runs.
        key: The job key on the horizontal axis, or None if nothing varies.
        splitting: The keys whose values tell one line of the figure from another.
        series: The runs of each line, which differ in no more than `key` and the keys that do not split.
    """

    def __init__(self, runs: Sequence[Run], against: str | None = None) -> None:
        self.runs = runs
        self._varied = varied_keys(runs)
        self.key = self._named(against) if against else self._most_varied()
        self.splitting = self._splitting()
        self.series = sorted(self._groups(self.splitting), key=self._order)

    def _named(self, name: str) -> str:
        found = [key for key in self._varied if f".{key}".lower().endswith(f".{name}".lower())]
        if len(found) != 1:
            choice = f"one of {', '.join(found or self._varied)}" if self._varied else "but none does"
            raise InputError(f"--against {name}: expected a key that varies between the runs, {choice}")
        return found[0]

    def _most_varied(self) -> str | None:
        by_hamiltonian = any(map(is_of_hamiltonian, self._varied))

        def merit(key: str) -> tuple[bool, bool, int]:
            is_aside = key.startswith(_ASIDE) or (by_hamiltonian and key in STATE_KEYS)
            is_number = positions(self.runs, key) is not None
            return not is_aside, is_number or is_of_hamiltonian(key), len({_plain(run, key) for run in self.runs})

        return max(self._varied, key=merit, default=None)

    def _splitting(self) -> list[str]:
        """Return the keys that split the runs into lines.

        A key of the physics splits unless it moves with `key`. Any other does so only where points would coincide.
        """
        along = [self.key] if self.key else []
        chosen: list[str] = []
        physics = [*filter(is_of_hamiltonian, self._varied), *(key for key in STATE_KEYS if key in self._varied)]

        def count(*keys: str) -> int:
            return len(self._groups([*chosen, *keys]))

        for key in dict.fromkeys(physics + self._varied):
            if key in along or (key.startswith(_ASIDE) and key != "sampling.seed"):
                continue
            separates = count(*along, key) > count(*along)
            if separates or (key in physics and count() < count(key) < count(*along)):
                chosen.append(key)
        return chosen

    def _groups(self, keys: list[str]) -> list[list[Run]]:
        groups: dict[tuple[int | str, ...], list[Run]] = {}
        for run in self.runs:
            groups.setdefault(tuple(self._class(run, key) for key in keys), []).append(run)
        return list(groups.values())

    def _class(self, run: Run, key: str) -> int | str:
        """Return what the runs of one line have in common in `key`, which is usually its value.

        Particle numbers grow with the size, so in a scan of sizes it counts how many numbers at that size are lower.
        """
        if key in PARTICLES and self.key in SHAPE:
            peers = {
                each.settings.get(key) or 0 for each in self.runs if _plain(each, self.key) == _plain(run, self.key)
            }
            return sorted(peers).index(run.settings.get(key) or 0)
        return _plain(run, key)

    def _order(self, series: list[Run]) -> list[tuple[float, str]]:
        return [((positions(series[:1], key) or [-1e300])[0], _plain(series[0], key)) for key in self.splitting]


def value_of(run: Run, key: str) -> Any:
    """Return the value of the job key `key` in `run`, in the form in which it compares between Hamiltonians.

    A list of lower states becomes their number, a wave vector is given in turns per cell, and a spin flip of "auto"
    counts as not set.
    """
    value = run.settings.get(key)
    if key == WAVE_VECTOR and value and run.lattice and run.lattice.size:
        return [k % n / n for k, n in zip(value, run.lattice.size, strict=True)]
    if key == LEVEL:
        return run.level
    return None if (key, value) == (SPIN_FLIP, "auto") else value


def _plain(run: Run, key: str) -> str:
    return json.dumps(value_of(run, key))


def positions(runs: Sequence[Run], key: str) -> list[float] | None:
    """Return the value of `key` in each of the `runs` as one number, or None if it is no number.

    A list, such as the size [L, L], counts as a number if the entries that vary are equal to each other.
    """
    values = [value_of(run, key) for run in runs]
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        entries = list(zip(*values, strict=True))
        moving = [entry for entry in entries if len(set(map(str, entry))) > 1] or entries[:1]
        if not moving or any(entry != moving[0] for entry in moving):
            return None
        values = list(moving[0])
    return values if all(type(value) in (int, float) for value in values) else None
