from typing import NamedTuple
from vmcsr.measure.spectrum.basis import Probe, Reach
class Design(NamedTuple):
    reaches: dict[Probe, Reach]
    samples: int | None
    is_listed: bool
