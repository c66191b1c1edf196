"""What `VMC_SR` does against collapse and divergence: blur, heat, and a sound state to go back to."""

import math
from typing import Any, NamedTuple

import numpy as np

from vmcsr.errors import InputError
from vmcsr.netket import adapters, blurred, options
from vmcsr.netket.batch import Batch
from vmcsr.netket.measurement import Measurement
from vmcsr.optim.heat import Heat, first_temperature
from vmcsr.optim.safeguard import Reading, Safeguard
from vmcsr.parallel import Communicator
from vmcsr.solve.options import checked_number
from vmcsr.storage.leaves import from_arrays, to_arrays


class Precautions(NamedTuple):
    """blur: the largest chance of a sample to move. first_temperature: a number or "auto". The rest changes."""

    blur: float
    first_temperature: Any
    heat: Heat = Heat()
    safeguard: Safeguard = Safeguard()

    @classmethod
    def choose(cls, state: Any, hamiltonian: Any, heat: Any, blur: Any, *, controlled: bool) -> "Precautions":
        """What is "auto" is on where steps control themselves and ψ needs signs."""
        for name, value, below in (("heat", heat, math.inf), ("blur", blur, 1)):
            if not options.is_auto(value):
                checked_number(name, value, below)
        is_at_risk = controlled and adapters.can_estimate(hamiltonian) and blurred.needs_signs(state, hamiltonian)
        if options.is_auto(blur):
            blur = blurred.SHARE * (is_at_risk and blurred.can_blur(state, hamiltonian))
        elif blur and not blurred.can_blur(state, hamiltonian):
            raise InputError("blur needs a sampled state and an operator on a discrete space. Leave it out.")
        return cls(blur, 0.0 if options.is_auto(heat) and not is_at_risk else heat)

    def with_heat(
        self, hamiltonian: Any, batch: Batch, now: Reading, step: int, end: int, comm: Communicator
    ) -> "Precautions":
        """Begin the heat if it is due in a run of `end` steps. Collective."""
        first = self.first_temperature
        if not (first and self.heat.is_due(step, end) and math.isfinite(now.spread)):
            return self
        if options.is_auto(first):
            with comm.together():
                sums = blurred.diagonal(hamiltonian, np.asarray(batch.samples)) @ batch.weights, batch.weights.sum()
            diagonal, weight = np.sum(comm.host_gather(sums), axis=0)
            first = first_temperature(now.spread, now.energy - diagonal / weight, hamiltonian.hilbert.size)
        return self._replace(heat=Heat(float(first), step, end))

    def to_record(self) -> dict[str, Any]:
        safeguard = self.safeguard._replace(parameters=to_arrays(self.safeguard.parameters))
        return {"heat": self.heat._asdict(), "safeguard": safeguard._asdict()}

    def restored(self, record: dict[str, Any] | None, parameters: Any, step: int) -> "Precautions":
        """A checkpoint without a record is of a run that had no heat, and it gets none later."""
        if record is None:
            return self._replace(heat=Heat(end=step), safeguard=Safeguard())
        safeguard = Safeguard(**record["safeguard"])
        sound = from_arrays(parameters, safeguard.parameters, "ansatz") if safeguard.parameters else None
        return self._replace(heat=Heat(**record["heat"]), safeguard=safeguard._replace(parameters=sound))


def heated(state: Any, found: Measurement, temperature: float, comm: Communicator) -> np.ndarray:
    """The local values of the free energy, E + T log |ψ|². Collective."""
    if not temperature:
        return found.energies
    if found.log_sizes is not None:
        return found.energies + 2 * temperature * found.log_sizes
    with comm.together():
        return found.energies + 2 * temperature * blurred.log_psi_of(state, np.asarray(found.batch.samples)).real
