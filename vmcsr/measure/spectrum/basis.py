"""The operators B that make the excited states Bψ of a spectrum. This needs only NumPy.

The probe d is σᶻ or the density. Each B is d on one site r, or 1, times a factor on up to two sites a and b. The most
important ones are σᶻ(r) σ(a)·σ(b) for spins, and n(r) times a hop for particles. The basis has every such operator
within a reach, so it has the symmetries of the lattice. Its operators fall into classes, whose members differ by a
translation, and a sum over a class with the phases exp(iq·r) has the wave vector q.
"""

from typing import Literal, NamedTuple

import numpy as np

from vmcsr.measure.ladders import Products
from vmcsr.measure.scope import has_electrons
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sites import Spins

Probe = Literal["zz", "nn"]  # by its name in the result


class Reach(NamedTuple):
    """How far the operators of a basis extend, in orders of neighbours.

    Attributes:
        moves: the most that lies between the two sites of a factor which moves a spin or a particle. With 0 the basis
            has no such factors.
        diagonal: the same for a factor that is diagonal.
        probe: the most that lies between the probe and the nearer site of its factor.
    """

    moves: int
    diagonal: int
    probe: int


class Ladder(NamedTuple):
    """One product of ladder operators in a factor.

    Attributes:
        ends: for each operator, 0 if it acts on the factor's site a, and 1 for b.
        blocks: the block of modes of each, which is its spin for electrons.
        steps: 1 for each that raises, and −1 for each that lowers. They act in this order.
    """

    ends: tuple[int, ...]
    blocks: tuple[int, ...]
    steps: tuple[int, ...]


class Kind(NamedTuple):
    """A kind of factor.

    Attributes:
        sites: "none", "one", "pair" if a and b may be swapped, or "arrow" if not.
        parity: its sign under σ → −σ, or 0 if it has none.
        values: the names of the diagonal values, "z" or "n", at a and b that it is the product of.
        ladders: else the products that it is the sum of, each with its coefficient.
        follows_probe: whether it is also multiplied by the probe.
    """

    sites: Literal["none", "one", "pair", "arrow"]
    parity: int
    values: str = ""
    ladders: tuple[tuple[Ladder, int], ...] = ()
    follows_probe: bool = True


def _hop(block: int = 0, *, backwards: bool = False) -> Ladder:
    return Ladder((1, 0) if backwards else (0, 1), (block, block), (-1, 1))


def kinds_for(hamiltonian: Hamiltonian, probe: Probe) -> list[Kind]:
    """Return the kinds of factors for the spectrum of this `probe` in the system of `hamiltonian`. The first is 1."""
    one = Kind("none", 1)
    if isinstance(hamiltonian.sites, Spins):
        exchange = Kind("pair", 1, ladders=((_hop(), 1), (_hop(backwards=True), 1)))
        current = Kind("arrow", -1, ladders=((_hop(), 1), (_hop(backwards=True), -1)), follows_probe=False)
        kinds = [one, Kind("one", -1, "z"), Kind("pair", 1, "zz"), exchange]
        if hamiltonian.sites.spin > 0.5:  # For a spin ½ the current is the probe times the exchange.
            kinds.append(current)
        if hamiltonian.total_level() is None:
            flips = [Ladder((0,), (0,), (step,)) for step in (1, -1)]
            pairs = [Ladder((0, 1), (0, 0), (step, step)) for step in (1, -1)]
            for sign in (1, -1):
                kinds.append(Kind("one", sign, ladders=((flips[0], 1), (flips[1], sign)), follows_probe=sign > 0))
            kinds.append(Kind("pair", 1, ladders=((pairs[0], 1), (pairs[1], 1))))
        return kinds
    densities = [one, Kind("one", 1, "n"), Kind("pair", 1, "nn")]
    if not has_electrons(hamiltonian):
        return [*densities, Kind("arrow", 1, ladders=((_hop(), 1),))]
    swaps = [Ladder((0, 0, 1, 1), (first, 1 - first, 1 - first, first), (-1, 1, -1, 1)) for first in (0, 1)]
    return [
        *densities,
        Kind("arrow", 1, ladders=((_hop(0), 1), (_hop(1), 1))),
        Kind("arrow", -1, ladders=((_hop(0), -1), (_hop(1), 1)), follows_probe=False),
        Kind("pair", 1, "zz", follows_probe=probe == "zz"),
        Kind("pair", 1, ladders=((swaps[0], 1), (swaps[1], 1)), follows_probe=probe == "zz"),
    ]


class Basis:
    """The operators within `reach` for the spectrum of `probe`, on the system of `hamiltonian`.

    `translations`, (T, n_sites), are the shifts that keep the Hamiltonian, with the identity first.

    Attributes:
        kinds: the kinds of factors.
        factors: the kind and the sites a and b of each factor, (factors, 3). A single site comes twice.
        probe_sites: the site of the probe in each operator, (classes, T), which is n_sites where it has none.
        of_factors: the factor of each operator, (classes, T). Class 0 is the operator 1, and the classes of the probe
            alone follow it.
    """

    def __init__(self, hamiltonian: Hamiltonian, probe: Probe, translations: np.ndarray, reach: Reach) -> None:
        self.hamiltonian, self.probe, self.translations = hamiltonian, probe, translations
        n_sites, orders = hamiltonian.n_sites, neighbour_orders(hamiltonian)
        self.kinds = kinds_for(hamiltonian, probe)
        self.factors = np.vstack([self._factors_of(number, orders, reach) for number in range(len(self.kinds))])
        self._numbers = np.full((len(self.kinds), n_sites, n_sites), -1, np.int32)
        self._numbers[*self.factors.T] = np.arange(len(self.factors))

        # Each class has a member whose probe, or else whose factor, is the first of its images.
        of_kinds, a, b = self.factors.T
        firsts = np.unique(translations.min(axis=0))
        is_near = (np.minimum(orders[firsts][:, a], orders[firsts][:, b]) <= reach.probe) | (of_kinds == 0)
        factors, places = np.nonzero((is_near & self._is_wanted(with_probe=True)[of_kinds]).T)
        is_alone = self._is_wanted(with_probe=False)[of_kinds] & (of_kinds > 0)
        alone = np.unique(self.images_of_factors(translations)[:, is_alone].min(axis=0))
        probe_sites = np.concatenate([[n_sites], firsts[places], np.full(len(alone), n_sites)])
        of_factors = np.concatenate([[0], factors, alone])
        self.probe_sites, self.of_factors = self._images(translations, probe_sites, of_factors)

    @property
    def size(self) -> int:
        """The number of classes, which is the number of states at one wave vector."""
        return len(self.of_factors)

    def images_of_factors(self, permutations: np.ndarray) -> np.ndarray:
        """Return the number of the image of each factor under each of the `permutations`, (G, factors)."""
        of_kinds, a, b = self.factors.T
        a, b = (np.where(of_kinds > 0, permutations[:, sites], 0) for sites in (a, b))
        return np.maximum(self._numbers[of_kinds, a, b], np.where(self._may_swap[of_kinds], self._numbers[of_kinds, b, a], -1))

    def places(self, permutation: np.ndarray) -> np.ndarray:
        """Return where the image of each operator under `permutation` lies in a table (n_sites + 1, factors), flattened."""
        probe_sites, of_factors = self._images(permutation[None], self.probe_sites.ravel(), self.of_factors.ravel())
        return (probe_sites * len(self.factors) + of_factors).reshape(self.of_factors.shape)

    def products(self) -> list[tuple[Products, list[tuple[np.ndarray, np.ndarray, int]]]]:
        """Return the products of ladder operators that the factors are made of, in groups with the same steps.

        With each group come its uses: the numbers of some factors, the product that each has, and its coefficient.
        """
        rows: dict[tuple[int, ...], list[tuple[np.ndarray, np.ndarray, int]]] = {}
        for number, kind in enumerate(self.kinds):
            (factors,) = np.nonzero(self.factors[:, 0] == number)
            for ladder, coefficient in kind.ladders if len(factors) else ():
                modes = self.factors[factors, 1:][:, ladder.ends] + self.hamiltonian.n_sites * np.array(ladder.blocks)
                rows.setdefault(ladder.steps, []).append((factors, modes, coefficient))
        groups = []
        for steps, uses in rows.items():
            modes, numbers = np.unique(np.vstack([modes for _, modes, _ in uses]), axis=0, return_inverse=True)
            each = np.split(numbers.ravel(), np.cumsum([len(factors) for factors, _, _ in uses])[:-1])
            groups.append((Products(modes, steps), [(use[0], own, use[2]) for use, own in zip(uses, each, strict=True)]))
        return groups

    @property
    def _may_swap(self) -> np.ndarray:
        return np.array([kind.sites == "pair" for kind in self.kinds])

    def _factors_of(self, number: int, orders: np.ndarray, reach: Reach) -> np.ndarray:
        """Return the rows of `factors` for the kind with this `number`, given the `orders` of all pairs of sites."""
        kind, n_sites = self.kinds[number], len(orders)
        is_used = self._is_wanted(with_probe=True)[number] or self._is_wanted(with_probe=False)[number]
        most = reach.moves if kind.ladders else reach.diagonal
        if kind.sites == "none":
            return np.zeros((1, 3), int)
        is_listed = np.eye(n_sites, dtype=bool) if kind.sites == "one" else orders <= most
        if kind.sites != "one" and (kind.ladders or self._has_two_values):
            np.fill_diagonal(is_listed, False)
        is_listed &= is_used and most > 0
        pairs = np.argwhere(np.triu(is_listed) if kind.sites == "pair" else is_listed)
        return np.column_stack([np.full(len(pairs), number), pairs])

    @property
    def _has_two_values(self) -> bool:
        """True if the square of the probe on a site is a linear function of the probe."""
        return self.hamiltonian.hilbert().local_size == 2 and not has_electrons(self.hamiltonian)

    def _is_wanted(self, *, with_probe: bool) -> np.ndarray:
        """Return for each kind whether the basis has its factors `with_probe`, or else alone.

        Where σ → −σ is a symmetry, only the operators that have the parity of the probe reach its states.
        """
        wanted_parity = 1 if with_probe or self.probe == "nn" else -1
        is_symmetric = self.hamiltonian.has_spin_flip()
        is_the_probe = [kind.values == self.probe[0] and not with_probe for kind in self.kinds]
        return np.array(
            [
                (kind.follows_probe or not with_probe) and (kind.parity == wanted_parity or not is_symmetric)
                for kind in self.kinds
            ]
        ) & np.logical_not(is_the_probe)

    def _images(self, permutations: np.ndarray, probe_sites: np.ndarray, of_factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the images of some operators under the `permutations`: their probe sites and factors, (operators, G)."""
        with_none = np.column_stack([permutations, np.full(len(permutations), permutations.shape[1])])
        return with_none[:, probe_sites].T, self.images_of_factors(permutations)[:, of_factors].T


def neighbour_orders(hamiltonian: Hamiltonian) -> np.ndarray:
    """Return 1 for each pair of first neighbours on the lattice of `hamiltonian`, 2 for second ones, and so on."""
    assert hamiltonian.lattice is not None
    distances = np.linalg.norm(hamiltonian.lattice.displacements(), axis=-1).round(6)
    return np.unique(distances, return_inverse=True)[1].reshape(distances.shape)
