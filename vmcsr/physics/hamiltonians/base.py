"""What a Hamiltonian gives. Only `operator` is needed: the other methods claim nothing until they are overridden.

A job is read and checked without JAX, so methods import NetKet themselves.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np
from msgspec import Meta, structs

from vmcsr.errors import InputError
from vmcsr.physics.connectivity import Connectivity, connectivity_of_operator
from vmcsr.physics.lattices import MAX_SITES, BondList, Graph, Lattice
from vmcsr.physics.named_symmetries import generated_by, keeps_operator
from vmcsr.physics.sites import Sites, Spins
from vmcsr.schema import Keys, key

if TYPE_CHECKING:
    from netket.hilbert import DiscreteHilbert
    from netket.operator import DiscreteOperator

    from vmcsr.sampling.moves.move import Fitted

N_RANDOM_LEVELS = 2048  # the configurations that `random_levels` yields
_DRAWS_AT_ONCE = 64

Permutations = Annotated[
    tuple[tuple[Annotated[int, Meta(ge=0, le=MAX_SITES)], ...], ...],
    key("Where there is no lattice: symmetries, or their generators.", title="lists with the image of each site"),
]


class Hamiltonian(Keys, frozen=True, kw_only=True):
    """A subclass's fields are its keys under [system], and the first line of its docstring is its formula."""

    graph: Graph  # a lattice or a bond list; None for the user's own operator, unless it names a lattice
    permutations: Permutations = ()

    default_ansatz: ClassVar[str] = "rbm"
    has_fermions: ClassVar[bool] = False
    needs_netket: ClassVar[bool] = True  # to say what it is: Hermitian, or symmetric

    @property
    def n_sites(self) -> int:
        """The number of sites. For fermions with spin, each has two modes."""
        return self.graph.n_sites

    @property
    def lattice(self) -> Lattice | None:
        """The lattice on which the sites lie, or None if the job names none."""
        return self.graph.lattice if isinstance(self.graph, BondList) else self.graph

    @property
    def sites(self) -> Sites | None:
        """What each site holds: a spin, bosons or fermions. It is None for a kind that vmcsr does not know."""
        return Spins()

    @property
    def is_fermionic(self) -> bool:
        """True for fermions. Unlike `has_fermions`, it also looks at the space of the user's own operator."""
        return (self.sites or Sites()).is_fermionic

    @property
    def spin_unit(self) -> float:
        """The factor of each σ, in H and in results."""
        return 1.0

    def completed(self, *, sampled_directly: bool = False) -> Self:
        """Return the Hamiltonian with the defaults that depend on other keys, or raise InputError if the keys clash.

        `sampled_directly` says that the ansatz needs no Markov chains.
        """
        if self.permutations and self.lattice:
            raise InputError("system.permutations and system.lattice both give the symmetries: remove one")
        return self

    def hilbert(self) -> "DiscreteHilbert":
        """Return NetKet's Hilbert space, with the constraints that the job fixes."""
        import netket as nk

        return nk.hilbert.Spin(getattr(self.sites, "spin", 0.5), self.n_sites, total_sz=self.fixed_sz())

    def operator(self, *, physical: bool = False) -> "DiscreteOperator":
        """Return H as a NetKet operator in the basis of `gauge`, or with `physical`, before any site is rotated."""
        raise NotImplementedError

    def moves(self) -> "Fitted | None":
        """Return the moves of the Markov chains, or None to have them read from the operator."""
        return None

    def hopping(self) -> np.ndarray:
        """Return the matrix of the terms c†c, (n_sites, n_sites). Only a model of fermions has one."""
        raise NotImplementedError

    def zeeman_energies(self) -> np.ndarray:
        """Return by how much one fermion in the first block of modes lies above one in the last, on each site."""
        return np.zeros(self.n_sites)

    def fermion_counts(self) -> tuple[int, ...]:
        """Return the number of fermions in each block of modes, or () unless the space fixes those."""
        return ()

    def on_site_repulsion(self) -> float:
        """Return the energy U of two fermions on one site."""
        return 0.0

    @cached_property
    def connectivity(self) -> Connectivity:
        """What H does to each pair of sites of spins or bosons, in the basis of `gauge`."""
        return connectivity_of_operator(self.operator())

    def moves_of_a_sample(self) -> float:
        """Return about how many other configurations H leads to from a typical one."""
        return 0.6 * self.operator().max_conn_size

    def has_complex_orbitals(self) -> bool:
        """Return whether H is of fermions and has complex elements."""
        return False

    # The basis of the ansatz

    def gauge(self) -> np.ndarray:
        """Return the angles θ, (n_sites,), of the factor exp(i Σ_j θ_j ℓ_j) that the ansatz lacks.

        The level ℓ of a site is spin − m, or its number of particles.
        """
        per_level = 0 if self.has_fermions else getattr(self.sites, "particles_per_level", 0)
        return self.sign_angles() + per_level * self.twist_angles()

    def sign_angles(self) -> np.ndarray:
        """Return the part of `gauge` that comes from the sign rule, (n_sites,)."""
        return np.zeros(self.n_sites)

    def uses_120(self) -> bool:
        """Return whether the sign rule is that of three sublattices."""
        return not np.allclose(np.sin(self.sign_angles()), 0)

    def allowing_120(self, allowed: bool) -> Self:
        """Return the Hamiltonian in which sign_rule = "auto" is `allowed` to be the 120° rule, or is not."""
        return self

    def twist_angles(self) -> np.ndarray:
        """Return angles a, (n_sites,), such that a twist is spread over all bonds for the operators c_j exp(−i a_j).

        For spins, σ⁻ takes the place of c.
        """
        return np.zeros(self.n_sites)

    def marshall_sites(self) -> np.ndarray | None:
        """Return the mask of the sites that Marshall's rule would rotate by π, or None if there is no such rule."""
        return None

    def obeys_marshall(self) -> bool:
        """Return whether Marshall's rule leaves no positive element off the diagonal, so that it gives ψ's signs."""
        return False

    def has_signs(self) -> bool | None:
        """Return whether `operator` has a positive or complex element off the diagonal, or None to have it sampled."""
        return None

    # Symmetries, and the default sector

    def is_kept_by(self, permutations: np.ndarray) -> np.ndarray:
        """Return whether each of the `permutations` (G, n_sites) is a symmetry of H.

        H is taken in the physical basis, with any twist spread over the bonds.
        """
        rows = list(map(tuple, permutations.tolist()))
        untested = [row for row in rows if row not in self._tested]
        if untested:
            on_modes = self.on_modes(np.array(untested))
            answers = keeps_operator(self.operator(physical=True), on_modes, is_fermionic=self.is_fermionic)
            self._tested.update(zip(untested, answers, strict=True))
        return np.array([self._tested[row] for row in rows], bool)

    @cached_property
    def _tested(self) -> dict[tuple[int, ...], bool]:
        """The answers of `is_kept_by` so far. Each is slow, and every sector of a search asks for the same ones."""
        return {}

    def on_modes(self, permutations: np.ndarray) -> np.ndarray:
        """Return the `permutations` of the sites, (G, n_sites), as permutations of all modes, (G, n_modes)."""
        return np.hstack([permutations + block * self.n_sites for block in range((self.sites or Sites()).n_blocks)])

    def is_real(self) -> bool:
        """Return whether H is real in the physical basis, with any twist spread over the bonds.

        Then conjugate sectors have the same energies.
        """
        return np.dtype(self.operator(physical=True).dtype).kind != "c"

    @cached_property
    def named_symmetries(self) -> np.ndarray:
        """The group that system.permutations generate, (G, n_sites). Any that is no symmetry of H is refused."""
        group = generated_by(self.permutations, self.n_sites)
        if not self.permutations:
            return group
        kept = self.is_kept_by(np.array(self.permutations))
        if not kept.all():
            raise InputError(f"system.permutations: row {kept.argmin()} is no symmetry of the Hamiltonian. Remove it")
        self._tested.update(dict.fromkeys(map(tuple, group.tolist()), True))
        return group

    def with_permutations(self, permutations: Sequence[Sequence[int]]) -> Self:
        """Return the same H, as if the job had given these `permutations` as system.permutations."""
        return structs.replace(self, permutations=tuple(map(tuple, permutations)))

    def fixed_sz(self) -> float | None:
        """Return the total magnetisation Σ m, or None if the space does not fix it."""
        return None

    def total_level(self) -> int | None:
        """Return the sum Σ ℓ of the levels of all sites, or None if the space does not fix it."""
        sz = self.fixed_sz()
        return None if sz is None else round(getattr(self.sites, "spin", 0.5) * self.n_sites - sz)

    def random_levels(self) -> Iterator[np.ndarray]:
        """Yield some thousand configurations, as the level ℓ of each mode. They are the same at every call."""
        if self.is_fermionic:
            import jax

            for seed in range(N_RANDOM_LEVELS // _DRAWS_AT_ONCE):
                yield from np.asarray(self.hilbert().random_state(jax.random.key(seed), _DRAWS_AT_ONCE))
            return
        rng, top, fixed = np.random.default_rng(0), self.hilbert().local_size - 1, self.total_level()
        for _ in range(N_RANDOM_LEVELS):
            total = rng.integers(top * self.n_sites + 1) if fixed is None else fixed
            yield (rng.permutation(top * self.n_sites) < total).reshape(self.n_sites, top).sum(axis=1)

    def has_spin_flip(self) -> bool:
        """Return whether σ → −σ is a symmetry within the space, in the basis of `gauge` too."""
        return False

    def ground_state_parity(self) -> int:
        """Return the parity of the ground state under σ → −σ in the physical basis, or 0 if it may be either."""
        return 0

    def ground_state_characters(self, permutations: np.ndarray) -> np.ndarray | None:
        """Return the character of the ground state under each of the `permutations`, which is 0 where it has none.

        If the result is None, the characters follow from the sign rule.
        """
        return None

    def has_guessed_sector(self) -> bool:
        """Return whether neither a theorem nor a limit of H gives the quantum numbers of the ground state."""
        return self.is_fermionic or not self.obeys_marshall()

    def may_break_lattice_parity(self) -> bool:
        """Return whether the ground state may be odd under a reflection or a shift by one cell, by no known rule."""
        return False

    def has_spin_rotation(self) -> bool:
        """Return whether H is known to commute with the total spin S², as with SU(2) symmetry in a uniform field."""
        return False

    def ground_state_spin(self) -> float | None:
        """Return the total spin S of the lowest state in the space if a theorem gives it, and else None."""
        return None

    def near_sz(self, sz: float) -> Self:
        """Return H with the possible magnetisation that is nearest to `sz`, as if the job had given it.

        Only a model of spins that `has_open_sz` or `has_spin_rotation` needs it.
        """
        raise NotImplementedError

    def has_open_sz(self) -> bool:
        """Return whether `fixed_sz` is a default, and no symmetry says that the ground state has it."""
        return False

    def has_estimated_sz(self) -> bool:
        """Return whether a field decides the ground state's magnetisation, and `fixed_sz` is only an estimate of it."""
        return False

    def classical_sz(self) -> float:
        """Return the magnetisation that classical spins would have. Only a Hamiltonian that `has_open_sz` needs it."""
        raise NotImplementedError

    # Energies that are known without a run

    def hot_energy(self) -> float | None:
        """Return the energy at infinite temperature, as VarBench defines it; or None, to have it sampled."""
        return None

    def classical_energy(self) -> float | None:
        """Return the lowest energy if H is diagonal and all its terms can be lowest at once, and else None."""
        return None

    def parallel_spins(self) -> tuple[float, bool] | None:
        """Return the energy of the state with all spins parallel, and whether it is certainly the lowest.

        The result is None unless only a default keeps that state out of the space.
        """
        return None
