"""Fast sampling and local energies for NetKet's objects. All of it is local to a rank: no collectives."""

from vmcsr.netket.fast.operators import can_estimate, local_energies
from vmcsr.netket.fast.samplers import advance_chains, can_sample, initial_configurations

__all__ = ["advance_chains", "can_estimate", "can_sample", "initial_configurations", "local_energies"]
