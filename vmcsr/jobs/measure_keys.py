"""The table [measure] of a job file."""

from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta
from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.measure import OBSERVABLES, SPECTRUM
from vmcsr.measure.scope import lacking
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.own import OwnHamiltonian
from vmcsr.physics.lattices import MAX_SITES
from vmcsr.physics.usercode import UserCode
from vmcsr.schema import FileName, FunctionName, Keys, Number, Switch, key, name_from, show

Samples = Annotated[int, Meta(ge=32, le=10**9)]
Region = Annotated[tuple[Annotated[int, Meta(ge=0, le=MAX_SITES - 1)], ...], Meta(min_length=1)]


class MeasureKeys(Keys, frozen=True):
    """The keys of [measure], and the `code` that the key `python` names."""

    samples: Annotated[
        Samples | None, key("The samples of the final measurement. Unset, 8 steps' worth and at least 4096.")
    ] = None
    exact: Annotated[Number | Switch, key("Whether to diagonalise H, or the exact energy to compare with.")] = "auto"
    observables: Annotated[
        tuple[Annotated[str, name_from(OBSERVABLES, SPECTRUM)], ...],
        key("What to measure beside the energy.", examples=[["magnetisation", "correlations", "structure_factor"]]),
    ] = ()
    error: Annotated[
        Annotated[float, Meta(gt=0, le=1e12)] | None,
        key("The error bar wanted of the observables, or without any of the energy.", examples=[0.01]),
    ] = None
    region: Annotated[Region | None, key("The sites of renyi. Unset, the first half.", examples=[[0, 1]])] = None
    fidelity: Annotated[FileName | None, key("A finished run, for the fidelity with its state.")] = None
    python: Annotated[FunctionName | None, key("It takes the Hilbert space, and returns a dict of operators.")] = None
    lanczos: Annotated[
        Samples | bool,
        key("One Lanczos step, and how many of the samples get H².", title="true, false, or at least 32 samples"),
    ] = False
    gfmc: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | bool,
        key(
            "Green-function Monte Carlo from the final state. With true, it takes up to 5 core-minutes.",
            title="true, false, or a number of core-minutes",
        ),
    ] = False
    spectrum_minutes: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None,
        key("The core-minutes for dynamical_structure_factor. Unset, half of resources.core_minutes."),
    ] = None
    broadening: Annotated[
        Annotated[float, Meta(gt=0, le=1e12)] | None,
        key("The half width of the lines in that spectrum's error band and figure. Unset, it follows the bandwidth."),
    ] = None
    code: UserCode | None = None

    @property
    def has_observables(self) -> bool:
        """True if the keys ask for an observable, a fidelity or operators of the user's own."""
        return bool(self.observables or self.fidelity or self.code)

    def completed(self, hamiltonian: Hamiltonian, samples_per_step: int) -> Self:
        """Return these keys with their defaults, for a run of `hamiltonian` that draws `samples_per_step`."""
        observables = (*self.observables, "renyi") if self.region else self.observables
        if self.spectrum_minutes or self.broadening:
            observables = (*observables, SPECTRUM)
        keys = replace(
            self,
            samples=self.samples or max(8 * samples_per_step, 4096),
            lanczos=max(samples_per_step, 1024) if self.lanczos is True else self.lanczos,
            observables=tuple(dict.fromkeys(observables)),
            fidelity=self.fidelity and str(Path(self.fidelity).absolute()),
        )
        if not isinstance(hamiltonian, OwnHamiltonian):  # whose sites are known only once its code has run
            keys.require_to_apply(hamiltonian)
        return keys

    def require_to_apply(self, hamiltonian: Hamiltonian) -> None:
        """Raise InputError unless the system of `hamiltonian` has the observables and the region that are asked for."""
        for name in self.observables:
            what = lacking(name, hamiltonian)
            if what:
                others = [other for other in OBSERVABLES if not lacking(other, hamiltonian)]
                has = f"This system has {', '.join(others)}. " if others else ""
                raise InputError(
                    f"measure.observables: {name} needs {what}. {has}Use measure.python for other operators"
                )
        if self.region and not set(self.region) < set(range(hamiltonian.n_sites)):
            raise InputError(
                f"measure.region = {show(self.region)}: expected some, but not all, of the sites 0 to "
                f"{hamiltonian.n_sites - 1}"
            )
