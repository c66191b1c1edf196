"""A model that lists its terms. Its operator, moves, symmetries and the rest follow from them and the added ones."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np

from vmcsr.errors import InputError
from vmcsr.physics import hot_energy
from vmcsr.physics.added_terms import AddedTerm
from vmcsr.physics.connectivity import Connectivity, connectivity_of_terms
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.operators import netket_operator
from vmcsr.physics.placing import PlacedTerm, Placer
from vmcsr.physics.sites import Sites, Spins
from vmcsr.physics.terms import Terms
from vmcsr.schema import Number, key, replace_keeping

if TYPE_CHECKING:
    from netket.operator import DiscreteOperator

    from vmcsr.sampling.moves.move import Fitted

Couplings = dict[str, list[PlacedTerm]]  # by the job key that brings them


class Summed(Hamiltonian, frozen=True, kw_only=True):
    """A Hamiltonian that is the sum of a model's `couplings` and of the terms that the job adds."""

    twist: Annotated[
        tuple[Number, ...],
        key("The phase of a hop across each boundary, in turns: 0.5 is antiperiodic.", max_length=3, examples=[[0.0]]),
    ] = ()
    short_axis: Annotated[
        Literal["once", "twice"], key("How often a bond counts that joins its sites both ways round a short axis.")
    ] = "once"
    term: Annotated[
        tuple[AddedTerm, ...], key("Added to H.", title="tables [[system.term]] with operators, on and coupling")
    ] = ()

    needs_netket: ClassVar = False

    # What a model gives

    @property
    def sites(self) -> Sites:
        """What each site holds: a spin, bosons or fermions."""
        raise NotImplementedError

    def couplings(self) -> Couplings:
        """Return the model's own terms, by their keys. The first key is named in the refusal if all couplings are 0."""
        raise NotImplementedError

    def fixed_levels(self) -> dict[str, int]:
        """Return the sum of the levels in each block of modes, by the key that fixes it. A free space has none."""
        return {}

    # and what it writes them with

    @cached_property
    def placer(self) -> Placer:
        """The object that lays terms on the sites and bonds, with the phases of the twist."""
        return Placer(self.graph, self.twist, counts_every_way=self.short_axis == "twice")

    def on_sites(self, operators: str, coupling: float) -> list[PlacedTerm]:
        """Return the term `coupling` times `operators`, such as "z z", on each site; or none if the coupling is 0."""
        names = tuple(operators.split())
        return [PlacedTerm(names, coupling, self.placer.on_sites(len(names)))] if coupling else []

    def on_bonds(self, operators: str, coupling: float, key: str, shell: int = 1) -> list[PlacedTerm]:
        """Return the term `coupling` times two `operators` on the neighbours of order `shell`; or none for a 0.

        `key` is the job key of the coupling. The factors of a bond list apply if it is J or t.
        """
        if not coupling:
            return []
        places = self.placer.on_bonds(shell, f"system.{key}")
        if key not in ("J", "t"):
            places = places._replace(weights=np.ones(len(places.sites)))
        return [PlacedTerm(tuple(operators.split()), coupling, places)]

    def hops(self, operators: str, t: float, key: str, shell: int = 1) -> list[PlacedTerm]:
        """Return −`t` times `operators` and their conjugate. `key` and `shell` are as for `on_bonds`."""
        return [term._replace(add_conjugate=True) for term in self.on_bonds(operators, -t, key, shell)]

    # The rest

    @cached_property
    def placed_terms(self) -> Couplings:
        """The model's own terms and the added ones, as the user knows them. H is built and printed from these."""
        found = self.couplings()
        for index, term in enumerate(self.term):
            with _about_term(index):
                found[f"term.{index}"] = [term.placed(self.sites, self.spin_unit, self.placer)]
        return found

    @cached_property
    def terms(self) -> Terms:
        """H as a sum of products of one-mode operators, in the physical basis."""
        return self._sum_of(term for terms in self.placed_terms.values() for term in terms)

    def _sum_of(self, terms: Iterable[PlacedTerm]) -> Terms:
        products = [part for term in terms for part in term.products(self.sites, self.n_sites, self.spin_unit)]
        return Terms(self.sites, self.n_sites, products)

    @cached_property
    def spread_terms(self) -> Terms:
        """The `terms` in the basis in which the twist is spread over all bonds."""
        return self.terms.rotated(self.sites.particles_per_level * self.twist_angles())

    def completed(self, *, sampled_directly: bool = False) -> Self:
        """Check the terms and return the model. H must be Hermitian, and must keep all that the space fixes.

        `sampled_directly`, which says that the ansatz needs no Markov chains, makes no difference here.
        """
        super().completed()
        for index, term in enumerate(self.term):
            (placed,) = self.placed_terms[f"term.{index}"]
            with _about_term(index):
                term.require_one_meaning(placed, self.sites, self.placer)
        if not self.terms.products:
            first_key = next(iter(self.placed_terms))
            raise InputError(f"system.{first_key}: every coupling is 0, so there is nothing to minimise")
        if self.term and not self.terms.is_hermitian():
            names = ", ".join(name for name, terms in self.terms_by_key() if not terms.is_hermitian())
            raise InputError(
                f"{names}: the Hamiltonian is not Hermitian. Set add_conjugate = true, or add the conjugate as a term"
            )
        for block, fixed in enumerate(self.fixed_levels()):
            if not self.terms.conserves(block):
                names = ", ".join(name for name, terms in self.terms_by_key() if not terms.conserves(block))
                remedy = "Remove that key, or this coupling" if fixed == "total_sz" else "Use terms that keep it"
                raise InputError(f"{names}: the Hamiltonian changes what system.{fixed} fixes. {remedy}")
        if any(self.twist) and not any(len(part.words) > 1 for part in self.terms.off_diagonal()):
            raise InputError("system.twist is the phase of a hop or an exchange, and H has none: remove it")
        _ = self.permutations and self.named_symmetries
        return self

    def terms_by_key(self) -> Iterator[tuple[str, Terms]]:
        """Yield each job key that brings terms, such as "system.J", with the sum of those terms alone."""
        for name, terms in self.placed_terms.items():
            yield f"system.{name}", self._sum_of(terms)

    def operator(self, *, physical: bool = False) -> "DiscreteOperator":
        """Return H as a NetKet operator in the basis of `gauge`, or with `physical`, before any site is rotated."""
        return self._physical_operator if physical else self._rotated_operator

    @cached_property
    def _physical_operator(self) -> "DiscreteOperator":
        return netket_operator(self.terms, self.hilbert())

    @cached_property
    def _rotated_operator(self) -> "DiscreteOperator":
        return netket_operator(self.terms.rotated(self.gauge()), self.hilbert())

    def with_same_terms(self, **changes: object) -> Self:
        """Return a copy with `changes` to fields that leave the terms as they are, so that none is built again."""
        return replace_keeping(self, ("placed_terms", "terms", "spread_terms"), **changes)

    def moves(self) -> "Fitted | None":
        """Return flips or exchanges, where H makes no other moves."""
        from vmcsr.sampling.moves.exchange import Exchange
        from vmcsr.sampling.moves.flip import Flip
        from vmcsr.sampling.moves.move import Fitted

        changes = [sorted(part.charges[part.charges != 0]) for part in self.terms.off_diagonal()]
        if not self.fixed_levels():
            if any(len(change) != 1 for change in changes):
                return None
            hilbert = self.hilbert()
            return Fitted(Flip(np.asarray(hilbert.local_indices_to_states(np.arange(hilbert.local_size)))))
        if len(self.sites.matrix("+")) > 2 or any(change != [-1, 1] for change in changes):
            return None
        of_sites = self.pairs_to_swap()
        pairs = np.vstack([of_sites + block * self.n_sites for block in range(self.sites.n_blocks)])
        return Fitted(Exchange(pairs.astype(np.int32), np.ones(len(pairs))))

    @cached_property
    def connectivity(self) -> Connectivity:
        """What the terms do to each pair of sites of spins or bosons, in the basis of `gauge`."""
        return connectivity_of_terms(self.terms.rotated(self.gauge()))

    def moves_of_a_sample(self) -> float:
        """Return about how many of the terms off the diagonal find their sites in a state that they can change."""
        has_two_levels = len(self.sites.matrix("+")) == 2
        return (0.35 if has_two_levels else 0.7) * sum(len(part.factors) for part in self.terms.off_diagonal())

    def pairs_to_swap(self) -> np.ndarray:
        """Return the pairs of sites whose contents a chain may swap, (pairs, 2).

        They are the first bonds, the pairs that H exchanges, and links between pieces that would keep their particles.
        """
        from vmcsr.sampling.moves.reach import components

        pairs = {(i, j) for i, j, _ in self.graph.bonds()}
        for part in self.terms.off_diagonal():
            sites = part.modes[:, part.charges != 0] % self.n_sites
            pairs |= {
                (i, j) for i, j in zip(sites.min(axis=1).tolist(), sites.max(axis=1).tolist(), strict=True) if i < j
            }
        _, firsts = np.unique(components(list(pairs), self.n_sites), return_index=True)
        return np.array(sorted(pairs) + [(firsts[0], first) for first in firsts[1:]])

    def twist_angles(self) -> np.ndarray:
        """Return the angles that spread the twist, (n_sites,). They are 0 unless H keeps the number of particles."""
        can_spread = any(self.twist) and all(not part.charges.sum() for part in self.terms.products)
        return self.placer.spread() if can_spread else np.zeros(self.n_sites)

    def has_signs(self) -> bool | None:
        """Return whether H has a positive or complex element off the diagonal, or None if its terms do not tell."""
        return self.terms.rotated(self.gauge()).has_signs()

    def is_kept_by(self, permutations: np.ndarray) -> np.ndarray:
        """Return whether each of the `permutations` (G, n_sites) maps the `spread_terms` on themselves."""
        return self.spread_terms.is_kept_by(permutations)

    def is_real(self) -> bool:
        """Return whether the `spread_terms` have only real elements."""
        return self.spread_terms.is_real()

    def hot_energy(self) -> float | None:
        """Return the energy at infinite temperature, as VarBench defines it."""
        totals = list(self.fixed_levels().values())
        if isinstance(self.sites, Spins):  # VarBench takes 0 for a Heisenberg model, although it fixes total_sz = 0.
            return hot_energy.with_independent_sites(self.terms, totals)
        return hot_energy.with_fixed_numbers(self.terms, totals)


@contextlib.contextmanager
def _about_term(index: int) -> Iterator[None]:
    """Name the [[system.term]] that an InputError is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"system.term.{index}: {error}") from None
