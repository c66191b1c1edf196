"""How far to trust a result: its sector, the comparison with an exact energy, and the warnings."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from vmcsr.errors import InputError
from vmcsr.jobs.build import Setup
from vmcsr.jobs.excited import verdict_on_excited
from vmcsr.jobs.lower_runs import LowerRun
from vmcsr.jobs.plan import Plan, Stage
from vmcsr.measure.exact import AUTO_EXACT_STATES, Diagonalised
from vmcsr.measure.lower_state import doubt_about_sector, sector_of
from vmcsr.netket.adapters.spaces import space_of
from vmcsr.optim.verdict import REMEDY, Evidence, verdict
from vmcsr.physics.sectors import QuantumNumbers, describe_sector
from vmcsr.schema import show
from vmcsr.storage.results import relative_error

MAX_EXACT_STATES = 2**20


def judge(
    setup: Setup,
    evidence: Evidence,
    history: Sequence[float],
    lower: Sequence[LowerRun] = (),
    sectors: Sequence[dict[str, Any]] | None = None,
    remedy: str = REMEDY,
) -> dict[str, Any]:
    """Return the sector, the exact energy and the warnings for the result of `setup`. It is not collective.

    Args:
        evidence: the final measurement.
        history: the energy of each step.
        lower: the runs that the state is orthogonal to.
        sectors: the standings of the run's searches, or None if it had none.
        remedy: a sentence with the keys that would make the state better.
    """
    stage, diagonalised = setup.stage, diagonalise(setup.stage)
    exact = compare_with_exact(stage, diagonalised, evidence.energy, evidence.error, lower)
    doubt = _doubt_about_search(stage, diagonalised, sectors) if sectors is not None and stage.found.as_keys() else None
    doubt = doubt or doubt_about_sector(stage.sector, diagonalised)
    warnings = [{"code": "sector", "message": doubt}] if doubt else []
    if stage.optimizer.orthogonal_to:
        warnings += verdict_on_excited(evidence, history, exact.get("exact_energy"), remedy)
    else:
        known = exact.get("exact_energy", stage.hamiltonian.classical_energy())
        warnings += verdict(evidence, history, known, remedy)
    return {"sector": setup.sector_name, **exact, "warnings": warnings}


def remedy_for(plan: Plan) -> str:
    """Return a sentence with the keys that would give the run of `plan` a better state."""
    if plan.goal is None:
        return "Raise optimizer.steps with the same --out, or add a [[stage]] with a larger or more symmetric ansatz."
    if plan.goal.steps is None:
        return "Raise resources.core_minutes or lower optimizer.accuracy, and repeat the command with the same --out."
    return "Raise optimizer.steps, or remove it to let the run decide, and repeat the command with the same --out."


def _doubt_about_search(
    stage: Stage, diagonalised: Diagonalised | None, sectors: Sequence[dict[str, Any]]
) -> str | None:
    if diagonalised:
        ground = diagonalised.ground
        if not diagonalised.is_below(ground.energy, diagonalised.lowest(stage.sector).energy):
            return None
        numbers = sector_of(ground, stage.in_sector(QuantumNumbers()).sector, diagonalised)
        if numbers is None:
            return None
        keys = " and ".join(
            f"ansatz.{key} = {show(value)}" for key, value in stage.left_open(numbers).as_keys().items()
        )
        return f"the search missed the ground state, at {ground.energy:.10g}. Set {keys}, in a new run"
    for _, group in itertools.groupby(sectors, lambda entry: entry["stage"]):
        best, *others = (entry for entry in group if entry["energy"] is not None)
        if not others:
            continue
        second = others[0]
        if second["energy"] - best["energy"] < 2 * math.hypot(best["energy_error"], second["energy_error"]):
            return (
                f"the search could not tell this sector from that with {describe_sector(second['sector'])}. "
                "Run that one too, or raise optimizer.search_steps and sampling.samples in a new run"
            )
    return None


def wants_diagonalisation(stage: Stage) -> bool:
    """Return whether measure.exact of `stage` asks for a diagonalisation. It refuses one that is too large."""
    setting = stage.measure.exact
    if setting is not True and (setting != "auto" or stage.ansatz.imposed_spin is not None):
        return False
    limit = MAX_EXACT_STATES if setting is True else AUTO_EXACT_STATES
    small = space_of(stage.hamiltonian.hilbert()).has_at_most(limit)
    if setting is True and not small:
        raise InputError(f"measure.exact = true: the system has more than {limit} states. Give the energy as a number")
    return small


def diagonalise(stage: Stage) -> Diagonalised | None:
    """Return the diagonalised Hamiltonian of `stage`, or None unless measure.exact asks for that."""
    return Diagonalised(stage.hamiltonian.operator()) if wants_diagonalisation(stage) else None


def compare_with_exact(
    stage: Stage, diagonalised: Diagonalised | None, energy: float, error: float, lower: Sequence[LowerRun] = ()
) -> dict[str, float]:
    """Return the exact energy of the level of `stage`, and the relative error of this `energy` and its `error`.

    The level is the lowest of `diagonalised` that the `lower` runs leave free. The result is empty if it is unknown.
    """
    lowest = diagonalised.lowest(stage.sector).energy if diagonalised else math.nan
    exact: object = lowest if diagonalised else stage.measure.exact
    if diagonalised and stage.optimizer.orthogonal_to:
        exact = diagonalised.next_level(stage.sector, [run.lower.log_value for run in lower]) if lower else None
    if not isinstance(exact, float):
        return {}
    found = {"exact_energy": exact, **relative_error(energy, error, exact)}
    if diagonalised and diagonalised.is_below(diagonalised.ground.energy, lowest):
        found["lower_energy"] = diagonalised.ground.energy
    return found
