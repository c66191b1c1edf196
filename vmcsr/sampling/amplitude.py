"""A wave function as the sampler and the local energies see it: a forward pass, and perhaps ratios."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend import lapack
from vmcsr.backend.convolutions import with_matmul_convolutions
from vmcsr.backend.device import Device
from vmcsr.backend.program import Program, shapes_of, stand_ins
from vmcsr.errors import InputError
from vmcsr.sampling.moves.move import moved
from vmcsr.sampling.ratios import NativeRatios, Ratios

lapack.install()  # before any model is evaluated


@dataclasses.dataclass(frozen=True)
class FullPass:
    """The `Ratios` that any model has: one forward pass a move. The cache is log ψ."""

    apply: Callable[[Any, jax.Array], jax.Array]
    max_sites: int = 2

    def prepare(self, variables: Mapping[str, Any]) -> Any:
        return variables

    def cache(self, tables: Any, x: jax.Array) -> jax.Array:
        log_psi = with_matmul_convolutions(functools.partial(self.apply, tables), x)
        # A model that ends in `squeeze()` drops the axis of a batch of one.
        return log_psi.reshape(1) if len(x) == 1 else log_psi

    def propose(
        self, tables: Any, cache: Any, x: jax.Array, rows: jax.Array, sites: jax.Array, values: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        log_psi = self.cache(tables, moved(x[rows], sites, values))
        return log_psi - cache[rows], log_psi

    def commit(self, tables: Any, cache: Any, change: Any, accepted: jax.Array) -> jax.Array:
        return jnp.where(accepted, change, cache)


@dataclasses.dataclass(frozen=True)
class Amplitude:
    """The static part of a wave function. ``apply(variables, x)`` maps (B, n_sites) to log ψ, (B,)."""

    apply: Callable[[Any, jax.Array], jax.Array]
    ratios: Ratios | None = None
    local_states: tuple[float, ...] = ()  # Those of every site; needed only with ratios.

    def at(self, variables: Any, dtype: np.dtype, device: Device) -> "Wave":
        """For configurations of this dtype. The last result is kept, since a step samples and then measures."""
        leaves = jax.tree.leaves(variables)
        key = self, shapes_of(variables), tuple(map(id, leaves)), dtype, device.platform, device.kernels
        if (wave := _last_wave.get(key)) is None:
            tables = None if self.ratios is None else prepare(self.ratios, variables)
            native = getattr(self.ratios, "native", lambda *_: None)(tables, self.local_states, dtype, device)
            wave = Wave(self, jax.tree.map(lambda leaf: leaf, variables), tables, native)
            _last_wave.clear()
            if all(isinstance(leaf, jax.Array) for leaf in leaves):  # NumPy's arrays can change in place
                _last_wave[key] = wave
        return wave


class Wave(NamedTuple):
    """An `Amplitude` at fixed variables, with what its ratios have made of those."""

    amplitude: Amplitude
    variables: Any
    tables: Any
    native: NativeRatios | None

    def native_for(self, n_changed: int) -> NativeRatios | None:
        return self.native if self.native is not None and n_changed <= self.native.max_sites else None

    def ratios_for(self, n_changed: int) -> tuple[Ratios, Any]:
        """The cheapest way in JAX to price moves that change so many sites, and its tables."""
        ratios = self.amplitude.ratios
        if ratios is not None and n_changed <= ratios.max_sites:
            return ratios, self.tables
        return FullPass(self.amplitude.apply), self.variables


_last_wave: dict[tuple[Any, ...], Wave] = {}


class Footprint(NamedTuple):
    """What a traced function gives and needs, for each row of its batch."""

    dtype: np.dtype
    work_bytes: int  # All its intermediate arrays together: more than is ever alive at once.


@functools.partial(jax.jit, static_argnums=0)
def prepare(ratios: Ratios, variables: Any) -> Any:
    return ratios.prepare(variables)


@functools.partial(jax.jit, static_argnums=0)
def build_cache(ratios: Ratios, tables: Any, x: jax.Array) -> Any:
    return ratios.cache(tables, x)


def footprint(ratios: Ratios, variables: Any, x: np.ndarray, n_changed: int = 0) -> Footprint:
    """Measure, by tracing alone, the cache of a row of ``x``; or one move, if ``n_changed`` is given."""
    return _footprint(ratios, shapes_of(variables), x.shape[-1], x.dtype, n_changed)


@functools.lru_cache(maxsize=128)
def _footprint(ratios: Any, shapes: Any, n_sites: int, dtype: np.dtype, n_changed: int) -> Footprint:
    def run(variables: Any, batch: jax.Array) -> Any:
        tables = ratios.prepare(variables)
        if not n_changed:
            return ratios.cache(tables, batch)
        x, sites = jnp.zeros((1, n_sites), dtype), batch.astype(jnp.int32)
        return ratios.propose(tables, ratios.cache(tables, x), x, sites[:, 0], sites, batch)[0]

    rows = 64
    program = Program(run, stand_ins(shapes), jax.ShapeDtypeStruct((rows, n_changed or n_sites), dtype))
    results = [program.types[value] for value in program.outputs]
    if isinstance(ratios, FullPass) and [result.shape for result in results] != [(rows,)]:
        raise InputError(
            f"The model must return one log ψ for each configuration, but for a batch of shape "
            f"{(rows, n_sites)} it returned shape {results[0].shape}. Sum or squeeze the other axes."
        )
    return Footprint(results[0].dtype, max(program.bytes_made(-1, every_pass=False) // rows, 1))
