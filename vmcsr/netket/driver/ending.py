"""How a run of `VMC_SR` ends: annealed, early if it has converged, and on the mean of its last parameters."""

from typing import Any

from vmcsr.optim import StepControl
from vmcsr.optim.course import WINDOW, Course
from vmcsr.parallel import Communicator
from vmcsr.schema import Count, NotNegative, checked


class Ending:
    def __init__(self, control: StepControl | None, average: int | None, converged: float | None) -> None:
        self.control, self.average = control, checked("average", average, Count | None)
        self.converged = checked("converged", converged, NotNegative | None)

    def position(self, course: Course, step: int) -> tuple[float, int]:
        """The progress from 0 to 1, and the run's last step. A `StepControl` may have a length of its own."""
        steps = self.control and self.control.steps
        return (step / steps, steps) if steps else (course.progress(step), course.end)

    def with_energy(self, course: Course, step: int, energy: Any, comm: Communicator) -> Course:
        """For a run that may end on convergence. Collective."""
        tail = max(WINDOW * bool(self.control and self.control.learning_rate == "auto"), self.average or 0)
        mean, error = comm.host_broadcast((float(energy.mean.real), float(energy.error_of_mean)))
        return course.with_energy(step, mean, error, self.converged, tail)

    def with_parameters(self, course: Course, step: int, parameters: Any) -> tuple[Course, Any]:
        """After the last step, the average takes the place of the parameters."""
        if not self.average:
            return course, parameters
        course = course.with_parameters(step, parameters, self.average)
        return course, course.mean if step + 1 == course.end else parameters
