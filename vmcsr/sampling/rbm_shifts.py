"""The numba kernel that sweeps a sum of RBMs by `Shift` moves. `rbm_tables` has the formula and its symbols."""

import numpy as np

from vmcsr.qgt.kernels import kernel
from vmcsr.sampling.rbm_kernels import _REFRESH_EVERY, Factors, _accept, _level, _ratio, _refresh


@kernel
def sweep(
    factors: Factors, all_sites: np.ndarray, all_steps: np.ndarray, power: float, x: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Metropolis sweeps from each row of ``x``, with the table of moves ``all_sites`` and ``all_steps`` (M, K)."""
    n_chains, n_sweeps, sweep_size, _ = numbers.shape
    (n_moves, n_changed), n_sites, top = all_sites.shape, x.shape[1], factors.visible.shape[1] // 2
    samples, accepted = np.empty((n_chains, n_sweeps, n_sites), x.dtype), np.zeros(n_chains, np.int64)
    p, q, terms = np.empty_like(factors.origin), np.empty_like(factors.origin), np.empty_like(factors.offset)
    levels = np.empty(n_sites, np.int64)
    sites, steps = np.empty((1, n_changed), np.int32), np.empty((1, n_changed), np.int64)
    can_update = len(terms) == 1 and n_changed <= 2

    def fits(times: int) -> bool:
        inside = True
        for k in range(n_changed):
            inside &= 0 <= levels[sites[0, k]] + times * steps[0, k] <= top
        return inside

    for chain in range(n_chains):
        for site in range(n_sites):
            levels[site] = _level(factors, x[chain, site])
        _refresh(factors, levels, p, q, terms)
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
                odds = (1.0 + (forwards and backwards)) / (1.0 + fits(2))
                psi = new_psi = terms[0] * 0
                for g in range(len(terms)):
                    psi += terms[g]
                    new_psi += terms[g] * _ratio(factors, sites, steps, 0, p, q, g)
                squared = (new_psi * np.conj(new_psi)).real / (psi * np.conj(psi)).real
                if not numbers[chain, done, proposal, 1] < odds * (squared if power == 2 else squared ** (power / 2)):
                    continue
                accepted[chain] += 1
                for k in range(n_changed):
                    levels[sites[0, k]] += steps[0, k]
                if can_update and accepted[chain] % _REFRESH_EVERY:
                    _accept(factors, sites, steps, p, q, 0)
                else:
                    _refresh(factors, levels, p, q, terms)
            for site in range(n_sites):
                samples[chain, done, site] = factors.first_state + factors.spacing * levels[site]
    return samples, accepted
