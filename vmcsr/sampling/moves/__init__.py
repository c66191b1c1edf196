"""The moves that chains propose, a file each. `move.py` says what one must give."""

from vmcsr.lazy import Table

# By the value of the job key sampling.moves.
MOVES = Table(
    auto="vmcsr.sampling.moves.auto:Auto",
    flip="vmcsr.sampling.moves.flip:Flip",
    exchange="vmcsr.sampling.moves.exchange:Exchange",
    hamiltonian="vmcsr.sampling.moves.hamiltonian:OfHamiltonian",
)
