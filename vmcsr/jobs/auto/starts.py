"""The search among the mean fields that a state of electrons can start from. Each gets a short run.

The steps refine an order, but seldom turn it into another. And the energy of a mean field says little about that of the
correlated state which grows from it.
"""

from vmcsr.jobs.auto.choice import StartKeys
from vmcsr.jobs.build import set_up
from vmcsr.jobs.plan import Plan
from vmcsr.jobs.resolve import with_start
from vmcsr.jobs.trials import TrialRunner, trials_within
from vmcsr.parallel import announce
from vmcsr.storage.trials import ranked

_SHARE_OF_THE_BUDGET = 0.2
_LEAST_STEPS, _MOST_STEPS = 10, 100


def planned_trials(plan: Plan) -> tuple[int, float]:
    """Return the steps of each trial among the starts of `plan`, and about how much work all of them are."""
    assert plan.choice is not None
    return trials_within(plan.stages[0], _SHARE_OF_THE_BUDGET, len(plan.choice.starts), _LEAST_STEPS, _MOST_STEPS)


def search_starts(plan: Plan, runner: TrialRunner) -> StartKeys:
    """Return that of the starts of `plan` which leads lowest in the trials of `runner`. All ranks must call it."""
    assert plan.choice is not None
    earlier = runner.earlier({"round": 0})
    steps = earlier["planned"] if earlier else planned_trials(plan)[0]
    announce(f"trying {len(plan.choice.starts)} mean fields to start from, with {steps} steps for each")
    trials = []
    for keys in plan.choice.starts:
        name = {"stage": plan.stages[0].number, "round": 0, "keys": keys}
        trial = runner.earlier(name)
        if trial is None:
            with runner.comm.together():
                setup = set_up(with_start(plan, keys).stages[0], runner.comm)
            trial = runner.run(name, setup, None, steps)
        trials.append(trial)
    return ranked(trials)[0]["keys"]
