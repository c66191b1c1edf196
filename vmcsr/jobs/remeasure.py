"""Measure a finished run again, and add to its result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.meter import Progress
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.reading.tables import as_written, read_tables
from vmcsr.jobs.reading.toml import parse_toml
from vmcsr.jobs.reading.values import fold
from vmcsr.jobs.request import read_code
from vmcsr.jobs.resolve import completed_measure
from vmcsr.jobs.stopping import StopRequest
from vmcsr.jobs.stored import finished_stage
from vmcsr.measure import OBSERVABLES
from vmcsr.measure.scope import lacking, region_name
from vmcsr.parallel import Communicator
from vmcsr.physics.usercode import UserCode
from vmcsr.schema import from_record, keys_of
from vmcsr.storage.doubts import SQUARES
from vmcsr.storage.lock import locked
from vmcsr.storage.results import sample_counts
from vmcsr.storage.run_folder import RunFolder

# These keys say what to measure.
_NAMING = {"observables", "region", "fidelity", "python", "lanczos", "gfmc", "spectrum_minutes", "broadening"}


class Wanted(NamedTuple):
    """What `vmcsr measure` is asked for: the `keys` of [measure], and the names of those `given` by options."""

    keys: MeasureKeys
    given: frozenset[str]


def read_wanted(folder: RunFolder, overrides: Sequence[str]) -> Wanted:
    """Read `overrides` of the form "measure.key=value" for the run in `folder`, without JAX.

    The run's own job gives the number of samples, unless they do.
    """
    for override in overrides:
        if fold(override.partition(".")[0]) != "measure":
            raise InputError(
                f"--set {override[:60]}: expected measure.key=value, as in --set measure.observables=dimers. "
                "Other keys belong to the run"
            )
    written = as_written(parse_toml('system.python = "any.py:system"', "--set"), overrides)[0]
    table = read_tables(written, {})["measure"]
    given = frozenset(name for name in keys_of(MeasureKeys) if fold(name) in written["measure"])
    if "exact" in given:
        raise InputError('measure.exact bears on the verdict: set it, and repeat "vmcsr run" with the same --out')
    stage, _ = finished_stage(folder)
    code = UserCode(**read_code("measure", table["python"], Path())) if table["python"] else None
    keys = from_record(MeasureKeys, table | {"samples": table["samples"] or stage.measure.samples}, code=code)
    return Wanted(completed_measure(stage, keys), given)


def remeasure(
    folder: RunFolder, wanted: Wanted, comm: Communicator, stop: StopRequest, progress: Progress | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Measure what is `wanted` of the run in `folder`, and write the result. All ranks of `comm` must call it.

    Returns the whole result, and the names of what was measured. Green-function Monte Carlo shows its `progress` on
    rank 0, and raises `Stopped` if `stop` asks for that.
    """
    from vmcsr.jobs.gfmc import Projection
    from vmcsr.jobs.opening import final_state
    from vmcsr.jobs.result import Measurement

    with locked(folder.path, comm):
        with comm.together():
            stored = _result_and_fall(folder) if comm.rank == 0 else None
        result, fall = comm.host_broadcast(stored)
        state = final_state(folder, comm)
        keys = _to_measure(state.setup.stage, result, wanted)
        measurement = Measurement(state, keys, result)
        if keys.gfmc:
            projection = Projection(state, keys, folder, stop, progress if comm.rank == 0 else None)
            with stop.listening():
                measurement.entries |= projection.entries(result)
        error = result["energy_error"]
        is_rough = keys.error and not keys.has_observables and (error is None or error > keys.error)
        if is_rough or ("samples" in wanted.given and measurement.walk.n_samples > result["samples"]):
            measurement.take_energy(fall)
        measurement.take_others(result["energy"])
        entries = measurement.entries
        with comm.together():
            whole = folder.add_to_result(entries) if comm.rank == 0 else None
    names = [name for name, entry in entries.items() if name == "energy" or isinstance(entry, dict)]
    return comm.host_broadcast(whole), [name for name in names if name not in ("measured", "wanted_errors")]


def _result_and_fall(folder: RunFolder) -> tuple[dict[str, Any], float]:
    """Return the result in `folder`, and how far the energy fell at the end of its last stage with steps."""
    from vmcsr.optim.verdict import recent_fall

    result = finished_stage(folder)[1]
    steps = next((entry["steps"] for entry in reversed(result.get("stages", [result])) if entry["steps"]), 0)
    energies = [line["energy"] for line, _ in folder.read_log() if line["energy"] is not None]
    return result, recent_fall(energies[len(energies) - steps :])


def _to_measure(stage: Stage, result: dict[str, Any], wanted: Wanted) -> MeasureKeys:
    """Return the keys of what is named. Else, with no option, all that applies; with one, what the result has."""
    if wanted.keys.lanczos and "lanczos" in result and SQUARES not in result.get("measured", {}):
        # Such a result does not say how many samples got H²: those of the job, or else presumably the default.
        usual = completed_measure(stage, replace(stage.measure, lanczos=stage.measure.lanczos or True)).lanczos
        return replace(wanted.keys, lanczos=max(wanted.keys.lanczos, min(usual, sample_counts(result)["lanczos"])))
    if wanted.given & _NAMING:
        return wanted.keys
    if not wanted.given:
        return replace(wanted.keys, observables=tuple(n for n in OBSERVABLES if not lacking(n, stage.hamiltonian)))
    has_region = f"renyi.{region_name(stage.measure.region)}" in result.get("measured", {})
    names = tuple(name for name in OBSERVABLES if name in result and (name != "renyi" or has_region))
    own = stage.measure
    return replace(wanted.keys, observables=names, region=own.region, python=own.python, code=own.code)
