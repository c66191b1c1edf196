"""The fast paths against the plain model: the QGT's Jacobians, and amplitude ratios."""

import jax
import numpy as np

from vmcsr.diagnostics.derivatives import Direction, Leaves
from vmcsr.diagnostics.findings import Finding, judge
from vmcsr.diagnostics.subject import Subject
from vmcsr.models.ratios import Ratios
from vmcsr.pytrees import PyTree
from vmcsr.solve import GeometricTensor

_MOVES_PER_SIZE = 4


def check_tensor(
    check: str,
    tensor: GeometricTensor,
    subject: Subject,
    point: Leaves,
    directions: list[Direction],
    slopes: np.ndarray,
    scales: np.ndarray,
    tolerance: float,
) -> list[Finding]:
    """Check that Re u†Sv, for all pairs of `directions` u and v, is the covariance of their `slopes`.

    A pair within one leaf involves only that leaf's part of the Jacobian, and so points at it.

    Args:
        check: the method that has built the tensor, which names the findings.
        tensor: the geometric tensor S of `subject` at the parameters `point`.
        slopes: the derivatives of log ψ, (directions, samples).
        scales: the size of each direction's slopes, to which the errors are relative.
        tolerance: the largest error that passes.
    """
    centred = slopes - slopes.mean(axis=1, keepdims=True)
    expected = (centred.conj() @ centred.T).real / slopes.shape[1]
    found = np.empty_like(expected)
    for column, v in enumerate(directions):
        product = jax.device_get(jax.tree.leaves(tensor @ subject.variables(v.among(point))["params"]))
        found[:, column] = [np.vdot(u.vector, product[u.leaf]).real for u in directions]
    errors = abs(found - expected) / np.outer(scales, scales)

    owners = np.array([direction.leaf for direction in directions])
    fault = f'the QGT of method="{check}" is not that of the model\'s gradients. Use another method.'
    findings = [
        judge(check, subject.names[leaf], errors[np.ix_(owners == leaf, owners == leaf)], tolerance, fault)
        for leaf in np.unique(owners)
    ]
    if all(finding.status == "passed" for finding in findings):
        findings.append(judge(check, None, errors[owners[:, None] != owners], tolerance, fault))
    return findings


def check_ratios(
    ratios: Ratios,
    subject: Subject,
    point: Leaves,
    local_states: tuple[float, ...],
    rng: np.random.Generator,
    tolerance: float,
) -> list[Finding]:
    """Check on a random walk that all `ratios` are those of two full passes of `subject`, to within `tolerance`.

    The parameters are `point`. `rng` draws the moves among the `local_states` of a site, and accepts some of them.
    """
    x = np.array(subject.x)
    count, n_sites = x.shape
    tables = jax.jit(ratios.prepare)(subject.variables(point))
    cache = jax.jit(ratios.cache)(tables, x)
    propose, commit = jax.jit(ratios.propose), jax.jit(ratios.commit)

    def try_moves(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, PyTree, np.ndarray]:
        # Sites from windows of any width, so that some moves are of neighbours.
        widths = rng.integers(size, n_sites + 1, count)
        sites = np.array([rng.integers(n_sites) + rng.choice(w, size, replace=False) for w in widths])
        sites = (sites % n_sites).astype(np.int32)
        values, moved = rng.choice(local_states, sites.shape).astype(x.dtype), x[rows]
        np.put_along_axis(moved, sites, values, axis=1)
        fast, change = propose(tables, cache, x, rows.astype(np.int32), sites, values)
        full = np.exp(np.asarray(subject.log_psi(point, moved) - subject.log_psi(point, x[rows])))
        errors = abs(np.exp(np.asarray(fast)) - full) / np.maximum(1, abs(full))
        # A random move may leave the model's sector, where ψ need not be defined.
        return errors[np.isfinite(full)], moved, change, np.isfinite(full) & (abs(full) > 1e-3)

    sizes = [size for size in (1, 2, 4) if size <= min(ratios.max_sites, n_sites)]
    if not sizes:
        return [Finding("ratios", None, "skipped", "max_sites is 0, so every move takes a full pass")]
    fresh = [try_moves(rng.choice(count, (count,)), size)[0] for size in sizes for _ in range(2)]
    fault = "propose, on a fresh cache, disagrees with two full passes"
    findings = [judge("ratios", None, np.concatenate(fresh), tolerance, fault)]
    if findings[0].status == "passed":
        later = []
        for size in sizes * _MOVES_PER_SIZE:
            errors, moved, change, possible = try_moves(np.arange(count), size)
            accepted = possible & (rng.random(count) < 0.6)
            cache, x = commit(tables, cache, change, accepted), np.where(accepted[:, None], moved, x)
            later.append(errors)
        fault = "propose is right on a fresh cache, but disagrees with full passes after commit"
        findings.append(judge("ratios", None, np.concatenate(later), tolerance, fault))
    return findings
