"""The test that a NetKet operator is Hermitian, on a sample of its elements."""

from typing import TYPE_CHECKING

import numpy as np

from vmcsr.diagnostics.findings import Finding, judge
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.sampling.connections import sum_by_row
from vmcsr.sampling.elements import in_blocks, survey

if TYPE_CHECKING:
    from netket.operator import DiscreteOperator

_RANDOM_ELEMENTS = 256  # from each draw
_MAX_WORK = 2**22  # Elements in the rows that a draw's moves lead to. Beyond it, a share of the moves is tested.


def check_hermitian(operator: "DiscreteOperator") -> Finding:
    """Compare ⟨σ|H|σ'⟩ with the conjugate of ⟨σ'|H|σ⟩ for `operator`.

    The elements are those on the diagonal, one for each move, and some at random.
    """
    space, elements = space_of(operator.hilbert), as_operator(operator)
    rng, pairs = np.random.default_rng(0), []
    for x, found, new in survey(elements, space):
        pairs.append((found.diagonal, found.diagonal))
        count = len(found.values)
        picked = np.append(rng.permutation(new), rng.permutation(count)[:_RANDOM_ELEMENTS])
        picked = picked[: 1 + _MAX_WORK // max(count // len(x), space.n_sites)]
        targets = space.shifted(x[found.rows[picked]], found.sites[picked], found.steps[picked])
        for start, back in in_blocks(elements, space, targets):
            there = picked[start : start + len(back.diagonal)]
            returns = back.names == -found.names[there][back.rows]
            pairs.append((found.values[there], sum_by_row(back.rows[returns], back.values[returns], len(there))))
    forwards, backwards = map(np.concatenate, zip(*pairs, strict=True))
    errors = abs(forwards - backwards.conj()) / (abs(forwards).max() or 1)
    tolerance = 1000 * float(np.finfo(np.result_type(operator.dtype, np.float32)).eps)
    fault = "the Hamiltonian is not Hermitian: look for a term without its conjugate"
    return judge("hermitian", None, errors, tolerance, fault)
