"""The one device of a rank. JAX's own ways of dividing samples would be summed a second time over ranks."""

import jax
import netket as nk

from vmcsr.backend.process import prepare_jax
from vmcsr.errors import InputError


def require_one_device() -> None:
    """Raise InputError if JAX or NetKet would divide the samples among several devices or processes."""
    prepare_jax()  # before a state first evaluates its model
    if jax.process_count() > 1:
        raise InputError(
            f"jax.distributed joins {jax.process_count()} processes here, but vmcsr divides the samples over "
            "MPI ranks. Remove jax.distributed.initialize(), and start the script with mpirun or srun."
        )
    if nk.config.netket_sharding and jax.device_count() > 1:
        raise InputError(
            f"NetKet shards the samples over {jax.device_count()} devices here, but vmcsr uses one device "
            "per MPI rank. Start one rank per device with mpirun or srun, and import vmcsr.netket before "
            "NetKet and JAX; or set NETKET_SHARDING=0 to use the first device only."
        )
