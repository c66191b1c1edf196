"""Which of the modes real, complex and holomorphic give the right S for a model."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from vmcsr.backend.chunks import sum_chunks
from vmcsr.errors import InputError
from vmcsr.pytrees import PyTree, Variables
from vmcsr.qgt.batch import Batch
from vmcsr.qgt.structure.layout import Layout
from vmcsr.qgt.structure.plan import TracedModel

# Samples in one probe, and how many probes are made at each point.
_SAMPLES, _PROBES = 32, 4


def fitting_modes(
    model: TracedModel,
    params: PyTree,
    model_state: Variables,
    batch: Batch,
    *,
    center: bool,
    chunk_size: int,
    thorough: bool = True,
) -> set[str]:
    """Return the modes that fit a complex log ψ on this rank's samples. "complex" is always among them.

    With B(w) the vector-Jacobian product for a real w, log ψ is holomorphic if B(iw) = i B(w) (the Cauchy-Riemann
    equations), and Im(O − ⟨O⟩) = 0 if B(iw) = 0 whenever Σw = 0. Both are tried at the parameters and at a perturbed
    point, since an initial point can be special.

    Args:
        model: the traced model.
        params: its parameters.
        model_state: its other collections.
        batch: this rank's samples, of which a few are probed.
        center: whether X is centred. If it is not, the mode "real" needs Im O = 0.
        chunk_size: the most samples that are differentiated at once.
        thorough: whether to make several probes at both points. The later steps of a run need not: they make one probe,
            at the parameters.
    """
    layout = model.layout
    n = len(batch.samples)
    size = min(n, _SAMPLES - 1)
    count = min(_PROBES, -(-n // size)) if thorough else 1
    spreads = np.linspace(0, n - 1, size * count).astype(int).reshape(size, count).T
    random = np.random.default_rng(0)
    w = random.normal(size=size + 1)
    cotangents = np.stack([w, 1j * w, 1j * (w - w.mean() if center else w)], axis=1)
    leaves = [np.asarray(leaf, dtype) for leaf, dtype in zip(jax.tree.leaves(params), layout.dtypes, strict=True)]
    points = [leaves, [_perturbed(leaf, random) for leaf in leaves]] if thorough else [leaves]
    eps = max(np.finfo(dtype).eps for dtype in layout.dtypes)

    fits = {"real", "complex", "holomorphic"} if layout.all_complex else {"real", "complex"}
    for point, spread in itertools.product(points, spreads):
        # The reference sample is on every rank, so a phase that only differs between ranks shows too.
        probes = np.concatenate([batch.reference[None], batch.samples[spread]])
        tree = layout.structure.unflatten(point)
        norm, mismatch, phase = np.asarray(_probe(model, chunk_size, tree, model_state, probes, cotangents)).T
        # Each leaf is held to its own scale. A comparison with NaN is false: such a point shows nothing.
        noise = 4 * eps ** (2 / 3) * norm + 100 * eps * np.linalg.norm(norm)
        if (mismatch > noise).any():
            fits.discard("holomorphic")
        if (phase > noise).any():
            fits.discard("real")
        if len(fits) == 1:
            break
    return fits


def choose_mode(asked: str, fits: set[str], layout: Layout) -> str:
    """Return the mode that was `asked` for, or for "auto" the cheapest of the modes in `fits`.

    Raises:
        InputError: if the mode does not fit. The parameters' `layout` serves to name the cause.
    """
    best = next(mode for mode in ("holomorphic", "real", "complex") if mode in fits)
    if asked == "auto":
        return best
    if asked in fits:
        return asked
    if asked == "real":
        cause = "the phase of ψ depends on the parameters"
    elif layout.all_complex:
        cause = "log ψ is not holomorphic in the parameters"
    else:
        cause = "some parameters are real"
    raise InputError(f"mode={asked!r} would give a wrong S: {cause}. Use mode={best!r} or 'auto'.")


def _perturbed(leaf: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return `leaf` plus noise of about 0.3 times its root mean square. A leaf of zeros moves a little too."""
    noise = random.normal(size=(2, *leaf.shape))
    scale = 0.3 * np.linalg.norm(leaf.ravel()) / np.sqrt(max(leaf.size, 1)) + 0.01
    step = noise[0] + 1j * noise[1] if np.iscomplexobj(leaf) else noise[0]
    return np.asarray(leaf + scale * step, leaf.dtype)


@partial(jax.jit, static_argnums=(0, 1))
def _probe(
    model: TracedModel, chunk_size: int, params: PyTree, model_state: Variables, samples: jax.Array, w: jax.Array
) -> jax.Array:
    """Return ‖B(w)‖, ‖B(iw) − i B(w)‖ and ‖B(i w_centred)‖ for each leaf of the parameters, as (leaves, 3).

    The argument `w`, (samples, 3), has w, iw and i w_centred as its columns.
    """

    def pull_back(chunk: tuple[jax.Array, jax.Array], counted: jax.Array) -> PyTree:
        x, cotangents = chunk
        log_psi, pull = jax.vjp(lambda p: model.log_psi(p, model_state, x), params)
        return jax.lax.map(pull, (cotangents.T * counted).astype(log_psi.dtype))

    pulled = sum_chunks(pull_back, (samples, w), jnp.ones(len(samples)), chunk_size)
    norms = [[b[0], b[1] - 1j * b[0], b[2]] for b in jax.tree.leaves(pulled)]
    return jnp.array([[jnp.linalg.norm(x.ravel()) for x in leaf] for leaf in norms])
