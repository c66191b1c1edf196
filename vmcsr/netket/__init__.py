"""The NetKet plugin. Import it before NetKet and JAX: it gives this rank its share of cores and devices."""

from vmcsr.parallel import prepare_process

prepare_process()

from vmcsr.netket import chains, lockstep, serialization  # noqa: E402
from vmcsr.netket.driver import VMC_SR  # noqa: E402
from vmcsr.netket.qgt import QGT  # noqa: E402
from vmcsr.netket.sr import SR  # noqa: E402
from vmcsr.netket.state import MCState  # noqa: E402

__all__ = ["QGT", "SR", "VMC_SR", "MCState"]

serialization.register()
lockstep.install()
chains.mark_counts_per_rank()
