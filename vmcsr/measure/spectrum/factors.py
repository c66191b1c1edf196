"""The kinds of operators on up to two sites a and b from which the basis of a spectrum is built."""

from typing import Literal, NamedTuple

from vmcsr.measure.scope import has_electrons
from vmcsr.physics.hamiltonians.base import Hamiltonian
from vmcsr.physics.sites import Bosons, Spins

Probe = Literal["zz", "nn"]  # by its name in the result: σᶻ or the density


class Ladder(NamedTuple):
    """One product of ladder operators in a factor.

    Attributes:
        ends: for each operator, 0 if it acts on the factor's site a, and 1 for b.
        blocks: the block of modes of each, which is its spin for electrons.
        steps: 1 for each that raises, and −1 for each that lowers. They act in this order.
    """

    ends: tuple[int, ...]
    blocks: tuple[int, ...]
    steps: tuple[int, ...]


class Kind(NamedTuple):
    """A kind of factor: some diagonal values times a sum of products of ladder operators.

    Attributes:
        sites: "none", "one", "pair" if a and b may be swapped, or "arrow" if not.
        parity: its sign under σ → −σ.
        values: the diagonal value at a, and that at b: "z" for σᶻ, "n" for the density, or "1".
        ladders: the products, each with its coefficient. A diagonal factor has none.
        powers: the powers of the probe that the basis multiplies it by.
        most_order: the highest order of neighbours that a and b are, however far the basis reaches.
    """

    sites: Literal["none", "one", "pair", "arrow"]
    parity: int
    values: str = "11"
    ladders: tuple[tuple[Ladder, int], ...] = ()
    powers: tuple[int, ...] = (0, 1)
    most_order: float = float("inf")


def probes_of(hamiltonian: Hamiltonian) -> list[Probe]:
    """Return the probes that the system of `hamiltonian` has a spectrum of. Electrons have both."""
    if isinstance(hamiltonian.sites, Spins):
        return ["zz"]
    return ["zz", "nn"] if has_electrons(hamiltonian) else ["nn"]


def kinds_for(hamiltonian: Hamiltonian, probe: Probe) -> list[Kind]:
    """Return the kinds of factors for the spectrum of this `probe` in the system of `hamiltonian`. The first is 1.

    Where σ → −σ is a symmetry, only the operators with the parity of the probe reach its states, and the others are
    left out.
    """
    sites = hamiltonian.sites
    if isinstance(sites, Spins):
        kinds = _of_spins(sites.spin, changes_sz=hamiltonian.total_level() is None)
    elif has_electrons(hamiltonian):
        kinds = _of_electrons(probe)
    else:
        kinds = _of_particles(are_soft=isinstance(sites, Bosons) and sites.n_max > 1)
    if hamiltonian.has_spin_flip():
        parity = -1 if probe == "zz" else 1
        kept = [tuple(power for power in kind.powers if kind.parity * parity**power == parity) for kind in kinds]
        kinds = [kind._replace(powers=powers) for kind, powers in zip(kinds, kept, strict=True) if powers]
    return [Kind("none", 1, powers=(1,)), *kinds]


def _hop(block: int = 0, *, backwards: bool = False) -> Ladder:
    return Ladder((1, 0) if backwards else (0, 1), (block, block), (-1, 1))


def _of_spins(spin: float, *, changes_sz: bool) -> list[Kind]:
    there, back = _hop(), _hop(backwards=True)
    kinds = [Kind("one", -1, "z1", powers=(1,)), Kind("pair", 1, "zz", powers=(1,))]
    kinds.append(Kind("pair", 1, ladders=((there, 1), (back, 1))))
    if spin > 0.5:  # For a spin ½, this current is the probe times the exchange.
        kinds.append(Kind("arrow", -1, ladders=((there, 1), (back, -1)), powers=(0,)))
    if changes_sz:
        up, down = (Ladder((0,), (0,), (step,)) for step in (1, -1))
        both_up, both_down = (Ladder((0, 1), (0, 0), (step, step)) for step in (1, -1))
        kinds.append(Kind("one", 1, ladders=((up, 1), (down, 1))))
        kinds.append(Kind("one", -1, ladders=((up, 1), (down, -1)), powers=(0,)))
        kinds.append(Kind("pair", 1, ladders=((both_up, 1), (both_down, 1))))
    return kinds


def _of_particles(*, are_soft: bool) -> list[Kind]:
    """Return the kinds for one species. Those that `are_soft` may share a site, and need the square of the density."""
    hop = ((_hop(), 1),)
    powers = (1, 2) if are_soft else (1,)
    kinds = [Kind("one", 1, "n1", powers=(1,)), Kind("pair", 1, "nn", powers=powers)]
    kinds.append(Kind("arrow", 1, ladders=hop, powers=(0, *powers)))
    if are_soft:
        kinds += [Kind("arrow", 1, values, hop, powers=(1,), most_order=2) for values in ("n1", "1n")]
    return kinds


def _of_electrons(probe: Probe) -> list[Kind]:
    swaps = [Ladder((0, 0, 1, 1), (first, 1 - first, 1 - first, first), (-1, 1, -1, 1)) for first in (0, 1)]
    of_spins = (0, 1) if probe == "zz" else (0,)
    return [
        Kind("one", 1, "n1"),
        Kind("pair", 1, "nn", powers=(1,)),
        Kind("arrow", 1, ladders=((_hop(0), 1), (_hop(1), 1))),
        Kind("arrow", -1, ladders=((_hop(0), -1), (_hop(1), 1)), powers=(0,)),
        Kind("pair", 1, "zz", powers=of_spins),
        Kind("pair", 1, ladders=((swaps[0], 1), (swaps[1], 1)), powers=of_spins),
    ]
