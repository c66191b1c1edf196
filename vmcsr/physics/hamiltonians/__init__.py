"""The Hamiltonians, a file each. `base.py` says what one gives."""

from vmcsr.lazy import Table

# By the value of the job key system.model. The key system.python chooses `own.OwnHamiltonian` instead.
HAMILTONIANS = Table(
    ising="vmcsr.physics.hamiltonians.ising:Ising",
    heisenberg="vmcsr.physics.hamiltonians.heisenberg:Heisenberg",
    hubbard="vmcsr.physics.hamiltonians.hubbard:Hubbard",
)
