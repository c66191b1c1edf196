from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from vmcsr import models
from vmcsr.errors import InputError
from vmcsr.models.ansatze.base import Ansatz, require_memory
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.lattices import MAX_SITES
from vmcsr.physics.sectors import Sector, is_empty
from vmcsr.schema import PER_AXIS, Switch, key, show

WaveVector = Annotated[tuple[Annotated[int, Meta(ge=-MAX_SITES, le=MAX_SITES)], ...], PER_AXIS]
Parity = Annotated[Literal["auto"] | Annotated[int, Meta(ge=-1, le=1)], Meta(title='1, -1, 0 or "auto"')]

_MOST_LOCAL_STATES = 64  # for an input each
_SMALLEST_BATCH = 8  # of configurations that a model is given at once


class RBMAnsatz(Ansatz, frozen=True, kw_only=True):
    """A restricted Boltzmann machine, which may be projected on a sector."""

    alpha: Annotated[float, key("Hidden units per site.", gt=0, le=1024)] = 2.0
    symmetry: Annotated[Literal["none", "translation", "full"], key("What ψ is projected on.")] = "none"
    wave_vector: Annotated[WaveVector | None, key("For each axis, in units of 2π / size.")] = None
    spin_flip: Annotated[Parity, key("The parity under σ → −σ; 0 for no projection.")] = "auto"
    one_hot: Annotated[Switch, key("An input for each state of each site, in place of its value.")] = "auto"

    if_unrecorded: ClassVar = {"one_hot": False}

    def completed(self, hamiltonian: Hamiltonian) -> Self:
        super().completed(hamiltonian)
        if self.symmetry != "none":
            self._check_sector(hamiltonian)
        elif self.sector(hamiltonian).is_chosen:
            raise InputError('ansatz.wave_vector and ansatz.spin_flip need ansatz.symmetry = "translation" or "full"')
        if hamiltonian.graph and self.alpha * (n_sites := hamiltonian.n_sites) < 1:
            raise InputError(f"ansatz.alpha = {self.alpha:g} leaves no hidden unit: expected >= 1/{n_sites}")
        return self

    def _check_sector(self, hamiltonian: Hamiltonian) -> None:
        periodic, k = self.lattice_of(hamiltonian).periodic, self.wave_vector
        if self.spin_flip in (-1, 1) and not hamiltonian.has_spin_flip():
            raise InputError("ansatz.spin_flip needs system.total_sz = 0: flipping all spins leaves any other sector")
        if k and len(k) != len(periodic):
            raise InputError(f"ansatz.wave_vector = {show(k)}: expected {len(periodic)} entries, one for each axis")
        if k and any(entry and not wraps for entry, wraps in zip(k, periodic, strict=True)):
            raise InputError(f"ansatz.wave_vector = {show(k)}: expected 0 along an open axis")
        if self.symmetry == "translation" and not any(periodic):
            raise self.refusal('needs a periodic axis; "full" works without one')

    def sector(self, hamiltonian: Hamiltonian) -> Sector:
        return Sector(hamiltonian, self.symmetry, self.wave_vector, self.spin_flip)

    def fitted_to(self, hilbert: Any) -> Self:
        has_many_states = bool(2 < max(hilbert.shape) <= _MOST_LOCAL_STATES)
        return replace(self, one_hot=has_many_states) if self.one_hot == "auto" else self

    def like(self, earlier: Ansatz) -> Self:
        return replace(self, one_hot=getattr(earlier, "one_hot", False)) if self.one_hot == "auto" else self

    def module(self, hamiltonian: Hamiltonian, sector: Sector) -> Any:
        import netket as nk

        from vmcsr.models.rbm.one_hot import OneHotRBM

        arguments = self.arguments("symmetry", "wave_vector", "spin_flip", "one_hot")
        if self.one_hot is True:
            hilbert = hamiltonian.hilbert()
            if self.symmetry != "none" or max(hilbert.shape) > _MOST_LOCAL_STATES:
                raise InputError(
                    f'one_hot = true needs symmetry = "none" and at most {_MOST_LOCAL_STATES} states on a site. '
                    'Set it to "auto"'
                )
            states = (np.asarray(hilbert.states_at_index(site)).tolist() for site in range(hilbert.size))
            return OneHotRBM(tuple(map(tuple, states)), **arguments)
        if self.symmetry == "none":
            return nk.models.RBM(**arguments)
        # Each symmetry takes a permutation, and in a forward pass an image of σ and a layer of hidden units.
        lattice = self.lattice_of(hamiltonian)
        order = lattice.n_translations * (len(lattice.point_group()) if sector.has_point_group else 1)
        require_memory(
            order * lattice.n_sites * (32 + _SMALLEST_BATCH * (1 + self.alpha) * np.dtype(self.dtype).itemsize),
            f'symmetry = "{self.symmetry}", with {order:,} symmetries of {lattice.n_sites:,} sites,',
            'choose fewer symmetries, or kind = "cnn"',
        )
        if is_empty(projection := sector.projection(), hamiltonian.fixed_sz()):
            raise InputError(
                "this sector holds no state of the system: choose another wave_vector, spin_flip or symmetry"
            )
        return models.SymmetricRBM(*projection, **arguments)
