"""What a job that goes on takes from the plan in its folder.

The rule is that a key which the job file gives as before, or leaves open as before, has the value in the stored plan.
So a run never meets a new default in mid-course, while a key that the user changes takes effect.
"""

from collections import defaultdict
from dataclasses import replace

from msgspec import structs

from vmcsr.jobs.doubts import Doubt
from vmcsr.jobs.plan import Stage, stages_from
from vmcsr.jobs.stored import StoredRun
from vmcsr.schema import Keys, keys_of
from vmcsr.storage import migrate
from vmcsr.storage.records import Record, flags

# These say the same in several ways: a file may move, and `migrate.as_begun` compares the others by their meaning.
_SPELLED_FREELY = {"python", "bonds", "init", "wave_vector", "term", "n_max"}


def with_stored_system(asked: Stage, stored: StoredRun | None) -> Stage:
    """Return the stage as `asked`, with the defaults of the `stored` run in its Hamiltonian if that is the same one."""
    if stored is None or not _can_be(asked, stored.plan.stages[0], "system"):
        return asked
    before = stored.plan.stages[0]
    values = _unchanged(asked, before, "system", before.hamiltonian)
    for name, value in flags(before.hamiltonian).items():
        # A flag such as total_sz_is_default is about a key, and holds only while that is unchanged.
        key = next((key for key in keys_of(type(before.hamiltonian)) if name.startswith(f"{key}_is_")), None)
        if key is None or key in values:
            values[name] = value
    return replace(asked, hamiltonian=structs.replace(asked.hamiltonian, **values))


def stored_values(asked: Stage, stored: StoredRun | None) -> dict[str, dict[str, object]]:
    """Return the values of the `stored` run that the stage as `asked` keeps, by table and by field."""
    values: dict[str, dict[str, object]] = defaultdict(dict)
    before = next((stage for stage in stored.plan.stages if stage.number == asked.number), None) if stored else None
    if stored is None or before is None or not (_can_be(asked, before, "system") and _can_be(asked, before, "ansatz")):
        return values
    if asked.number > (stored.begun or 0) and asked.asked != before.asked:
        return values  # A stage that has not begun may become quite another.
    for name in ("ansatz", "sampling", "optimizer", "output", "resources"):
        values[name] = _unchanged(asked, before, name, getattr(before, name))
    # The defaults of [measure] follow each other, and the samples of a step.
    if asked.asked["measure"] == before.asked["measure"] and "samples" in values["sampling"]:
        values["measure"] = _unchanged(asked, before, "measure", before.measure)
    return values


def as_begun(stages: list[Stage], stored: StoredRun | None) -> tuple[list[Stage], list[Doubt]]:
    """Return the `stages` in the words of the `stored` run where they mean the same, and any doubts about that."""
    if stored is None:
        return stages, []
    begun = [stage for stage in stored.plan.stages if stage.number <= (stored.begun or 0)] or stored.plan.stages[:1]
    now = [stage.to_record() for stage in stages]
    respelled, doubts = migrate.as_begun(now, [stage.to_record() for stage in begun])
    return stages if respelled == now else stages_from(respelled), doubts


def _can_be(asked: Stage, before: Stage, name: str) -> bool:
    """Return whether the table `name` asks for nothing but what the stage `before` has. Else the folder refuses it."""
    now, then, values = asked.asked[name], before.asked[name], before.tables()[name]
    if now.keys() != values.keys():
        return False
    return all(
        key in _SPELLED_FREELY or value in (None, "auto", then.get(key), values[key]) for key, value in now.items()
    )


def _unchanged(asked: Stage, before: Stage, name: str, stored: Keys) -> dict[str, object]:
    """Return the `stored` value of each key in the table `name` that is asked for as it was `before`."""
    now: Record = asked.asked[name]
    then: Record = before.asked[name]
    return {
        field.name: getattr(stored, field.name)
        for key, field in keys_of(type(stored)).items()
        if key not in _SPELLED_FREELY and now[key] == then.get(key, now[key])
    }
