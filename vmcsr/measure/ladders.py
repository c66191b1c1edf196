"""Many products of ladder operators at once, through the fast ratios of the local energies.

A product O takes x to one x', with the element a, and ⟨O⟩ is the mean of a · conj(r), for r = ψ(x')/ψ(x). Half of that
mean can hide in rare samples with a huge r, and the error bar would not show it. So the pair (x, x') is counted from
both ends, in proportion to |ψ|² there: ⟨O⟩ = ⟨h_O⟩ + conj⟨h_O†⟩, where h = a · conj(r) / (1 + |r|²) is bounded.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vmcsr.measure.amplitudes import gauge_phase
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sites import Bosons, Fermions, Spins
from vmcsr.sampling.connections import Connections, Operator
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import over_moves
from vmcsr.sampling.space import padded

_ELEMENT = np.dtype([("product", np.int32), ("a", complex)])


class Products(NamedTuple):
    """M products of K factors, in the order in which they act. A step of 1 is S⁺, b† or c†, and −1 their adjoint."""

    modes: np.ndarray  # (M, K)
    steps: Sequence[int]  # (K,)

    def take(self, index: np.ndarray | slice) -> "Products":
        """Return the products that `index` selects."""
        return Products(self.modes[index], self.steps)

    def adjoint(self) -> "Products":
        """Return the adjoint of each product."""
        return Products(self.modes[:, ::-1], [-step for step in reversed(self.steps)])

    def times(self, first: "Products") -> "Products":
        """Return the products in which each of these acts after the one of `first` in the same row."""
        return Products(np.hstack([first.modes, self.modes]), [*first.steps, *self.steps])


class Ladders:
    """The `products` applied to the ψ of `evaluator`, on the system of `hamiltonian`.

    They are in the physical basis, but for a twist, which is spread over the bonds.
    """

    def __init__(self, hamiltonian: Hamiltonian, evaluator: Evaluator, products: Products) -> None:
        self._evaluator, self._sites, self._modes = evaluator, hamiltonian.sites, products.modes
        self._space = space = space_of(hamiltonian.hilbert())
        modes, steps = products.modes, np.array(products.steps)
        self._spacing = 2 if isinstance(self._sites, Spins) else 1
        same, earlier = modes[:, :, None] == modes[:, None], np.tri(len(steps), k=-1, dtype=bool)
        # A factor links two levels of its mode. This is the lower of them, counted from the level in x.
        self._offsets = ((same & earlier) @ steps + np.minimum(steps, 0)).astype(np.int16)
        net = np.where((same & earlier).any(axis=2), 0, same @ steps)
        self._changed, self._changes = padded(modes, net * self._spacing, len(steps))
        sums = [(space.groups[modes] == group) @ steps for group in np.unique(space.groups[space.groups >= 0])]
        self.keeps_sums = ~np.any(sums, axis=0) if sums else np.ones(len(modes), bool)

        twist = np.resize(hamiltonian.twist_angles(), space.n_sites)
        self._phases = np.exp(1j * (twist - self._spacing * gauge_phase(hamiltonian)[0])[modes] @ steps)
        if isinstance(self._sites, Fermions):  # An earlier factor has changed the fermions before a later mode.
            self._phases *= (-1) ** ((modes[:, :, None] > modes[:, None]) & earlier).sum(axis=(1, 2))

    @property
    def operator(self) -> Operator:
        """An `Operator` that lists the moves which stay within the space."""
        return Operator(self._connect, np.dtype(complex), len(self._modes) // 4 + 1, 200)

    def possible(self, x: np.ndarray) -> np.ndarray:
        """Return where a product's element on a row of `x` is not 0, (B, M), whatever the constraints."""
        levels, top = self._levels(x), min(self._space.top[0], 2**15 - 1)
        found = np.ones((len(x), len(self._modes)), bool)
        for modes, offsets in zip(self._modes.T, self._offsets.T, strict=True):
            lower = levels[:, modes] + offsets
            found &= (lower >= 0) & (lower < top)
        return found

    def moves(self, x: np.ndarray, rows: np.ndarray, products: np.ndarray) -> Connections:
        """Return the moves of these `products` on these `rows` of `x`, which must be `possible`.

        Each element has the fields "product" and "a", which includes the gauge.
        """
        places = rows[:, None], self._modes[products]
        elements = np.empty(len(rows), _ELEMENT)
        elements["product"], elements["a"] = products, self._phases[products]
        if isinstance(self._sites, Fermions):
            elements["a"] *= 1 - 2 * ((np.cumsum(x, axis=1, dtype=int) - x)[places].sum(axis=1) % 2)
        elif isinstance(self._sites, Bosons) or self._space.top[0] > 1:
            lower = self._levels(x)[places] + self._offsets[products].astype(float)
            room = self._space.top[0] - lower if isinstance(self._sites, Spins) else 1
            elements["a"] *= np.sqrt(((lower + 1) * room).prod(axis=1))
        sites = self._changed[products].astype(np.int32)
        values = (x[rows[:, None], sites] + self._changes[products]).astype(x.dtype)
        return Connections(np.zeros(len(x)), rows.astype(np.int32), sites, values, elements)

    def over(self, x: np.ndarray, summarise: Callable[[Connections, np.ndarray], np.ndarray]) -> np.ndarray:
        """Return, for each row of `x`, what `summarise` makes of its moves within the space and their ratios r."""
        return over_moves(summarise, self.operator, self._evaluator, x)

    def _connect(self, x: np.ndarray) -> Connections:
        moves = self.moves(x, *np.nonzero(self.possible(x) & self.keeps_sums))
        if not self._space.has_own_constraint:
            return moves
        inside = self._space.contains(moves.targets(x))
        return Connections(moves.diagonal, *(array[inside] for array in moves[1:]))

    def _levels(self, x: np.ndarray) -> np.ndarray:
        x = x.astype(np.int16)
        return (x + int(self._space.top[0])) // 2 if isinstance(self._sites, Spins) else x
