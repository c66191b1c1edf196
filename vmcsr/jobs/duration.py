"""How much work a whole plan is, with its searches, by the cost model."""

from collections.abc import Sequence
from itertools import islice

from vmcsr.jobs.auto.magnetisation import planned_search
from vmcsr.jobs.auto.pacing import Pacer, Spent, seconds_of_a_stage
from vmcsr.jobs.auto.review import Symptoms
from vmcsr.jobs.auto.starts import planned_trials
from vmcsr.jobs.cost import COMPILING, cost_of
from vmcsr.jobs.gfmc import most_seconds_of
from vmcsr.jobs.plan import Plan, Stage
from vmcsr.jobs.quench.ansatz import describe_evolving, seconds_of_a_step, set_up_evolving
from vmcsr.jobs.search import candidates_by_stage, most_seconds, step_seconds_of
from vmcsr.jobs.spectrum import describe_design, design_of_spectrum
from vmcsr.parallel import SERIAL
from vmcsr.storage.trials import Trial


def seconds_by_stage(plan: Plan) -> list[float]:
    """Return the work of each stage of `plan`. A search counts as if it needed all its rounds."""
    found = []
    for stage, candidates, trial_steps in candidates_by_stage(plan):
        step_seconds = step_seconds_of(stage, candidates)
        found.append(COMPILING + most_seconds(step_seconds, trial_steps) + stage.optimizer.steps * step_seconds[0])
    found[0] += _seconds_before_the_first_step(plan)
    return found


def _seconds_before_the_first_step(plan: Plan) -> float:
    """Return the work of the search for the magnetisation or the mean field, if `plan` still has that to make."""
    if not (plan.choice and plan.choice.begins_with_a_search):
        return 0.0
    return planned_search(plan)[1] if plan.choice.searches_sz else planned_trials(plan)[1]


def seconds_of(plan: Plan) -> float:
    """Return the work of `plan` with its final measurement. Stages that a run may add later are not counted."""
    last = _last_stage(plan)
    spectrum = design_of_spectrum(last, last.measure)
    measuring = (last.measure.samples or 0) * cost_of(last).sample + (spectrum.seconds if spectrum else 0)
    return sum(seconds_by_stage(plan)) + measuring + most_seconds_of(last.measure)


def describe_dynamics(plan: Plan) -> dict[str, str]:
    """Return the size and the cost of the "spectrum" and of the "quench" of `plan` in words, as far as it has them."""
    last, texts = _last_stage(plan), {}
    spectrum = design_of_spectrum(last, last.measure)
    if spectrum:
        texts["spectrum"] = describe_design(spectrum)
    if last.quench:
        evolving = set_up_evolving(last, SERIAL, may_grow=plan.is_chosen)
        texts["quench"] = (
            f"{describe_evolving(evolving)}, about {seconds_of_a_step(evolving):.2g} s of one core for each step. "
            "A unit of time mostly takes 50 to 200 steps, which the time below leaves out."
        )
    return texts


def _last_stage(plan: Plan) -> Stage:
    """Return the last stage of `plan`, in the first of the sectors that it may end in."""
    *_, (last, candidates, _) = candidates_by_stage(plan)
    return last.in_sector(candidates[0])


def is_lone_stage(plan: Plan) -> bool:
    """Return whether all the work of `plan` is in steps that cost the same."""
    return not (plan.has_stages or plan.stages[0].searches or (plan.choice and plan.choice.begins_with_a_search))


def seconds_left(plan: Plan, place: int, spent: Spent, trials: Sequence[Trial] | None) -> float:
    """Return the work of `plan` from the first step of its stage at this `place` on. A lone stage is not counted.

    While the stage is still searching, its `trials` so far are given, and the rest of the search counts too. A run with
    a budget has left what it has not `spent`.
    """
    if is_lone_stage(plan):
        return 0.0
    if plan.goal and plan.goal.steps is None:
        return plan.goal.seconds - spent.seconds
    own, *later = seconds_by_stage(plan)[place:]
    if trials is None:
        *_, (stage, candidates, _) = islice(candidates_by_stage(plan), place + 1)
        return stage.optimizer.steps * step_seconds_of(stage, candidates[:1])[0] + sum(later)
    tried = 60 * sum(trial.get("work", 0) for trial in trials if trial["stage"] == plan.stages[place].number)
    return own - tried + sum(later)


def likely_plan(plan: Plan) -> Plan:
    """Return `plan` with the stages that its run adds if it never gets accurate, and each stage ends on a plateau."""
    while plan.goal is not None:
        searches = _seconds_before_the_first_step(plan)
        stages = 0.0
        for stage, candidates, trial_steps in candidates_by_stage(plan):
            searches += most_seconds(step_seconds_of(stage, candidates), trial_steps)
            stages += seconds_of_a_stage(stage.in_sector(candidates[0]), plan.goal, stage.optimizer.steps)
        longer = Pacer(plan, candidates[0], Spent(plan.steps, stages, searches)).longer_plan(Symptoms())
        if longer is None:
            break
        plan = longer
    return plan
