"""The irreducible representations of a crystal's point group, by Mulliken's names.

Each is induced from a one-dimensional character of a subgroup. A state with that character lies in the representation
and in no other, so a projection needs no matrices, and on E or T it picks one of the partners.
"""

import itertools
from collections.abc import Iterator

import numpy as np


def irreps(matrices: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each irreducible representation of a point group, the one-dimensional character that induces it.

    Args:
        matrices: the G elements of the group as Cartesian matrices, (G, d, d), in at most three dimensions.

    Returns:
        The characters by Mulliken's name, sorted by name. Each is (G,), and 0 outside its subgroup. If the matrices
        form no group, the dictionary is empty.
    """
    count, dimension, _ = matrices.shape
    spatial = np.tile(np.eye(3), (count, 1, 1))
    spatial[:, :dimension, :dimension] = matrices
    is_product = abs((spatial[:, None] @ spatial)[:, :, None] - spatial).max(axis=(-2, -1)) < 0.1
    if np.any(is_product.sum(axis=-1) != 1):
        return {}
    found: dict[str, np.ndarray] = {}
    table = is_product.argmax(axis=-1)  # The multiplication table: [a, b] is the index of a b.
    inverse = (table == _identity(table)).argmax(axis=1)
    conjugates = table[table, inverse[:, None]]  # [a, g] is a g a⁻¹
    for character in sorted(_of_subgroups(table), key=lambda character: abs(character.imag).max() > 0.1):
        induced = character[conjugates].sum(axis=0) / np.count_nonzero(character)
        if np.isclose(np.vdot(induced, induced), count):
            found.setdefault(_name(spatial, table, induced), character)
    return dict(sorted(found.items()))


def _identity(table: np.ndarray) -> int:
    """Return the index of the identity in the group with this multiplication table."""
    return int((table.diagonal() == np.arange(len(table))).argmax())


def _powers(table: np.ndarray, element: int | np.integer) -> list[int | np.integer]:
    """Return the indices of g, g², ... up to the identity, for the `element` g. Their number is its order."""
    powers = [element]
    power = table[element, element]
    while power != element:
        powers.append(power)
        power = table[power, element]
    return powers


def _of_subgroups(table: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the one-dimensional characters of the group, its subgroups of index 2 and its centralisers of index 3."""
    whole = list(_characters(table, np.ones(len(table), bool)))
    yield from whole
    subgroups = np.unique(np.vstack([np.isclose(whole, 1), table == table.T]), axis=0)
    for members in subgroups[np.isin(len(table) / subgroups.sum(axis=1), (2, 3))]:
        yield from _characters(table, members)


def _characters(table: np.ndarray, members: np.ndarray) -> Iterator[np.ndarray]:
    """Yield all one-dimensional characters of the subgroup whose mask is `members`. Each is (G,), and 0 outside it."""
    words = {_identity(table): np.zeros(len(table), int)}  # for each element, how often each generator is a factor
    generators = []
    for element in np.flatnonzero(members):
        if element not in words:
            generators.append(element)
            while True:
                new = [(a, g) for a in words for g in generators if table[a, g] not in words]
                if not new:
                    break
                words |= {table[a, g]: words[a] + (np.arange(len(table)) == g) for a, g in new}
    inside = list(words)
    counts = np.array(list(words.values()))[:, generators]
    orders = [len(_powers(table, generator)) for generator in generators]
    for steps in itertools.product(*map(range, orders)):
        character = np.zeros(len(table), complex)
        character[inside] = np.exp(2j * np.pi * counts @ np.divide(steps, orders))
        if np.allclose(character[table[np.ix_(inside, inside)]], np.outer(character[inside], character[inside])):
            yield character


def _name(matrices: np.ndarray, table: np.ndarray, character: np.ndarray) -> str:
    """Return Mulliken's name of the representation that has this `character`, (G,), on the `matrices`, (G, 3, 3).

    In a group with an inversion, the rotations give the name. Without one, a reflection counts as the rotation about
    its normal.
    """
    is_proper = np.linalg.det(matrices) > 0
    is_inversion = np.trace(matrices, axis1=1, axis2=2) < -2.9
    parity = "".join("g" if value.real > 0 else "u" for value in character[is_inversion])
    orders = {g: len(_powers(table, g)) for g in np.flatnonzero(is_proper | ~is_inversion.any())}
    size = round(character[_identity(table)].real)  # the dimension of the representation
    entries = np.round(matrices, 1) + 0.0

    # The main axis has the highest order, and is z if it can be.
    main = max(orders, key=lambda g: (orders[g], is_proper[g], entries[g, 2, 2], *entries[g].T.ravel()))
    value = character[main]
    main_number = "1" if value.real > 0 else "2"
    partner = ""
    if abs(character.imag).max() >= 0.1:  # It is one of two representations that are complex conjugates.
        partner = "+" if value.imag > 0 else "-"
    if partner or size == 2:
        letter = "E"
    elif size == 3:
        letter = "T"
    else:
        letter = "A" if value.real > 0 else "B"
    if list(orders.values()).count(3) == 8:  # cubic
        number = "" if orders[main] == 3 or letter == "E" else main_number
        return letter.replace("B", "A") + number + parity + partner
    if letter == "E":
        return letter + ("" if orders[main] < 6 else main_number) + parity + partner
    # Of the other twofold axes or mirrors, the first is the one that keeps x best.
    others = sorted(orders.keys() - _powers(table, main), key=lambda g: (is_proper[g], *entries[g].T.ravel()))[::-1]
    if not others:
        return letter + parity
    if len(orders) == 4 and is_proper[others].all():  # D2: B1, B2 and B3 are even about z, y and x.
        even = [number for number, g in enumerate((main, *others[::-1]), 1) if character[g].real > 0]
        return ("A" if len(even) == 3 else f"B{even[0]}") + parity
    return letter + ("1" if character[others[0]].real > 0 else "2") + parity
