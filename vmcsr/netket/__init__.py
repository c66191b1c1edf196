"""The NetKet plugin. Import it before NetKet and JAX: it gives this rank its share of cores and devices."""

from vmcsr.backend.process import prepare_process

prepare_process()

from vmcsr.netket.driver.tdvp import TDVP  # noqa: E402
from vmcsr.netket.driver.vmc_sr import VMC_SR  # noqa: E402
from vmcsr.netket.insides import patches  # noqa: E402
from vmcsr.netket.qgt import QGT  # noqa: E402
from vmcsr.netket.sr import SR  # noqa: E402
from vmcsr.netket.state.mc_state import MCState  # noqa: E402

__all__ = ["QGT", "SR", "TDVP", "VMC_SR", "MCState"]

patches.install()
