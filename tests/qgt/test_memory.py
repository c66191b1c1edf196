import jax
import jax.numpy as jnp

import vmcsr
from tests import reference as ref


def wide(variables, x):
    return jnp.tanh(x @ variables["params"]).sum(axis=-1)


def working_bytes(n, chunk_size):
    """What XLA allocates for a product, and what the tensor holds, beside a few numbers per sample."""
    params = ref.random_like(jnp.zeros((ref.SITES, 500)))
    S = vmcsr.geometric_tensor(wide, params, ref.spins(n), method="matrix_free", chunk_size=chunk_size)
    held = sum(jnp.asarray(leaf).nbytes for leaf in jax.tree.leaves(S)) - 8 * n * (ref.SITES + 2)
    return held + jax.jit(lambda S, v: S @ v).lower(S, params).compile().memory_analysis().temp_size_in_bytes


def test_the_memory_of_a_chunked_product_follows_the_chunk_and_not_the_samples():
    small = working_bytes(1000, 50)
    assert working_bytes(10_000, 50) <= 1.01 * small
    assert working_bytes(1000, 500) > 5 * small
