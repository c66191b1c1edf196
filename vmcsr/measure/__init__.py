"""Observables, the Lanczos step, Green-function Monte Carlo and diagonalisation. They take a state, not a job."""

from vmcsr.lazy import Table

# By their names in measure.observables. Each is a collective function of a `Survey`; `scope` says where it applies.
OBSERVABLES = Table(
    magnetisation="vmcsr.measure.spins:magnetisation",
    correlations="vmcsr.measure.spins:correlations",
    structure_factor="vmcsr.measure.spins:structure_factor",
    dimers="vmcsr.measure.dimers:dimers",
    total_spin="vmcsr.measure.total_spin:total_spin",
    densities="vmcsr.measure.particles:densities",
    green_function="vmcsr.measure.particles:green_function",
    momentum_distribution="vmcsr.measure.particles:momentum_distribution",
    pairing="vmcsr.measure.pairing:pairing",
    renyi="vmcsr.measure.renyi:renyi",
)

# This observable of `spectrum/` has a budget of its own, and is measured only where it is named.
SPECTRUM = "dynamical_structure_factor"

# The parts of those observables that are diagonal in the configurations, which Green-function Monte Carlo can measure.
# Each is a function of `DiagonalMeans`.
DIAGONAL_PARTS = Table(
    magnetisation="vmcsr.measure.spins:magnetisation_along_z",
    correlations="vmcsr.measure.spins:correlations_along_z",
    structure_factor="vmcsr.measure.spins:structure_factor_along_z",
    densities="vmcsr.measure.particles:densities",
)
