"""Metropolis sweeps of a sum of RBMs, which follow the same paths as those in JAX."""

import numpy as np

from vmcsr.backend.cpu.compiling import kernel
from vmcsr.backend.cpu.open_pairs import PairTable, pair_at_count, pair_at_weight, pair_table, running_weight, toggle
from vmcsr.backend.cpu.rbm import Factors, accept, level_of, packed, ratio, refresh, size_of, sum_of

__all__ = ["Factors", "by_flips_or_exchanges", "by_shifts", "packed", "pair_table"]

_REFRESH_EVERY = 256  # Accepted moves; each adds a few roundings to p and q.
_SMALLEST_TERM = 1e-100  # Below this, the next move could take a term to zero for good.
# The indices of the only move and of the only term. For a literal 0, numba would compile the callee again.
_MOVE, _TERM = np.uint32(0), np.int64(0)


@kernel
def by_flips_or_exchanges(
    factors: Factors, table: PairTable, power: float, x: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run Metropolis sweeps that exchange the values of two sites or, if there are no pairs, change that of one site.

    Args:
        factors: The tables of the model.
        table: The pairs of sites that may be exchanged.
        power: The chains sample |ψ| to this power.
        x: The configuration that each chain starts from, (chains, n_sites).
        numbers: Uniform random numbers, (chains, sweeps, sweep_size, 2): one to pick each move, and one to accept it.

    Returns:
        The configuration after each sweep, (chains, sweeps, n_sites), and each chain's count of accepted moves.
    """
    n_chains, n_sweeps, sweep_size, _ = numbers.shape
    n_sites, others = x.shape[1], factors.visible.shape[1] // 2
    samples, accepted = np.empty((n_chains, n_sweeps, n_sites), x.dtype), np.zeros(n_chains, np.int64)
    p, q = np.empty_like(factors.origin), np.empty_like(factors.origin)
    terms, new_terms = np.empty_like(factors.offset), np.ones_like(factors.offset)
    levels = np.empty(n_sites, np.int64)
    pairs, bits = table.pairs, np.empty(table.toggles.shape[1], np.uint64)
    n_changed = 2 if len(pairs) else 1
    sites, steps = np.empty((1, n_changed), np.int32), np.empty((1, n_changed), np.int64)
    cumulative, new_cumulative = np.empty(len(pairs)), np.empty(len(pairs))

    for chain in range(n_chains):
        for site in range(n_sites):
            levels[site] = level_of(factors, x[chain, site])
        refresh(factors, levels, p, q, terms)
        psi = sum_of(terms)
        total = new_total = running_weight(table, levels, cumulative)
        bits[:] = 0
        for site in range(n_sites):
            if levels[site]:
                toggle(table, np.int32(site), bits)
        for done in range(n_sweeps):
            for proposal in range(sweep_size):
                pick = numbers[chain, done, proposal, 0]
                if n_changed == 1:
                    move = min(int(pick * (n_sites * others)), n_sites * others - 1)
                    site, shift = (move, 0) if others == 1 else divmod(move, others)
                    sites[0, 0] = site
                    # The level rises by shift + 1, and wraps around after the highest.
                    steps[0, 0] = shift + 1 - (others + 1) * (levels[np.uint32(site)] + shift >= others)
                else:
                    if len(bits):
                        pair = min(pair_at_count(bits, int(pick * total)), len(pairs) - 1)
                    else:
                        pair = pair_at_weight(cumulative, pick * total)
                    sites[0, 0], sites[0, 1] = pairs[np.uint32(pair), 0], pairs[np.uint32(pair), 1]
                    steps[0, 0] = levels[np.uint32(sites[0, 1])] - levels[np.uint32(sites[0, 0])]
                    steps[0, 1] = -steps[0, 0]
                    if steps[0, 0] == 0:
                        continue
                for k in range(n_changed):
                    levels[np.uint32(sites[0, k])] += steps[0, k]
                if len(bits):
                    toggle(table, sites[0, 0], bits)
                    new_total = toggle(table, sites[0, 1], bits)
                elif n_changed == 2:
                    new_total = running_weight(table, levels, new_cumulative)
                # The probability of proposing the way back, over that of this proposal.
                odds = total / new_total if n_changed == 2 else 1.0

                if len(terms) == 1:
                    new_psi = ratio(factors, sites, steps, _MOVE, p, q, _TERM)
                    squared = (new_psi * np.conj(new_psi)).real
                else:
                    new_psi = psi * 0
                    for g in range(len(terms)):
                        new_terms[g] = terms[g] * ratio(factors, sites, steps, _MOVE, p, q, g)
                        new_psi += new_terms[g]
                    squared = (new_psi * np.conj(new_psi)).real / (psi * np.conj(psi)).real
                if not numbers[chain, done, proposal, 1] < odds * (squared if power == 2 else squared ** (power / 2)):
                    for k in range(n_changed):
                        levels[np.uint32(sites[0, k])] -= steps[0, k]
                        toggle(table, sites[0, k], bits)
                    continue

                accepted[chain] += 1
                total = new_total
                for pair in range(0 if len(bits) else len(pairs)):
                    cumulative[pair] = new_cumulative[pair]
                if len(terms) == 1 and accepted[chain] % _REFRESH_EVERY:
                    accept(factors, sites, steps, p, q, _TERM)
                    continue
                largest, smallest = 0.0, np.inf
                for g in range(len(terms)):
                    largest, smallest = max(largest, size_of(new_terms[g])), min(smallest, size_of(new_terms[g]))
                if accepted[chain] % _REFRESH_EVERY == 0 or smallest < _SMALLEST_TERM * largest:
                    refresh(factors, levels, p, q, terms)
                    psi = sum_of(terms)
                    continue
                psi = new_psi * (1 / largest)
                for g in range(len(terms)):
                    terms[g] = new_terms[g] * (1 / largest)
                    accept(factors, sites, steps, p, q, g)
            for site in range(n_sites):
                samples[chain, done, site] = factors.first_state + factors.spacing * levels[site]
    return samples, accepted


@kernel
def by_shifts(
    factors: Factors, all_sites: np.ndarray, all_steps: np.ndarray, power: float, x: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run Metropolis sweeps that pick a move from a table, and take it forwards or backwards, as `Shift` does.

    Args:
        factors: The tables of the model.
        all_sites: The sites that each move of the table changes, (moves, K).
        all_steps: What it adds to their levels when it is taken forwards, (moves, K).
        power: The chains sample |ψ| to this power.
        x: The configuration that each chain starts from, (chains, n_sites).
        numbers: Uniform random numbers, (chains, sweeps, sweep_size, 2): one to pick each move, and one to accept it.

    Returns:
        The configuration after each sweep, (chains, sweeps, n_sites), and each chain's count of accepted moves.
    """
    n_chains, n_sweeps, sweep_size, _ = numbers.shape
    (n_moves, n_changed), n_sites, top = all_sites.shape, x.shape[1], factors.visible.shape[1] // 2
    samples, accepted = np.empty((n_chains, n_sweeps, n_sites), x.dtype), np.zeros(n_chains, np.int64)
    p, q, terms = np.empty_like(factors.origin), np.empty_like(factors.origin), np.empty_like(factors.offset)
    levels = np.empty(n_sites, np.int64)
    sites, steps = np.empty((1, n_changed), np.int32), np.empty((1, n_changed), np.int64)
    can_update = len(terms) == 1 and n_changed <= 2

    # This says whether all levels stay among the local states if the present move is taken so many times.
    def fits(times: int) -> bool:
        inside = True
        for k in range(n_changed):
            inside &= 0 <= levels[sites[0, k]] + times * steps[0, k] <= top
        return inside

    for chain in range(n_chains):
        for site in range(n_sites):
            levels[site] = level_of(factors, x[chain, site])
        refresh(factors, levels, p, q, terms)
        for done in range(n_sweeps):
            for proposal in range(sweep_size):
                pick = min(int(numbers[chain, done, proposal, 0] * 2 * n_moves), 2 * n_moves - 1)
                for k in range(n_changed):
                    sites[0, k], steps[0, k] = all_sites[pick // 2, k], all_steps[pick // 2, k] * (1 - 2 * (pick % 2))
                forwards, backwards = fits(1), fits(-1)
                if not (forwards or backwards):
                    continue
                if not forwards:
                    for k in range(n_changed):
                        steps[0, k] = -steps[0, k]
                # The directions that are open before the move, over those that are open after it.
                odds = (1.0 + (forwards and backwards)) / (1.0 + fits(2))
                psi = new_psi = terms[0] * 0
                for g in range(len(terms)):
                    psi += terms[g]
                    new_psi += terms[g] * ratio(factors, sites, steps, _MOVE, p, q, g)
                squared = (new_psi * np.conj(new_psi)).real / (psi * np.conj(psi)).real
                if not numbers[chain, done, proposal, 1] < odds * (squared if power == 2 else squared ** (power / 2)):
                    continue
                accepted[chain] += 1
                for k in range(n_changed):
                    levels[sites[0, k]] += steps[0, k]
                if can_update and accepted[chain] % _REFRESH_EVERY:
                    accept(factors, sites, steps, p, q, _TERM)
                else:
                    refresh(factors, levels, p, q, terms)
            for site in range(n_sites):
                samples[chain, done, site] = factors.first_state + factors.spacing * levels[site]
    return samples, accepted
