"""Upgrade what releases have stored in formats 1 and 2, as it is read. No other file knows of those formats.

The files themselves stay as they are, and all that is written has the format `FORMAT`. In the earlier ones:

- A wave vector k stood for a state of momentum −k.
- For spins, every letter of `operators` was an operator, so that "Sz Sz" was s z s z.
- `repeat = true` went along the periodic axes alone.
- An unset `n_max` was stored as the number of bosons, and cut b† off there.
- The neighbours and rotations of a user's own cell were looked for along its basis, however skewed that was.
- A Heisenberg model with J2 alone had no sign rule.
- The Lanczos step sampled |ψ|² alone, so its error bars may not hold. The result gets a warning.
- In format 1 an RBM had no `one_hot`, a run had no heat, and a frustrated lattice had another default sector.

An upgraded job has the same state and the same Hamiltonian, in today's words. Under `defaults.migrated` it keeps what
its job file says instead, so that `as_begun` can let the run go on from that very file.
"""

import copy
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from vmcsr.physics.hamiltonians.summed import Summed
from vmcsr.physics.sectors import QuantumNumbers
from vmcsr.schema import show
from vmcsr.storage.doubts import SQUARES, doubts_about_measurement
from vmcsr.storage.records import Record, ansatz_in, hamiltonian_in, lattice_in, stage_records

FORMAT = 3

_WAVE_VECTOR = "ansatz.wave_vector"
_SPELLINGS = ("term", "n_max")  # the keys of [system] that can give one Hamiltonian in several ways
_UNSOUND_LANCZOS = (
    "The Lanczos figures are from an earlier vmcsr, which could miss where the new state lives, so they may be "
    'off by many error bars. Replace them by "vmcsr measure" with --set measure.lanczos=true.'
)


# job.json


def upgraded_job(record: Record) -> Record:
    """Return `record`, the content of a job.json, in today's format. One that names no format is of format 2."""
    if record.get("format", 2) >= FORMAT:
        return record
    *earlier, last = map(_upgraded_stage, stage_records(record))
    return last | {"format": FORMAT} | ({"earlier_stages": earlier} if earlier else {})


def _upgraded_stage(old: Record) -> Record:
    system = old["system"]
    defaults = _with_true_wave_vectors(old.get("defaults", {}), system)
    tables = {"system": dict(system), "ansatz": _with_true_wave_vectors(old["ansatz"], system)}
    if system.get("term"):
        tables["system"]["term"] = [_upgraded_term(term, system) for term in system["term"]]
    misread = {
        f"{name}.{key}": value
        for name, table in tables.items()
        for key, value in old[name].items()
        if table[key] != value
    }
    if system.get("model") == "bose_hubbard" and system["n_max"] == system["particles"]:
        # The job file may have set that limit or not. It matters only where b† acts before b.
        if any(_annihilates_after_creating(term["operators"]) for term in system["term"]):
            misread["system.n_max"] = None
        else:
            misread["system.n_max"] = system["n_max"]
            tables["system"]["n_max"] = None
    if "model" in system:
        tables["system"]["short_axis"] = "once"

    uses_120, sector_rule = defaults.pop("uses_120", False), defaults.pop("sector_rule", 1)
    if system.get("model") == "heisenberg":
        has_j2_alone = bool(system["J2"] and not system["J"])
        defaults["system"] = {"may_use_120": uses_120, "takes_rule_from_first_bonds": has_j2_alone}
    if isinstance(system.get("lattice"), dict):
        defaults["lattice"] = {"keeps_skewed_basis": True}
    if tables["ansatz"].get("kind") == "rbm":
        # The stored plan does not say which keys its job file left open. These two could depend on the release.
        tables["ansatz"].setdefault("one_hot", False)
        defaults["asked"] = {"ansatz": {"one_hot": "auto", "dtype": None}}
    record = old | tables | {"defaults": defaults | {"migrated": misread}}
    return _in_sector_of_format_1(record) if sector_rule == 1 and "model" in system else record


def _upgraded_term(term: Record, system: Record) -> Record:
    term = dict(term)
    if term["repeat"] and not all(system["periodic"]):
        term["repeat"] = system["periodic"]
    words = re.findall(r"[^\s,*]+", term["operators"].casefold().replace("_", ""))
    has_spins = system["model"] in ("ising", "heisenberg", "kitaev")
    if has_spins and any("s" in word and set(word) != {"s"} for word in words):
        term["operators"] = " ".join("".join(words))
    return term


def _annihilates_after_creating(operators: str) -> bool:
    """Return whether a b stands to the left of a b†, which may then pass the number of particles on its site."""
    return re.search(r"b(?![+†]).*b[+†]", operators.casefold().replace("_", "")) is not None


def _in_sector_of_format_1(record: Record) -> Record:
    """Give a stage the quantum numbers that were its defaults then, where they are not those of a new run.

    The parity was that of the sign rule, even on a frustrated lattice, and no symmetry was ever left out.
    """
    defaults = record["defaults"]
    if record["ansatz"].get("symmetry", "none") == "none" or defaults.get("found"):
        return record
    hamiltonian = hamiltonian_in(record)
    today = ansatz_in(record).sector(hamiltonian)
    parity = today.spin_flip
    has_default_parity = today.chosen_spin_flip == "auto" and today.symmetry == "full" and not today.is_even
    if has_default_parity and hamiltonian.has_spin_flip() and not hamiltonian.is_fermionic:
        parity = today.sign_rule_parity()
    if parity == today.spin_flip and not today.omits_lattice_parities:
        return record
    found = QuantumNumbers(spin_flip=parity if has_default_parity else 0)
    if parity != 1 and today.chosen_wave_vector is None:
        with_all_symmetries = today.with_numbers(QuantumNumbers(irrep="A"))
        found = found._replace(wave_vector=tuple(with_all_symmetries.wave_vector or ()) or None)
    message = (
        f"an earlier release began this run in its default sector, {json.dumps(found.as_keys())}, which may not hold "
        "the ground state. The run keeps it. For today's default sector, run the job with another --out"
    )
    doubts = [*defaults.get("doubts", []), {"code": "sector", "message": message}]
    return record | {"defaults": defaults | {"found": found.as_keys(), "doubts": doubts}}


# Going on from a job file that an earlier release read in another way


def as_begun(stages: list[Record], begun: Sequence[Record]) -> tuple[list[Record], list[dict[str, str]]]:
    """Return the records of a job's `stages` with the wave vectors and terms of those `begun`, if it means them.

    The user may give the same file as before, or today's words for the same run. In both cases the run keeps its state
    and its Hamiltonian. In the first case the second result has doubts, since the file now means something else.
    """
    stages = copy.deepcopy(stages)
    messages = [_take_wave_vectors(stages, begun), _take_hamiltonian(stages, begun[0])]
    return stages, [{"code": "misread", "message": message} for message in messages if message]


def _note(stage: Record, misread: Record) -> None:
    if misread:
        stage["defaults"]["migrated"] = stage["defaults"].get("migrated", {}) | misread


def _take_wave_vectors(stages: list[Record], begun: Sequence[Record]) -> str | None:
    lattice, stored_lattice = lattice_in(stages[0]), lattice_in(begun[0])
    if lattice is None or stored_lattice is None or lattice.dimension != stored_lattice.dimension:
        return None
    stored = {stage.get("stage", 0): stage for stage in begun}
    pairs = [(stage, stored.get(stage.get("stage", 0))) for stage in stages if stage["ansatz"].get("wave_vector")]
    is_old_file = any(
        before and stage["ansatz"]["wave_vector"] == before["defaults"].get("migrated", {}).get(_WAVE_VECTOR)
        for stage, before in pairs
    )
    shifts = lattice.unit_shifts()

    def are_equivalent(one: list[int], other: list[int]) -> bool:
        return np.allclose(lattice.wave(one, shifts), lattice.wave(other, shifts))

    message = None
    for stage, before in pairs:
        written = stage["ansatz"]["wave_vector"]
        k, misread = written, {}
        if is_old_file:
            k, misread = _opposite(written, stage["system"]), {_WAVE_VECTOR: written}
        if before and before["ansatz"].get("wave_vector") and are_equivalent(k, before["ansatz"]["wave_vector"]):
            k = before["ansatz"]["wave_vector"]
            misread = {
                key: value for key, value in before["defaults"].get("migrated", {}).items() if key == _WAVE_VECTOR
            }
        if not are_equivalent(k, written):
            message = (
                f"an earlier release began this run, and read {_WAVE_VECTOR} = {show(written)} as the opposite "
                f"momentum. The run keeps its state, whose true wave vector is {show(k)}. Write that in the job to go "
                f"on without this warning, or choose another --out for the state at {show(written)}"
            )
        stage["ansatz"]["wave_vector"] = k
        _note(stage, misread)
    return message


def _take_hamiltonian(stages: list[Record], first: Record) -> str | None:
    now, then = stages[0]["system"], first["system"]
    misread = {key: value for key, value in first["defaults"].get("migrated", {}).items() if key.startswith("system.")}
    respelled = {key: then.get(key) for key in _SPELLINGS if now.get(key) != then.get(key)}
    of_the_lattice = first["defaults"].get("lattice", {})
    is_other_system = any(then[key] != now.get(key) for key in then if key not in (*_SPELLINGS, "bonds", "total_sz"))
    if is_other_system or not (misread or respelled or any(of_the_lattice.values())):
        return None
    asked = hamiltonian_in(stages[0])
    if not isinstance(asked, Summed):
        return None

    def is_as_asked(record: Record) -> bool:
        other = hamiltonian_in(record)
        return isinstance(other, Summed) and asked.terms.is_same_operator(other.terms)

    is_old_file = all(now[key] == misread.get(f"system.{key}", then[key]) for key in _SPELLINGS if key in now)
    if not (is_old_file or is_as_asked(stages[0] | {"system": now | respelled})):
        return None  # The run folder refuses it, and names the difference.
    for stage in stages:
        stage["system"] |= respelled
        stage["defaults"] |= {"lattice": of_the_lattice} if of_the_lattice else {}
        _note(stage, misread)
    if is_as_asked(stages[0]):
        return None
    keys = " and ".join(f"system.{key}" for key in respelled or ["lattice"])
    return (
        f"an earlier release began this run, and read {keys} as another Hamiltonian than this release does. The run "
        'keeps that Hamiltonian, which "vmcsr run" prints. For the one that the job means, choose another --out'
    )


def as_tried(candidates: list[Record], trials: Sequence[Record], system: Record) -> list[Record]:
    """Return the keys of the `candidates` of a search on this `system`, with −k for k where the `trials` have that.

    Of two degenerate sectors only one is a candidate, and an earlier release may have tried the other under its name.
    """
    tried = [trial["keys"] for trial in trials]
    twins = [
        keys | {"wave_vector": _opposite(keys["wave_vector"], system)} if "wave_vector" in keys else keys
        for keys in candidates
    ]
    return [
        twin if twin in tried and twin not in candidates else keys for keys, twin in zip(candidates, twins, strict=True)
    ]


# Results, logs and checkpoints


def upgraded_findings(record: Record, job: Record) -> Record:
    """Return `record`, an older result.json, stages.json or search.json of this upgraded `job`, in today's format."""
    if "trials" in record:
        record = record | {"trials": [trial | {"folder": _folder_of(trial["keys"])} for trial in record["trials"]]}
    if "lanczos" in record and SQUARES not in record.get("measured", {}):
        record = record | {"lanczos": record["lanczos"] | {"doubt": _UNSOUND_LANCZOS}}
        record = record | {"warnings": [*record.get("warnings", []), *doubts_about_measurement(record)]}
    record = _with_true_wave_vectors(record, job["system"]) | {"format": FORMAT}
    lattice = lattice_in(job)
    if lattice is not None and "k" in record.get("structure_factor", {}):
        record["structure_factor"].setdefault("q", lattice.momenta(np.array(record["structure_factor"]["k"])).tolist())
    if lattice is not None and "correlations" in record:
        vectors, _ = lattice.nearest_images(np.zeros(lattice.n_sites, int), np.arange(lattice.n_sites))
        record["correlations"].setdefault("distance", np.linalg.norm(vectors, axis=-1).tolist())
    return record


def core_minutes_after(line: Record, before: float, cores: int) -> float:
    """Return the core-minutes of a run after this `line` of its log, which were `before` that on so many `cores`.

    A log of format 1 has only the seconds of each step's phases.
    """
    return line.get("core_minutes", before + cores * sum(line.get("seconds", {}).values()) / 60)


def has_biased_r_hat(line: Record) -> bool:
    """Return whether this `line` of a log has NetKet's R̂, as those of earlier releases do, and not the unbiased one."""
    return "chain_length" not in line


def upgraded_checkpoint(content: Record, written_in: int) -> Record:
    """Return the `content` of a checkpoint file, whose header says that it was `written_in` a format, in today's."""
    if written_in >= FORMAT:
        return content
    if "runs" in content:  # These are the copies of the lower states.
        return {"runs": [run | {"job": json.dumps(upgraded_job(json.loads(run["job"])))} for run in content["runs"]]}
    solver = {name.replace("cache/rest_", "cache/skip_"): array for name, array in content["solver"].items()}
    if "precautions" in content:
        return content | {"solver": solver}
    # A run of the first release had no heat, and gets none later. Its jobs dropped the elements under NetKet's cutoff.
    precautions = {"heat": {"end": content["step"]}, "safeguard": {}}
    return {"course": {}, "precautions": precautions, "cutoff": 1e-9} | content | {"solver": solver}


def _opposite(k: Sequence[int], system: Record) -> list[int]:
    """Return −k, as that one of its equivalents by which results name it."""
    periods = np.diag(system["size"]) if system.get("size") else np.array(system["cluster"]).T
    opposite = -np.array(k)
    whole_periods = np.floor(opposite @ np.linalg.inv(periods) + 1e-9).astype(int)
    return (opposite - whole_periods @ periods).tolist()


def _with_true_wave_vectors(value: Any, system: Record) -> Any:
    """Return a copy of the JSON `value` in which every "wave_vector", at any depth, is reversed."""
    if isinstance(value, list):
        return [_with_true_wave_vectors(entry, system) for entry in value]
    if not isinstance(value, dict):
        return value
    changed = {name: _with_true_wave_vectors(entry, system) for name, entry in value.items()}
    if isinstance(changed.get("wave_vector"), list):
        changed["wave_vector"] = _opposite(changed["wave_vector"], system)
    return changed


def _folder_of(keys: Record) -> str:
    """Return the name of the folder that holds the checkpoints of an older trial. It has the reversed wave vector."""
    parts = [*keys.get("wave_vector", ()), keys.get("irrep", ""), keys.get("spin_flip", "")]
    return "_".join(map(str, parts)).strip("_").replace("'", "p").replace('"', "pp")
