"""The stages that kind = "auto" gives a pair-product state: as much freedom and symmetry as its cost allows."""

import math
from typing import Any

from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.models.ansatze.pair import PairAnsatz
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sectors import Sector

SMALL = 24  # sites, up to which compiling takes about as long as the steps

# One real image of one sample takes `_SECONDS` of one core with AVX2 on 20 sites, and grows as sites ** `_POWER`.
_SECONDS = 2e-6
_POWER = 2.4
_COMPLEX_OVER_REAL = 4
_CHEAP = 4e-4  # seconds for one sample, below which the first search may use all symmetries
_AFFORDABLE = 1e-2  # seconds for one sample
# These are the values of ansatz.cell and ansatz.symmetry that are tried, the most accurate first.
_FORMS = (None, "full"), ((2,), "full"), ((2,), "translation"), (None, "translation")


def pair_stages(ansatz: PairAnsatz, hamiltonian: Hamiltonian) -> list[dict[str, Any]]:
    """Return the keys of each stage for the pair state `ansatz` of `hamiltonian`.

    The first stage searches the sectors of some of the symmetries. The second searches briefly for the other quantum
    numbers of the state that was found, and trains it. Where no projection is affordable, there is one stage without.
    """
    first: dict[str, Any] = {"sampling.discard": 0, "optimizer.blur": "auto"}
    if hamiltonian.n_sites <= SMALL:
        first["sampling.precision"] = "full"  # One kernel less to compile.
    for cell, symmetry in _FORMS:
        seconds = _seconds(replace(ansatz, cell=cell, symmetry=symmetry), hamiltonian)
        if seconds <= _AFFORDABLE or (cell and symmetry == "translation" and seconds < math.inf):
            break
    else:
        return [first | {"sampling.samples": 4096 if hamiltonian.n_sites <= SMALL else 1024, "optimizer.steps": 300}]
    first |= {"ansatz.sector": "search", "sampling.samples": 512, "optimizer.search_steps": 40, "optimizer.steps": 40}
    first |= {"ansatz.cell": cell} if cell else {}
    # A trial can stay in a part of its sector that is not the lowest, so the first search is as fine as is cheap.
    if seconds > _CHEAP and _seconds(replace(ansatz, cell=cell, symmetry="translation"), hamiltonian) < math.inf:
        first |= {"ansatz.symmetry": "translation"}
    else:
        first |= {"ansatz.symmetry": symmetry, "ansatz.spin_flip": 0}
    last = {
        "ansatz.symmetry": symmetry,
        "ansatz.spin_flip": "auto",
        "optimizer.search_steps": 2,
        "optimizer.steps": 100,
        "sampling.samples": 1024,
    }
    return [first, last]


def _seconds(ansatz: PairAnsatz, hamiltonian: Hamiltonian) -> float:
    """Return the cost of one sample in the sector with the most images, or infinity if the system forbids the form."""
    try:
        ansatz = ansatz.completed(hamiltonian)
        sector = ansatz.sector(hamiltonian)
        sector.check()
        ansatz.require_to_hold(hamiltonian, sector)
    except InputError:
        return math.inf
    if ansatz.symmetry == "full":
        images = len(Sector(hamiltonian).symmetries()) * (1 + hamiltonian.has_spin_flip())
    else:
        images = len(ansatz.lattice_of(hamiltonian).shifts())
    images //= len(ansatz.translations(hamiltonian))
    factor = _COMPLEX_OVER_REAL if "complex" in str(ansatz.dtype) else 1
    return images * factor * _SECONDS * (hamiltonian.n_sites / 20) ** _POWER
