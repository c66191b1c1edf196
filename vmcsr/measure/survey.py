"""The samples of a state, and the means that several observables share."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from vmcsr.measure.amplitudes import log_psi
from vmcsr.measure.geometry import Bonds, Orbits
from vmcsr.measure.jackknife import STRAYS, AddUp, Groups, weighted_sum
from vmcsr.measure.ladders import Ladders, Products
from vmcsr.measure.means import DiagonalMeans
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.sampling.blur import draw_neighbours
from vmcsr.sampling.connections import Connections, sum_by_row
from vmcsr.sampling.streams import uniforms
from vmcsr.vmc.samples import Samples

# Of more products than this, each sample takes a random part. The next sample is cheaper than the rest, and newer.
MOST_PRODUCTS = 2**14


class Survey(DiagonalMeans):
    """The samples of a state, ready for means over them. All ranks must make one, and take each mean, together.

    `x` has this rank's samples, (rows, modes), followed by its strays. A mean is returned as its replicates.
    `vmcsr.measure.jackknife` explains both words.

    Args:
        hamiltonian: the system.
        symmetries: the permutations of the sites, (G, sites), over which each mean is averaged.
        samples: a draw of |ψ|², in the basis of the ansatz.
        region: the sites of the Rényi entropy.

    Attributes:
        evaluator, space, comm: those of the samples.
        operator: the elements of H, in the basis of the ansatz.
    """

    def __init__(
        self, hamiltonian: Hamiltonian, symmetries: np.ndarray, samples: Samples, region: Sequence[int] | None = None
    ) -> None:
        super().__init__(hamiltonian, symmetries)
        self.samples, self.region = samples, region
        self.evaluator, self.space, self.comm = samples.evaluator, space_of(hamiltonian.hilbert()), samples.comm
        with self.comm.together():
            self.operator = as_operator(hamiltonian.operator())
            chains, self._length, x = samples.chains.mine, samples.chain_length, samples.flat
            rows = range(chains.start * self._length, chains.stop * self._length)
            # A stray stays on the rank of the sample that it starts from, so it does not depend on the number of ranks.
            starts = np.arange(STRAYS) * samples.n_samples // STRAYS
            (self._strays,) = np.nonzero((rows.start <= starts) & (starts < rows.stop))
            self._seed = samples.seed
            strays = self._wander(x[starts[self._strays] - rows.start])
        self.x = np.vstack([x, strays])
        self.is_stray = np.arange(len(self.x)) >= len(x)
        # Without symmetries, each group holds sums for all pairs of sites.
        most_groups = 128 if self.n_sites <= 256 else 32
        self.groups = Groups(rows, samples.chains.total, self._length, self.comm, most_groups, self._strays)
        self.uniforms = self.random(0)[:, 0]  # one for each row, for the random choices of an observable
        self.most_products = MOST_PRODUCTS

    def random(self, draw: int, copies: int = 1) -> np.ndarray:
        """Return two numbers in [0, 1) for each of the `copies` of each row of a whole survey, (rows · copies, 2).

        Each `draw` gives other numbers. They follow the chains, whichever rank holds those.
        """
        of_samples = uniforms(self._seed, np.asarray(self.samples.chains.mine), draw, 1, self._length * copies)
        of_strays = np.random.default_rng([self._seed, draw]).random((STRAYS, copies, 2))[self._strays]
        return np.vstack([of_samples.reshape(-1, 2), of_strays.reshape(-1, 2)])

    def part(self, rows: np.ndarray, x: np.ndarray, weights: np.ndarray) -> "Survey":
        """Return the survey of these `rows`, in rising order, moved to the configurations `x` and given `weights`."""
        part = copy.copy(self)
        part.x, part.uniforms, part.is_stray = x, self.uniforms[rows], self.is_stray[rows]
        part.groups, part._kept = self.groups.part(rows, weights), {}
        return part

    def gathered(self, values: np.ndarray) -> np.ndarray:
        """Join the `values` of the rows of all ranks: those of the samples in order, then those of the strays."""
        ranks = self.comm.host_gather((values[~self.is_stray], values[self.is_stray]))
        return np.concatenate([samples for samples, _ in ranks] + [strays for _, strays in ranks])

    def log_psi(self, x: np.ndarray) -> np.ndarray:
        """Return log ψ at the rows of `x`. A rank may call it alone."""
        return log_psi(self.evaluator, x)

    def over(self, ladders: Ladders, x: np.ndarray, summarise: Callable) -> np.ndarray:
        """Return what `summarise` makes of the moves of `ladders` from each row of `x`. A rank may call it alone."""
        return ladders.over(x, summarise)

    def from_samples(self, means: Callable[["Survey"], np.ndarray]) -> np.ndarray:
        """Return the `means` of an observable that works on `x` and `groups` itself. They are computed only once."""
        return self.shared(means)

    @cached_property
    def bonds(self) -> Bonds:
        """The first bonds of the system, with their orbits."""
        return Bonds(self.hamiltonian, self.symmetries)

    def diagonal(self, values: Callable[[np.ndarray], np.ndarray], add_up: AddUp = weighted_sum) -> np.ndarray:
        """Return the mean of `values`, which maps configurations (B, modes) to (B, K). `add_up` sums their rows."""
        return self.groups.mean(lambda rows: values(self.x[rows].astype(float)), self.x.shape[1], add_up)

    def off_diagonal(self, products: Products, columns: np.ndarray, width: int) -> np.ndarray:
        """Return the means of the h of `vmcsr.measure.ladders`, summed over the products of each column.

        `columns` has a number below `width` for each product, and the result is (replicates, width).
        """
        key = products.modes.tobytes(), tuple(products.steps), columns.tobytes(), width
        if key not in self._kept:
            self._kept[key] = self._off_diagonal(products, columns, width)
        return self._kept[key]

    def expectations(self, products: Products, columns: np.ndarray, width: int) -> np.ndarray:
        """Return the sums of ⟨O⟩ over the `products` O, (replicates, `width`). `columns` says which each is in."""
        forth, back = (self.off_diagonal(each, columns, width) for each in (products, products.adjoint()))
        return forth + back.conj()

    def two_point(self, operators: Products, orbits: Orbits, owners: np.ndarray | None = None) -> np.ndarray:
        """Return ⟨A†_i A_j⟩ for each class of pairs in `orbits`, (replicates, classes).

        A_i is the sum of those `operators` whose entry in `owners` is i. By default it is the i-th operator alone.
        """
        count = len(operators.modes)
        owners = np.arange(count) if owners is None else owners
        left, right = np.indices((count, count)).reshape(2, -1)
        products = operators.adjoint().take(left).times(operators.take(right))
        halves = self.off_diagonal(products, orbits.of_pairs[owners[left], owners[right]], len(orbits.sizes))
        return (halves + halves[:, orbits.reversed].conj()) / orbits.sizes

    def _off_diagonal(self, products: Products, columns: np.ndarray, width: int) -> np.ndarray:
        parts = random_parts(len(columns), self.most_products)
        tables = [Ladders(self.hamiltonian, self.evaluator, products.take(part)) for part in parts]

        def summarise(columns: np.ndarray, moves: Connections, r: np.ndarray) -> np.ndarray:
            n_rows, r = len(moves.diagonal), r.astype(complex)
            places = moves.rows * width + columns[moves.elements["product"]]
            bounded = moves.elements["a"] * r.conj() / (1 + abs(r) ** 2)
            return sum_by_row(places, bounded, n_rows * width).reshape(n_rows, width)

        def local(rows: slice) -> np.ndarray:
            x, chosen = self.x[rows], (self.uniforms[rows] * len(parts)).astype(int)
            found = np.empty((len(x), width), complex)
            for part in np.unique(chosen):
                of_part = partial(summarise, columns[parts[part]])
                found[chosen == part] = len(parts) * self.over(tables[part], x[chosen == part], of_part)
            return found

        return self.groups.mean(local, 2 * width)

    def _wander(self, x: np.ndarray) -> np.ndarray:
        """Make this rank's strays from the samples `x`, by so many moves of H that all strays together touch each site.

        Their first moves are spread evenly over the terms of H. Some go further than others, since a connected
        correlation may rest on two rare events together.
        """
        if not len(x):
            return x
        each = np.arange(STRAYS)
        steps = np.maximum(-(-self.n_sites // STRAYS) * (1 + each % 2), 1 + each % 4)
        picks = np.random.default_rng(self._seed).random((steps.max(), STRAYS))
        picks[0] = (each + picks[0]) / STRAYS
        for step, numbers in enumerate(picks):
            goes_on = step < steps[self._strays]
            targets = draw_neighbours(self.operator, x, numbers[self._strays], self.evaluator.device).targets
            x = np.where(goes_on[:, None], targets, x)
        return x


def random_parts(count: int, most: int) -> list[np.ndarray]:
    """Deal the numbers below `count` into sorted parts of at most `most`, in the same way on every rank."""
    shuffled = np.random.default_rng(0).permutation(count)
    return [np.sort(part) for part in np.array_split(shuffled, -(-count // most))]
