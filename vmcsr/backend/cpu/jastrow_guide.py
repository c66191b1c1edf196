"""The walk of Green-function Monte Carlo under a Jastrow guide g, behind `vmcsr.measure.gfmc.jastrow`.

A hop's rate is a constant of its matrix element, times one factor for each step of a site by one level. With the field
h = J ℓ, the factor of site i is exp(h_i) for a step up and exp(−h_i) for a step down. A walker keeps these factors,
and a slot for each move that a term of H can have, so that a hop updates only the terms at the sites that it changes.
"""

from typing import NamedTuple

import numpy as np

from vmcsr.backend.cpu.compiling import inlined, kernel, uncounted
from vmcsr.backend.cpu.philox import four_uniforms


class Tables(NamedTuple):
    """A Hamiltonian of T terms and its guide, on n sites.

    A line is one row of the matrix of one term, and an entry is an element off its diagonal. A step has the number i if
    it raises the site i, n + i if it lowers that site, and 2n if it only pads.

    Attributes:
        first_line: The line of each term if all its sites have the level 0, (T,).
        first_slot: Where the slots of each term begin, (T + 1,).
        first_entry: Where the entries of each line begin, (lines + 1,).
        diagonal: The diagonal element of each line, (lines,).
        constants: The rate of each entry where the field is 0, (entries,).
        steps: The steps that make up each entry, (entries, K).
        first_use: Where the uses of each site by the terms begin, (n + 1,).
        uses: A term, and by how much its line changes if that site rises by one level, (uses, 2).
        couplings: J, (n, n).
        updates: By what each step multiplies the factor of each step, (2n + 1, 2n + 1).
    """

    first_line: np.ndarray
    first_slot: np.ndarray
    first_entry: np.ndarray
    diagonal: np.ndarray
    constants: np.ndarray
    steps: np.ndarray
    first_use: np.ndarray
    uses: np.ndarray
    couplings: np.ndarray
    updates: np.ndarray


class _Walker(NamedTuple):
    """What the kernel keeps of one walker.

    Attributes:
        lines: The present line of each term.
        factors: The factor of each step.
        entries: The entry in each slot.
        constants: Its constant, which is 0 if the slot is empty.
        steps: Its steps, (K, slots).
        rates: Its rate.
    """

    lines: np.ndarray
    factors: np.ndarray
    entries: np.ndarray
    constants: np.ndarray
    steps: np.ndarray
    rates: np.ndarray


@inlined
def _fill_slots(tables: Tables, walker: _Walker, term: int) -> None:
    """Put the entries of the present line of one `term` into its slots."""
    line = walker.lines[term]
    entry, end = tables.first_entry[line], tables.first_entry[line + 1]
    for slot in range(tables.first_slot[term], tables.first_slot[term + 1]):
        place, held = np.uint32(slot), np.uint32(entry * (entry < end))
        walker.entries[place], walker.constants[place] = held, tables.constants[held] * (entry < end)
        for k in range(len(walker.steps)):
            walker.steps[k, place] = tables.steps[held, k]
        entry += 1


@inlined
def _place(tables: Tables, walker: _Walker, levels: np.ndarray) -> float:
    """Set the `walker` on the configuration with these `levels`, and return its diagonal element."""
    n, factors, lines, diagonal = len(levels), walker.factors, walker.lines, 0.0
    for term in range(len(lines)):
        lines[term] = tables.first_line[term]
    for site in range(n):
        factors[site] = 0.0
    for site in range(n):
        level, couplings = levels[site], tables.couplings[site]
        for other in range(n if level else 0):
            factors[other] += level * couplings[other]
        for use in range(tables.first_use[site], tables.first_use[site + 1]):
            lines[tables.uses[use, 0]] += level * np.int64(tables.uses[use, 1])
    for site in range(n):
        factors[site] = np.exp(factors[site])
        factors[n + site] = 1 / factors[site]
    for term in range(len(lines)):
        diagonal += tables.diagonal[lines[term]]
        _fill_slots(tables, walker, term)
    return diagonal


@inlined
def _hop(tables: Tables, walker: _Walker, levels: np.ndarray, entry: int) -> float:
    """Move the `walker` and its `levels` by one `entry`, and return the change of its diagonal element."""
    n, factors, lines, change = len(levels), walker.factors, walker.lines, 0.0
    for step in tables.steps[entry]:
        if step == 2 * n:
            continue
        site, direction = (np.int64(step), 1) if step < n else (np.int64(step) - n, -1)
        levels[site] += direction
        updates = tables.updates[step]
        for other in range(2 * n):
            factors[other] *= updates[other]
        for use in range(tables.first_use[site], tables.first_use[site + 1]):
            term = tables.uses[use, 0]
            change -= tables.diagonal[lines[term]]
            lines[term] += direction * np.int64(tables.uses[use, 1])
            change += tables.diagonal[lines[term]]
            _fill_slots(tables, walker, term)
    return change


@inlined
def _total_rate(walker: _Walker) -> float:
    """Compute the rate of each slot of the `walker`, and return their sum."""
    rates, factors, total = walker.rates, walker.factors, 0.0
    first = walker.steps[0]
    for slot in range(len(rates)):
        rates[slot] = walker.constants[slot] * factors[first[slot]]
    for k in range(1, len(walker.steps)):
        steps = walker.steps[k]
        for slot in range(len(rates)):
            rates[slot] *= factors[steps[slot]]
    for slot in range(len(rates)):
        total += rates[slot]
    return total


@inlined
def _slot_at(rates: np.ndarray, mark: float) -> int:
    """Return the slot at which the running sum of the `rates` passes `mark`. It takes eight at a time while it can."""
    slot = 0
    while slot + 8 < len(rates):
        eight = 0.0
        for k in range(8):
            eight += rates[np.uint32(slot + k)]
        if eight >= mark:
            break
        slot, mark = slot + 8, mark - eight
    while slot + 1 < len(rates) and rates[np.uint32(slot)] < mark:
        slot, mark = slot + 1, mark - rates[np.uint32(slot)]
    return slot


@uncounted
def _walk_one(
    tables: Tables, walker: _Walker, levels: np.ndarray, seed: np.uint64, index: np.uint64, time: float, energy: float
) -> tuple[float, int]:
    """Move one walker as `walk` describes, and return the logarithm of its weight and its count of local energies."""
    diagonal, log_weight, count = _place(tables, walker, levels), 0.0, 0
    while True:
        count += 1
        pick, for_wait, _, _ = four_uniforms(seed, index, count)
        rate = _total_rate(walker)
        wait = -np.log(1 - for_wait) / rate
        if not wait < time or not np.isfinite(rate):
            return log_weight - time * (diagonal - rate - energy), count
        log_weight -= wait * (diagonal - rate - energy)
        time -= wait
        slot = _slot_at(walker.rates, min(max(pick, 1e-9), 1 - 1e-9) * rate)
        diagonal += _hop(tables, walker, levels, walker.entries[slot])


@kernel
def walk(
    tables: Tables, levels: np.ndarray, seed: np.uint64, indices: np.ndarray, time: float, energy: float
) -> tuple[np.ndarray, int]:
    """Move B walkers for some imaginary time, on the same paths as `Guide.walk` would.

    Args:
        tables: The Hamiltonian and the guide.
        levels: The level of each site for each walker, (B, n), which is changed in place.
        seed: The first word of the key of all random numbers.
        indices: The index of each walker among all, (B,), which is the second word of its key.
        time: How long they walk.
        energy: The energy that their local energies are counted from.

    Returns:
        The logarithm of each walker's weight, (B,), and the number of local energies that were computed.
    """
    n_slots = tables.first_slot[-1]
    walker = _Walker(
        np.zeros(len(tables.first_line), np.uint32),
        np.ones(len(tables.updates)),
        np.zeros(n_slots, np.uint32),
        np.zeros(n_slots),
        np.zeros((tables.steps.shape[1], n_slots), np.uint32),
        np.zeros(n_slots),
    )
    log_weights, evaluations = np.zeros(len(levels)), 0
    for row in range(len(levels)):
        log_weights[row], count = _walk_one(tables, walker, levels[row], seed, indices[row], time, energy)
        evaluations += count
    return log_weights, evaluations
