"""A model made ready for checking: distinct samples, double precision, and parameters at a generic point."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from vmcsr.diagnostics.derivatives import Leaves, noise_like
from vmcsr.errors import InputError
from vmcsr.pytrees import ApplyFunction, PyTree, Variables
from vmcsr.qgt.structure.differentiation import taking_one_sample, with_reverse_mode

MAX_SAMPLES = 32


class Subject:
    """``log_psi(leaves, x)``, with its samples ``x``, its parameters as ``given`` and their ``names``."""

    def __init__(
        self,
        apply_fun: ApplyFunction,
        params: PyTree,
        samples: ArrayLike,
        model_state: Variables | None,
        rng: np.random.Generator,
    ) -> None:
        self.apply_fun, self.model_state = apply_fun, model_state
        paths, self.tree = jax.tree.flatten_with_path(params)
        self.names = [jax.tree_util.keystr(path, simple=True, separator="/") or "params" for path, _ in paths]
        self.given = [jnp.asarray(leaf) for _, leaf in paths]
        if not any(leaf.size for leaf in self.given):
            raise InputError('params is empty. Pass variables["params"].')
        for name, leaf in zip(self.names, self.given, strict=True):
            if not jnp.issubdtype(leaf.dtype, jnp.inexact):
                raise InputError(f"The parameter {name} is {leaf.dtype}. Make it a float, or model_state.")
        self.x = _distinct(np.asarray(samples), rng)
        self.log_psi = jax.jit(lambda leaves, x: apply_fun(self.variables(leaves), x))
        self._require_one_output_per_sample()
        # Derivatives are checked as the optimiser takes them.
        usable = taking_one_sample(apply_fun, params, model_state or {}, self.x[0])
        usable = with_reverse_mode(usable, params, model_state, self.x)
        if usable is not apply_fun:
            self.log_psi = jax.jit(lambda leaves, x: usable(self.variables(leaves), x))

        # In single precision, finite differences are too coarse to find a small fault.
        doubled = [leaf.astype(complex if jnp.iscomplexobj(leaf) else float) for leaf in self.given]
        try:
            jax.eval_shape(self.log_psi, doubled, self.x)
        except TypeError:  # the model insists on its own dtype, as a scan's carry does
            return
        self.given = doubled

    def variables(self, leaves: Leaves) -> Variables:
        """Return the model's variables with these `leaves` as its parameters."""
        return {"params": jax.tree.unflatten(self.tree, leaves), **(self.model_state or {})}

    def generic_point(self, rng: np.random.Generator) -> Leaves:
        """Return parameters near the given ones, drawn by `rng`.

        The zeros and symmetries of an initial point can hide a fault.
        """
        moved = []
        for leaf in map(np.asarray, self.given):
            size = np.where(leaf == 0, 1.0, abs(leaf))
            moved.append(jnp.asarray(leaf + 0.05 * size * noise_like(rng, leaf), leaf.dtype))
        return moved if np.isfinite(self.log_psi(moved, self.x)).all() else self.given

    def _require_one_output_per_sample(self) -> None:
        try:
            output = jax.eval_shape(self.log_psi, self.given, self.x)
        except Exception as error:
            raise InputError(
                f"The model cannot be evaluated on samples of shape {self.x.shape} under jax.jit. Are params "
                f'variables["params"], and the samples the model\'s? {type(error).__name__}: {error}'
            ) from error
        if getattr(output, "shape", None) != (len(self.x),) or not jnp.issubdtype(output.dtype, jnp.inexact):
            raise InputError(
                f"The model must return one real or complex log ψ for each configuration, but for samples of "
                f"shape {self.x.shape} it returned {output}. Sum or squeeze the other axes."
            )


def _distinct(samples: np.ndarray, rng: np.random.Generator) -> jax.Array:
    if samples.ndim >= 2 and samples.size:
        rows = np.unique(samples.reshape(-1, samples.shape[-1]), axis=0)
        if len(rows) >= 2:
            return jnp.asarray(rng.permutation(rows)[:MAX_SAMPLES])
    raise InputError(
        f"samples, of shape {samples.shape}, must be (..., n_sites) and hold at least two different "
        f"configurations. {MAX_SAMPLES} random ones do well."
    )
