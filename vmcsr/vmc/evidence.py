"""Measure what the verdict on a state rests on."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vmcsr.errors import VmcsrWarning
from vmcsr.optim.verdict import Evidence, verdict
from vmcsr.parallel import Communicator
from vmcsr.pytrees import Variables
from vmcsr.qgt.unique import first_occurrences
from vmcsr.sampling.connections import Connections, Operator
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.local_energy import diagonal, over_connections
from vmcsr.sampling.statistics import MIN_GROUPS, error_from_stretches, mixing
from vmcsr.vmc import reweighting
from vmcsr.vmc.blurred import Blurred, blurred, log_weights
from vmcsr.vmc.estimate import local_values
from vmcsr.vmc.movement import Movement
from vmcsr.vmc.problem import Problem
from vmcsr.vmc.samples import Samples
from vmcsr.vmc.state import RunState
from vmcsr.vmc.walk import Walk

LEAST_STEPS_TO_JUDGE = 20
_SHARE = 0.7
_MORE_IF_REPEATED, _MOST_ENTRIES = 16, 2**21  # The second counts samples times sites.
_DRAWS = 8
_MOST_BLOCKS, _LEAST_IN_A_BLOCK = 8, 128  # The variance of a shorter block of samples is too often small by chance.
_CHAINS_FOR_THE_EXCITATION, _MOVES_FOR_THE_EXCITATION = 16, 512
_ROUNDING = 1e-12  # of the sum of the off-diagonal elements in a row of H


def measure_energy(problem: Problem, state: RunState, n_samples: int | None = None) -> Evidence:
    """Estimate the energy of `state` on `problem` from `n_samples` new samples, by default a step's worth.

    The result has the `energy`, its `error`, the `variance` and the `v_score`. All ranks must call it.
    """
    if state.chains is None:
        return _of_exact_sum(problem, state.variables)
    walk = Walk.for_measuring(problem, state.variables, state.chains, n_samples)
    with problem.comm.together():
        samples = walk.draw()
    return gather_evidence(problem, samples)


def warn_of_doubts(problem: Problem, state: RunState, history: Sequence[float]) -> None:
    """Judge `state` on one more draw of `problem`, and raise a warning on rank 0 for each doubt. All must call it.

    `history` has the energy of every step, or is empty. Continuous systems get no verdict.
    """
    if problem.hamiltonian is None:
        return
    if state.chains is None:
        evidence = _of_exact_sum(problem, state.variables)
    else:
        with problem.comm.together():
            samples = Walk(problem, state.variables, state.chains.forked()).draw()
        evidence = gather_evidence(problem, samples)
    for doubt in verdict(evidence, history):
        if problem.comm.rank == 0:
            warnings.warn(doubt["message"], VmcsrWarning, stacklevel=3)


def gather_evidence(
    problem: Problem, samples: Samples, *, hot_energy: float | None = None, most_blurred: int | None = None
) -> Evidence:
    """Measure the energy of `problem` on `samples`, and how well their chains have mixed. All ranks must call it.

    About `most_blurred` of the samples are also blurred, for a variance that overlooks nothing. `hot_energy` is the
    energy at infinite temperature, which is sampled if it is not given.
    """
    comm = samples.comm
    with comm.together():
        hot_energy = _hot_energy(problem) if hot_energy is None else hot_energy
        values, logarithms = local_values(problem, samples), samples.log_weights()
    weights, by_chain, plain = reweighting.weighted_statistics(values, logarithms, comm)
    variance, error = float(plain.variance), float(plain.error_of_mean)
    seen_variance = variance
    is_classical, rounding, excitation = False, 0.0, math.nan
    if samples.chains.total < MIN_GROUPS:
        error = float(np.fmax(error, _error_of_few_chains(by_chain, comm)))
    if problem.can_blur:
        found = blurred(_to_blur(samples, most_blurred or samples.n_samples), problem.elements, _SHARE, 0)
        variance = _variance(samples, problem.elements, found)
        seen_variance = _usual_variance(samples, np.asarray(values) - plain.mean, weights)
        is_classical = found.c == 0
        rounding = 0.0 if is_classical else _ROUNDING * _SHARE / found.c
        excitation = _excitation(problem.elements, samples)
        # The samples' own error bar overlooks what they overlook.
        least = math.sqrt(variance / samples.n_samples)
        error = max(error, least) if plain.variance else least
    movement = Movement.of(samples)
    acceptance = movement.acceptance
    if acceptance is not None and not movement.is_seen_to_move:  # The moves that were accepted changed nothing.
        acceptance = 0.0
    of_the_state = float(plain.mean.real), error, variance, seen_variance, hot_energy, _particles(problem)
    of_the_chains = mixing(float(plain.r_hat), float(plain.tau_corr), samples.chains.total, samples.chain_length)
    return Evidence(*of_the_state, *of_the_chains, samples.chain_length, acceptance, is_classical, rounding, excitation)


def _of_exact_sum(problem: Problem, variables: Variables) -> Evidence:
    assert problem.exact_sum is not None
    with problem.comm.together():
        hot_energy = _hot_energy(problem)
    exact = problem.exact_sum(variables).statistics
    variance = max(float(exact.variance), 0.0)
    return Evidence(float(exact.mean.real), 0.0, variance, variance, hot_energy, _particles(problem))


def _particles(problem: Problem) -> int:
    """Return the number that the V-score counts: the fermions, or else the sites."""
    return problem.space.n_fermions or problem.space.n_sites


def _error_of_few_chains(by_chain: np.ndarray, comm: Communicator) -> float:
    """Return the error bar of the mean of the local energies, from long stretches of the chains of all ranks.

    NetKet's takes blocks of a 32nd of a chain for independent, which they are not if the chains are slow or short.
    """
    return error_from_stretches(np.concatenate(comm.host_gather(by_chain.real.astype(float).ravel())))


def _usual_variance(samples: Samples, deviations: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the median of the variances of the local energies in a few blocks of the samples of all ranks.

    A chain of a collapsed state now and then strays onto a configuration that is nearly switched off. That one sample
    can make the plain variance as large as the true one, which would hide the collapse. It does not move the median.

    Args:
        samples: This rank's samples.
        deviations: Their local energies less the mean energy, (chains, length).
        weights: Their normalised weights, or None if they all count alike.
    """
    with np.errstate(invalid="ignore", over="ignore"):  # The verdict reports an energy that is not finite by itself.
        squares = abs(deviations) ** 2 * (1 if weights is None else weights)
    total = samples.n_samples
    n_blocks = min(max(total // _LEAST_IN_A_BLOCK, 1), _MOST_BLOCKS)
    numbers = samples.chains.mine.start * samples.chain_length + np.arange(squares.size)
    blocks = numbers * n_blocks // total
    own = np.array([np.bincount(blocks, squares.ravel(), n_blocks), np.bincount(blocks, minlength=n_blocks)], float)
    sums, counts = samples.comm.host_sum(own)
    return float(np.median(sums / counts))


def _to_blur(samples: Samples, count: int) -> Samples:
    """Return about `count` of the samples over all ranks, evenly spaced along the chains.

    Repeats cost little. So where few samples differ, many more are blurred, which finds rarer zeros of ψ too.
    """
    count, length = min(count, samples.n_samples), samples.chain_length
    if samples.evaluator.unique:
        most_distinct = max(samples.comm.host_gather(len(first_occurrences(samples.flat)[0])))
        if most_distinct <= count / 4:
            count = max(count, min(_MORE_IF_REPEATED * count, _MOST_ENTRIES // samples.x.shape[-1]))
    taken = math.ceil(length * count / samples.n_samples)
    return replace(samples, x=samples.x[:, np.arange(taken) * length // taken])


def _excitation(hamiltonian: Operator, samples: Samples) -> float:
    """Return the energy of a local excitation, from the moves of H at the ends of the first few chains.

    It has a potential part, which is the change of the diagonal in a move, and a kinetic one, which is three times the
    move's element. That factor was chosen on the tuning problems of `python -m benchmarks ladder`.
    """
    comm = samples.comm
    own = samples.x[: max(_CHAINS_FOR_THE_EXCITATION - samples.chains.mine.start, 0), -1]
    x = np.concatenate(comm.host_gather(own))

    def some_moves(rows: slice, moves: Connections) -> tuple[np.ndarray, ...]:
        some = slice(None, None, 1 + len(moves.rows) // _MOVES_FOR_THE_EXCITATION)
        moves = Connections(moves.diagonal, *(column[some] for column in moves[1:]))
        return moves.targets(x[rows]), moves.diagonal.real[moves.rows], abs(moves.elements)

    with comm.together():
        blocks = over_connections(some_moves, hamiltonian, x, samples.evaluator.device)
        targets, before, sizes = map(np.concatenate, zip(*blocks, strict=True))
        if not sizes.any():
            return math.nan
        changes = abs(diagonal(hamiltonian, targets) - before)
        return float(np.average(changes + 3 * sizes, weights=sizes))


def _hot_energy(problem: Problem) -> float:
    """Return Tr H / dimension, from a fixed draw of configurations."""
    return float(np.mean([diagonal(problem.elements, problem.space.probes(draw)) for draw in range(_DRAWS)]))


def _variance(samples: Samples, hamiltonian: Operator, found: Blurred) -> float:
    """Return Σ |((H − E)ψ)(σ)|² / Σ |ψ(σ)|², in which the σ with ψ(σ) = 0 count too."""
    comm = samples.comm
    x = found.samples.reshape(found.energies.size, -1)
    energies, densities = found.energies.ravel(), found.densities.ravel()
    at_zero = ~(np.isfinite(energies) & np.isfinite(densities))
    with comm.together(), np.errstate(all="ignore"):
        logarithms, log_sizes = log_weights(samples, x, densities, at_zero)
        has_zeros = at_zero.any() and log_sizes is None
        beyond = _at_zeros(samples.evaluator, hamiltonian, x[at_zero], found.c) if has_zeros else 0.0
    weights = reweighting.normalised(logarithms, comm)
    variance = reweighting.linearised(np.where(at_zero, 0, energies), weights, comm)[1]
    return float(variance + sum(comm.host_gather(beyond)) / sum(comm.host_gather(np.exp(logarithms).sum())))


def _at_zeros(evaluator: Evaluator, hamiltonian: Operator, x: np.ndarray, c: float) -> float:
    """Return the sum over the rows of `x` of the limit of |E(σ)|² / r(σ) as ψ(σ) goes to 0."""
    index, inverse = first_occurrences(x)
    x = x[index]

    def limits(rows: slice, moves: Connections) -> np.ndarray:
        count = len(moves.diagonal)
        if not len(moves.rows):
            return np.zeros(count)
        log_psi = evaluator.log_psi(moves.targets(x[rows]))
        top = np.full(count, -np.inf)
        np.maximum.at(top, moves.rows, log_psi.real)
        psi = np.exp(log_psi - top[moves.rows])
        inflow = c * moves.total(abs(moves.elements) * abs(psi) ** 2)
        return abs(moves.total(moves.elements * psi)) ** 2 / inflow

    found = over_connections(limits, hamiltonian, x, evaluator.device)
    return float(np.concatenate(found)[inverse].sum())
