"""The matrices ⟨Bψ|B′ψ⟩ and ⟨Bψ|H|B′ψ⟩ of a basis, as sums over configurations. Nothing here is collective.

A configuration x adds conj(Bψ(x)) B′ψ(x) to the first, and conj(Bψ(x)) HB′ψ(x) to the second. So H acts only to the
right. The second matrix is then not quite Hermitian, but an eigenstate that lies within the basis has its exact energy
on any samples, which the Hermitian part alone would not give.
"""

from typing import NamedTuple

import numpy as np

from vmcsr.measure.ladders import Ladders
from vmcsr.measure.particles import on_sites
from vmcsr.measure.spectrum.amplitudes import Amplitudes, Around
from vmcsr.measure.spectrum.basis import Basis
from vmcsr.measure.spectrum.waves import Waves
from vmcsr.measure.spins import along_z
from vmcsr.measure.survey import Survey
from vmcsr.qgt.unique import first_occurrences
from vmcsr.sampling.connections import Connections

_CHOICES = 1.25  # for each product, in the blur. Those beyond the products leave a sample where it is.
_BYTES_AT_ONCE = 2**26


class Sums(NamedTuple):
    """The sums over some configurations, in a unit of their own. Adding to them changes the arrays in place.

    Attributes:
        matrices: the overlaps and the elements of H, (blocks, size, 2, size).
        commutators: ½ ⟨[d_i, [H, d_j]]⟩ for the probe d on each pair of sites, (n_sites, n_sites), times the norm.
    """

    matrices: np.ndarray
    commutators: np.ndarray

    @classmethod
    def zeros(cls, basis: Basis, waves: Waves) -> "Sums":
        """Return the sums over no configuration, for this `basis` and these `waves`."""
        n_sites = basis.hamiltonian.n_sites
        return cls(np.zeros((waves.n_blocks, basis.size, 2, basis.size), complex), np.zeros((n_sites, n_sites)))


class Overlaps:
    """What adds configurations to the `Sums` of `basis`, for the state of `survey`, whose ψ the `amplitudes` give."""

    def __init__(self, survey: Survey, basis: Basis, waves: Waves, amplitudes: Amplitudes) -> None:
        self._survey, self._basis, self._waves, self._amplitudes = survey, basis, waves, amplitudes
        groups = basis.products()
        self._ladders = [Ladders(survey.hamiltonian, survey.evaluator, products) for products, _ in groups]
        self._widths, self._uses = [len(products.modes) for products, _ in groups], [uses for _, uses in groups]
        self._places = np.array([basis.places(rotation) for rotation in waves.rotations])

    def blurred(self, x: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """Return the samples `x` after each has tried one of the products, which its entry of the `uniforms` picks.

        The states Bψ need not be small where ψ is, and the moved samples reach those configurations.
        """
        x, choices = x.copy(), (uniforms * _CHOICES * sum(self._widths)).astype(int)
        for ladders, first, width in zip(self._ladders, np.cumsum([0, *self._widths]), self._widths, strict=False):
            (rows,) = np.nonzero((first <= choices) & (choices < first + width))
            rows = rows[ladders.possible(x[rows])[np.arange(len(rows)), choices[rows] - first]]
            targets = ladders.moves(x, rows, choices[rows] - first).targets(x)
            is_inside = self._survey.space.contains(targets)
            x[rows[is_inside]] = targets[is_inside]
        return x

    def add(self, sums: Sums, x: np.ndarray, power: float | None, log_unit: float) -> None:
        """Add the configurations `x` to the `sums`, with amplitudes in units of exp(`log_unit`).

        They are `blurred` samples of |ψ|^`power`. With None, each configuration counts once, as in an exact sum.
        """
        index, inverse = first_occurrences(x)
        x, counts = x[index], np.bincount(inverse)
        of_a_row = 16 * (len(self._basis.factors) * (2 * self._basis.n_leads + self._survey.operator.max_connections))
        of_a_row += 16 * 4 * self._places[0].size
        chunk = max(_BYTES_AT_ONCE // of_a_row, 4)
        waiting: list[np.ndarray] = []
        for start in range(0, len(x), chunk):
            some = slice(start, start + chunk)
            waiting.append(self._states_at(sums, x[some], counts[some], power, log_unit))
            if sum(each.nbytes for each in waiting) > _BYTES_AT_ONCE or start + chunk >= len(x):
                for block in range(self._waves.n_blocks):
                    states = np.concatenate([each[block] for each in waiting])
                    products = states[:, 0].conj().T @ states.reshape(len(states), -1)
                    sums.matrices[block] += products.reshape(sums.matrices.shape[1:])
                waiting = []

    def _states_at(
        self, sums: Sums, x: np.ndarray, counts: np.ndarray, power: float | None, log_unit: float
    ) -> np.ndarray:
        """Return Bψ and HBψ at the rows of `x` and their rotations, (blocks, rotations · rows, 2, size).

        Each row has the root of its weight, which follows from its `counts`. The commutators are added to the `sums`.
        """
        moves = self._survey.operator.connect(x)
        every = np.vstack([x, moves.targets(x)])
        index, inverse = first_occurrences(every)
        around = self._amplitudes.around(every[index], [each.operator for each in self._ladders], self._widths)
        own, others = np.split(inverse, [len(x)])
        probes = self._values(every[index], self._basis.probe[0])
        powers = [probes**power for power in range(1, self._basis.highest_power + 1)]
        leads = np.column_stack([np.ones(len(index)), *powers])
        factors = self._factors(every[index], around)

        # From here on, the amplitudes near a row are in its own unit, times the root of its weight.
        log_units = around.log_units
        weights = counts if power is None else counts / self._densities(around, own, power)
        roots = np.sqrt(weights) * np.exp((1 - (power or 0) / 2) * (log_units[own].real - log_unit))
        with np.errstate(invalid="ignore"):
            elements = roots[moves.rows] * moves.elements * np.exp(log_units[others] - log_units[own][moves.rows])
        elements = np.nan_to_num(elements)
        neighbours, elements_by_row = _by_row(moves, own, roots * moves.diagonal, others, elements)
        psi = (roots[:, None] * leads[own])[:, :, None] * factors[own][:, None]
        h_psi = (elements_by_row[:, :, None] * leads[neighbours]).transpose(0, 2, 1) @ factors[neighbours]

        changes = probes[others] - probes[own][moves.rows]
        flows = ((roots * around.psi[own]).conj()[moves.rows] * elements * around.psi[others]).real
        sums.commutators[:] -= (changes.T * flows) @ changes / 2

        tables = np.stack([psi, h_psi], axis=1).reshape(len(x), 2, -1)
        characters = self._waves.characters
        each = [characters.T @ tables[:, :, places].reshape(-1, len(characters)).T for places in self._places]
        return np.stack(each, axis=1).reshape(self._waves.n_blocks, -1, 2, self._basis.size)

    def _densities(self, around: Around, rows: np.ndarray, power: float) -> np.ndarray:
        """Return the density of blurred samples of |ψ|^`power` at these `rows` of `around`, each in its own unit."""
        reached = np.hstack([np.zeros((len(rows), 0)), *(each[rows] for each in around.reached)])
        choices = _CHOICES * reached.shape[1] or 1
        stays = choices - np.isfinite(reached).sum(axis=1)
        return (stays * abs(around.psi[rows]) ** power + np.nansum(reached**power, axis=1)) / choices

    def _values(self, x: np.ndarray, name: str) -> np.ndarray:
        """Return σᶻ for the `name` "z", or else the density, at each site of the rows of `x`, (rows, n_sites)."""
        x = x.astype(float)
        return along_z(self._survey, x) if name == "z" else on_sites(self._survey, x)

    def _factors(self, x: np.ndarray, around: Around) -> np.ndarray:
        """Return each factor of the basis applied to ψ, (rows, factors), at the rows of `x` that `around` is of."""
        basis = self._basis
        found = np.zeros((len(x), len(basis.factors)), complex)
        of_kinds, *ends = basis.factors.T
        found[:, [not basis.kinds[number].ladders for number in of_kinds]] = around.psi[:, None]
        for applied, uses in zip(around.applied, self._uses, strict=True):
            for factors, products, coefficient in uses:
                found[:, factors] += coefficient * applied[:, products]
        for number, kind in enumerate(basis.kinds):
            (factors,) = np.nonzero(of_kinds == number)
            for name, sites in zip(kind.values, ends, strict=True):
                if name != "1":
                    found[:, factors] *= self._values(x, name)[:, sites[factors]]
        return found


def _by_row(
    moves: Connections, own: np.ndarray, diagonal: np.ndarray, others: np.ndarray, elements: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the configurations that H leads to from each row and the elements, both (rows, most), padded with zeros.

    `own` and `others` number the rows and the targets of their `moves`. Each row's `diagonal` comes first.
    """
    ranks = 1 + np.arange(len(moves.rows)) - np.searchsorted(moves.rows, moves.rows)
    neighbours = np.repeat(own[:, None], ranks.max(initial=0) + 1, axis=1)
    by_row = np.zeros(neighbours.shape, complex)
    by_row[:, 0] = diagonal
    neighbours[moves.rows, ranks], by_row[moves.rows, ranks] = others, elements
    return neighbours, by_row
