"""Amplitude ratios of `CNN` that recompute only the units which a move can reach.

The cache holds each layer's pre-activations z and activations a = gelu(z). A move changes the input by Δh₀;
then, layer by layer and on the reached cells alone,

    z' = z + W ∗ Δh,    Δh ← gelu(z') − a (+ Δh in a residual layer),    log ψ'/ψ = w · Σ_cells Δh.

A full pass is the same thing: the move that sets every site, from a blank cache of z = bias and a = 0.
"""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.kernels import Kernel
from vmcsr.models import geometry
from vmcsr.pytrees import PyTree, Variables

# A unit costs about twice as much to recompute as to compute in a full pass: in JAX, and in the kernel against lanes.
_LOCAL_SHARE = 0.5


class Tables(NamedTuple):
    """The parameters of a `CNN`, in the shapes that its ratios read."""

    kernels: list[jax.Array]  # per layer (taps, inputs, width)
    biases: jax.Array  # (depth, width)
    readout: jax.Array  # (width,), complex if log ψ is


@dataclass(frozen=True)
class CNNRatios:
    """`Ratios` of a `CNN` with these settings; `cpu` is the kernel's module, or None for JAX alone."""

    extent: tuple[int, ...]
    sites_per_cell: int
    depth: int
    kernel_size: int
    residual: bool
    cpu: ModuleType | None = None

    @property
    def max_sites(self) -> int:
        """The most sites of a move for which recomputing the reached units beats a full pass."""
        cells = math.prod(self.extent)
        reached = sum(table.shape[1] for table in geometry.reach(self.extent, self.kernel_size, self.depth))
        return int(_LOCAL_SHARE * self.depth * cells / reached)

    def prepare(self, variables: Variables) -> Tables:
        """Return the tables for these `variables`. For the kernel they are padded to whole blocks of channels."""
        params = variables["params"]
        layers = [params[f"Conv_{layer}"] for layer in range(self.depth)]
        kernels = [layer["kernel"].reshape(-1, *layer["kernel"].shape[-2:]) for layer in layers]
        weights = params["Dense_0"]["kernel"]
        readout = jax.lax.complex(*weights.T) if weights.shape[1] == 2 else weights[:, 0]
        tables = Tables(kernels, jnp.stack([layer["bias"] for layer in layers]), readout)
        if not self.cpu:
            return tables
        block = self.cpu.CHANNEL_BLOCK

        def widen(array: jax.Array) -> jax.Array:
            padding = [(0, 0)] * (array.ndim - 1) + [(0, -len(readout) % block)]
            return jnp.pad(array.astype(jnp.promote_types(array.dtype, jnp.float64)), padding)

        return jax.tree.map(widen, tables)

    def cache(self, tables: Tables, x: jax.Array) -> jax.Array:
        """Return z and a of every unit for the configurations `x`, (B, depth, 2, cells, width), from the `tables`."""
        blank = jnp.stack([tables.biases, jnp.zeros_like(tables.biases)], axis=1)[:, :, None]
        shape = (len(x), self.depth, 2, math.prod(self.extent), blank.shape[-1])
        units, rows = jnp.broadcast_to(blank, shape), jnp.arange(len(x))
        sites = jnp.broadcast_to(jnp.arange(x.shape[1]), x.shape)
        _, change = self._evaluate(tables, units, rows, sites, x.astype(units.dtype))
        return self.commit(tables, units, change, jnp.ones(len(x), bool))

    def propose(
        self, tables: Tables, cache: jax.Array, x: jax.Array, rows: jax.Array, sites: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """Return log ψ'/ψ of M moves, and what `commit` needs.

        Move m writes `values[m]` at `sites[m]` of `x[rows[m]]`. `tables` and `cache` are from `prepare` and `cache`.
        """
        steps = values.astype(cache.dtype) - x[rows[:, None], sites].astype(cache.dtype)
        totals, change = self._evaluate(tables, cache, rows, sites, steps)
        return jnp.sum(totals * tables.readout, axis=1), change

    def commit(self, tables: Tables, cache: jax.Array, change: PyTree, accepted: jax.Array) -> jax.Array:
        """Return the `cache` after the `accepted` moves of `change`, which is from `propose` with these `tables`."""
        rows = jnp.arange(len(accepted))
        if self.cpu:
            # Most moves are rejected: repeating the others is cheaper than storing every move's units.
            sites, steps = change
            return self._push(tables, cache, rows, sites, steps * accepted[:, None], write=True)[1]
        rows = jnp.where(accepted, rows, len(rows))[:, None]
        for layer, (cells, z, a) in enumerate(change):
            cache = cache.at[rows, layer, :, cells].set(jnp.stack([z, a], axis=2), mode="drop")
        return cache

    def _evaluate(
        self, tables: Tables, units: jax.Array, rows: jax.Array, sites: jax.Array, steps: jax.Array
    ) -> tuple[jax.Array, PyTree]:
        """Return Σ_cells Δh of the last layer, (M, width), and what `commit` needs."""
        if self.cpu:
            return self._push(tables, units, rows, sites, steps, write=False)[0], (sites, steps)
        n_moves, n_cells = len(rows), math.prod(self.extent)
        moves = jnp.arange(n_moves)[:, None]
        inputs = jnp.asarray(geometry.shifted(self.extent, geometry.taps(self.kernel_size, len(self.extent))))

        def find(cells: jax.Array) -> jax.Array:
            """One place of each cell in the lists `cells` (M, n), or n if it is absent: (M, n_cells)."""
            absent = jnp.full((n_moves, n_cells), cells.shape[1], jnp.int32)
            return absent.at[moves, cells].set(jnp.arange(cells.shape[1], dtype=jnp.int32))

        origins, channels = jnp.divmod(sites, self.sites_per_cell)
        places = find(origins)
        dh = jnp.zeros((*sites.shape, self.sites_per_cell), units.dtype)
        dh = dh.at[moves, places[moves, origins], channels].add(steps)
        change = []
        for layer, reach in enumerate(geometry.reach(self.extent, self.kernel_size, self.depth)):
            if sites.shape[1] * reach.shape[1] < n_cells:
                # Where the regions of two sites overlap, a cell is listed twice, with the same values.
                cells = jnp.asarray(reach)[origins].reshape(n_moves, sites.shape[1] * reach.shape[1])
            else:
                cells = jnp.broadcast_to(jnp.arange(n_cells), (n_moves, n_cells))
            below = jnp.pad(dh, ((0, 0), (0, 1), (0, 0)))
            patches = below[moves[..., None], places[moves[..., None], inputs[cells]]]
            z = units[rows[:, None], layer, 0, cells] + jnp.tensordot(patches, tables.kernels[layer], 2)
            a = nn.gelu(z)
            dh = a - units[rows[:, None], layer, 1, cells]
            if self.residual and layer > 0:
                dh += below[moves, places[moves, cells]]
            places = find(cells)
            change.append((cells, z, a))
        once = places[moves, cells] == jnp.arange(cells.shape[1])
        return jnp.sum(dh * once[..., None], axis=1), change

    def _push(
        self,
        tables: Tables,
        units: jax.Array,
        rows: jax.Array,
        sites: jax.Array,
        steps: jax.Array,
        write: bool,
    ) -> tuple[jax.Array, jax.Array]:
        assert self.cpu is not None
        readers = geometry.shifted(self.extent, np.negative(geometry.taps(self.kernel_size, len(self.extent))))
        return self.cpu.push_changes(
            units, rows, sites, steps, tables.kernels, readers, residual=self.residual, write=write
        )


def _trial(cpu: ModuleType) -> tuple[jax.Array, jax.Array]:
    random = np.random.default_rng(0)
    params = {"Dense_0": {"kernel": random.normal(size=(3, 2))}}
    for layer, inputs in enumerate((1, 3)):
        params[f"Conv_{layer}"] = {"kernel": random.normal(size=(3, inputs, 3)), "bias": random.normal(size=3)}
    x, moves = random.choice([-1.0, 1.0], (2, 7)), (np.array([1, 0]), np.array([[0, 6], [2, 3]]), np.zeros((2, 2)))

    @jax.jit(static_argnums=0)
    def log_ratios(ratios: CNNRatios, params: PyTree, x: jax.Array) -> jax.Array:
        tables = ratios.prepare({"params": params})
        return ratios.propose(tables, ratios.cache(tables, x), x, *map(jnp.asarray, moves))[0]

    found, expected = (log_ratios(CNNRatios((7,), 1, 2, 3, True, module), params, x) for module in (cpu, None))
    return found, expected


KERNEL = Kernel("cnn", _trial, 1e-10)
