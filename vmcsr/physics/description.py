"""The Hamiltonian in words and symbols, as `vmcsr plan` and `vmcsr run` print it.

The lines are made from the same `PlacedTerm`s as the operator, so they show what was read, and not what was written.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from vmcsr.physics.hamiltonians import HAMILTONIANS
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.hamiltonians.own import OwnHamiltonian
from vmcsr.physics.hamiltonians.summed import Summed
from vmcsr.physics.lattices import BondList, Lattice
from vmcsr.physics.placing import PlacedTerm
from vmcsr.physics.sites import Bosons, Fermions, Sites, Spins
from vmcsr.schema import name_in, show

_SITE_LETTERS = "ijklmnop"
_MOST_ADDED_TERMS = 24  # Beyond so many, the added terms that have the same operators share a line.

Line = tuple[str, str, str]  # the job key, the coupling with the operators, and the sites that they act on


def describe_hamiltonian(hamiltonian: Hamiltonian) -> str:
    """Return the text that describes `hamiltonian` to the user.

    It has a heading, a line for each kind of term, and notes on the conventions that bear on the energy.
    """
    if not isinstance(hamiltonian, Summed):
        return _describe_operator(hamiltonian)
    model = name_in(HAMILTONIANS, hamiltonian)
    heading = f"H is the {model} model of {_describe_sites(hamiltonian)} on {_describe_graph(hamiltonian)}:"
    lines = list(_lines(hamiltonian))
    key_width, term_width = (max(len(line[column]) for line in lines) for column in range(2))
    table = [f"  {key:<{key_width}}  {term:<{term_width}}  {places}" for key, term, places in lines]
    return "\n".join([heading, *table, *(f"  {note}" for note in _notes(hamiltonian))])


def _describe_operator(hamiltonian: Hamiltonian) -> str:
    """Describe a Hamiltonian that gives only a NetKet operator, by the number of modes that its terms act on."""
    operator = hamiltonian.operator(physical=True)
    source = hamiltonian.python if isinstance(hamiltonian, OwnHamiltonian) else name_in(HAMILTONIANS, hamiltonian)
    heading = f"H is the {type(operator).__name__} that {source} gives, on {operator.hilbert}"
    sizes, counts = np.unique([len(modes) for modes in getattr(operator, "acting_on", ())], return_counts=True)
    terms = [f"{count:,} on {size} site(s)" for size, count in zip(sizes, counts, strict=True)]
    return f"{heading}. Its terms are {', '.join(terms)}." if terms else f"{heading}."


def _describe_sites(hamiltonian: Summed) -> str:
    """Return what the sites hold, such as "16 spins 1/2" or "4 bosons in 8 sites"."""
    sites = hamiltonian.sites
    numbers = hamiltonian.fixed_levels()
    if isinstance(sites, Spins):
        length = f"{sites.spin:g}" if sites.spin % 1 == 0 else f"{2 * sites.spin:g}/2"
        return f"{hamiltonian.n_sites:,} spins {length}"
    if "particles" in numbers:
        particles = f"{numbers['particles']:,} {'bosons' if isinstance(sites, Bosons) else 'fermions'}"
    else:
        particles = f"{numbers['n_up']:,} up and {numbers['n_down']:,} down electrons"
    return f"{particles} in {hamiltonian.n_sites:,} sites"


def _describe_graph(hamiltonian: Summed) -> str:
    graph = hamiltonian.graph
    if not isinstance(graph, BondList):
        return _describe_lattice(graph)
    if graph.lattice:
        return f"the bonds of {graph.file}, which lie on {_describe_lattice(graph.lattice)}"
    return f"the bonds of {graph.file}"


def _describe_lattice(lattice: Lattice) -> str:
    name = f"a {lattice.name} lattice" if isinstance(lattice.name, str) else "your own lattice"
    shape = f"of {'×'.join(map(str, lattice.size))} cells" if lattice.size else f"with the axes {show(lattice.cluster)}"
    boundaries = ["periodic" if wraps else "open" for wraps in lattice.periodic]
    return f"{name} {shape}, {boundaries[0] if len(set(boundaries)) == 1 else ' × '.join(boundaries)}"


def _lines(hamiltonian: Summed) -> Iterator[Line]:
    """Yield a line for each kind of term. The model's own terms are left out where they vanish."""
    shares_lines = len(hamiltonian.term) > _MOST_ADDED_TERMS
    groups: dict[tuple[str, ...], list[tuple[str, PlacedTerm]]] = {}
    for key, terms in hamiltonian.placed_terms.items():
        is_added = key.startswith("term.")
        for number, term in enumerate(terms):
            if is_added or (term.coupling and len(term.places.sites)):
                operators = _operators(term, hamiltonian.sites, hamiltonian.spin_unit)
                group = (operators, term.places.noun) if is_added and shares_lines else (operators, key, str(number))
                groups.setdefault(group, []).append((key, term))
    for (operators, *_), members in groups.items():
        keys, terms = map(list, zip(*members, strict=True))
        label = keys[0] if len(keys) == 1 else f"{keys[0]} and {len(keys) - 1} more"
        yield label, f"{_coupling(terms)} {operators}", _places(terms)


def _coupling(terms: Sequence[PlacedTerm]) -> str:
    """Return the factor of these terms, or its range where it differs from bond to bond."""
    coupling = _range(np.concatenate([term.coupling * term.places.weights for term in terms]), "+.10g")
    phases = np.array([term.phase for term in terms])
    return f"{coupling} exp(2πi·{_range(phases, '.10g')})" if phases.any() else coupling


def _range(values: np.ndarray, form: str) -> str:
    """Return the lowest and the highest of `values` in the format `form`, or one number if both look the same."""
    lowest, highest = format(values.min(), form), format(values.max(), form)
    return lowest if lowest == highest else f"({lowest} to {highest})"


def _operators(term: PlacedTerm, sites: Sites, unit: float) -> str:
    """Return the product as on its first set of sites, such as "σz(i) σz(j)"."""
    row = term.places.sites[0].tolist()
    letters = dict(zip(dict.fromkeys(row), _SITE_LETTERS, strict=False))
    spin = "σ" if unit == 1 else "S"
    sums = ""
    words = []
    n_summed = 0
    for name, site in zip(term.names, row, strict=True):
        symbol = {"x": f"{spin}x", "y": f"{spin}y", "z": f"{spin}z", "+": "S+", "-": "S-", "s": spin}.get(name, name)
        if name in sites.summed():
            index = "abcd"[n_summed // 2]  # Summed names pair up from the left, and each pair shares an index.
            symbol += f"_{index}"
            if n_summed % 2 == 0:
                sums += f"Σ_{index} "
            n_summed += 1
        words.append(f"{symbol}({letters[site]})")
    product = sums + " ".join(words)
    if term.names == ("s", "s"):
        product = "·".join(f"{spin}({letters[site]})" for site in row)
    return f"{product} + h.c." if term.add_conjugate else product


def _places(terms: Sequence[PlacedTerm]) -> str:
    """Return on how many sets of sites the terms act, and how many of those are different sets."""
    rows = np.concatenate([term.places.sites for term in terms])
    n_sites = len(set(rows[0].tolist()))
    noun = terms[0].places.noun or {1: "sites", 2: "bonds"}.get(n_sites, f"sets of {n_sites} sites")
    text = f"on {len(rows):,} {noun}"
    if not terms[0].places.noun:
        text += f", such as {rows[0].tolist()}"
    different = len(np.unique(np.sort(rows), axis=0))
    return text if different == len(rows) else f"{text}; only {different:,} of them differ in their sites"


def _notes(hamiltonian: Summed) -> Iterator[str]:
    """Yield a sentence or two on each convention that bears on the energy of this Hamiltonian."""
    sites = hamiltonian.sites
    placed = [term for terms in hamiltonian.placed_terms.values() for term in terms]
    if hamiltonian.spin_unit == 1 and any(name in "xyzs" for term in placed for name in term.names):
        yield 'σ = 2S. With system.units = "spin", S takes its place.'
    if isinstance(sites, Bosons) and sites.is_cut_off:
        yield f"A site holds at most {sites.n_max}, and b+ gives 0 on a full one."
    if isinstance(sites, Fermions) and not sites.double_occupancy:
        yield "No site is doubly occupied."
    if any(hamiltonian.twist):
        yield f"A hop forwards across a boundary gets the phase exp(2πi·twist), with twist = {show(hamiltonian.twist)}."
    keys = [key for key, terms in hamiltonian.placed_terms.items() if any(term.places.short_pairs for term in terms)]
    if keys:
        cause = f"Some sites of {', '.join(keys)} are neighbours both ways round a short axis."
        if hamiltonian.short_axis == "once":
            yield (
                f"{cause} Such a bond counts once, as in NetKet. To count it twice, as HPhi and mVMC do, set "
                'system.short_axis = "twice".'
            )
        else:
            yield f"{cause} Each way counts as a bond, as in HPhi and mVMC."
