"""What kind = "auto" has chosen for a job. job.json keeps it, so that the run goes on with it in any version."""

from typing import Any, NamedTuple

from vmcsr.jobs.settings import OptimizerKeys

_STEPS = "optimizer.steps"
_FILES = ("init", "bonds", "python")  # These keys name files, which may move.


class Choice(NamedTuple):
    """The ansatz and the stages that kind = "auto" has chosen.

    Attributes:
        given: the tables [system] and [ansatz] that the choice was made for.
        ansatz: the table [ansatz] that was chosen.
        stages: the keys that each stage sets, by names such as "optimizer.steps", as `Ansatz.stages` gives them.
    """

    given: dict[str, dict[str, Any]]
    ansatz: dict[str, Any]
    stages: list[dict[str, Any]]

    def answers(self, given: dict[str, dict[str, Any]]) -> bool:
        """Return whether this choice was made for the `given` tables [system] and [ansatz]."""
        return all(
            key in _FILES or self.given[name].get(key, value) == value
            for name, table in given.items()
            for key, value in table.items()
        )

    def within(self, steps: int | None) -> list[dict[str, Any]]:
        """Return the stages of a run of so many `steps` in all, or with None the stages as they were chosen.

        The run ends in the stage that those steps reach, or stays in the last one until they are done.
        """
        stages: list[dict[str, Any]] = []
        count = OptimizerKeys().steps
        for number, stage in enumerate(self.stages or [{}], 1):
            count = stage.get(_STEPS, count)
            is_last = number >= len(self.stages)
            if steps is not None and (is_last or steps <= count):
                return [*stages, stage | {_STEPS: steps}]
            stages.append(stage | {_STEPS: count})
            steps = steps and steps - count
        return stages
