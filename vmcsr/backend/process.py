"""All that vmcsr changes in JAX for the whole process. `vmcsr.netket.insides.patches` has what it changes in NetKet.

The command and the import of the plugin call `prepare_process`. A program on the bare library may never do so, and so
whatever first evaluates or differentiates a model calls `prepare_jax`, which is the part that right results depend on.
"""

import functools

from vmcsr.parallel import launched, take_share_of_host


@functools.cache
def prepare_process() -> None:
    """Check the launch, give this rank its share of the host's cores and GPUs, and keep compiled code on disk.

    Call it on every rank before JAX is imported. A second call does nothing. Without a launcher it takes only the first
    of several GPUs, over which NetKet would otherwise divide the samples.
    """
    take_share_of_host()
    from vmcsr.backend import compilation, lapack

    launch = launched()
    compilation.keep_compiled_code(prune=launch is None or launch.rank == 0)
    lapack.install()


def prepare_jax() -> None:
    """Keep batches of LAPACK calls from deadlocking on a CPU, and a GPU from rounding the factors of its products.

    By default a GPU rounds the float32 factors of all products and convolutions to 10 bits, a model's own too. That is
    too coarse for log ψ, and stalls CG. A precision that the user has set stands. This starts JAX's back end.
    """
    import jax

    from vmcsr.backend import lapack

    lapack.install()
    if jax.default_backend() != "cpu" and jax.default_matmul_precision.value is None:
        jax.config.update("jax_default_matmul_precision", "highest")
