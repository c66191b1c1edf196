"""`vmcsr plan`: a job's parameters, solver, memory and time, without running it."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from vmcsr.cli import FINISHED, console
from vmcsr.cli.arguments import request_of
from vmcsr.cli.summary import in_minutes, labelled
from vmcsr.errors import InputError
from vmcsr.jobs.keys import about_stage
from vmcsr.jobs.plan import Plan
from vmcsr.jobs.quench.description import describe_system
from vmcsr.jobs.resolve import resolve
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
        from vmcsr.jobs.duration import describe_dynamics, likely_plan, seconds_of
        from vmcsr.jobs.forecast import forecast_plan

    console.say(describe_system(plan) + "\n")
    shown, whole = plan, likely_plan(plan)
    if len(whole.stages) > len(plan.stages):  # Of the stages that the run may add, the last needs the most memory.
        shown = replace(whole, stages=(*plan.stages, whole.stages[-1]))
    forecasts = forecast_plan(shown, arguments.ranks)
    if whole.chosen:
        console.say(f'"auto" chooses {whole.chosen.summary}\n')
    for stage, forecast in zip(shown.stages, forecasts, strict=True):
        if stage is not plan.stages[0]:
            console.say("")
        if plan.has_stages:
            console.say(f"stage {stage.number}, {stage.optimizer.steps} steps")
        console.say(describe_forecast(forecast))
        with about_stage(stage.number):
            forecast.require_room(1)
    rows = [labelled(label, text) for label, text in describe_dynamics(whole).items()]
    console.say("\n".join(["", *rows, describe_time(whole, seconds_of(whole), arguments.ranks)]))
    return FINISHED


def describe_time(plan: Plan, seconds: float, ranks: int) -> str:
    """Return how long `plan` takes on so many `ranks`, from the `seconds` that the cost model gives it on one core."""
    shared = f", or {in_minutes(seconds / ranks)} on {ranks} ranks at best" if ranks > 1 else ""
    text = f"about {in_minutes(seconds)} of one core{shared}, with compiling and any searches."
    if plan.choice and plan.choice.searches_sz:
        text += " The run first searches for total_sz, which is only an estimate above."
    if plan.choice and plan.choice.starts:
        text += f" The run first tries {len(plan.choice.starts)} mean fields, so its start may differ from that above."
    if plan.goal and plan.goal.accuracy and plan.goal.steps is None:
        text = (
            f"at most {text} The run decides on each stage when it gets there. It ends sooner if its estimated "
            f"relative error falls below optimizer.accuracy = {plan.goal.accuracy:g}."
        )
    return labelled("time", text)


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
