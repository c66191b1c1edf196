"""From a flax module to the `WaveFunction` that the loop evaluates, with every fast path that the module offers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.compilation import quickly_compiled
from vmcsr.backend.program import shapes_of, stand_ins
from vmcsr.models.gcnn import GCNN
from vmcsr.models.images import SECTOR, coefficients_as
from vmcsr.models.parts import ratios_of_parts
from vmcsr.models.projected import Projected
from vmcsr.models.ratios import Ratios, declared, declared_ratios
from vmcsr.models.rbm.symmetric import SymmetricRBM
from vmcsr.physics.symmetry import Symmetry
from vmcsr.pytrees import ApplyFunction, Variables
from vmcsr.sampling.space import Domain
from vmcsr.sampling.wave_function import WaveFunction

# It gives the fast ratios of a module that cannot declare them itself, from the module and the number of sites.
KnownRatios = Callable[[nn.Module, int], Ratios | None]


def wave_function_of(
    model: nn.Module | ApplyFunction, space: Domain, known: KnownRatios = lambda *_: None
) -> WaveFunction:
    """Return the wave function of `model` on `space`. `known` may supply the fast ratios of modules from elsewhere.

    `model` is a linen module, or a function that maps variables and configurations (rows, n_sites) to log ψ, (rows,).
    The wave functions of two sectors of one group differ only in their constants, so they share all compiled code.
    """
    if not hasattr(model, "apply"):
        return WaveFunction(model, space)
    model = model.as_projected() if type(model) is SymmetricRBM else cast(nn.Module, model)
    states = space.local_states
    kernel = declared(model, "cpu_kernel", space.n_sites, states) if states else None
    if type(model) is Projected:
        inner = _for_images(_with_parts(model.model, space, known))
        ratios = model.ratios_from(inner, states, for_any_sector=True) if states else None
    else:
        ratios = _with_parts(model, space, known)
    if type(model) is not Projected and type(model) is not GCNN:
        return WaveFunction(_Apply(model), space, ratios, kernel)
    apply = model.for_any_sector()
    constants = functools.partial(_sector, apply, model.symmetry())
    return WaveFunction(apply, space, ratios, kernel, constants)


def first_variables(model: nn.Module, seed: int, n_sites: int) -> Variables:
    """Return fresh variables of one of our modules, `model`, on `n_sites` sites, from this `seed`.

    All sectors of a group get the same ones.
    """
    return _first_variables(_without_sector(model), seed, n_sites)


@functools.lru_cache(maxsize=4)
def _first_variables(model: nn.Module, seed: int, n_sites: int) -> Variables:
    """Draw the variables in one program, from which the compiler drops the model's own forward pass."""
    return _drawn(model, jax.random.key(seed), np.zeros((1, n_sites), np.int8))


def shapes_of_variables(model: nn.Module, n_sites: int) -> Variables:
    """Return the shapes and types of what `first_variables` gives for `model` on `n_sites` sites. None is allocated."""
    return _init.eval_shape(_without_sector(model), jax.random.key(0), _one_configuration(n_sites))


def _one_configuration(n_sites: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((1, n_sites), jnp.int8)


def _without_sector(model: nn.Module) -> nn.Module:
    """Return a module with the same variables that is equal for all sectors of a group."""
    if type(model) is Projected:
        return model.model
    return model.without_characters() if type(model) is GCNN else model


def _initialised(model: nn.Module, key: jax.Array, x: jax.Array) -> Variables:
    return model.init({"params": key}, x)


_init = jax.jit(_initialised, static_argnums=0)
_drawn = quickly_compiled(_initialised, static_argnums=(0,))


def _ratios_of(model: nn.Module, space: Domain, known: KnownRatios) -> Ratios | None:
    states = space.local_states
    if type(model) is Projected and states:
        return model.ratios_from(_for_images(_ratios_of(model.model, space, known)), states)
    ratios = known(model, space.n_sites)
    return declared_ratios(model, space.n_sites, states) if ratios is None and states else ratios


def _with_parts(model: nn.Module, space: Domain, known: KnownRatios) -> Ratios | None:
    """Return the fast ratios of `model`: its own, or else those of the parts that it adds up."""
    ratios = _ratios_of(model, space, known)
    if ratios is not None or not space.local_states or type(model).__module__.startswith("vmcsr."):
        return ratios  # Our own modules declare all the ratios that they have.
    return ratios_of_parts(model, space.n_sites, lambda part: _ratios_of(part, space, known))


def _for_images(ratios: Ratios | None) -> Ratios | None:
    """Return the `ratios` of a model if they also pay for each of its images, which JAX has to evaluate; else None."""
    return ratios if ratios is not None and ratios.max_sites and getattr(ratios, "rest", None) is None else None


@dataclasses.dataclass(frozen=True)
class _Apply:
    """The method `apply` of a module, but equal for equal modules, so that they share compiled code."""

    model: nn.Module

    def __call__(self, variables: Variables, x: jax.Array) -> jax.Array:
        return jnp.asarray(self.model.apply(variables, x))


def _sector(apply: ApplyFunction, symmetry: Symmetry, variables: Variables) -> Variables:
    """Return the collection with the coefficients of `symmetry`, in the type that the terms of `apply` call for."""
    dtype = _dtype_of_terms(apply, shapes_of(variables), symmetry.permutations.shape[1])
    return {SECTOR: _on_device(symmetry, dtype)}


@functools.lru_cache(maxsize=32)
def _dtype_of_terms(apply: ApplyFunction, shapes: tuple, n_modes: int) -> np.dtype:
    """Trace the sum with coefficients of 1, which is what `apply` takes if it is given none."""
    return jax.eval_shape(apply, stand_ins(shapes), _one_configuration(n_modes)).dtype


@functools.lru_cache(maxsize=32)
def _on_device(symmetry: Symmetry, dtype: np.dtype) -> jax.Array:
    return jax.device_put(coefficients_as(symmetry, dtype))
