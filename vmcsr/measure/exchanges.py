"""Samples that are blurred along exchanges of spin, S⁺_i S⁻_j, for the dimers and the total spin.

An exchange leads to configurations where ψ is small or 0, which the chains seldom or never visit. So each sample first
takes one of the exchanges, at random, and a weight undoes that, as in `vmcsr.sampling.blur`. The weighted terms are
bounded, however small ψ(x) is.
"""

import numpy as np

from vmcsr.measure.amplitudes import WHOLE_AT_ONCE, in_units_of_the_largest
from vmcsr.measure.ladders import Ladders
from vmcsr.measure.spins import lowering
from vmcsr.measure.survey import Survey
from vmcsr.measure.widening import has_few_distinct
from vmcsr.sampling.connections import Connections, sum_by_row

_CHOICES = 3  # for each pair of sites: an exchange either way, or none
_NEAR_A_NODE = 1e8  # Where Σ|r|² is larger, the fast ratios have lost their digits.
_MOST_COPIES, _MOST_ROWS = 16, 2**18  # of a sample, and of all samples together


def with_copies(survey: Survey) -> Survey:
    """Return the survey with several copies of each row, which take different exchanges. All ranks must call it.

    Near an eigenstate, a few configurations that ψ nearly lacks hold most of a variance, such as that of Σ σ·σ. One
    exchange for each sample would reach them so seldom that the error bar is unreliable. Copies cost next to nothing
    where most samples are repeats, and are made only there.
    """
    n_samples = survey.samples.n_samples
    copies = min(_MOST_COPIES, _MOST_ROWS // n_samples)
    if copies < 2 or not has_few_distinct(survey, n_samples // 4):
        return survey
    rows, copy = np.divmod(np.arange(len(survey.x) * copies), copies)
    copied = survey.part(rows, survey.x[rows], np.ones(len(rows)))
    copied.uniforms = (copied.uniforms + copy) / copies
    return copied


class Exchanges:
    """Sums of exchanges, applied to the state of a survey. Nothing here is collective.

    Args:
        pairs: the sites (i, j), (P, 2). They give 2P exchanges: S⁺_i S⁻_j for each, and then S⁺_j S⁻_i for each.
        coefficients: the factor of each exchange, (2P,).
        columns: the sum that each exchange belongs to, (2P,). Each sum has to be Hermitian.
    """

    def __init__(self, survey: Survey, pairs: np.ndarray, coefficients: np.ndarray, columns: np.ndarray) -> None:
        self._survey, self._count = survey, len(pairs)
        self._coefficients, self._columns, self._width = coefficients, columns, columns.max() + 1
        (i, j), down = np.vstack([pairs, pairs[:, ::-1]]).T, lowering(survey)
        self._ladders = Ladders(survey.hamiltonian, survey.evaluator, down.adjoint().take(i).times(down.take(j)))

    def blurred(self, x: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move the samples `x`, each by its number in [0, 1) among the `uniforms`.

        Returns the moved samples, ψ there, and each sum applied to ψ there, (rows, sums). The last two are divided by
        the root of the density with which the moved samples come.
        """
        survey, ladders, count = self._survey, self._ladders, self._count
        x, choices = x.copy(), (uniforms * _CHOICES * count).astype(int)
        (moved,) = np.nonzero(np.pad(ladders.possible(x), ((0, 0), (0, count)))[np.arange(len(x)), choices])
        x[moved] = ladders.moves(x, moved, choices[moved]).targets(x)

        psi, sums = np.ones(len(x), complex), survey.over(ladders, x, self._sums)
        (nodes,) = np.nonzero(~(sums[:, -1].real < _NEAR_A_NODE) | ~survey.space.contains(x))
        for some in np.array_split(nodes, len(nodes) * count // WHOLE_AT_ONCE + 1) if len(nodes) else []:
            psi[some], sums[some] = self._at_nodes(x[some])
        stays = _CHOICES * count - ladders.possible(x).sum(axis=1)
        root = np.sqrt((stays * abs(psi) ** 2 + sums[:, -1].real) / (_CHOICES * count))
        return x, psi / root, sums[:, :-1] / root[:, None]

    def _sums(self, moves: Connections, r: np.ndarray) -> np.ndarray:
        """Return for each row the sums applied to ψ, and last Σ|r|², from the ratio r of each move."""
        n_rows, products = len(moves.diagonal), moves.elements["product"]
        terms = (self._coefficients[products] * moves.elements["a"]).conj() * r
        applied = sum_by_row(moves.rows * self._width + self._columns[products], terms, n_rows * self._width)
        squares = moves.total(abs(r).astype(float) ** 2)
        return np.column_stack([applied.reshape(n_rows, self._width), squares]).astype(complex)

    def _at_nodes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ψ and `_sums` from whole amplitudes, in units of the largest near each row."""
        moves = self._ladders.moves(x, *np.nonzero(self._ladders.possible(x)))
        _, psi = in_units_of_the_largest(self._survey.log_psi(np.vstack([x, moves.targets(x)])), moves)
        own, others = np.split(psi, [len(x)])
        return own, self._sums(moves, others)
