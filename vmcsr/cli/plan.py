"""`vmcsr plan`: a job's parameters, solver and memory, without running it."""

from argparse import Namespace
from collections import Counter
from typing import TYPE_CHECKING

from vmcsr.cli import FINISHED, console
from vmcsr.cli.arguments import request_of
from vmcsr.errors import InputError
from vmcsr.jobs.keys import about_stage
from vmcsr.jobs.resolve import resolve
from vmcsr.physics.description import describe_hamiltonian
from vmcsr.physics.sectors import describe_sector

if TYPE_CHECKING:
    from vmcsr.jobs.forecast import StageForecast


def main(arguments: Namespace) -> int:
    """Print the forecast for the job that the `arguments` name, and return the exit status."""
    request = request_of(arguments)
    if not 1 <= arguments.ranks <= 10**6:
        raise InputError(f"--ranks {arguments.ranks}: expected 1 to 1000000")
    with console.importing():
        plan = resolve(request)
        from vmcsr.jobs.forecast import forecast_plan

    console.say(describe_hamiltonian(plan.hamiltonian) + "\n")
    forecasts = forecast_plan(plan, arguments.ranks)
    if plan.chosen:
        console.say(f'"auto" chooses {plan.chosen.summary}\n')
    for stage, forecast in zip(plan.stages, forecasts, strict=True):
        if stage is not plan.stages[0]:
            console.say("")
        if plan.has_stages:
            console.say(f"stage {stage.number}, {stage.optimizer.steps} steps")
        console.say(describe_forecast(forecast))
        with about_stage(stage.number):
            forecast.require_room(1)
    return FINISHED


def describe_forecast(forecast: "StageForecast") -> str:
    """Return the `forecast` for one stage as a table of its layers, followed by its sector, solver and memory."""
    found, by_kind = forecast.solve, Counter[str]()
    width = max(16, *map(len, found.layers)) + 2
    lines = [f"{'layer':<{width}}{'kind':<14}{'parameters':>12}"]
    for name, (kind, size) in found.layers.items():
        by_kind[kind] += size
        lines.append(f"{name:<{width}}{kind:<14}{size:>12,}")
    lines += [f"{'all':<{width}}{kind:<14}{size:>12,}" for kind, size in by_kind.items()]
    lines += [f"{'all':<{width + 14}}{by_kind.total():>12,}", ""]
    rows = {
        "sector": forecast.search or describe_sector(forecast.sector),
        "ranks": f"{forecast.ranks}, with up to {forecast.samples:,} samples each",
        "amplitudes": forecast.amplitudes,
        "first solve": f"method {found.method}, mode {found.mode}, solver {found.solver}",
        "memory per rank": f"{forecast.bytes / 1e9:.2f} GB: {found.jacobian_bytes / 1e9:.2f} for the Jacobian, "
        f"{found.solver_bytes / 1e9:.2f} for the solver, {forecast.process_bytes / 1e9:.2f} for the process",
    }
    return "\n".join([*lines, *(f"{label:<17}{text}" for label, text in rows.items())])
