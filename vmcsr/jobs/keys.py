"""The tables of a job file, and the classes that declare their keys."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from vmcsr.errors import InputError
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.quench.keys import QuenchKeys
from vmcsr.jobs.settings import OptimizerKeys, OutputKeys, ResourcesKeys, SamplingKeys
from vmcsr.models.ansatze import ANSATZE
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.physics.hamiltonians import HAMILTONIANS
from vmcsr.physics.hamiltonians.own import OwnHamiltonian
from vmcsr.physics.lattices import BondList, Lattice
from vmcsr.schema import Keys, key, keys_of, name_from

SETTINGS: dict[str, type[Keys]] = {
    "sampling": SamplingKeys,
    "optimizer": OptimizerKeys,
    "measure": MeasureKeys,
    "output": OutputKeys,
    "resources": ResourcesKeys,
}


class ModelKey(Keys, frozen=True):
    """The key that chooses the class of [system]."""

    model: Annotated[str, name_from(HAMILTONIANS), key("The Hamiltonian.")]


class KindKey(Keys, frozen=True):
    """The key that chooses the class of [ansatz]."""

    kind: Annotated[
        str | None,
        name_from(ANSATZE),
        key("The family of wave functions. Unset, it is auto, unless the job sets a key of rbm or backflow."),
    ] = None


def all_keys() -> dict[str, list[str]]:
    """Return whatever keys each table can hold, for any model or kind."""
    classes = {
        "system": [ModelKey, Lattice, BondList, OwnHamiltonian, *HAMILTONIANS.values()],
        "ansatz": [KindKey, OwnAnsatz, *ANSATZE.values()],
        **{name: [kind] for name, kind in SETTINGS.items()},
        "quench": [QuenchKeys],
    }
    return {name: list({key: None for kind in kinds for key in keys_of(kind)}) for name, kinds in classes.items()}


def classes_of(name: str, table: Mapping[str, Any]) -> list[Any]:
    """Return the classes whose keys apply in `table`, which has this `name`. The last is the class of its object."""
    if name in SETTINGS:
        return [SETTINGS[name]]
    if name == "quench":
        return [QuenchKeys]
    if name == "ansatz":
        return [OwnAnsatz] if "python" in table else [KindKey, ANSATZE[table["kind"]]]
    has_lattice = "lattice" in table or not table.keys() & {"bonds", "python"}
    lattice = [Lattice] if has_lattice else []
    if "python" in table:
        return [*lattice, OwnHamiltonian]
    bonds = [BondList] if "bonds" in table else []
    return [ModelKey, *lattice, *bonds, HAMILTONIANS[table["model"]]]


@contextlib.contextmanager
def about_stage(number: int) -> Iterator[None]:
    """Add the `number` of a [[stage]] to an InputError that the block raises. The tables at the top have none."""
    try:
        yield
    except InputError as error:
        if not number:
            raise
        raise InputError(f"stage {number}: {error}") from None
