"""The second Rényi entropy, −log Tr ρ_A², from the swap of the region A between samples of different chains."""

from typing import Any

import numpy as np

from vmcsr.measure.amplitudes import log_psi, shares
from vmcsr.measure.jackknife import STRAYS, Groups, estimate
from vmcsr.measure.scope import region_name
from vmcsr.measure.survey import Survey
from vmcsr.physics.sites import Fermions
from vmcsr.physics.symmetry import reordering_signs

_PARTNERS = 8  # of each sample. A swap costs far less than a new sample.
_RESOLVED = 3  # error bars, by which Tr ρ² has to exceed 0 for its logarithm to mean anything


def renyi(survey: Survey) -> dict[str, Any]:
    """Estimate the entropy of the region of `survey`, under the name of that region. All ranks must call it.

    The entropy is NaN if the samples cannot tell Tr ρ² from 0.
    """
    evaluator, comm, all_chains = survey.evaluator, survey.comm, survey.samples.chains.total
    region = range(survey.n_sites // 2) if survey.region is None else survey.region
    inside = np.resize(np.isin(np.arange(survey.n_sites), region), survey.x.shape[1])
    region_first = np.argsort(~inside, kind="stable")  # It moves the fermions of the region before all others.
    with comm.together():
        own = log_psi(evaluator, survey.x)
    x, logs = (survey.gathered(part) for part in (survey.x, own))
    # Each chain of the first half has a partner in the second. A lone chain is cut in two.
    total = len(x) - STRAYS
    n_chains, length = (all_chains // 2, total // all_chains) if all_chains > 1 else (1, total // 2)
    mine, strays = comm.share(n_chains * length), np.asarray(comm.share(STRAYS), int)
    index, partners = np.append(np.asarray(mine, int), total + strays), min(_PARTNERS, length)

    def local(rows: slice) -> np.ndarray:
        chain, step = np.divmod(index[rows, None] % (n_chains * length), length)
        b = ((chain + n_chains) * length + (step + np.arange(partners)) % length).ravel()
        a = np.repeat(index[rows], partners)
        swapped = np.where(inside, x[b], x[a]), np.where(inside, x[a], x[b])
        kept = survey.space.contains(swapped[0]) & survey.space.contains(swapped[1])
        a, b, swapped = a[kept], b[kept], (swapped[0][kept], swapped[1][kept])
        # The swap is its own inverse, so the bounded estimator of `ladders` serves. The gauge cancels.
        values = np.zeros(len(kept))
        values[kept] = (
            2 * shares(log_psi(evaluator, swapped[0]) + log_psi(evaluator, swapped[1]) - logs[a] - logs[b]).real
        )
        if isinstance(survey.hamiltonian.sites, Fermions):
            values[kept] *= np.prod([reordering_signs(each, region_first) for each in (x[a], x[b], *swapped)], axis=0)
        return values.reshape(-1, partners).mean(axis=1, keepdims=True)

    purity = Groups(mine, n_chains, length, comm, strays=strays).mean(local, partners * x.shape[1])[:, 0]
    is_resolved = purity[0] > _RESOLVED * estimate(purity)["error"] and purity.min() > 0
    entropy = estimate(-np.log(purity) if is_resolved else np.full(len(purity), np.nan))
    # Even the strays can miss a rare entanglement across the cut, so allow for two samples whose swaps all give 0.
    entropy["error"] = float(np.maximum(entropy["error"], 2 / (n_chains * length)))
    return {region_name(survey.region): entropy}
