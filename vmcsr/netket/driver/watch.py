"""Bring the pauses of `vmcsr.vmc.loop` into NetKet's own loop, which `VMC_SR` runs for the sake of its callbacks."""

from dataclasses import replace
from typing import TYPE_CHECKING

from netket.callbacks import RunFinished

from vmcsr.netket.agreement import Hooks
from vmcsr.vmc.loop import Pauses

if TYPE_CHECKING:
    from vmcsr.netket.driver.vmc_sr import VMC_SR


class Watch:
    """Follows one run of `driver`, and makes its `pauses`. All ranks must make one together.

    Attributes:
        step: the number of whole steps, wherever in a step the run is cut short.
    """

    def __init__(self, driver: "VMC_SR", pauses: Pauses) -> None:
        self._driver, self._pauses = driver, pauses
        # Ranks may have been given different arguments, but they must not make different collectives.
        self._looks = driver.comm.any(pauses.folder is not None or pauses.stop is not None)
        self._mark(driver.step_count)

    def callback(self) -> Hooks:
        """Return the callback by which it follows the run. That comes before all others."""
        return Hooks(self._handle, float("-inf"))

    def save(self) -> None:
        """Write the last whole step, unless it is written already. All ranks must call it."""
        if self._pauses.folder is None:
            return
        state = replace(self._driver.run_state, step=self.step)
        self._pauses.save(self._driver.problem, replace(state, chains=self._chains) if self._is_in_step else state)

    def _mark(self, step: int) -> None:
        """Note the end of a step. The parameters change only when a step is applied, but the chains move before."""
        self.step, self._chains, self._is_in_step = step, self._driver.chains, False

    def _handle(self, hook: str, step: int, *_: object) -> None:
        if hook == "on_step_end":
            self._mark(step + 1)
        elif hook == "on_step_start" and not self._is_in_step:
            self._mark(step)
            if step >= self._driver.course.end:
                raise RunFinished("The energy has converged.")
            stops, is_due = self._pauses.look(step, self._driver.comm) if self._looks else (False, False)
            if stops:
                raise RunFinished("A stop was requested.")
            if is_due:
                self.save()
            self._is_in_step = True
