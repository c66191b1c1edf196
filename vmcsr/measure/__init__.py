"""Observables, the Lanczos step and exact diagonalisation. They take a Hamiltonian and a state, not a job."""

from vmcsr.lazy import Table

# By their names in measure.observables. Each is a collective function of a Hamiltonian and a state.
OBSERVABLES = Table(
    magnetisation="vmcsr.measure.observables:magnetisation",
    correlations="vmcsr.measure.observables:correlations",
    structure_factor="vmcsr.measure.observables:structure_factor",
)
