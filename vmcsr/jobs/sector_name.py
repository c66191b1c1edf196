"""The quantum numbers of a job's state, in the physical basis, as result.json holds them."""

from typing import Any

import netket as nk
from netket.hilbert.constraint import SumConstraint, SumOnPartitionConstraint

from vmcsr.jobs.job import Job
from vmcsr.jobs.sector import keeps_point_group, spin_flip_of, strides_of, symmetry_of, wave_vector_of
from vmcsr.netket.adapters.spaces import factors_of


def name_sector(job: Job, hilbert: Any) -> dict[str, Any]:
    """What the Hilbert space fixes, and what the ansatz does."""
    factors = [_fixed_by(factor) for factor, _ in factors_of(hilbert)]
    fixed = factors[0] if len(factors) == 1 else {"factors": factors} if any(factors) else {}
    name = fixed | {"symmetry": symmetry_of(job), "wave_vector": wave_vector_of(job), "spin_flip": spin_flip_of(job)}
    if strides := strides_of(job):
        name["translations_by"] = strides
    if symmetry_of(job) == "full" and not keeps_point_group(job):
        name["point_group"] = False
    return name


def _fixed_by(hilbert: Any) -> dict[str, Any]:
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
