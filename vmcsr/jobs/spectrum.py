"""`[output] spectrum_every`: put the QGT's spectrum into the log."""

from collections.abc import Callable
from typing import Any

import vmcsr.netket as vnk
from vmcsr.diagnostics.spectrum import largest_eigenvalues


def record_spectrum(every: int) -> Callable[[int, dict[str, Any], Any], bool]:
    """A callback for the driver. It is collective."""

    def record(step: int, log_data: dict[str, Any], driver: Any) -> bool:
        if step % every == 0:
            values = largest_eigenvalues(vnk.QGT(driver.state).tensor)
            log_data["spectrum"] = [float(f"{value:.4g}") for value in values]
        return True

    return record
