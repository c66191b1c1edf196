"""The keys of kind = "graph", a convolutional network over the graph of the Hamiltonian."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np

from vmcsr.models.ansatze.base import Ansatz, Depth, Width, Work
from vmcsr.models.ansatze.growth import Arrays, larger_convolutions
from vmcsr.models.graph.layout import layout_of
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector
from vmcsr.physics.sites import Bosons, Spins
from vmcsr.schema import key

if TYPE_CHECKING:
    import flax.linen as nn

MOST_SITES = 1024  # The Jastrow factor, and finding the symmetries, take tables of all pairs of sites.

# These are the seconds of one pass in SIMD lanes: for each unit of the network, and for each product in it.
_SECONDS_FOR_A_UNIT = 4e-10
_SECONDS_FOR_A_PRODUCT = 4e-11
_ROW_OVER_PASS = 20


class GraphAnsatz(Ansatz, frozen=True, kw_only=True):
    """This network for spins and bosons has all the symmetries of H, on any graph, and a Jastrow factor."""

    channels: Annotated[Width, key("The width of every layer.")] = 12
    depth: Annotated[Depth, key("The number of convolutions. Each reaches the second neighbours of a site.")] = 3
    symmetry: Annotated[
        Literal["none", "translation", "full"] | None,
        key("The symmetries by which results name the sector. Unset, it is all. ψ has them all in any case."),
    ] = None

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        """Check that the sites of `hamiltonian` are alike and not too many, and return the ansatz."""
        super().completed(hamiltonian)
        if not isinstance(hamiltonian.sites, Spins | Bosons):
            raise self.refusal('needs spins or bosons that are all alike: set it to "rbm"')
        if hamiltonian.n_sites > MOST_SITES:
            raise self.refusal(f'takes at most {MOST_SITES} sites: set it to "cnn"')
        return self

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        """Return the sector of `hamiltonian` in which every symmetry leaves ψ as it is, in the basis of the ansatz."""
        has_named_symmetries = hamiltonian.lattice is not None or bool(hamiltonian.permutations)
        symmetry = (self.symmetry or "full") if has_named_symmetries else "none"
        return Sector(hamiltonian, symmetry, built_in=True, is_even=_is_even(hamiltonian))

    def parameters_from(self, earlier: Self, saved: Arrays, fresh: Arrays, hamiltonian: Hamiltonian) -> Arrays:
        """Return the arrays `saved` of an `earlier` state of `hamiltonian`, with the layers of the `fresh` ones."""
        self.require_growth(earlier, "channels", "depth")
        return larger_convolutions(saved, fresh)

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> "nn.Module":
        """Return the network for `hamiltonian`, which is even under σ → −σ if the `sector` is."""
        from vmcsr.models.graph.module import GraphNetwork

        sites = hamiltonian.sites
        if isinstance(sites, Spins):
            n_levels = round(2 * sites.spin) + 1
            centre, scale = 0.0, np.sqrt((n_levels**2 - 1) / 3)  # That is the spread of σ over its values.
        else:
            assert isinstance(sites, Bosons)
            n_levels = sites.n_max + 1
            centre = (hamiltonian.total_level() or hamiltonian.n_sites) / hamiltonian.n_sites
            scale = 0.5 if n_levels == 2 else max(np.sqrt(centre), 1)
        return GraphNetwork(
            layout_of(hamiltonian.connectivity),
            float(centre),
            float(scale),
            has_squares=n_levels > 2,
            channels=self.channels,
            depth=self.depth,
            is_even=bool(sector.spin_flip),
            complex_output=not self.is_positive(),
            # Bosons start with about the spread of Poisson's distribution, and not with any number on a site.
            first_potential=-2.0 if isinstance(sites, Bosons) and n_levels > 2 else 0.0,
            param_dtype=np.zeros(0, self.dtype).real.dtype.type,
        )

    def work(self, hamiltonian: Hamiltonian, sector: Sector) -> Work:
        """Return the cost of this network on `hamiltonian`. It is the same in any `sector`."""
        n_shells, n_site_classes, n_pair_classes = layout_of(hamiltonian.connectivity).sizes()
        n_sites = hamiltonian.n_sites
        weights = (1 + n_shells) * self.channels * (1 + (self.depth - 1) * self.channels)
        units = n_sites * self.channels * (self.depth + 1) * (1 + n_shells) / 3
        seconds = _SECONDS_FOR_A_UNIT * units + _SECONDS_FOR_A_PRODUCT * n_sites * (weights + n_sites)
        return Work(seconds, _ROW_OVER_PASS * seconds, weights + n_site_classes * self.channels + n_pair_classes)


def _is_even(hamiltonian: Hamiltonian) -> bool:
    """Return whether the ground state is positive and σ → −σ is a symmetry, so that the state is even under it."""
    return hamiltonian.has_signs() is False and hamiltonian.has_spin_flip()
