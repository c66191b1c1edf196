"""A wave function as the sampler and the local energies see it: a forward pass, and perhaps ratios."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from vmcsr.errors import InputError
from vmcsr.qgt import lapack
from vmcsr.sampling.convolutions import with_matmul_convolutions
from vmcsr.sampling.ratios import Ratios
from vmcsr.sampling.rules import moved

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

    def ratios_for(self, n_changed: int) -> Ratios:
        """The cheapest way to price moves that change so many sites."""
        if self.ratios is not None and n_changed <= self.ratios.max_sites:
            return self.ratios
        return FullPass(self.apply)


class Footprint(NamedTuple):
    """What a traced function gives and needs, for each row of its batch."""

    dtype: np.dtype
    work_bytes: int  # All its intermediate arrays together: more than is ever alive at once.
    result_bytes: int


@functools.partial(jax.jit, static_argnums=0)
def prepare(ratios: Ratios, variables: Any) -> Any:
    return ratios.prepare(variables)


@functools.partial(jax.jit, static_argnums=0)
def build_cache(ratios: Ratios, tables: Any, x: jax.Array) -> Any:
    return ratios.cache(tables, x)


def footprint(ratios: Ratios, variables: Any, x: np.ndarray, n_changed: int = 0) -> Footprint:
    """Measure, by tracing alone, the cache of a row of ``x``; or one move, if ``n_changed`` is given."""
    leaves, tree = jax.tree.flatten(variables)
    shapes = tuple((kind.shape, kind.dtype) for kind in map(jax.typeof, leaves))
    return _footprint(ratios, tree, shapes, x.shape[-1], x.dtype, n_changed)


@functools.lru_cache(maxsize=128)
def _footprint(
    ratios: Any, tree: Any, shapes: tuple[Any, ...], n_sites: int, dtype: np.dtype, n_changed: int
) -> Footprint:
    def run(variables: Any, batch: int) -> Any:
        tables = ratios.prepare(variables)
        x = jnp.zeros((1 if n_changed else batch, n_sites), dtype)
        cache = ratios.cache(tables, x)
        if not n_changed:
            return cache
        sites = jnp.zeros((batch, n_changed), jnp.int32)
        return ratios.propose(tables, cache, x, sites[:, 0], sites, sites.astype(x.dtype))[0]

    # The difference between two batch sizes leaves out whatever depends on the parameters alone.
    batch = 64
    variables = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*kind) for kind in shapes])
    small, large = (jax.make_jaxpr(run, static_argnums=1)(variables, n) for n in (batch, 2 * batch))
    if isinstance(ratios, FullPass) and [aval.shape for aval in small.out_avals] != [(batch,)]:
        raise InputError(
            f"The model must return one log ψ for each configuration, but for a batch of shape "
            f"{(batch, n_sites)} it returned shape {small.out_avals[0].shape}. Sum or squeeze the other axes."
        )
    work = _bytes(_intermediates(large.jaxpr)) - _bytes(_intermediates(small.jaxpr))
    result = _bytes(iter(small.out_avals))
    return Footprint(small.out_avals[0].dtype, max(work // batch, 1), max(result // batch, 1))


def _intermediates(jaxpr: Jaxpr) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield from (variable.aval for variable in equation.outvars)
        for inner in jaxprs_in_params(equation.params):
            yield from _intermediates(inner)


def _bytes(avals: Iterator[Any]) -> int:
    return sum(math.prod(aval.shape) * aval.dtype.itemsize for aval in avals if hasattr(aval, "dtype"))
