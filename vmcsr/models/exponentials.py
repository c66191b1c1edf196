"""The head that ends a network in a sum of exponentials, whose terms can interfere, as in Chen and Heyl's ResNet."""

from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.models.images import Coefficients, log_sum

if TYPE_CHECKING:
    from vmcsr.models.cnn.module import CNN
    from vmcsr.models.gcnn import GCNN

# For each place. Their number does not follow the width, so that a network can grow and keep its ψ.
TERMS = 8


def log_sum_of_exponentials(model: "CNN | GCNN", h: jax.Array, coefficients: Coefficients) -> jax.Array:
    """Return log Σ_rk c_r f(u_k · h_r), for features `h` (batch, places, channels) and `coefficients` c (places,).

    Call it within a compact `model`. Its `head` chooses f(z) = exp z or sinh z + 1. With its `complex_output` each u_k
    is complex, from two real columns.
    """
    columns = TERMS * (1 + model.complex_output)
    z = nn.Dense(columns, use_bias=False, param_dtype=model.param_dtype, name="terms")(h)
    z = jax.lax.complex(z[..., :TERMS], z[..., TERMS:]) if model.complex_output else z
    z = jax.lax.collapse(z, 1)
    if isinstance(coefficients, np.ndarray):
        is_positive = np.all(coefficients == abs(coefficients))
        coefficients = coefficients.astype(z.dtype if is_positive else np.result_type(z.dtype, np.complex64))
    xp = coefficients.__array_namespace__()
    c = xp.repeat(coefficients, TERMS)
    if model.head == "sinh":
        z = jnp.concatenate([z, -z, jnp.zeros_like(z[:, :1])], axis=1)
        c = xp.concatenate([c / 2, -c / 2, c.sum(keepdims=True)]).astype(np.result_type(z.dtype, np.complex64))
    return log_sum(z, c)
