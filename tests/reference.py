"""Small models, and the explicit NumPy formulas that the core is tested against."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

SITES = 6
METHODS = ["matrix_free", "dense", "factored"]
SOLVERS = ["cg", "minsr", "cholesky", "pinv"]


def spins(n, sites=SITES, seed=0):
    return np.random.default_rng(seed).choice([-1.0, 1.0], size=(n, sites))


def random_like(tree, seed=1, scale=1.0):
    random = np.random.default_rng(seed)

    def draw(leaf):
        re, im = scale * random.normal(size=(2, *leaf.shape))
        return jnp.asarray(re + 1j * im if leaf.dtype.kind == "c" else re, leaf.dtype)

    return jax.tree.map(draw, tree)


def network(variables, x):
    """Two layers; complex leaves give complex activations."""
    p = variables["params"]
    return jnp.tanh(jnp.tanh(x @ p["w1"] + p["b1"]) @ p["w2"]).sum(axis=-1) + x @ p["v"]


def bent_network(variables, x):
    """Not holomorphic."""
    p = variables["params"]
    h = jnp.tanh(x @ p["w1"] + p["b1"])
    return jnp.tanh((h + 0.3 * h.conj()) @ p["w2"]).sum(axis=-1) + (1 + 0.5j) * (x @ p["v"])


def signed_network(variables, x):
    """A sign that does not depend on the parameters."""
    return network(variables, x).real + 1j * jnp.pi * (x[..., 0] > 0)


def network_params(w1, b1, w2, v):
    shapes = {"w1": ((SITES, 4), w1), "b1": ((4,), b1), "w2": ((4, 3), w2), "v": ((SITES,), v)}
    return random_like(
        {name: np.zeros(*kind) for name, kind in shapes.items()},
        seed=2,
        scale=0.25 if w1 in (np.float32, np.float64) else 0.15,
    )


@dataclass(frozen=True)
class Case:
    apply_fun: Any
    params: Any
    mode: str


@cache
def case(name):
    real, complex_ = np.float64, np.complex128
    apply_fun, dtypes, mode = {
        "real": (network, [real] * 4, "real"),
        "real_of_complex_leaves": (signed_network, [complex_, real, complex_, real], "real"),
        "complex_of_real_leaves": (bent_network, [real] * 4, "complex"),
        "mixed": (bent_network, [complex_, real, real, complex_], "complex"),
        "not_holomorphic": (bent_network, [complex_] * 4, "complex"),
        "holomorphic": (network, [complex_] * 4, "holomorphic"),
        "float32": (network, [np.float32] * 4, "real"),
        "complex64": (network, [np.complex64] * 4, "holomorphic"),
    }[name]
    return Case(apply_fun, network_params(*dtypes), mode)


def flat(tree, mode):
    """Real parts of all leaves, then imaginary parts of the complex ones; or complex, if holomorphic."""
    leaves = [np.asarray(leaf).ravel() for leaf in jax.tree.leaves(tree)]
    if mode == "holomorphic":
        return np.concatenate(leaves).astype(complex)
    parts = [leaf.real for leaf in leaves] + [leaf.imag for leaf in leaves if np.iscomplexobj(leaf)]
    return np.concatenate(parts).astype(float)


def jacobian(apply_fun, params, samples, mode, model_state=None):
    """O, (N, P) complex, by differentiating the whole batch along each real direction."""
    leaves, structure = jax.tree.flatten(params)

    def parts(steps):
        moved = [
            leaf + (re + 1j * im if np.iscomplexobj(leaf) else re).astype(leaf.dtype)
            for leaf, (re, im) in zip(leaves, steps, strict=True)
        ]
        log_psi = apply_fun({"params": structure.unflatten(moved), **(model_state or {})}, samples)
        return jnp.stack([log_psi.real, log_psi.imag])

    @jax.jit
    def by_rows(zeros):
        out, pull = jax.vjp(parts, zeros)
        (rows,) = jax.lax.map(pull, jnp.eye(out.size, dtype=out.dtype).reshape(-1, *out.shape))
        return [row.reshape(*out.shape, *row.shape[1:]) for row in rows]

    blocks = by_rows([np.zeros((2, *leaf.shape)) for leaf in leaves])
    blocks = [np.asarray(b[0] + 1j * b[1]).reshape(len(samples), 2, -1) for b in map(np.asarray, blocks)]
    columns = [block[:, 0] for block in blocks]
    if mode != "holomorphic":
        columns += [b[:, 1] for b, leaf in zip(blocks, leaves, strict=True) if np.iscomplexobj(leaf)]
    return np.concatenate(columns, axis=1)


def tensor_and_force(rows, mode, energies=None, weights=None, center=True):
    """S = X†X and F = X†e."""
    p = np.ones(len(rows)) if weights is None else np.asarray(weights, float)
    p = p / p.sum()
    x = np.sqrt(p)[:, None] * (rows - center * (p @ rows))
    energies = np.zeros(len(rows)) if energies is None else energies
    s, f = x.conj().T @ x, x.conj().T @ (2 * np.sqrt(p) * (energies - p @ energies))
    return (s, f) if mode == "holomorphic" else (s.real, f.real)


def regularised(s, shift, scale=0.0):
    return s + np.diag(shift + scale * s.diagonal())


def error(ours, exact):
    return np.linalg.norm(np.asarray(ours) - exact) / np.linalg.norm(exact)


def energies_for(n, seed=3):
    random = np.random.default_rng(seed)
    return random.normal(size=n) + 1j * random.normal(size=n) - 10
