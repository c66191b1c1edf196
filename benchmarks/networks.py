"""Networks of the kinds that papers use, in plain flax and NetKet, written without thought of vmcsr."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
from flax import nnx


def patches(x, side):
    """(batch, side²) as (batch, patches, 4)."""
    return x.reshape(-1, side // 2, 2, side // 2, 2).transpose(0, 1, 3, 2, 4).reshape(len(x), -1, 4)


class FactoredAttention(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, h):
        batch, n, width = h.shape
        weights = self.param("weights", nn.initializers.xavier_uniform(), (self.heads, n, n), float)
        values = nn.Dense(width, param_dtype=float)(h).reshape(batch, n, self.heads, -1)
        mixed = jnp.einsum("hij,bjhf->bihf", weights, values).reshape(h.shape)
        return nn.Dense(width, param_dtype=float)(mixed)


class Transformer(nn.Module):
    side: int = 10
    width: int = 32
    heads: int = 4
    layers: int = 2

    @nn.compact
    def __call__(self, x):
        def norm(h):
            return nn.LayerNorm(param_dtype=float)(h)

        def dense(width, h):
            return nn.Dense(width, param_dtype=float)(h)

        h = dense(self.width, patches(x.reshape(-1, x.shape[-1]), self.side))
        for _ in range(self.layers):
            h = h + FactoredAttention(self.heads)(norm(h))
            h = h + dense(self.width, nn.gelu(dense(2 * self.width, norm(h))))
        z = norm(h.sum(axis=1))
        angles = 0.2 * norm(dense(self.width, z)) + 0.2j * norm(dense(self.width, z))
        return nk.nn.log_cosh(angles).sum(axis=-1).reshape(x.shape[:-1])


class AttentionBlock(nnx.Module):
    def __init__(self, width, heads, rngs):
        options = {"param_dtype": float, "rngs": rngs}
        self.before, self.between = nnx.LayerNorm(width, **options), nnx.LayerNorm(width, **options)
        self.attention = nnx.MultiHeadAttention(heads, width, decode=False, keep_rngs=False, **options)
        self.up, self.down = nnx.Linear(width, 2 * width, **options), nnx.Linear(2 * width, width, **options)

    def __call__(self, h):
        h = h + self.attention(self.before(h))
        return h + self.down(nnx.gelu(self.up(self.between(h))))


class Attention(nnx.Module):
    """`Transformer` with softmax attention from queries and keys."""

    def __init__(self, side=6, width=32, heads=4, layers=2):
        options = {"param_dtype": float, "rngs": nnx.Rngs(0)}
        self.side, self.embed = side, nnx.Linear(4, width, **options)
        self.positions = nnx.Param(0.1 * jax.random.normal(jax.random.key(0), (side * side // 4, width)))
        self.blocks = nnx.List([AttentionBlock(width, heads, options["rngs"]) for _ in range(layers)])
        self.norm = nnx.LayerNorm(width, **options)
        self.real, self.imaginary = nnx.Linear(width, width, **options), nnx.Linear(width, width, **options)

    def __call__(self, x):
        h = self.embed(patches(x.reshape(-1, x.shape[-1]), self.side)) + self.positions[...]
        for block in self.blocks:
            h = block(h)
        z = self.norm(h.sum(axis=1))
        return nk.nn.log_cosh(0.2 * self.real(z) + 0.2j * self.imaginary(z)).sum(axis=-1).reshape(x.shape[:-1])


class ResNet(nn.Module):
    side: int = 10
    channels: int = 8
    blocks: int = 3

    @nn.compact
    def __call__(self, x):
        def convolve(h):
            return nn.Conv(self.channels, (3, 3), padding="CIRCULAR", param_dtype=jnp.float32)(h)

        h = convolve(x.reshape(-1, self.side, self.side, 1).astype(jnp.float32))
        for block in range(self.blocks):
            h = h + convolve(nn.gelu(convolve(nn.gelu(h / (block + 1) ** 0.5))))
        return jax.nn.logsumexp(h, axis=(1, 2, 3)).reshape(x.shape[:-1])


class SlaterJastrow(nn.Module):
    hilbert: nk.hilbert.SpinOrbitalFermions

    @nn.compact
    def __call__(self, n):
        slater = nk.models.Slater2nd(self.hilbert, restricted=False, param_dtype=float)
        return slater(n) + nk.models.Jastrow(param_dtype=float)(n)
