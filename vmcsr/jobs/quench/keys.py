"""The keys of [quench]."""

import math
from typing import Annotated, Any, Self

from msgspec import Meta
from msgspec.structs import replace

from vmcsr.errors import InputError
from vmcsr.physics.usercode import UserCode
from vmcsr.schema import Keys, key

MOST_TIMES = 10_000  # at which the state is measured

Duration = Annotated[float, Meta(gt=0, le=1e12)]
Ramps = dict[str, dict[str, Any]]  # for each key of [system] that changes, its values at the "start" and at the "end"


class QuenchKeys(Keys, frozen=True):
    """The keys of [quench], and the `code` that its key system.python names."""

    system: Annotated[
        Ramps,
        key(
            "The couplings from t = 0 on. A table { start, end } in place of a number is a linear ramp.",
            title="keys of [system], as in system.h = 1.0",
        ),
    ]
    time: Annotated[Duration, key("How long the state evolves, in the inverse unit of H. Raise it to go on.")]
    every: Annotated[Duration | None, key("The time between two measurements. Unset, a tenth of the time.")] = None
    samples: Annotated[
        Annotated[int, Meta(ge=32, le=10**9)] | None,
        key("The samples of a step in time. Unset, about 16 for each parameter, and at least 2048."),
    ] = None
    code: UserCode | None = None

    @property
    def is_ramp(self) -> bool:
        """True if a coupling changes after t = 0."""
        return any(ramp["start"] != ramp["end"] for ramp in self.system.values())

    def completed(self, every: float | None = None) -> Self:
        """Return these keys with the time between measurements filled in: as `every`, or else by the default."""
        done = replace(self, every=self.every or every or self.time / 10)
        assert done.every is not None
        if self.time > MOST_TIMES * done.every:
            raise InputError(f"quench.every = {done.every:g} gives over {MOST_TIMES:,} measurements. Raise it")
        return done

    def times(self) -> list[float]:
        """Return the times at which the state is measured: 0, the multiples of `every`, and the end."""
        assert self.every is not None
        count = math.ceil(self.time / self.every - 1e-6)
        return [float(f"{number * self.every:.12g}") for number in range(max(count, 1))] + [self.time]
