"""Which observables a system has. That follows from its sites and its graph, and needs no JAX."""

import itertools
from collections.abc import Sequence

from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sites import Bosons, Fermions, Spins


def has_electrons(hamiltonian: Hamiltonian) -> bool:
    """Return whether `hamiltonian` is of fermions with spin ½."""
    return isinstance(hamiltonian.sites, Fermions) and hamiltonian.sites.n_spins == 2


def lacking(name: str, hamiltonian: Hamiltonian) -> str | None:
    """Return what the observable `name` needs and the system of `hamiltonian` lacks, or None if it has all."""
    sites, electrons = hamiltonian.sites, has_electrons(hamiltonian)
    spin = isinstance(sites, Spins) or electrons, "spins, or fermions with spin"
    particles = isinstance(sites, Bosons | Fermions), "bosons or fermions"
    lattice = hamiltonian.lattice is not None, "system.lattice"
    known_sites = sites is not None, "spins, bosons or fermions"
    needs = {
        "magnetisation": [spin],
        "correlations": [spin],
        "structure_factor": [spin, lattice],
        "dimers": [spin, (hamiltonian.graph is not None, "system.lattice or system.bonds")],
        "total_spin": [spin],
        "densities": [particles],
        "green_function": [particles],
        "momentum_distribution": [particles, lattice],
        "pairing": [(electrons, "fermions with spin")],
        "renyi": [known_sites],
        "dynamical_structure_factor": [known_sites, lattice],
    }
    return next((what for is_there, what in needs.get(name, []) if not is_there), None)


def region_name(region: Sequence[int] | None) -> str:
    """Return the key of `region` in result.json: "half" for None, or ranges of sites such as "0-3,8"."""
    if region is None:
        return "half"
    runs = itertools.groupby(enumerate(sorted(set(region))), lambda entry: entry[1] - entry[0])
    ranges = [[site for _, site in run] for _, run in runs]
    return ",".join(f"{sites[0]}-{sites[-1]}" if len(sites) > 1 else str(sites[0]) for sites in ranges)
