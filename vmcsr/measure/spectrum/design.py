"""How large a basis, and how many samples, a budget pays for. The cost is from a formula, and never from a clock."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vmcsr.errors import InputError
from vmcsr.measure.spectrum.basis import Basis, Reach, neighbour_orders
from vmcsr.measure.spectrum.factors import Probe, probes_of
from vmcsr.measure.spectrum.sampling import N_GROUPS
from vmcsr.measure.spectrum.waves import Waves
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.physics.hamiltonians.base import Hamiltonian

_MOST_LISTED = 2**18  # configurations, whose amplitudes are all computed once
# The matrices need so many samples for each state of the basis, of which each rotation of the lattice counts as one.
_SAMPLES_PER_STATE = 64
_LEAST_SAMPLES, _MOST_SAMPLES = 4096, 2**16
_FEWEST_SAMPLES = 256  # if the budget does not even pay for the smallest basis
_MOST_BYTES = 6e8  # of the matrices of all groups, which every rank holds

# These are seconds of one core: for listing a move, for a complex product in a matrix product, for an entry of an array
# that is copied, and for the eigenproblem of one state, which grows with the cube of the basis.
_A_MOVE, _A_PRODUCT, _AN_ENTRY, _AN_EIGENPROBLEM = 1.5e-7, 2.2e-10, 6e-9, 7e-9


class Design(NamedTuple):
    """What the spectra of a state are measured with.

    Attributes:
        reaches: that of the basis of each probe.
        samples: their number over all ranks, or None for an exact sum over all configurations.
        is_listed: whether all amplitudes are computed once, and then looked up.
        states: the size of the largest basis at one wave vector.
        seconds: the work, for one core.
    """

    reaches: dict[Probe, Reach]
    samples: int | None
    is_listed: bool
    states: int = 0
    seconds: float = 0.0


class Prices(NamedTuple):
    """The seconds of one core for drawing one `sample` of a state, and for one `ratio` of its amplitudes."""

    sample: float
    ratio: float


def design_for(hamiltonian: Hamiltonian, symmetries: np.ndarray, prices: Prices, seconds: float) -> Design:
    """Return the largest basis that so many `seconds` pay for, with all the samples that they leave room for.

    The state is one of `hamiltonian` with these `symmetries`, and costs the `prices`. If not even the smallest basis
    fits in memory, InputError is raised.
    """
    assert hamiltonian.lattice is not None
    designer, chosen = _Designer(hamiltonian, Waves(hamiltonian.lattice, symmetries), prices), None
    for reach in _reaches(int(neighbour_orders(hamiltonian).max())):
        design = designer.within(reach, seconds, is_the_least=chosen is None)
        if design is None:
            break
        chosen = design
    if chosen is None:
        raise InputError(
            "measure.observables: the matrices of dynamical_structure_factor would not fit in memory, since too few "
            "translations keep this system. Make it smaller or periodic, or remove that observable"
        )
    return chosen


def _reaches(most: int) -> Iterator[Reach]:
    """Yield ever larger reaches, up to the order `most` of the farthest sites. The first is the probe alone."""
    yield from (Reach(0, 0, 0), Reach(0, 1, 1), Reach(1, 1, 0))
    for order in range(1, most + 1):
        yield Reach(order, order, (order + 1) // 2)
        yield Reach(order, order, (order + 3) // 2)
    yield from (Reach(most, most, order) for order in range((most + 5) // 2, most + 1))


@dataclass
class _Designer:
    """The costs of the bases of one state of `hamiltonian`, which has the blocks of `waves` and costs the `prices`."""

    hamiltonian: Hamiltonian
    waves: Waves
    prices: Prices

    def within(self, reach: Reach, seconds: float, *, is_the_least: bool) -> Design | None:
        """Return the design for this `reach` and so many `seconds`, or None if that is too little.

        The basis that `is_the_least` is taken whatever it costs, if it fits in memory.
        """
        hamiltonian, waves = self.hamiltonian, self.waves
        bases = [Basis(hamiltonian, probe, waves.translations, reach) for probe in probes_of(hamiltonian)]
        reaches, states = {basis.probe: reach for basis in bases}, max(basis.size for basis in bases)
        bytes_of_a_group = 32 * waves.n_blocks * states**2
        eigenproblems = _AN_EIGENPROBLEM * waves.n_blocks * sum(basis.size**3 for basis in bases)
        space = space_of(hamiltonian.hilbert())
        n_states = len(space.all_states()) if space.has_at_most(_MOST_LISTED) else None
        listing = n_states * self._whole_amplitude if n_states else np.inf
        is_listed = listing < seconds / 2
        of_a_row = sum(self._seconds_of_a_row(basis, is_listed=is_listed) for basis in bases)

        options = []
        if is_listed and n_states and bytes_of_a_group < _MOST_BYTES:
            options.append(Design(reaches, None, True, states - 1, listing + n_states * of_a_row + eigenproblems))
        fixed = (listing if is_listed else 0) + (N_GROUPS + 1) * eigenproblems
        affordable = min(int((seconds - fixed) / (of_a_row + self.prices.sample)), _MOST_SAMPLES)
        needed = max(_SAMPLES_PER_STATE * states // len(waves.rotations), _LEAST_SAMPLES)
        if N_GROUPS * bytes_of_a_group < _MOST_BYTES and (affordable >= needed or is_the_least):
            samples = max(affordable, _FEWEST_SAMPLES)
            options.append(
                Design(reaches, samples, is_listed, states - 1, fixed + samples * (of_a_row + self.prices.sample))
            )
        return next(
            (design for design in options if design.seconds <= seconds),
            options[-1] if options and is_the_least else None,
        )

    @property
    def _whole_amplitude(self) -> float:
        """About the seconds for ψ at one configuration. Where ratios are fast, that takes as long as many of them."""
        return self.prices.ratio * self.hamiltonian.n_sites / 2

    def _seconds_of_a_row(self, basis: Basis, *, is_listed: bool) -> float:
        """Return the seconds for adding one configuration to the matrices of `basis`."""
        waves, neighbours = self.waves, 1 + self.hamiltonian.moves_of_a_sample()
        is_soft = self.hamiltonian.hilbert().local_size > 2
        moves = (0.5 if is_soft else 0.25) * sum(len(products.modes) for products, _ in basis.products())
        amplitudes = moves * _A_MOVE + (0 if is_listed else (moves + 2) * self.prices.ratio)
        factors, operators = len(basis.factors), len(waves.rotations) * basis.leads.size
        entries = neighbours * factors * 2 + 4 * basis.n_leads * factors + 4 * operators
        products = neighbours * basis.n_leads * factors + 2 * waves.n_blocks * operators
        products += 2 * waves.n_blocks * len(waves.rotations) * basis.size**2
        return neighbours * amplitudes + _AN_ENTRY * entries + _A_PRODUCT * products
