"""The determinants of a bond-backflow state, and what a move does to them. `models/bond_backflow/` has the formulas.

Each mode in use has a slot, which is its row of the matrix A. For each image of the orbitals Φ, the kernel keeps
G = Φ A⁻¹. A move changes the m rows of the modes near it. With their new weights w, those rows times A⁻¹ are R = w G,
and the determinant is multiplied by det B, where B is the m columns of R that belong to their slots. After the move,

    G ← G − G[:, slots] B⁻¹ (R − I[slots]).
"""

from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu.compiling import inlined, uncounted
from vmcsr.backend.cpu.dense import determinant, solve, subtract_product
from vmcsr.backend.cpu.occupation_moves import MOST_CHANGED
from vmcsr.backend.cpu.simd import clip, get, get_number, lanes_of, like, put, put_number, spread, width_of
from vmcsr.backend.cpu.tableau import vectors

CHANNELS_AT_ONCE = 8
LEAVING, ENTERING = range(2)  # the rows of `Work.hops`
MODE, SLOT = range(2)  # the rows of `Work.changed_rows`


class Tables(NamedTuple):
    """The numbers of a state with M modes, of which n are in use, each with up to P neighbours.

    Attributes:
        orbitals: For each image, Φ and below it the identity, with `width` vectors in each of the M + n rows.
        coefficients: The coefficient of each image, in double precision.
        hidden: What each neighbour adds to the hidden units of a mode's bonds, which lie in the lanes. The shape in
            vectors is (kinds, P, states, bond_width, channels).
        linear: What it adds to their η, with the 1 of the mode itself: (kinds, the other spin on the mode's own site,
            P, states, bond_width).
        readout: The weights of the hidden units, (kinds, bond_width, channels).
        kinds: The kind of each mode's surroundings, (M,).
        neighbours: The neighbours of each mode, with the mode itself first, (M, P).
        factors: The factor of each neighbour's orbitals, which is 0 for one that only pads, (M, P).
        holes: 1 for the modes that are in use when they are empty, (M,).
        signs: The factor ±1 that each mode gives to ψ when it is in use, (M,).
        couplings: The Jastrow matrix J, (M, M), in double precision.
        n_sites: The number of sites.
        n_used: n.
        n_used_first: The number of modes in use among the first `n_sites`.
        n_channels: The number of hidden units of a bond, padded to a multiple of CHANNELS_AT_ONCE.
        width: The number of vectors that hold n numbers, rounded up to an even one.
        bond_width: The number of vectors that hold P numbers.
        floor: The smallest size that a pivot of A may have.
    """

    orbitals: np.ndarray
    coefficients: np.ndarray
    hidden: np.ndarray
    linear: np.ndarray
    readout: np.ndarray
    kinds: np.ndarray
    neighbours: np.ndarray
    factors: np.ndarray
    holes: np.ndarray
    signs: np.ndarray
    couplings: np.ndarray
    n_sites: int
    n_used: int
    n_used_first: int
    n_channels: int
    width: int
    bond_width: int
    floor: float


class Work(NamedTuple):
    """All that the kernels keep for one configuration, and their work space.

    Attributes:
        g: G for each image, with room for A⁻¹ below it.
        shares: Each image's term of ψ, in a unit that the caller keeps.
        scales: The logarithm of a factor that each share lacks just after it has been built.
        states: For each mode, 1 if it is in use, plus 2 if the other mode of its site is.
        slots: The slot of each mode that is in use.
        field: J x, for the occupations x.
        hops: The modes that are LEAVING and ENTERING use in a move, (2, MOST_CHANGED).
        changed_rows: The MODE and the SLOT of each row of A that is being made, (2, n).
        etas: The weights w of those rows without the neighbours' factors, (n, bond_width) vectors.
        is_listed: Marks for the modes, which are 0 between two calls.
        chunks: Marks for the pairs of vectors in a row of G, likewise.
        hidden: The hidden units of one mode's bonds, (bond_width, channels) vectors.
        matrix: Room for n rows of twice the width.
        line: Room for one row of G.
        columns: Room for G[:, slots], in rows as wide as G's.
    """

    g: np.ndarray
    shares: np.ndarray
    scales: np.ndarray
    states: np.ndarray
    slots: np.ndarray
    field: np.ndarray
    hops: np.ndarray
    changed_rows: np.ndarray
    etas: np.ndarray
    is_listed: np.ndarray
    chunks: np.ndarray
    hidden: np.ndarray
    matrix: np.ndarray
    line: np.ndarray
    columns: np.ndarray


def work_for(tables: Tables) -> Work:
    """Allocate a `Work` for the state in `tables`."""
    dtype, n_modes, n_images = tables.orbitals.dtype, len(tables.neighbours), len(tables.orbitals)
    lanes = lanes_of(dtype)
    entries = tables.orbitals.shape[1] // lanes
    return Work(
        g=vectors(entries, dtype, lanes, n_images),
        shares=np.zeros(n_images, tables.coefficients.dtype),
        scales=np.zeros(n_images),
        states=np.zeros(n_modes, np.uint8),
        slots=np.zeros(n_modes, np.int64),
        field=np.zeros(n_modes),
        hops=np.zeros((2, MOST_CHANGED), np.int64),
        changed_rows=np.zeros((2, tables.n_used + 1), np.int64),
        etas=vectors(tables.n_used * tables.bond_width, tables.hidden.dtype, lanes)[0],
        is_listed=np.zeros(n_modes, np.uint8),
        chunks=np.zeros(tables.width // 2, np.uint8),
        hidden=vectors(tables.n_channels * tables.bond_width, tables.hidden.dtype, lanes)[0],
        matrix=vectors(2 * tables.n_used * tables.width, dtype, lanes)[0],
        line=vectors(tables.width, dtype, lanes)[0],
        columns=vectors(entries, dtype, lanes)[0],
    )


@inlined
def run_network(tables: Tables, work: Work, mode: int, row: int) -> None:
    """Compute the hidden units of the bonds of one `mode` in `work`, and from those the η of this `row`."""
    table, states, bond_width, n_channels = tables.hidden, work.states, tables.bond_width, tables.n_channels
    n_places, own = tables.neighbours.shape[1], np.uint32(mode)
    kind = np.int64(tables.kinds[own])
    for part in range(bond_width):
        eta = like(table, 0.0)
        for seen in range(n_places):
            entry = ((2 * kind + (states[own] >> 1)) * n_places + seen) * 4 + states[tables.neighbours[own, seen]]
            eta = eta + get(tables.linear, entry * bond_width + part)
        for first in range(part * n_channels, (part + 1) * n_channels, CHANNELS_AT_ONCE):
            a = b = c = d = e = f = g = h = like(table, 0.0)
            for seen in range(n_places):
                entry = (kind * n_places + seen) * 4 + states[tables.neighbours[own, seen]]
                at = entry * bond_width * n_channels + first
                a, b, c, d = a + get(table, at), b + get(table, at + 1), c + get(table, at + 2), d + get(table, at + 3)
                at += 4
                e, f, g, h = e + get(table, at), f + get(table, at + 1), g + get(table, at + 2), h + get(table, at + 3)
            for unit, z in enumerate((a, b, c, d, e, f, g, h), first):
                clipped, weight = clip(z, -1.0, 1.0), get(tables.readout, kind * bond_width * n_channels + unit)
                eta = eta + (clipped + 1.0) * (z + z - clipped + 1.0) * (0.25 * weight)
                put(work.hidden, unit, z)
        put(work.etas, row * bond_width + part, eta)


@inlined
def weight_of(tables: Tables, work: Work, row: int, mode: int, bond: int) -> complex:
    """Return the weight w of one `bond` in the changed `row` of `work`, which is that of this `mode`."""
    eta = get_number(work.etas, row * tables.bond_width * width_of(work.etas) + bond)
    return eta * tables.factors[np.uint32(mode), bond]


@inlined
def _mix(tables: Tables, work: Work, row: int, source: np.ndarray, j: int, target: np.ndarray, at: int) -> None:
    """Write the vectors j and j + 1 of one changed `row` of w times `source` to `target`, from the vector `at` on."""
    mode = np.uint32(work.changed_rows[MODE, row])
    first = second = like(source, 0.0)
    for bond in range(tables.neighbours.shape[1]):
        weight = spread(source, weight_of(tables, work, row, mode, bond))
        there = np.int64(tables.neighbours[mode, bond]) * tables.width + j
        first, second = first + weight * get(source, there), second + weight * get(source, there + 1)
    put(target, at, first)
    put(target, at + 1, second)


@inlined
def _toggle(tables: Tables, states: np.ndarray, mode: int) -> None:
    """Bring one `mode` into use or out of use."""
    states[mode] ^= 1
    if len(states) > tables.n_sites:
        states[mode + tables.n_sites if mode < tables.n_sites else mode - tables.n_sites] ^= 2


@uncounted
def place(tables: Tables, occupied: np.ndarray, work: Work) -> tuple[float, float]:
    """Set `work` on the configuration `occupied`, with its slots in the order of the modes. No image is built yet.

    Returns:
        The sign that ψ has beside the determinants, which is 0 if the numbers of fermions are not the state's, and the
        logarithm of the Jastrow factor.
    """
    states, field, count, in_first_block, sign, exponent = work.states, work.field, 0, 0, 1.0, 0.0
    for mode in range(len(states)):
        states[mode], field[mode] = 0, 0.0
    for mode in range(len(states)):
        if occupied[mode] != tables.holes[mode]:
            _toggle(tables, states, mode)
            work.slots[mode] = count
            count, in_first_block, sign = count + 1, in_first_block + (mode < tables.n_sites), sign * tables.signs[mode]
        couplings = tables.couplings[mode]
        for other in range(len(field) if occupied[mode] else 0):
            field[other] += couplings[other]
    for mode in range(len(states)):
        exponent += 0.5 * occupied[mode] * field[mode]
    return sign * (count == tables.n_used and in_first_block == tables.n_used_first), exponent


@uncounted
def weigh_all(tables: Tables, work: Work) -> None:
    """List all modes in use as the changed rows of `work`, in the order of their slots, and compute their weights."""
    for mode in range(len(work.states)):
        if work.states[mode] & 1:
            work.changed_rows[MODE, work.slots[mode]] = mode
            run_network(tables, work, mode, work.slots[mode])


@uncounted
def build(tables: Tables, work: Work, image: int, height: int) -> None:
    """Compute the share and the scale of one `image` anew, and the first `height` rows of its G, after `weigh_all`."""
    matrix, orbitals, g, width, n = work.matrix, tables.orbitals[image], work.g[image], tables.width, tables.n_used
    for row in range(n):
        for j in range(0, width, 2):
            _mix(tables, work, row, orbitals, j, matrix, 2 * row * width + j)
        for j in range(width):
            put(matrix, (2 * row + 1) * width + j, 0.0)
        put_number(matrix, (2 * row + 1) * width * width_of(matrix) + row, -1.0)
    product, work.scales[image] = solve(matrix, n, 2 * width, tables.floor)
    work.shares[image] = tables.coefficients[image] * product
    height = (height + 3) // 4 * 4
    for entry in range(height * width):
        put(g, entry, 0.0)
    subtract_product(g, height, width, orbitals, n, matrix, 2 * width)


@uncounted
def build_all(tables: Tables, work: Work, height: int) -> float:
    """Build the first `height` rows of G for all images, and return the logarithm of the unit of their shares."""
    weigh_all(tables, work)
    unit = -np.inf
    for image in range(len(work.shares)):
        build(tables, work, image, height)
        unit = max(unit, work.scales[image] + np.log(abs(work.shares[image])))
    for image in range(len(work.shares)):
        work.shares[image] *= np.exp(work.scales[image] - unit)
    return unit


@inlined
def begin_move(tables: Tables, work: Work, changed: np.ndarray, count: int) -> tuple[int, int, float]:
    """Change the first `count` of the modes `changed` in `work`, and compute the weights of the rows that they alter.

    G and the Jastrow field stay as they are. `undo_move` takes the move back.

    Returns:
        The number of hops, the number m of changed rows, and the factor that ψ gets beside det B. All three are 0, and
        nothing is changed, if the move does not keep the number of fermions of each spin.
    """
    states, hops, n_sites, leaving, entering, in_first_block = work.states, work.hops, tables.n_sites, 0, 0, 0
    exponent = 0.0
    for k in range(count):
        mode = changed[k]
        leaves = int(states[mode] & 1)
        # The mode is written to the end of both lists, but only the list that it belongs to grows.
        hops[LEAVING, leaving], hops[ENTERING, entering] = mode, mode
        leaving, entering = leaving + leaves, entering + 1 - leaves
        in_first_block += (mode < n_sites) * (2 * leaves - 1)
        field = work.field[mode]
        for other in changed[:count]:
            field += 0.5 * step_of(tables, work, other) * tables.couplings[mode, other]
        exponent += step_of(tables, work, mode) * field
    if leaving != entering or in_first_block:
        return 0, 0, 0.0

    factor = np.exp(exponent)
    for k in range(leaving):  # A hop keeps its slot, and gets a sign from each mode in use that it passes.
        source, target, passed = hops[LEAVING, k], hops[ENTERING, k], 0
        for mode in range(min(source, target) + 1, max(source, target)):
            passed += states[np.uint32(mode)]
        factor *= (1 - 2 * (passed & 1)) * tables.signs[source] * tables.signs[target]
        _toggle(tables, states, source)
        _toggle(tables, states, target)
        work.slots[target] = work.slots[source]

    # The rows that hop come last, since only they are far from those of the identity in B.
    rows, is_listed, m = work.changed_rows, work.is_listed, 0
    for k in range(entering):
        is_listed[hops[ENTERING, k]] = 1
    for k in range(count):
        site = changed[k] - n_sites * (changed[k] >= n_sites)
        for first in range(0, len(states), n_sites):
            for bond in range(tables.neighbours.shape[1]):
                mode = tables.neighbours[np.uint32(first + site), bond]
                rows[MODE, np.uint32(m)] = mode
                m += states[mode] & 1 & ~is_listed[mode]
                is_listed[mode] = states[mode] & 1
    for k in range(entering):
        rows[MODE, m + k] = hops[ENTERING, k]
    m += entering
    for row in range(m):
        mode = np.uint32(rows[MODE, row])
        is_listed[mode], rows[SLOT, row] = 0, work.slots[mode]
        run_network(tables, work, mode, row)
    return leaving, m, factor


@inlined
def step_of(tables: Tables, work: Work, mode: int) -> float:
    """Return by how much the occupation of a `mode` changes from the configuration in `work`, if it changes."""
    return 1.0 - 2 * ((work.states[mode] & 1) ^ tables.holes[mode])


@inlined
def undo_move(tables: Tables, work: Work, n_hops: int) -> None:
    """Take back the `n_hops` hops that `begin_move` has made."""
    for k in range(n_hops):
        _toggle(tables, work.states, work.hops[LEAVING, k])
        _toggle(tables, work.states, work.hops[ENTERING, k])


@inlined
def minor(tables: Tables, work: Work, image: int, m: int) -> complex:
    """Return det B of one `image`, for the `m` rows that `begin_move` has changed."""
    matrix, line, chunks, slots, g = work.matrix, work.line, work.chunks, work.changed_rows[SLOT], work.g[image]
    lanes = width_of(matrix)
    width = (m + lanes - 1) // lanes
    for row in range(m):  # Nearby modes mostly have nearby slots, so B needs only a few vectors of each row of R.
        chunks[slots[row] // (2 * lanes)] = 1
    for row in range(m):
        for chunk in range(len(chunks)):
            if chunks[chunk]:
                _mix(tables, work, row, g, 2 * chunk, line, 2 * chunk)
        put(matrix, (row + 1) * width - 1, 0.0)
        for column in range(m):
            put_number(matrix, row * width * lanes + column, get_number(line, slots[column]))
    for row in range(m):
        chunks[slots[row] // (2 * lanes)] = 0
    return determinant(matrix, m, width)


@uncounted
def update(tables: Tables, work: Work, image: int, m: int) -> None:
    """Bring the G of one `image` up to date with the `m` rows that `begin_move` has changed."""
    matrix, slots, g, width = work.matrix, work.changed_rows[SLOT], work.g[image], tables.width
    lanes, n_modes = width_of(matrix), len(work.states)
    of_minor = (m + lanes - 1) // lanes
    whole = of_minor + width  # The rows of `matrix` are [B | R − I].
    for row in range(m):
        for j in range(0, width, 2):
            _mix(tables, work, row, g, j, matrix, row * whole + of_minor + j)
        put(matrix, row * whole + of_minor - 1, 0.0)
        start = (row * whole + of_minor) * lanes
        for column in range(m):
            put_number(matrix, row * whole * lanes + column, get_number(matrix, start + slots[column]))
        put_number(matrix, start + slots[row], get_number(matrix, start + slots[row]) - 1.0)
    solve(matrix, m, whole, tables.floor**2)
    for mode in range(n_modes):
        start = mode * width * lanes
        for column in range(m):
            put_number(work.columns, start + column, get_number(g, start + slots[column]))
    subtract_product(g, (n_modes + 3) // 4 * 4, width, work.columns, m, matrix, whole)
