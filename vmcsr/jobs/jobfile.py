"""Read a job file and the files that it names, and check its keys against each other, all without JAX."""

import ast
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vmcsr.errors import InputError
from vmcsr.jobs.bonds import MAX_SITES, read_bonds
from vmcsr.jobs.job import Job, Source, Table
from vmcsr.jobs.lattice import UNIT_CELLS
from vmcsr.jobs.sector import is_chosen
from vmcsr.jobs.tables import read_tables, show
from vmcsr.jobs.text import read_text
from vmcsr.jobs.toml import parse_toml

MAX_BYTES = 256 * 1024


def read_job(path: Path, overrides: Sequence[str] = ()) -> Job:
    """The job in `path`, changed by `overrides` of the form "table.key=value". Raises InputError."""
    document = parse_toml(read_text(path, "job file", MAX_BYTES), str(path))
    try:
        tables = read_tables(document, overrides)
        system = tables["system"]
        if "lattice" in system:
            _fit_to_dimension(tables)
        bonds = read_bonds(path.parent / system["bonds"]) if "bonds" in system else None
        sources = {
            name: _read_source(name, table["python"], path.parent)
            for name, table in tables.items()
            if table.get("python")
        }
        if tables["ansatz"]["init"]:
            tables["ansatz"]["init"] = str((path.parent / tables["ansatz"]["init"]).absolute())
        job = Job(tables, bonds, sources, default_total_sz=system.get("total_sz", 0) is None)
        if "model" in system:
            _check_system(job)
        _check_ansatz(job)
        _complete_settings(job)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return job


def _fit_to_dimension(tables: dict[str, Table]) -> None:
    """Repeat a single entry for every axis."""
    lattice = tables["system"]["lattice"]
    dimension = len(UNIT_CELLS[lattice].basis)
    for name, key in (("system", "size"), ("system", "periodic"), ("ansatz", "patch"), ("ansatz", "shape")):
        if (entries := tables[name].get(key)) is None:
            continue
        if len(entries) not in (1, dimension):
            raise InputError(
                f"{name}.{key} = {show(entries)}: a {lattice} lattice has {dimension} "
                f"{'axis' if dimension == 1 else 'axes'}. Give one entry for each, or one for all"
            )
        tables[name][key] = entries * (dimension // len(entries))


def _read_source(table: str, name: str, folder: Path) -> Source:
    file, _, function = name.rpartition(":")
    path = (folder / file).absolute()
    try:
        text = importlib.util.decode_source(path.read_bytes())
        ast.parse(text, str(path))
    except OSError as error:
        raise InputError(f"{table}.python: cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{table}.python: {path} is not valid Python: {error}") from None
    return Source(str(path), function, text)


def _check_system(job: Job) -> None:
    system, n_sites = job["system"], job.n_sites
    if not 2 <= n_sites <= MAX_SITES:
        key = "size" if job.lattice else "bonds"
        raise InputError(f"system.{key} = {show(system[key])}: expected 2 to {MAX_SITES} sites, not {n_sites}")
    if system.get("J2") and not job.lattice:
        raise InputError("system.J2 needs a lattice: in a bond list, give those bonds their own couplings")
    if system.get("J2") and len(job.bonds) == len(job.first_bonds):
        raise InputError(f"system.J2: a lattice of size {show(system['size'])} has no second neighbours")
    if not system.get("h") and not any(bond.coupling for bond in job.bonds):
        raise InputError(
            f"system.{'t' if 't' in system else 'J'}: every coupling is 0, so there is nothing to minimise"
        )
    if "n_up" in system:
        for key in ("n_up", "n_down"):
            if system[key] > n_sites:
                raise InputError(f"system.{key} = {system[key]}: expected 0 to {n_sites}, the number of sites")
        if not system["n_up"] % n_sites and not system["n_down"] % n_sites:
            raise InputError("system.n_up and system.n_down: no fermion can move, so there is nothing to minimise")
    if system.get("sign_rule") is True and job.sign_sites is None:
        raise InputError(
            "system.sign_rule = true needs bipartite nearest-neighbour bonds, and these are frustrated "
            '(a periodic axis of odd length does that too). Set it to "auto" or false'
        )
    if "total_sz" in system:
        _check_sector(system, n_sites, job["ansatz"].get("kind"))


def _check_sector(system: Table, n_sites: int, kind: str | None) -> None:
    if system["total_sz"] is None:
        system["total_sz"] = "any" if kind == "rnn" else 0.0
    if system["total_sz"] == "any":
        if kind != "rnn":
            raise InputError(
                'system.total_sz = "any" needs ansatz.kind = "rnn": Markov chains freeze as ψ settles in one sector'
            )
        return
    n_up, largest = n_sites / 2 + system["total_sz"], n_sites / 2 - 1
    if n_up % 1 or not 0 < n_up < n_sites:
        raise InputError(
            f"system.total_sz = {system['total_sz']:g}: with {n_sites} sites, expected a value from "
            f"{-largest:g} to {largest:g} in steps of 1, such as {n_sites % 2 / 2:g}"
        )


def _check_ansatz(job: Job) -> None:
    ansatz, lattice = job["ansatz"], job.lattice
    kind, symmetry = ansatz.get("kind"), ansatz.get("symmetry", "none")
    setting = f'ansatz.kind = "{kind}"' + (f' with symmetry = "{symmetry}"' if symmetry != "none" else "")
    if not lattice and (kind in ("cnn", "vit", "plaquette") or symmetry != "none"):
        raise InputError(f"{setting} needs system.lattice")
    if kind and (kind == "backflow") != (job["system"].get("model") == "hubbard"):
        raise InputError(f'{setting} does not suit this system: "backflow" and the hubbard model go together')
    periodic = lattice.periodic if lattice else ()
    if kind == "rbm":
        _check_symmetry_sector(job)
    if (kind in ("cnn", "vit") or (kind, symmetry) == ("plaquette", "translation")) and not all(periodic):
        raise InputError(f"{setting} is invariant under translations, so it needs every axis periodic")
    if symmetry == "translation" and not any(periodic):
        raise InputError(f'{setting} needs a periodic axis; "full" works without one')
    if kind == "vit" and lattice and np.any(np.mod(lattice.size, ansatz["patch"])):
        raise InputError(f"ansatz.patch = {ansatz['patch']} must divide system.size = {list(lattice.size)}")
    if kind == "vit" and ansatz["features"] % ansatz["heads"]:
        raise InputError(f"ansatz.heads = {ansatz['heads']} must divide ansatz.features = {ansatz['features']}")
    if "alpha" in ansatz and "model" in job["system"] and ansatz["alpha"] * job.n_sites < 1:
        raise InputError(f"ansatz.alpha = {ansatz['alpha']:g} leaves no hidden unit: expected >= 1/{job.n_sites}")


def _check_symmetry_sector(job: Job) -> None:
    ansatz, wave_vector = job["ansatz"], job["ansatz"]["wave_vector"]
    if ansatz["symmetry"] == "none" and is_chosen(job):
        raise InputError('ansatz.wave_vector and ansatz.spin_flip need ansatz.symmetry = "translation" or "full"')
    if ansatz["spin_flip"] in (-1, 1) and job["system"].get("total_sz", 0) != 0:
        raise InputError("ansatz.spin_flip needs system.total_sz = 0: flipping all spins leaves any other sector")
    if wave_vector and job.lattice:
        if len(wave_vector) != len(job.lattice.size):
            raise InputError(
                f"ansatz.wave_vector = {show(wave_vector)}: expected {len(job.lattice.size)} entries, one for each axis"
            )
        if any(k and not wraps for k, wraps in zip(wave_vector, job.lattice.periodic, strict=True)):
            raise InputError(f"ansatz.wave_vector = {show(wave_vector)}: expected 0 along an open axis")


def _complete_settings(job: Job) -> None:
    sampling, optimizer, measure = job["sampling"], job["optimizer"], job["measure"]
    sampling["chains"] = sampling["chains"] or min(128, sampling["samples"])
    if sampling["chains"] > sampling["samples"]:
        raise InputError(
            f"sampling.chains = {sampling['chains']}: expected at most sampling.samples = {sampling['samples']}"
        )
    measure["samples"] = measure["samples"] or max(8 * sampling["samples"], 4096)
    if measure["lanczos"] is True:
        measure["lanczos"] = max(sampling["samples"], 1024)
    if measure["observables"] and "model" not in job["system"]:
        raise InputError("measure.observables needs system.model: name your own operators in measure.python")
    if "structure_factor" in measure["observables"] and not job.lattice:
        raise InputError("measure.observables: the structure factor needs system.lattice")
    if optimizer["solver"] == "minsr" and not (optimizer["diag_shift"] or optimizer["diag_scale"]):
        raise InputError('optimizer.solver = "minsr" needs optimizer.diag_shift > 0')
    if optimizer["snr"] and optimizer["solver"] not in ("auto", "pinv"):
        raise InputError('optimizer.snr needs optimizer.solver = "pinv" or "auto"')
    if optimizer["preconditioner"] == "nystrom" and optimizer["solver"] not in ("auto", "cg"):
        raise InputError('optimizer.preconditioner = "nystrom" needs optimizer.solver = "cg" or "auto"')
