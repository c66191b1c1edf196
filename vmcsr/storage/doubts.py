"""The warnings about a measurement. They follow from the result alone, so a merged result has those that still hold."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

CODES = ("measure_error", "renyi", "lanczos_error", "gfmc_bias", "quench", "sum_rule")
MOST_SAMPLES = 100  # times measure.samples, for measure.error
SQUARES = "lanczos.squares"  # the key under "measured" that counts the samples of H²

_MISSED_SHARE = 0.05  # of the f-sum rule
_BIAS_OVER_NOISE = 2  # The estimate of the bias is noisy itself, and seldom reaches so many error bars by chance.


def doubts_about_measurement(result: dict[str, Any]) -> list[dict[str, str]]:
    """Return a "code", which is one of `CODES`, and a "message" for each doubt about the figures in `result`."""
    doubts = [*_missed_errors(result), *_unresolved_entropies(result), *_biased_walk(result)]
    doubts += [*_distrusted_quench(result), *_missed_sum_rules(result)]
    if "doubt" in result.get("lanczos", {}):  # It stays with those figures until they are replaced.
        doubts.append(("lanczos_error", result["lanczos"]["doubt"]))
    return [{"code": code, "message": message} for code, message in doubts]


def largest_error(entry: object) -> float:
    """Return the largest error bar of the estimates in an `entry` of a result. A missing one counts as infinite."""
    if not isinstance(entry, dict):
        return 0.0
    if "mean" in entry and not isinstance(entry["mean"], dict):
        return float(np.nan_to_num(np.array(entry["error"], float), nan=math.inf, posinf=math.inf).max())
    return max(map(largest_error, entry.values()), default=0.0)


def _missed_errors(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Compare each figure with the measure.error that "wanted_errors" has for it."""
    missed: dict[float, list[str]] = {}
    for figure, wanted in result.get("wanted_errors", {}).items():
        if figure == "energy":
            error, samples = largest_error({"mean": 0, "error": result["energy_error"]}), result["samples"]
        else:
            name, _, label = figure.partition(".")
            error, samples = largest_error(result[name][label] if label else result[name]), result["measured"][figure]
        if error > wanted:
            reached = f"{error:.2g}" if math.isfinite(error) else "no error bar"
            missed.setdefault(wanted, []).append(f"{samples} samples give {reached} for {figure}")
    for wanted, figures in missed.items():
        yield (
            "measure_error",
            f"measure.error = {wanted:g} is not reached: {', '.join(figures)}. A measurement takes at most "
            f"{MOST_SAMPLES} times measure.samples, and no more than fit in memory. Raise measure.samples, or "
            "measure.error.",
        )


def _unresolved_entropies(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for region, entry in result.get("renyi", {}).items():
        if math.isinf(largest_error(entry)):
            yield (
                "renyi",
                f"renyi.{region} has no value: the samples cannot tell Tr ρ² from 0. Raise measure.samples, or name a "
                "smaller measure.region.",
            )


def _distrusted_quench(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    quench = result.get("quench")
    if not quench:
        return
    trusted, broke_down_at = quench["trusted_until"], quench["broke_down_at"]
    remedy = "To get further, take a larger ansatz or raise quench.samples, in a new run."
    if broke_down_at is not None:
        yield (
            "quench",
            f"The quench ends at t = {broke_down_at:.3g}, where its equation of motion ceased to be finite. It can be "
            f"trusted up to t = {trusted:.3g}. {remedy}",
        )
    elif trusted < quench["time"][-1]:
        yield (
            "quench",
            f"The quench can be trusted up to t = {trusted:.3g}. From then on, its integrated error allows a local "
            f"observable to be off by 0.01 or more, which the error bars do not include. {remedy}",
        )


def _missed_sum_rules(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Compare the first moment of each spectrum with the f-sum rule. It holds for q and −q together."""
    for probe in ("zz", "nn"):
        rules = result.get("dynamical_structure_factor", {}).get(probe, {}).get("sum_rules")
        if not rules:
            continue
        (exact, bar), (found, own_bar) = (
            np.array([rules[name]["mean"], rules[name]["error"]], float)
            for name in ("first_moment", "first_moment_of_poles")
        )
        miss = abs(found.sum() - exact.sum())
        if miss > _MISSED_SHARE * exact.sum() + 3 * np.hypot(bar.sum(), own_bar.sum()) + 1e-12:
            share = miss / max(exact.sum(), miss)
            yield (
                "sum_rule",
                f"The poles of dynamical_structure_factor.{probe} miss the f-sum rule by {share:.0%}. Either the state "
                "is too far from the ground state, or the samples are too few. Optimise it further, or raise "
                "measure.spectrum_minutes.",
            )


def _biased_walk(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    walk = result.get("gfmc")
    if walk and walk["population_bias"] > max(
        _BIAS_OVER_NOISE * walk["statistical_error"], 1e-12 * abs(walk["energy"])
    ):
        yield (
            "gfmc_bias",
            f"The {walk['walkers']} walkers of GFMC are too few for their guide: they may raise its energy by about "
            f"{walk['population_bias']:.2g}. The error bar of the energy includes that, but the observables of GFMC "
            "may be off by more than theirs. Optimise the state further, or give measure.gfmc more core-minutes.",
        )
