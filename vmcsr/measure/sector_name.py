"""The quantum numbers of a state, in the physical basis, as result.json holds them."""

from typing import Any

import netket as nk
from netket.hilbert.constraint import SumConstraint, SumOnPartitionConstraint

from vmcsr.netket.adapters.spaces import factors_of
from vmcsr.physics.sectors import Sector
from vmcsr.physics.singly_occupied import SinglyOccupied


def name_sector(sector: Sector, hilbert: nk.hilbert.AbstractHilbert) -> dict[str, Any]:
    """Return the quantum numbers that the space `hilbert` fixes, followed by those of the ansatz's `sector`."""
    factors = [_fixed_by(factor) for factor, _ in factors_of(hilbert)]
    fixed = factors[0] if len(factors) == 1 else {}
    if len(factors) > 1 and any(factors):
        fixed = {"factors": factors}
    name: dict[str, Any] = fixed | {"symmetry": sector.symmetry, "wave_vector": sector.wave_vector}
    if sector.has_point_group:
        name["irrep"] = sector.irrep
    name["spin_flip"] = sector.spin_flip
    if sector.strides:
        name["translations_by"] = sector.strides
    if sector.symmetry == "full" and not sector.has_point_group:
        name["point_group"] = False
    return name


def _fixed_by(hilbert: nk.hilbert.AbstractHilbert) -> dict[str, Any]:
    if isinstance(hilbert, SinglyOccupied):
        return {"n_up": hilbert.n_fermions_per_spin[1], "n_down": hilbert.n_fermions_per_spin[0]}
    constraint: Any = getattr(hilbert, "constraint", None)
    if type(constraint) is SumConstraint:
        total = constraint.sum_value
        return {"total_sz": float(total) / 2} if isinstance(hilbert, nk.hilbert.Spin) else {"particles": int(total)}
    if type(constraint) is SumOnPartitionConstraint:
        sums = [int(total) for total in constraint.sum_values]
        if isinstance(hilbert, nk.hilbert.SpinOrbitalFermions) and len(sums) == 2:
            return {"n_up": sums[1], "n_down": sums[0]}
        return {"sums": sums}
    return {} if constraint is None else {"constraint": type(constraint).__name__}
