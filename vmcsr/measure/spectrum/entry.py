"""The entry "dynamical_structure_factor" of result.json: poles and weights, their sum rules, and an error band."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vmcsr.measure.particles import density_structure_factor
from vmcsr.measure.spectrum.amplitudes import Amplitudes
from vmcsr.measure.spectrum.basis import Basis
from vmcsr.measure.spectrum.design import Design
from vmcsr.measure.spectrum.factors import Probe
from vmcsr.measure.spectrum.overlaps import Overlaps, Sums
from vmcsr.measure.spectrum.poles import poles_of_block, replicates_of
from vmcsr.measure.spectrum.sampling import N_GROUPS, WideSamples, sum_exactly
from vmcsr.measure.spectrum.waves import Waves
from vmcsr.measure.spins import structure_factor_along_z
from vmcsr.measure.survey import Survey

_NEGLIGIBLE = 1e-5  # A pole with a smaller share of the weight at its q is left out.
_VISIBLE = 0.02  # The lower edge of the spectrum is the first pole at which the weight adds up to this share.
_N_FREQUENCIES = 241
_WIDTHS_IN_THE_BAND = 25  # by default, in the range of energies that holds nearly all the weight


class Lines(NamedTuple):
    """The spectrum at one wave vector: its rising `poles`, and the `shares` of the weight that they have."""

    poles: np.ndarray
    shares: np.ndarray

    def broadened(self, omega: np.ndarray, width: float) -> np.ndarray:
        """Return the sum of a Lorentzian of this half `width` for each pole, at the frequencies `omega`."""
        return (width / np.pi / ((omega[:, None] - self.poles) ** 2 + width**2)) @ self.shares

    def up_to(self, share: float) -> float:
        """Return the first pole at which the weight adds up to this `share`, or NaN if there is no weight."""
        return self.poles[np.argmax(np.cumsum(self.shares) >= share)] if len(self.poles) else np.nan


class Spectrum(NamedTuple):
    """The spectrum of one probe. Each list has the replicates: all samples, and then all but each group of them.

    Attributes:
        lines: for each wave vector, its `Lines` in each replicate.
        first_moments: ½ ⟨[d_q†, [H, d_q]]⟩, (replicates, wave vectors).
        norms: ⟨d_q† d_q⟩ less its elastic part, in the same shape.
        basis: the number of states at one wave vector.
    """

    lines: list[list[Lines]]
    first_moments: np.ndarray
    norms: np.ndarray
    basis: int


def dynamical_structure_factor(survey: Survey, design: Design, broadening: float | None = None) -> dict[str, Any]:
    """Measure the spectra that `design` describes, of the state of `survey`. All ranks must call it.

    The weights at each q are scaled to the static structure factor of `survey`. The error band is that of the spectrum
    after a Lorentzian with the half width `broadening` has smoothed it. By default that follows from the bandwidth.
    """
    assert survey.hamiltonian.lattice is not None
    samples = None if design.samples is None else WideSamples(survey, design.samples)
    with survey.comm.together():
        waves = Waves(survey.hamiltonian.lattice, survey.symmetries)
        amplitudes = Amplitudes(survey.evaluator, survey.space, is_listed=design.is_listed)
    entry = survey.zone.labels()
    for probe, reach in design.reaches.items():
        with survey.comm.together():
            basis = Basis(survey.hamiltonian, probe, waves.translations, reach)
            overlaps = Overlaps(survey, basis, waves, amplitudes)
            groups = [Sums.zeros(basis, waves) for _ in range(N_GROUPS if samples else 1)]
            if samples:
                samples.add_to(overlaps, groups, is_listed=design.is_listed)
            else:
                sum_exactly(survey, overlaps, groups[0])
        spectrum = _solved(survey, groups, waves, basis)
        entry[probe] = _entry_of(spectrum, _static_factor(survey, probe), broadening)
    return entry | {"samples": samples.n_samples if samples else None}


def _static_factor(survey: Survey, probe: Probe) -> dict[str, list[float]]:
    """Return the connected structure factor of `probe` on `survey`, as result.json has it."""
    if probe == "zz":
        return structure_factor_along_z(survey)["zz_connected"]
    return density_structure_factor(survey)["nn_connected"]


def _solved(survey: Survey, groups: Sequence[Sums], waves: Waves, basis: Basis) -> Spectrum:
    """Add up the sums of the `groups` over the ranks of `survey`, which share the blocks of `waves` to solve."""
    comm, firsts = survey.comm, basis.first_sites
    # The first state of the first block is ψ, once for each translation.
    of_the_state = (
        comm.host_sum(np.array([each.matrices[0, 0, :, 0] for each in groups])) / len(waves.translations) ** 2
    )
    own: dict[int, tuple[list[Lines], list[float]]] = {}
    for first in range(0, waves.n_blocks, comm.size):
        mine = None
        for block in range(first, min(first + comm.size, waves.n_blocks)):
            summed = comm.host_sum(np.array([each.matrices[block] for each in groups]))
            mine = summed if block == first + comm.rank else mine
        with comm.together():
            block = first + comm.rank
            replicates = [] if mine is None else poles_of_block(mine, of_the_state, holds_the_state=block == 0)
            for q in np.flatnonzero(waves.of_q == block).tolist():
                probe = np.zeros(basis.size, complex)
                probe[1 : 1 + len(firsts)] = waves.phases[q, firsts] / np.sqrt(survey.n_sites)
                weights = [each.weights(probe) for each in replicates]
                lines = [_lines(each.energies, of_each) for each, of_each in zip(replicates, weights, strict=True)]
                own[q] = lines, [each.sum() for each in weights]
    found = {q: each for of_a_rank in comm.host_gather(own) for q, each in of_a_rank.items()}

    commutators = comm.host_sum(np.array([survey.orbits.totals(each.commutators) for each in groups]))
    norms = of_the_state[:, :1].real / len(waves.rotations)
    first_moments = survey.over_zone(replicates_of(commutators) / replicates_of(norms) / survey.orbits.sizes)
    in_order = [found[q] for q in range(len(waves.of_q))]
    return Spectrum(
        [lines for lines, _ in in_order], first_moments, np.transpose([norm for _, norm in in_order]), basis.size - 1
    )


def _lines(energies: np.ndarray, weights: np.ndarray) -> Lines:
    """Return the `energies` that have some of the `weights`. One below 0 is that of a state as low as ψ."""
    is_kept = weights > max(_NEGLIGIBLE * weights.sum(), 1e-14)
    return Lines(np.maximum(energies[is_kept], 0), weights[is_kept] / (weights[is_kept].sum() or 1))


def _entry_of(spectrum: Spectrum, static: dict[str, list[float]], broadening: float | None) -> dict[str, Any]:
    """Return the entry of one probe, whose `spectrum` is scaled to its `static` structure factor."""
    totals, best = np.array(static["mean"]), [lines[0] for lines in spectrum.lines]
    top = float(np.nanmax([0.0, *(lines.up_to(0.95) for lines in best)])) or 1.0
    width = broadening or float(f"{top / _WIDTHS_IN_THE_BAND:.1g}")
    omega = np.linspace(0, float(f"{1.2 * top + 2 * width:.2g}"), _N_FREQUENCIES)

    def of_replicates(figure: Callable[[Lines], np.ndarray | float]) -> np.ndarray:
        return np.array([[figure(each) for each in lines] for lines in spectrum.lines]).swapaxes(0, 1)

    shapes = of_replicates(lambda lines: lines.broadened(omega, width))
    band = np.hypot(totals[:, None] * _jackknife_error(shapes), np.array(static["error"], float)[:, None] * shapes[0])
    moments = spectrum.norms * of_replicates(lambda lines: lines.poles @ lines.shares)
    return {
        "poles": [lines.poles.tolist() for lines in best],
        "weights": [(total * lines.shares).tolist() for total, lines in zip(totals, best, strict=True)],
        "lower_edge": _estimate(of_replicates(lambda lines: lines.up_to(_VISIBLE))),
        "broadened": {
            "width": width,
            "omega": omega.tolist(),
            "mean": _short(totals[:, None] * shapes[0]),
            "error": _short(band),
        },
        "sum_rules": {
            "static": static,
            "static_of_poles": _estimate(spectrum.norms),
            "first_moment": _estimate(spectrum.first_moments),
            "first_moment_of_poles": _estimate(moments),
        },
        "basis": spectrum.basis,
    }


def _jackknife_error(replicates: np.ndarray) -> np.ndarray:
    """Return the error bar of the first of the `replicates` from the others. An exact sum has none, and gets 0."""
    others = replicates[1:]
    return np.sqrt(len(others) - 1) * others.std(axis=0) if len(others) else np.zeros(replicates.shape[1:])


def _estimate(replicates: np.ndarray) -> dict[str, list[float]]:
    return {"mean": replicates[0].tolist(), "error": _jackknife_error(replicates).tolist()}


def _short(values: np.ndarray) -> list[list[float]]:
    """Return the table `values` with five significant digits, which keeps the file small."""
    return [[float(f"{value:.5g}") for value in row] for row in values]
