"""The Hamiltonian of a quench at each time, and the symmetries that it keeps. It needs no JAX for a built-in model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from vmcsr.errors import InputError
from vmcsr.jobs.quench.keys import QuenchKeys
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.summed import Summed
from vmcsr.physics.named_symmetries import keeps_operator
from vmcsr.physics.operators import netket_operator
from vmcsr.physics.sites import Spins
from vmcsr.physics.terms import Terms
from vmcsr.schema import keys_of

if TYPE_CHECKING:
    from netket.operator import DiscreteOperator

_SITES_IN_REACH = 8  # of each site that a quench acts on, within the times that an ansatz can follow


@dataclass(frozen=True)
class Quench:
    """The change that the `keys` of [quench] make to the Hamiltonian `before`, whose basis the ansatz keeps."""

    before: Hamiltonian
    keys: QuenchKeys

    def at(self, time: float) -> Hamiltonian:
        """Return the Hamiltonian at this `time`, from 0 to the end of the quench."""
        fields, share = keys_of(type(self.before)), time / self.keys.time
        changes: dict[str, object] = {"permutations": ()}
        for name, ramp in self.keys.system.items():
            changes[fields[name].name] = msgspec.convert(_between(ramp["start"], ramp["end"], share), fields[name].type)
        if self.keys.code:
            changes["code"] = self.keys.code
        return msgspec.structs.replace(self.before, **changes)

    @cached_property
    def stations(self) -> list[Hamiltonian]:
        """H at times that show all that the quench does: at its start, and for a ramp within it and at its end."""
        shares = (0, 0.382, 1) if self.keys.is_ramp else (0,)
        return [self.at(share * self.keys.time) for share in shares]

    def operator_at(self, time: float) -> "DiscreteOperator":
        """Return H at this `time` as a NetKet operator, in the basis of the ansatz."""
        now = self.at(time) if self.keys.is_ramp else self.stations[0]
        if not isinstance(now, Summed):
            return now.operator()
        return netket_operator(now.terms.rotated(self.before.gauge()), self.before.hilbert())

    def check(self) -> None:
        """Raise InputError if a built-in model is no Hamiltonian at some time, or leaves the space of the state."""
        for now in self.stations:
            if not isinstance(now, Summed):
                continue
            try:
                self._require_to_conserve(now)
                now.completed(sampled_directly=True)
            except InputError as error:
                message = str(error)
                raise InputError(
                    f"quench.{message}" if message.startswith("system.") else f"quench: {message}"
                ) from None

    def _require_to_conserve(self, now: Summed) -> None:
        for block, fixed in enumerate(now.fixed_levels()):
            names = [name for name, terms in now.terms_by_key() if not terms.conserves(block)]
            if not now.terms.conserves(block):
                remedy = "Use terms that keep it"
                if fixed == "total_sz":
                    remedy = "Give that coupling a small value under [system] too, and leave total_sz unset"
                raise InputError(
                    f"{', '.join(names)} changes what system.{fixed} fixes, so the state would leave its sector. "
                    f"{remedy}"
                )

    def keeps(self, permutations: np.ndarray) -> np.ndarray:
        """Return whether each of the `permutations` of the sites, (G, n_sites), is a symmetry at all times."""
        kept = np.ones(len(permutations), bool)
        for now in self.stations:
            if isinstance(now, Summed):
                # A twist is spread as it was before, since that is the basis in which the state has its symmetries.
                spread = now.terms.rotated(now.sites.particles_per_level * self.before.twist_angles())
                kept[kept] = spread.is_kept_by(permutations[kept])
            else:
                kept[kept] = now.is_kept_by(permutations[kept])
        return kept

    def keeps_spin_flip(self) -> bool:
        """Return whether σ → −σ is a symmetry at all times. For electrons it swaps spin up and spin down."""
        return all(map(_is_kept_by_flip, self.stations))

    def keeps_spin_rotation(self) -> bool:
        """Return whether the total spin is known to be conserved at all times."""
        return all(now.has_spin_rotation() for now in self.stations)

    def n_sites_in_reach(self) -> int:
        """Return among how many sites the error of the evolution is shared. It is all, unless the quench is local."""
        before = self.before
        if not isinstance(before, Summed):
            return before.n_sites
        removed = [part._replace(factors=-part.factors) for part in before.terms.products]
        touched: set[int] = set()
        for now in self.stations:
            assert isinstance(now, Summed)
            for part in Terms(before.sites, before.n_sites, [*now.terms.products, *removed]).products:
                touched.update((part.modes % before.n_sites).ravel().tolist())
        return min(_SITES_IN_REACH * len(touched), before.n_sites) or before.n_sites


def _between(start: Any, end: Any, share: float) -> Any:
    """Return the JSON value that lies this `share` of the way from `start` to `end`, which differ only in numbers."""
    if start == end:
        return start
    if isinstance(start, list):
        return [_between(*ends, share) for ends in zip(start, end, strict=True)]
    if isinstance(start, dict):
        return {name: _between(start[name], end[name], share) for name in start}
    return (1 - share) * start + share * end


def _is_kept_by_flip(hamiltonian: Hamiltonian) -> bool:
    if isinstance(hamiltonian, Summed):
        return hamiltonian.terms.is_kept_by_flip()
    n_modes, operator = hamiltonian.hilbert().size, hamiltonian.operator()
    if isinstance(hamiltonian.sites, Spins):
        return bool(keeps_operator(operator, np.arange(n_modes)[None], is_fermionic=False, flip=-1)[0])
    swap = np.roll(np.arange(n_modes), hamiltonian.n_sites)
    return bool(keeps_operator(operator, swap[None], is_fermionic=True)[0])
