"""The operators B that make the excited states Bψ of a spectrum.

Each B is a power of the probe on one site r, times one of the factors of `factors.py` on up to two sites a and b. The
most important ones are σᶻ(r) σ(a)·σ(b) for spins, and n(r) times a hop for particles. The basis has every such operator
within a reach, so it has the symmetries of the lattice. Its operators fall into classes, whose members differ by a
translation, and a sum over a class with the phases exp(iq·r) has the wave vector q.
"""

from typing import NamedTuple

import numpy as np

from vmcsr.measure.ladders import Products
from vmcsr.measure.scope import has_electrons
from vmcsr.measure.spectrum.factors import Probe, kinds_for
from vmcsr.physics.hamiltonians.base import Hamiltonian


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


class Use(NamedTuple):
    """One term of some `factors`: the numbers of those, the number of the product in each, and its `coefficient`."""

    factors: np.ndarray
    products: np.ndarray
    coefficient: int


class Basis:
    """The operators within `reach` for the spectrum of `probe`, on the system of `hamiltonian`.

    `translations`, (T, n_sites), are the shifts that keep the Hamiltonian, with the identity first. An operator is
    named by its factor and its lead. Lead 0 is the number 1, and lead 1 + (p − 1) · n_sites + r is the probe on the
    site r to the power p.

    Attributes:
        kinds: the kinds of factors.
        factors: the kind and the sites a and b of each factor, (factors, 3). A single site comes twice.
        highest_power: that of the probe in any lead.
        first_sites: one site of each orbit of the translations.
        leads, of_factors: the lead and the factor of each operator, both (classes, T). Class 0 is the operator 1, and
            the probe on each of the `first_sites` follows it.
    """

    def __init__(self, hamiltonian: Hamiltonian, probe: Probe, translations: np.ndarray, reach: Reach) -> None:
        self.hamiltonian, self.probe = hamiltonian, probe
        n_sites, orders = hamiltonian.n_sites, neighbour_orders(hamiltonian)
        self.kinds = kinds_for(hamiltonian, probe)
        self.highest_power = max(max(kind.powers) for kind in self.kinds)
        self.first_sites = np.unique(translations.min(axis=0))
        self.factors = np.vstack([self._factors_of(number, orders, reach) for number in range(len(self.kinds))])
        of_kinds, a, b = self.factors.T
        self._numbers = np.full((len(self.kinds), n_sites, n_sites), -1, np.int32)
        may_swap = np.array([kind.sites == "pair" for kind in self.kinds])[of_kinds]
        self._numbers[of_kinds[may_swap], b[may_swap], a[may_swap]] = np.flatnonzero(may_swap)
        self._numbers[of_kinds, a, b] = np.arange(len(self.factors))

        # A class is listed by its member whose probe lies on one of the first sites, or else whose factor comes first.
        from_probe = orders[self.first_sites]
        is_near = (np.minimum(from_probe[:, a], from_probe[:, b]) <= reach.probe) | (of_kinds == 0)
        leads, of_factors = [np.zeros(1, int)], [np.zeros(1, int)]
        for power in range(1, self.highest_power + 1):
            factors, places = np.nonzero((is_near & self._has_power(power)[of_kinds]).T)
            leads.append(1 + (power - 1) * n_sites + self.first_sites[places])
            of_factors.append(factors)
        alone = np.unique(self._images_of_factors(translations)[:, self._has_power(0)[of_kinds]].min(axis=0))
        leads, of_factors = [*leads, 0 * alone], [*of_factors, alone]
        self.leads, self.of_factors = self._images(translations, np.concatenate(leads), np.concatenate(of_factors))

    @property
    def size(self) -> int:
        """The number of classes, which is the number of states at one wave vector."""
        return len(self.leads)

    @property
    def n_leads(self) -> int:
        """The number of leads."""
        return 1 + self.highest_power * self.hamiltonian.n_sites

    def places(self, permutation: np.ndarray) -> np.ndarray:
        """Return the image of each operator under `permutation`, (classes, T), as its place in (leads, factors)."""
        leads, of_factors = self._images(permutation[None], self.leads.ravel(), self.of_factors.ravel())
        return (leads * len(self.factors) + of_factors).reshape(self.leads.shape)

    def products(self) -> list[tuple[Products, list[Use]]]:
        """Return the products of ladder operators that the factors are made of, in groups with the same steps.

        With each group come its uses in the factors.
        """
        terms: dict[tuple[int, ...], list[tuple[np.ndarray, np.ndarray, int]]] = {}
        for number, kind in enumerate(self.kinds):
            (factors,) = np.nonzero(self.factors[:, 0] == number)
            for ladder, coefficient in kind.ladders if len(factors) else ():
                modes = self.factors[factors, 1:][:, ladder.ends] + self.hamiltonian.n_sites * np.array(ladder.blocks)
                terms.setdefault(ladder.steps, []).append((factors, modes, coefficient))
        groups = []
        for steps, alike in terms.items():
            of_terms, modes_of_terms, coefficients = zip(*alike, strict=True)
            distinct, numbers = np.unique(np.vstack(modes_of_terms), axis=0, return_inverse=True)
            products = np.split(numbers.ravel(), np.cumsum(list(map(len, of_terms)))[:-1])
            groups.append((Products(distinct, steps), list(map(Use, of_terms, products, coefficients))))
        return groups

    def _has_power(self, power: int) -> np.ndarray:
        return np.array([power in kind.powers for kind in self.kinds])

    def _factors_of(self, number: int, orders: np.ndarray, reach: Reach) -> np.ndarray:
        """Return the rows of `factors` for the kind with this `number`, given the `orders` of all pairs of sites."""
        kind = self.kinds[number]
        if kind.sites == "none":
            return np.zeros((1, 3), int)
        most = min(reach.moves if kind.ladders else reach.diagonal, kind.most_order)
        is_listed = (orders == 0) if kind.sites == "one" else (orders <= most)
        # On a site with two states, a square adds nothing to the first power.
        has_squares = self.hamiltonian.hilbert().local_size > 2 or has_electrons(self.hamiltonian)
        if kind.sites != "one" and (kind.ladders or not has_squares):
            is_listed &= orders > 0
        pairs = np.argwhere((np.triu(is_listed) if kind.sites == "pair" else is_listed) & (most > 0))
        return np.column_stack([np.full(len(pairs), number), pairs])

    def _images_of_factors(self, permutations: np.ndarray) -> np.ndarray:
        """Return the number of the image of each factor under each of the `permutations`, (G, factors)."""
        of_kinds, a, b = self.factors.T
        return np.where(of_kinds > 0, self._numbers[of_kinds, permutations[:, a], permutations[:, b]], 0)

    def _images(
        self, permutations: np.ndarray, leads: np.ndarray, of_factors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the leads and the factors of the images of some operators under the `permutations`, (operators, G)."""
        powers = [1 + lower * permutations.shape[1] + permutations for lower in range(self.highest_power)]
        of_leads = np.hstack([np.zeros((len(permutations), 1), int), *powers])
        return of_leads[:, leads].T, self._images_of_factors(permutations)[:, of_factors].T


def neighbour_orders(hamiltonian: Hamiltonian) -> np.ndarray:
    """Return 1 for each pair of first neighbours on the lattice of `hamiltonian`, 2 for second ones, and so on."""
    assert hamiltonian.lattice is not None
    distances = np.linalg.norm(hamiltonian.lattice.displacements(), axis=-1).round(6)
    return np.unique(distances, return_inverse=True)[1].reshape(distances.shape)
