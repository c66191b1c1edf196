"""Fast sampling and local energies for NetKet's objects. All of it is local to a rank: no collectives."""

from vmcsr.netket.fast.operators import can_estimate as can_estimate
from vmcsr.netket.fast.operators import local_energies as local_energies
from vmcsr.netket.fast.samplers import advance_chains as advance_chains
from vmcsr.netket.fast.samplers import can_sample as can_sample
from vmcsr.netket.fast.samplers import initial_configurations as initial_configurations
