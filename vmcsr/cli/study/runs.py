"""A run as a point of a study, and the keys in which the points differ."""

import contextlib
import json
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from vmcsr.cli.console import printable
from vmcsr.cli.study.observed import Array, Estimate, arrays_in, estimate, scalars_in
from vmcsr.errors import InputError
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.stored import stored_run, stored_stage
from vmcsr.physics.lattices import Lattice
from vmcsr.storage.digest import Digest
from vmcsr.storage.run_folder import RunFolder

TOTAL_SZ, PARTICLES = "system.total_sz", ("system.n_up", "system.n_down", "system.particles")
LEVEL, WAVE_VECTOR, SPIN_FLIP = "optimizer.orthogonal_to", "ansatz.wave_vector", "ansatz.spin_flip"
IRREP = "ansatz.irrep"
# These choose among the states of one Hamiltonian.
STATE_KEYS = (TOTAL_SZ, *PARTICLES, LEVEL, WAVE_VECTOR, IRREP, SPIN_FLIP)


def is_of_hamiltonian(key: str) -> bool:
    """Return whether the job key `key` changes H, and not only its basis or which of its states is sought."""
    return key.startswith("system.") and key not in (*STATE_KEYS, "system.sign_rule", "system.permutations")


class Run:
    """One run of a study, made from the `digest` of its folder. Two runs are equal if they have the same name."""

    def __init__(self, digest: Digest) -> None:
        self.digest, self.name, self.result = digest, printable(digest.path), digest.result or {}
        self.job: Stage | None = None
        with contextlib.suppress(InputError):  # Another version's job still has its keys and its result.
            self.job = stored_stage(RunFolder(digest.path))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The job's values by keys such as system.J2 and system.term.0.coupling. Newer keys have their defaults.

        What kind = "auto" has chosen is left out, since it differs from run to run without being a key of the study.
        """
        defaults = self.job.tables() if self.job else {}
        settings = {}
        for name, table in self.digest.tables.items():
            for key, value in (table | defaults.get(name, {}) | table).items():
                if not (isinstance(value, list) and all(isinstance(row, dict) for row in value) and name == "system"):
                    settings[f"{name}.{key}"] = value
                    continue
                for number, row in enumerate(value):
                    settings |= {f"{name}.{key}.{number}.{part}": entry for part, entry in row.items()}
        for name, ramp in settings.pop("quench.system", {}).items():
            settings[f"quench.system.{name}"] = ramp["end"] if ramp["start"] == ramp["end"] else ramp
        chosen = self._chosen_keys(settings)
        return {key: value for key, value in settings.items() if key not in chosen}

    def _chosen_keys(self, settings: dict[str, Any]) -> set[str]:
        """Return those keys of the `settings` whose values are from kind = "auto", and not from the job file."""
        choice = None
        with contextlib.suppress(InputError):
            choice = stored_run(RunFolder(self.digest.path)).plan.choice
        if choice is None or not choice.stages:
            return set()
        of_stages = {key: value for stage in choice.stages for key, value in stage.items()}
        chosen = {key for key, value in of_stages.items() if settings.get(key) == value}
        given = {f"ansatz.{key}" for key, value in choice.given["ansatz"].items() if value not in (None, "auto")}
        return chosen | {key for key in settings if key.startswith("ansatz.")} - given | {"measure.samples"}

    @property
    def level(self) -> int:
        """The number of lower states that the run is orthogonal to, which is 0 for a ground state."""
        return len(self.settings.get(LEVEL) or ())

    @cached_property
    def hamiltonian(self) -> str:
        """A text that is equal for runs of the same Hamiltonian. Files count by what they hold."""
        files = RunFolder(self.digest.path).read_job()["files"]
        keys = {key: value for key, value in self.settings.items() if is_of_hamiltonian(key) and value is not None}
        code = files.get("system") or {}
        contents = {"system.bonds": files.get("bonds"), "system.python": [code.get("function"), code.get("text")]}
        return json.dumps(keys | contents, sort_keys=True)

    @property
    def lattice(self) -> Lattice | None:
        """The lattice of the run, or None if it has none or its job cannot be read."""
        return self.job.hamiltonian.lattice if self.job else None

    @cached_property
    def figures(self) -> dict[str, Estimate]:
        """The figures that every finished run has, such as the energy and the variance, by their names."""
        result = self.result
        if not result:
            return {}
        keys = ["energy", "energy_per_site", "variance", "v_score", "r_hat", "tau", "exact_energy", "relative_error"]
        keys += ["estimated_error"]
        found = {key: estimate(result[key], result.get(f"{key}_error")) for key in keys if key in result}
        energy, per_site = found["energy"], found["energy_per_site"].mean
        found["energy_per_site"] = Estimate(per_site, energy.error * per_site / (energy.mean or math.nan))
        return found

    @cached_property
    def scalars(self) -> dict[str, Estimate]:
        """The single numbers that [measure] asked for, among them further energies, by their paths."""
        steps = {key: self.result[key] for key in ("lanczos", "zero_variance", "gfmc") if self.result.get(key)}
        energies = {f"{key}.energy": estimate(entry["energy"], entry["energy_error"]) for key, entry in steps.items()}
        return energies | scalars_in(self.result)

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """The observables with one index, such as correlations, by their paths."""
        return arrays_in(self.result)

    @property
    def warnings(self) -> list[dict[str, str]]:
        """The warnings of the result, each with its "code" and its "message"."""
        return self.result.get("warnings", [])


def varied_keys(runs: Sequence[Run]) -> list[str]:
    """Return the job keys whose values are not the same in all the `runs`."""
    keys = each_once(run.settings for run in runs)
    return [key for key in keys if any(run.settings.get(key) != runs[0].settings.get(key) for run in runs)]


def each_once(groups: Iterable[Iterable[str]]) -> list[str]:
    """Return the names in all the `groups`, each once, in the order in which they first appear."""
    return list(dict.fromkeys(name for group in groups for name in group))


def tail(text: str, most: int = 26) -> str:
    """Return `text`, cut to its end if it has more than `most` characters, since paths differ at their ends."""
    return text if len(text) <= most else "..." + text[3 - most :]
