"""The final measurement, as result.json holds it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from netket.operator import AbstractOperator

from vmcsr.errors import InputError
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.measure_memory import require_room, samples_that_fit
from vmcsr.jobs.opening import Opened, final_state
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.spectrum import describe_design, design_of_spectrum
from vmcsr.jobs.stored import finished_stage
from vmcsr.measure import OBSERVABLES, SPECTRUM
from vmcsr.measure.fidelity import fidelity
from vmcsr.measure.lanczos import lanczos_step
from vmcsr.measure.operators import expectation
from vmcsr.measure.spectrum.design import Design
from vmcsr.measure.spectrum.entry import dynamical_structure_factor
from vmcsr.measure.survey import Survey
from vmcsr.models.ansatze.total_spin import is_above_the_least
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.optim.verdict import Evidence
from vmcsr.parallel import announce
from vmcsr.physics.hamiltonians.own import with_small_elements
from vmcsr.storage.doubts import MOST_SAMPLES, SQUARES, doubts_about_measurement, largest_error
from vmcsr.storage.results import figures_in, observables_after_step, sample_counts
from vmcsr.storage.run_folder import RunFolder
from vmcsr.vmc.evidence import gather_evidence
from vmcsr.vmc.samples import Samples
from vmcsr.vmc.walk import Walk

_LEAST_BLURRED = 2048
_MOST_STATIC_SAMPLES = 2**15
_EXACT_AS_SAMPLES = 2**20  # what an exact sum counts for when two spectra are compared
_MARGIN = 1.3  # on the samples that an error bar seems to need, since it is noisy itself


def measure(
    state: Opened,
    earlier: dict[str, Any] | None = None,
    fall: float = 0.0,
    energy_samples: int = 0,
    taken: dict[str, Any] | None = None,
) -> tuple[dict[str, Any], Evidence]:
    """Measure the energy of `state`, and all that [measure] asks for in its stage. All ranks must call it.

    The measurement has its own chains and random stream, so that an extended run repeats an uninterrupted one.

    Args:
        earlier: a stored result of the same state, with which this one will be merged. See `Measurement`.
        fall, energy_samples: as for `Measurement.take_energy`.
        taken: the entries that Green-function Monte Carlo and a quench have given, which are passed on.

    Returns:
        The entries of result.json, with the doubts about the measurement under "warnings"; and the evidence for the
        verdict on the state.
    """
    measurement = Measurement(state, state.setup.stage.measure, earlier or {})
    evidence = measurement.take_energy(fall, energy_samples)
    measurement.entries |= taken or {}
    measurement.take_others(evidence.energy)
    return measurement.entries | {"warnings": doubts_about_measurement(measurement.entries)}, evidence


class Measurement:
    """A measurement of `state` by the `keys` of [measure], which fills `entries` for result.json.

    All ranks must call every method. Making one refuses, before any sample is drawn, a measurement that does not fit
    in memory.

    `earlier` is a stored result of the same state, or empty. Three kinds of its figures cannot stay beside new ones: a
    fidelity and the operators, since the other run or the code may have changed, and the Lanczos figures, which belong
    to one α. So those are measured anew, with at least as many samples as they have there.

    Observables are averaged over the permutations `symmetries`, which are by default those of the state's sector.
    """

    def __init__(
        self, state: Opened, keys: MeasureKeys, earlier: dict[str, Any], symmetries: np.ndarray | None = None
    ) -> None:
        self.entries: dict[str, Any] = {}
        self.walk = state.walk(keys.samples)
        self._setup, self._keys, self._earlier = state.setup, keys, earlier
        self._first = self.walk.n_samples
        self._comm = state.setup.problem.comm
        self._survey: Survey | None = None
        with self._comm.together():
            self._symmetries = state.setup.stage.sector.symmetries() if symmetries is None else symmetries
            stage = dataclasses.replace(state.setup.stage, measure=keys)
            require_measure_to_fit(stage)
            self._own_operators = own_operators(stage)
            self._design = design_of_spectrum(stage, keys)
        self._observables = [name for name in keys.observables if name != SPECTRUM]

        self._stored = sample_counts(earlier)
        renewed = {
            "fidelity": [f"fidelity.{Path(keys.fidelity).resolve().name}"] if keys.fidelity else [],
            "operators": [f"operators.{name}" for name in self._own_operators],
            "lanczos": ["lanczos"] if self._needs_step() else [],
        }
        self._least = {
            name: max((self._stored.get(figure, 0) for figure in figures), default=0)
            for name, figures in renewed.items()
        }
        require_room(keys, self.walk, {"measure.samples": self._first, "measure.lanczos": keys.lanczos} | self._least)

    def samples(self) -> Samples:
        """Return the samples that the last figures have been measured on. If there are none, they are drawn."""
        return _samples_of(self.walk)

    def take_energy(self, fall: float = 0.0, energy_samples: int = 0) -> Evidence:
        """Measure the energy. measure.error applies to it if no observable is asked for.

        `fall` is how far the energy fell at the end of the run, which enters the estimated error. The energy gets
        `energy_samples` if those are more than the other figures get, and fit in memory.
        """
        has_more = self._first < energy_samples <= samples_that_fit(MeasureKeys(), self.walk)
        if has_more:
            self._resize(energy_samples)
        stage, hamiltonian = self._setup.stage, self._setup.stage.hamiltonian
        blurred, hot_energy = max(2 * stage.sampling.samples, _LEAST_BLURRED), hamiltonian.hot_energy()
        while True:
            samples = _samples_of(self.walk)
            found = gather_evidence(self._setup.problem, samples, hot_energy=hot_energy, most_blurred=blurred)
            is_alone = not self._keys.has_observables and math.isfinite(found.energy)
            if not (is_alone and self._draw_more({"energy": found.error})):
                break
        self.entries |= {
            "energy": found.energy,
            "energy_error": found.error,
            "estimated_error": found.estimated_error(fall),
            "energy_per_site": found.energy / hamiltonian.n_sites,
            "variance": found.variance,
            "v_score": found.v_score,
            "r_hat": found.r_hat,
            "tau": found.tau,
            "samples": self.walk.n_samples,
        }
        if has_more:
            self._resize(self._first)
        return found

    def take_others(self, energy: float) -> None:
        """Measure all that [measure] asks for beside the energy, which is about `energy`."""
        keys, pending, design = self._keys, self._figures(), self._design
        if design:  # Its weights are scaled to the static structure factor, which must not be the noisier of the two.
            wanted, chains = min(design.samples or _MOST_STATIC_SAMPLES, _MOST_STATIC_SAMPLES), self.walk.chains.total
            self._surveyed(math.ceil(wanted / chains) * chains)
        while pending:
            for name, take in pending.items():
                self.entries[name] = take()
                self._note("measured", figures_in(name, self.entries[name]), self.walk.n_samples)
            too_rough = self._draw_more({name: largest_error(self.entries[name]) for name in pending})
            pending = {name: pending[name] for name in too_rough}
        if keys.error:
            observed = [figure for figure in self.entries.get("measured", ()) if figure != "gfmc"]
            figures = observed if keys.has_observables else ["energy"]
            self._note("wanted_errors", figures, keys.error)
        if design:
            self._take_spectrum(design)
        if self._needs_step():
            squares = max(keys.lanczos, self._stored.get(SQUARES, 0))
            survey = self._surveyed(max(squares, self._least["lanczos"]))
            names = list(dict.fromkeys([*observables_after_step(self._earlier), *self._observables]))
            self.entries |= lanczos_step(survey, energy, squares, names)
            self._note("measured", ["lanczos"], self.walk.n_samples)
            self._note("measured", [SQUARES], squares)

    def _take_spectrum(self, design: Design) -> None:
        """Measure the dynamical structure factor as `design` says. A merge of results keeps the one of more work."""
        announce(f"spectrum: {describe_design(design)}")
        self.entries[SPECTRUM] = dynamical_structure_factor(self._surveyed(), design, self._keys.broadening)
        self._note("measured", [SPECTRUM], design.states * (design.samples or _EXACT_AS_SAMPLES))

    def _needs_step(self) -> bool:
        """Say whether a Lanczos step is asked for that would add anything to the stored one."""
        keys = self._keys
        names = set(self._observables) - {"renyi", *observables_after_step(self._earlier)}
        has_more = keys.lanczos > self._stored.get(SQUARES, 0) or self.walk.n_samples > self._stored.get("lanczos", 0)
        return bool(keys.lanczos) and (has_more or bool(names))

    def _figures(self) -> dict[str, Callable[[], dict[str, Any]]]:
        """Return a function that measures each entry, by its key in the result."""
        keys = self._keys
        found: dict[str, Callable[[], dict[str, Any]]] = {
            name: functools.partial(self._observable, name) for name in self._observables
        }
        if keys.fidelity:
            found["fidelity"] = functools.partial(self._fidelity, RunFolder(Path(keys.fidelity).resolve()))
        if self._own_operators:
            found["operators"] = self._operators
        return found

    def _observable(self, name: str) -> dict[str, Any]:
        return OBSERVABLES[name](self._surveyed())

    def _fidelity(self, folder: RunFolder) -> dict[str, Any]:
        survey = self._surveyed(self._least["fidelity"])
        other = final_state(folder, self._comm)
        # A run with the same seed would else take the same random numbers, and its samples would not be independent.
        other = other._replace(chains=other.chains.forked())
        walk = other.walk(-(-self.walk.n_samples // other.chains.total) * other.chains.total)
        of_other = Survey(other.setup.stage.hamiltonian, other.setup.stage.sector.symmetries(), _samples_of(walk))
        return {folder.path.name: fidelity(survey, of_other) | {"run": str(folder.path)}}

    def _operators(self) -> dict[str, Any]:
        survey = self._surveyed(self._least["operators"])
        physical = Opened(self._setup, self.walk.evaluator.variables, self.walk.chains).as_netket_state()
        physical.n_samples, physical.precision = self.walk.n_samples, "full"
        return {name: expectation(survey, physical, each) for name, each in self._own_operators.items()}

    def _surveyed(self, least: int = 0) -> Survey:
        """Return the survey of the present samples, or of new ones if those are fewer than `least`."""
        if least > self.walk.n_samples:
            self._resize(least)
        if self._survey is None:
            self._survey = Survey(self._setup.stage.hamiltonian, self._symmetries, self.samples(), self._keys.region)
        return self._survey

    def _draw_more(self, errors: dict[str, float]) -> list[str]:
        """Ask for as many new samples as the `errors` need to fall to measure.error, and return the names they serve.

        Nothing is returned if all errors are small enough, or if the samples cannot grow any further.
        """
        wanted, walk = self._keys.error, self.walk
        if wanted is None:
            return []
        errors = self._comm.host_broadcast({name: error for name, error in errors.items() if not error <= wanted})
        most = min(MOST_SAMPLES, samples_that_fit(self._keys, walk) // self._first)
        if not errors or walk.n_samples >= most * self._first:
            return []
        # A figure without an error bar may get one from a few more samples.
        growth = max(min(error / wanted, 1e6) ** 2 if math.isfinite(error) else 4 for error in errors.values())
        self._resize(self._first * min(math.ceil(_MARGIN * growth * walk.n_samples / self._first), most))
        return list(errors)

    def _resize(self, n_samples: int) -> None:
        self.walk.resize(n_samples)
        self._survey = None

    def _note(self, table: str, figures: list[str], value: float) -> None:
        self.entries.setdefault(table, {}).update(dict.fromkeys(figures, value))


def _samples_of(walk: Walk) -> Samples:
    """Return the samples of `walk`. If drawing them fails on one rank, it raises on all."""
    with walk.chains.comm.together():
        return walk.samples


def require_measure_to_fit(stage: Stage) -> None:
    """Refuse the keys of [measure] that do not fit the system of `stage`."""
    stage.measure.require_to_apply(stage.hamiltonian)
    if stage.measure.gfmc and is_above_the_least(stage.hamiltonian, stage.ansatz.imposed_spin):
        raise InputError(
            "measure.gfmc does not keep ansatz.total_spin, and would lead to the lower spins. Give the system that "
            "spin as its magnetisation, or set measure.gfmc to false"
        )
    if stage.measure.fidelity:
        _require_same_space(stage, RunFolder(Path(stage.measure.fidelity)))


def own_operators(stage: Stage) -> Mapping[str, AbstractOperator]:
    """Return the operators that measure.python of `stage` gives, by their names."""
    hilbert = stage.hamiltonian.hilbert()
    operators = stage.measure.code.call("measure", hilbert) if stage.measure.code else {}
    if not isinstance(operators, Mapping) or not all(
        isinstance(name, str) and getattr(operator, "hilbert", None) == hilbert for name, operator in operators.items()
    ):
        raise InputError(
            f"measure.python = {stage.measure.python!r}: expected a function that takes the Hilbert space "
            "and returns a dict from names to NetKet operators on it"
        )
    return {name: with_small_elements(operator) for name, operator in operators.items()}


def _require_same_space(stage: Stage, folder: RunFolder) -> None:
    """One space may lie within the other, as that of a fixed total_sz does within all."""
    try:
        other = finished_stage(folder)[0].hamiltonian
    except InputError as error:
        raise InputError(f"measure.fidelity: {error}") from None
    here, there = space_of(stage.hamiltonian.hilbert()), space_of(other.hilbert())
    sites = [
        (type(each.sites), each.n_sites, space.hilbert.shape, space.local_states)
        for each, space in ((stage.hamiltonian, here), (other, there))
    ]
    if sites[0] != sites[1] or not (there.contains(here.probes()).any() or here.contains(there.probes()).any()):
        raise InputError(
            f"measure.fidelity: {folder.path} has the Hilbert space {there}, and this run has {here}. "
            "Name a run with the same sites, and the same magnetisation or numbers of particles"
        )
