"""The images of a pair-product state, one in each lane: their weights, and what a move does to them.

With the holes of the second species as particles, det f[U, D] is a Slater determinant with the orbitals Φ = [f; I].
Row i of f has the label i, and column j the label n_sites + j. A spin that turns up brings both labels of its site.
Unpaired fermions have partners that are always there: more rows or columns of f, with the last labels.

A Pfaffian has the matrix F in the place of f, with the same labels for its rows and columns. Those of fermions are
their modes. A spin on site i has the label 2i if it is up, and 2i + 1 if it is down. Any further labels are always in
use.

With the occupations n = 0 or 1 of the modes, the rest of an image is

    Π_j (1 + t_j) · Π_i u_i^n_i · Π_i<k K_ik^(n_i n_k),    t_j = t⁰_j Π_i E_ij^n_i,

for which a chain keeps p = t / (1 + t), q = 1 / (1 + t), and each mode's u times the K of the occupied ones.
"""

from typing import Any, NamedTuple

import numpy as np

from vmcsr.backend.cpu.compiling import inlined, uncounted
from vmcsr.backend.cpu.occupation_moves import MOST_CHANGED
from vmcsr.backend.cpu.simd import get, get_lane, lanes_of, like, put, put_lane, reciprocal
from vmcsr.backend.cpu.skew_tableau import pivot_in_pairs, skew_minor
from vmcsr.backend.cpu.tableau import (
    Scratch,
    Tableau,
    fill,
    minor,
    one_of,
    pivot_in,
    tableaux,
    vectors,
)

ADDED, REMOVED, ENTERING, LEAVING, ORDER = range(5)  # the rows of `Work.move`
SHARE, MINOR, PROPOSED, NOISE = range(4)  # a group's vectors in `Work.kept`


class Tables(NamedTuple):
    """The parameters of all images of a pair-product state, in groups that fill the lanes of a vector.

    The first axis of each array is the group. In the first three, each group has a flat row of vectors, and the shapes
    here count those vectors.

    Attributes:
        pairs: The matrix f, (height, width), in the labels of the configuration and not of its image.
        factors: For each mode, its rows of E and of K, and 1 / Π_j E: (modes, hidden + modes + 1).
        origin: t⁰ and u, (hidden + modes,).
        coefficients: The coefficient of each image, (groups, lanes), in double precision. It is 0 in a lane that pads
            the last group.
        n_sites: The number of sites.
        n_modes: The number of modes, which are the entries of a configuration.
        n_hidden: The number of hidden units of the RBM factor.
        height: The number of rows of f.
        width: The number of its columns.
        order: The number of rows and of columns of f[U, D], or of the modes of F that are in use.
        n_first: The number of occupied modes among the first `n_sites`, or −1 if it is free. In that case the last
            mode is always empty and has no couplings, so that a move can pad its lists with it.
        are_spins: Whether the modes are spins. Otherwise they hold fermions.
        is_pfaffian: Whether the images are Pfaffians. Otherwise they are determinants.
        floor: The smallest size that a pivot may have.
    """

    pairs: np.ndarray
    factors: np.ndarray
    origin: np.ndarray
    coefficients: np.ndarray
    n_sites: int
    n_modes: int
    n_hidden: int
    height: int
    width: int
    order: int
    n_first: int
    are_spins: bool
    is_pfaffian: bool
    floor: float


class Work(NamedTuple):
    """All that the kernels keep for one configuration, and their work space.

    Attributes:
        tableaux: The tableau of each group.
        units: The vectors p and q of the hidden units, and then each mode's u times the K of the occupied ones:
            (groups, 2 hidden + modes) vectors.
        weights: The terms of ψ, divided by the exponential of their group's scale: (groups, lanes), in double
            precision.
        scales: Those scales, (groups,).
        kept: Four vectors for each group. SHARE is each image's term of ψ, in a unit that the caller keeps. Sweeps also
            keep the MINOR of a proposed move, the share that is PROPOSED with it, and the NOISE that updates have added
            to the tableau.
        scratch: The work space of the tableaux.
        terms: Room for the vectors whose product is a group's weights.
        lines: The rows of f and its columns, in the order of the tableau, and then the labels of both: (4, lines).
        move: The modes that a move has ADDED and REMOVED, and the labels of the rows of Φ that are ENTERING and
            LEAVING. For a Pfaffian, ENTERING has both kinds in turn. The row ORDER begins with the order of the minor.
            The shape is (5, 2 MOST_CHANGED).
    """

    tableaux: Tableau
    units: np.ndarray
    weights: np.ndarray
    scales: np.ndarray
    kept: np.ndarray
    scratch: Scratch
    terms: np.ndarray
    lines: np.ndarray
    move: np.ndarray


def work_for(tables: Tables, groups: int, *, whole: bool = True) -> Work:
    """Allocate a `Work` for the state in `tables`, with room for `groups` groups of images at once.

    With `whole`, each tableau covers all of f, as moves need. Otherwise it has room for f[U, D] alone.
    """
    dtype = tables.pairs.dtype
    lanes = lanes_of(dtype)
    shape = (tables.height, tables.width) if whole else (tables.order, tables.order)
    many, scratch = tableaux(*shape, dtype, lanes, groups)
    return Work(
        tableaux=many._replace(places=np.zeros((groups, tables.height + tables.width + tables.n_sites), np.int64)),
        units=vectors(2 * tables.n_hidden + tables.n_modes, dtype, lanes, groups),
        weights=np.zeros((groups, lanes), tables.coefficients.dtype),
        scales=np.zeros(groups),
        kept=vectors(4, dtype, lanes, groups),
        scratch=scratch,
        terms=vectors(tables.order + tables.n_hidden + tables.n_modes, dtype, lanes)[0],
        lines=np.zeros((4, max(tables.height, tables.width)), np.int64),
        move=np.zeros((5, 2 * MOST_CHANGED), np.int64),
    )


@inlined
def _list_lines(tables: Tables, occupied: np.ndarray, lines: np.ndarray) -> int:
    """List the rows and the columns of f in `lines`, with those that the configuration `occupied` uses first.

    Return the sign of the spins' order, or 0 if the numbers of particles are not the model's.
    """
    n_sites, n_rows, n_columns, passed = tables.n_sites, 0, 0, 0
    for wanted in (True, False):
        for i in range(tables.height):
            if (i >= n_sites or occupied[i] != 0) == wanted:
                lines[0, n_rows], lines[2, n_rows] = i, i if i < n_sites else n_sites + i
                passed += (i - n_rows) * (wanted and i < n_sites)
                n_rows += 1
        for j in range(tables.width):
            if tables.are_spins:
                is_used = j >= n_sites or occupied[j] == 0
            else:
                is_used = n_sites + j >= tables.n_modes or occupied[n_sites + j] != 0
            if is_used == wanted:
                lines[1, n_columns], lines[3, n_columns] = j, n_sites + j
                n_columns += 1
        if wanted and not n_rows == n_columns == tables.order:
            return 0
    return 1 - 2 * (passed & tables.are_spins)


@inlined
def _list_modes(tables: Tables, occupied: np.ndarray, lines: np.ndarray) -> int:
    """Do what `_list_lines` does, for the modes of a Pfaffian. Their order has no sign."""
    n_sites, count, in_first_block = tables.n_sites, 0, 0
    for site in range(n_sites):
        in_first_block += occupied[site]
    for wanted in (True, False):
        for label in range(tables.height):
            is_used = label >= 2 * n_sites
            if not is_used:
                is_used = occupied[label >> 1] != label & 1 if tables.are_spins else occupied[label] != 0
            if is_used == wanted:
                for line in range(4):
                    lines[line, count] = label
                count += 1
        if wanted and (count != tables.order or 0 <= tables.n_first != in_first_block):
            return 0
    return 1


@uncounted
def build(tables: Tables, group: int, occupied: np.ndarray, work: Work, held: int, whole: bool) -> bool:
    """Compute the tableau, the units and the weights of one group of images anew, from the configuration alone.

    Args:
        tables: The parameters of the state.
        group: The group of images.
        occupied: The occupation of each mode, 0 or 1, (n_modes,).
        work: The arrays that receive the results.
        held: The place in those arrays at which the group is held.
        whole: Whether the tableau covers all of f. Otherwise it is only the inverse of f[U, D].

    Returns:
        True, or False if ψ is 0 because the numbers of particles are not the model's.
    """
    tableau, lines, terms, n = one_of(work.tableaux, held), work.lines, work.terms, tables.order
    sign = _list_modes(tables, occupied, lines) if tables.is_pfaffian else _list_lines(tables, occupied, lines)
    if not sign:
        return False
    height, width = (tables.height, tables.width) if whole else (n, n)
    fill(tableau, tables.pairs[group], tables.width, lines[0, :height], lines[1, :width])
    for i in range(height):
        tableau.places[lines[2, i]] = i
    for j in range(width):
        tableau.places[lines[3, j]] = j
    if tables.is_pfaffian:
        pivot_in_pairs(tableau, lines[2, :n], tables.floor, work.scratch, terms)
        n //= 2
    else:
        pivot_in(tableau, lines[2, :n], lines[3, :n], tables.floor, work.scratch, terms)

    # After the n pivots, `terms` gets the Jastrow factor of each occupied mode, and 1 + t of each hidden unit.
    units, factors, origin, hidden = work.units[held], tables.factors[group], tables.origin[group], tables.n_hidden
    row = hidden + tables.n_modes
    for j in range(row):
        put(units, hidden + j, get(origin, j))
    for i in range(tables.n_modes):
        if occupied[i]:
            put(terms, n, get(units, 2 * hidden + i))
            n += 1
            for j in range(row):
                put(units, hidden + j, get(units, hidden + j) * get(factors, i * (row + 1) + j))
    for j in range(hidden):
        t = get(units, hidden + j)
        q = reciprocal(t + 1.0)
        put(terms, n + j, t + 1.0)
        put(units, j, t * q)
        put(units, hidden + j, q)

    # The terms are multiplied in double precision, and a size that grows too large or too small moves to the scale.
    weights, scale = work.weights[held], 0.0
    for index in range(len(weights)):
        weights[index] = sign * tables.coefficients[group, index]
    for k in range(n + hidden):
        size = 0.0
        for index in range(len(weights)):
            weights[index] *= get_lane(terms, k, index)
            size += abs(weights[index].real) + abs(weights[index].imag)
        if size > 1e50 or 0 < size < 1e-50:
            scale += np.log(size)
            for index in range(len(weights)):
                weights[index] *= 1 / size
    work.scales[held] = scale
    return True


@inlined
def share_out(work: Work, held: int, reference: float) -> None:
    """Turn the weights of a group that has just been built into its shares of ψ, and set its noise to 0.

    The group lies at the place `held` in `work`. The shares are in units of exp(`reference`).
    """
    unit = np.exp(work.scales[held] - reference)
    for index in range(work.weights.shape[1]):
        put_lane(work.kept[held], SHARE, index, work.weights[held, index] * unit)
    put(work.kept[held], NOISE, 0.0)


@uncounted
def build_all(tables: Tables, occupied: np.ndarray, work: Work, whole: bool) -> float:
    """Build every group of images and its shares of ψ, with |ψ| as their unit.

    Args:
        tables: The parameters of the state.
        occupied: The occupation of each mode, 0 or 1, (n_modes,).
        work: The arrays that receive the results, with room for all groups.
        whole: Whether the tableaux cover all of f, as in `build`.

    Returns:
        The logarithm of that unit, or NaN if the numbers of particles are not the model's. Where the images cancel, the
        unit is no smaller than 1e-12 of the sum of their sizes.
    """
    top, psi, size = -np.inf, work.weights[0, 0] * 0, 0.0
    for group in range(len(work.kept)):
        if not build(tables, group, occupied, work, group, whole):
            return np.nan
        top = max(top, work.scales[group])
    for group in range(len(work.kept)):
        unit = np.exp(work.scales[group] - top)
        for weight in work.weights[group]:
            psi, size = psi + weight * unit, size + abs(weight) * unit
    reference = top + np.log(max(abs(psi), 1e-12 * size))  # A symmetry may make ψ exactly 0.
    for group in range(len(work.kept)):
        share_out(work, group, reference)
    return reference


@inlined
def describe(tables: Tables, occupied: np.ndarray, changed: np.ndarray, count: int, move: np.ndarray) -> int:
    """Work out which modes a move fills and empties, and which rows of Φ it brings into use and out of use.

    Args:
        tables: The parameters of the state.
        occupied: The occupation of each mode before the move, (n_modes,).
        changed: The modes whose occupations change.
        count: How many of the first entries of `changed` count.
        move: The array that receives the description, as `Work.move` holds it.

    Returns:
        The length of the lists ADDED and REMOVED, or −1 if the move leaves the space by changing a number of particles.
    """
    n_sites, added, removed, entering, leaving, in_first_block = tables.n_sites, 0, 0, 0, 0, 0
    for k in range(count):
        mode = changed[k]
        comes = occupied[np.uint32(mode)] == 0
        # The mode is written to the end of both lists, but only the list that it belongs to grows.
        move[ADDED, added], move[REMOVED, removed] = mode, mode
        added, removed = added + comes, removed + (not comes)
        in_first_block += (mode < n_sites) * (2 * comes - 1)
        if not tables.are_spins:
            enters = comes == (mode < n_sites)
            move[ENTERING, entering], move[LEAVING, leaving] = mode, mode
            entering, leaving = entering + enters, leaving + (not enters)
    if tables.n_first >= 0 and (added != removed or in_first_block):
        return -1
    if tables.is_pfaffian:
        move[ORDER, 0] = count * (1 + tables.are_spins)
        for k in range(count if tables.are_spins else added):
            is_up = occupied[np.uint32(changed[k])]
            move[ENTERING, 2 * k] = 2 * changed[k] + is_up if tables.are_spins else move[ADDED, k]
            move[ENTERING, 2 * k + 1] = 2 * changed[k] + 1 - is_up if tables.are_spins else move[REMOVED, k]
        for k in range(min(added, removed), max(added, removed)):
            move[ADDED if added < removed else REMOVED, k] = tables.n_modes - 1
        return max(added, removed)
    move[ORDER, 0] = added * (1 + tables.are_spins)
    for k in range(added * tables.are_spins):  # only for spins, each of which has two labels
        move[ENTERING, 2 * k], move[ENTERING, 2 * k + 1] = move[ADDED, k], move[ADDED, k] + n_sites
        move[LEAVING, 2 * k], move[LEAVING, 2 * k + 1] = move[REMOVED, k], move[REMOVED, k] + n_sites
    return added


@inlined
def sign_of(tables: Tables, occupied: np.ndarray, move: np.ndarray, added: int) -> float:
    """Return the sign that ψ'/ψ has beside the minor, from the order of fermions and holes and the holes' own places.

    `occupied` is the configuration before the move, and `move` and `added` are what `describe` has found. If the modes
    in `tables` are spins, the sign is always 1.
    """
    passed = 0
    first_hole = tables.n_modes if tables.is_pfaffian else tables.n_sites  # A Pfaffian has particles alone.
    entering, leaving = (move[ADDED], move[REMOVED]) if tables.is_pfaffian else (move[ENTERING], move[LEAVING])
    for k in range(0 if tables.are_spins else added):
        low, high = min(entering[k], leaving[k]), max(entering[k], leaving[k])
        for mode in range(low + 1, high):
            passed += (occupied[np.uint32(mode)] != 0) != (mode >= first_hole)
        for earlier in range(k):
            passed += (low < entering[earlier] < high) + (low < leaving[earlier] < high)
        passed += (low >= first_hole) * (low - first_hole) + (high >= first_hole) * (high - first_hole)
    return 1.0 - 2 * (passed & 1)


@inlined
def minor_of(tables: Tables, tableau: Tableau, work: Work) -> Any:
    """Return the factor by which a move multiplies the determinants of one group, as a vector, without `sign_of`.

    `tableau` is that group's, for the state in `tables`. `describe` has written the move to `work`, and it changes at
    least one mode.
    """
    move = work.move
    if tables.is_pfaffian:
        return skew_minor(tableau, move[ENTERING], move[ORDER, 0], work.scratch)
    return minor(tableau, move[ENTERING], move[LEAVING], move[ORDER, 0], work.scratch)


@inlined
def factor_of(tables: Tables, factors: np.ndarray, units: np.ndarray, move: np.ndarray, added: int) -> Any:
    """Return the factor by which a move multiplies the Jastrow and RBM factors of one group, as a vector.

    Args:
        tables: The parameters of the state.
        factors: The group's row of `tables.factors`.
        units: The group's row of `Work.units`, before the move.
        move: The move, as `describe` has written it.
        added: The number of modes that it fills, at least 1.
    """
    hidden, stride = tables.n_hidden, tables.n_hidden + tables.n_modes + 1
    above = below = even = odd = like(units, 1.0)
    for k in range(added):
        new, old = move[ADDED, k], move[REMOVED, k]
        above = above * get(units, 2 * hidden + new) * get(factors, (old + 1) * stride - 1)
        below = below * get(units, 2 * hidden + old) * get(factors, new * stride + hidden + old)
        for earlier in range(k):
            to_new, to_old = hidden + move[ADDED, earlier], hidden + move[REMOVED, earlier]
            above = above * get(factors, new * stride + to_new) * get(factors, old * stride + to_old)
            below = below * get(factors, new * stride + to_old) * get(factors, old * stride + to_new)
    new, old = move[ADDED, 0] * stride, move[REMOVED, 0] * stride
    last_new, last_old = move[ADDED, added - 1] * stride, move[REMOVED, added - 1] * stride
    for j in range(hidden):  # Two products take turns, so that neither waits for the last multiplication.
        p, q = get(units, j) * get(factors, new + j), get(units, hidden + j) * get(factors, old + j)
        if added > 1:
            p, q = p * get(factors, last_new + j), q * get(factors, last_old + j)
            for k in range(1, added - 1):
                p = p * get(factors, move[ADDED, k] * stride + j)
                q = q * get(factors, move[REMOVED, k] * stride + j)
        even, odd = odd, even * (p + q)
    return above * reciprocal(below) * even * odd


@inlined
def move_units(tables: Tables, factors: np.ndarray, units: np.ndarray, new: int, old: int) -> None:
    """Update the units of one group for one particle that goes from one mode to another.

    Args:
        tables: The parameters of the state.
        factors: The group's row of `tables.factors`.
        units: The group's row of `Work.units`, which is changed in place.
        new: The mode that is filled.
        old: The mode that is emptied.
    """
    hidden, stride = tables.n_hidden, tables.n_hidden + tables.n_modes + 1
    for j in range(hidden):
        p, q = get(units, j) * get(factors, new * stride + j), get(units, hidden + j) * get(factors, old * stride + j)
        inverse = reciprocal(p + q)
        put(units, j, p * inverse)
        put(units, hidden + j, q * inverse)
    for j in range(hidden, stride - 1):
        put(units, hidden + j, get(units, hidden + j) * get(factors, new * stride + j) / get(factors, old * stride + j))
