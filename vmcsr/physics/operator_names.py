"""Read the `operators` of a [[system.term]], such as "x x", "Sz Sz" or "c+ c", as a list of names."""

import re

from vmcsr.errors import InputError
from vmcsr.physics.sites import Sites
from vmcsr.schema import show

_MOST_OPERATORS = 8
_PLAIN_SPELLING = str.maketrans({"\u2212": "-", "\u2020": "+", "_": None, "^": None})

# One component of a spin, with or without its letter: z, Sz, σz or sigmaz.
_COMPONENT = re.compile(r"(s|σ|sigma)?([xyz+-])")
_UNITS = {"s": ("spin", 0.5), "σ": ("pauli", 1.0), "sigma": ("pauli", 1.0)}


def read_names(text: str, sites: Sites, unit: float) -> tuple[str, ...]:
    """Return the names in `text`, as `sites` spells them. `unit` is the factor of σ in x, y and z.

    Raises InputError for a word that is unknown, or that has two readings.
    """
    known = {name.replace("_", ""): name for name in (*sites.operators(unit), *sites.summed())}
    names: list[str] = []
    try:
        for word in re.findall(r"[^\s,*]+", text.casefold().translate(_PLAIN_SPELLING)):
            names += [known[word]] if word in known else _names_of_spins(word, sites, unit)
        if not 1 <= len(names) <= _MOST_OPERATORS or not set(names) <= set(known.values()):
            raise InputError(f"expected 1 to {_MOST_OPERATORS} of {' '.join(known.values())}, with spaces between them")
        _require_whole_pairs(names, sites)
    except InputError as error:
        raise InputError(f"operators = {show(text)}: {error}") from None
    return tuple(names)


def summed_pairs(names: tuple[str, ...] | list[str], sites: Sites) -> list[tuple[str, str]]:
    """Return the pairs among `names` that share a summed index, as the two of "s s" do.

    `sites` says which names stand for a sum. They pair up from the left.
    """
    summed = [name for name in names if name in sites.summed()]
    return list(zip(summed[::2], summed[1::2], strict=False))


def _names_of_spins(word: str, sites: Sites, unit: float) -> list[str]:
    """Split a word such as "xx", "ss", "sz" or "s+s-". A word that is none of these comes back whole."""
    if set(word) == {"s"}:
        return list(word)
    if _COMPONENT.sub("", word) or "z" not in sites.operators(unit):
        return [word]
    components = _COMPONENT.findall(word)
    for letter, axis in components:
        if letter and axis in "xyz" and _UNITS[letter][1] != unit:
            meaning = "S = σ / 2" if unit == 0.5 else "the Pauli matrix σ = 2S"
            raise InputError(
                f"in the units of this system, {axis} is {meaning}. Write {axis} alone for that, or set "
                f'system.units = "{_UNITS[letter][0]}"'
            )
    return [axis for _, axis in components]


def _require_whole_pairs(names: list[str], sites: Sites) -> None:
    """Raise InputError unless each name that stands for a sum has a partner with as many components."""
    lengths = [len(sites.summed()[name]) for name in names if name in sites.summed()]
    if lengths[::2] != lengths[1::2]:
        examples = "c+ c or s s" if sites.is_fermionic else "s s"
        raise InputError(
            f"{', '.join(sites.summed())} stand for sums over a pair, as in {examples}. "
            "Complete the pair, or name the component"
        )
