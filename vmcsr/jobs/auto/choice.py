"""What kind = "auto" has chosen for a job so far. job.json keeps it, so that the run goes on with it in any version."""

from typing import Any, NamedTuple

from vmcsr.jobs.settings import OptimizerKeys
from vmcsr.models.ansatze.base import Ansatz

STEPS, SAMPLES = "optimizer.steps", "sampling.samples"

StageKeys = dict[str, Any]  # what a stage changes, by names such as "optimizer.steps"
StartKeys = dict[str, Any]  # the keys "start" and "stripes" of [ansatz]

_FILES = ("init", "bonds", "python")  # These keys name files, which may move.


class Recipe(NamedTuple):
    """An `ansatz`, the other keys of its `first` stage, and the `upgrades` of later stages, with the best first."""

    ansatz: Ansatz
    first: StageKeys
    upgrades: list[StageKeys]


class Choice(NamedTuple):
    """The ansatz and the stages that kind = "auto" has chosen.

    Attributes:
        given: the tables [system] and [ansatz] that the choice was made for.
        ansatz: the table [ansatz] that was chosen.
        stages: the keys of each stage that has been chosen so far. The first changes `ansatz`, and each other the stage
            before. Outside [ansatz], the job's own keys prevail.
        upgrades: the keys of the stages that the run may still add, in the order of preference. With None, it adds no
            stage at all.
        total_sz: the magnetisation that a diagonalisation or a search has found, if the job left it open.
        searches_sz: whether the magnetisation is still to be searched for.
        exact_energy: the lowest energy of the sector, if a diagonalisation has given it.
        permutations: the value of system.permutations, if the job gives no symmetries and some have been found.
        starts: the mean fields that are still to be tried, if there is more than one.
    """

    given: dict[str, dict[str, Any]]
    ansatz: dict[str, Any]
    stages: list[StageKeys]
    upgrades: list[StageKeys] | None = None
    total_sz: float | None = None
    searches_sz: bool = False
    exact_energy: float | None = None
    permutations: tuple[tuple[int, ...], ...] = ()
    starts: tuple[StartKeys, ...] = ()

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Choice":
        """Return the choice that job.json keeps as this `record`."""
        choice = cls(**record)
        return choice._replace(permutations=tuple(map(tuple, choice.permutations)), starts=tuple(choice.starts))

    @property
    def begins_with_a_search(self) -> bool:
        """True if the magnetisation or the mean field is still to be searched for, before the first step."""
        return self.searches_sz or bool(self.starts)

    @property
    def may_project(self) -> bool:
        """True if a later stage may project ψ on a sector."""
        return any("ansatz.symmetry" in keys for keys in self.upgrades or ())

    def answers(self, given: dict[str, dict[str, Any]]) -> bool:
        """Return whether this choice was made for the `given` tables [system] and [ansatz]."""
        return all(
            key in _FILES or self.given[name].get(key, value) == value
            for name, table in given.items()
            for key, value in table.items()
        )

    def within(self, steps: int | None) -> list[StageKeys]:
        """Return the stages of a run of so many `steps` in all, or with None the stages as they were chosen.

        The run ends in the stage that those steps reach. If it can add no stage, the last takes all that are left.
        """
        stages: list[StageKeys] = []
        count = OptimizerKeys().steps
        for number, stage in enumerate(self.stages or [{}], 1):
            count = stage.get(STEPS, count)
            takes_the_rest = number >= len(self.stages) and self.upgrades is None
            if steps is not None and (takes_the_rest or steps <= count):
                return [*stages, stage | {STEPS: steps}]
            stages.append(stage | {STEPS: count})
            steps = steps and steps - count
        return stages


class Goal(NamedTuple):
    """When a run that adds its own stages ends.

    Attributes:
        accuracy: it ends once its estimated relative error is below this. None stands for never.
        seconds: the work that it may do, in seconds of one core by the cost model.
        steps: the steps of all stages together, if the job gives them. They prevail over `seconds`.
    """

    accuracy: float | None
    seconds: float
    steps: int | None
