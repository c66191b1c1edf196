"""Every key of a job file, with its reader and its default. docs/job-file.md describes them."""

from typing import Any, NamedTuple

from vmcsr.jobs import values as v
from vmcsr.jobs.bonds import MAX_SITES
from vmcsr.jobs.lattice import UNIT_CELLS

REQUIRED = object()


class Key(NamedTuple):
    read: v.Reader
    default: Any = None  # None: unset, or worked out from other keys


Keys = dict[str, Key]

_POSITIVE = v.number(0, above=True)
_NOT_NEGATIVE = v.number(0)
_SWITCH = v.either(v.choice("auto"), v.boolean, expected='"auto", true or false')
_COUNT = v.integer(1, 10**9)
_WIDTH = v.integer(1, 65_536)

PYTHON: Keys = {"python": Key(v.function_name, REQUIRED)}

_SIGN_RULE: Keys = {"sign_rule": Key(_SWITCH, "auto")}
_FERMIONS = Key(v.integer(0, MAX_SITES), REQUIRED)

MODELS: dict[str, Keys] = {
    "ising": {"J": Key(v.number(), 1.0), "h": Key(v.number(), REQUIRED), **_SIGN_RULE},
    "heisenberg": {
        "J": Key(v.number(), 1.0),
        "J2": Key(v.number(), 0.0),
        "delta": Key(v.number(), 1.0),
        "total_sz": Key(v.either(v.number(), v.choice("any"), expected='a number or "any"')),
        **_SIGN_RULE,
    },
    "hubbard": {
        "t": Key(v.number(), 1.0),
        "U": Key(v.number(), REQUIRED),
        "n_up": _FERMIONS,
        "n_down": _FERMIONS,
    },
}
MODEL: Keys = {"model": Key(v.choice(*MODELS), REQUIRED)}
LATTICE: Keys = {
    "lattice": Key(v.choice(*UNIT_CELLS), REQUIRED),
    "size": Key(v.several(v.integer(1, MAX_SITES), 3), REQUIRED),
    "periodic": Key(v.several(v.boolean, 3), [True]),
}
BOND_LIST: Keys = {"bonds": Key(v.file_name, REQUIRED)}

_DTYPE: Keys = {"dtype": Key(v.choice("float32", "float64", "complex64", "complex128"))}

_REAL_DTYPE: Keys = {"dtype": Key(v.choice("float32", "float64"), "float64")}
_DEPTH = v.integer(1, 64)

KINDS: dict[str, Keys] = {
    "rbm": {
        "alpha": Key(v.number(0, 1024, above=True), 2.0),
        "symmetry": Key(v.choice("none", "translation", "full"), "none"),
        "wave_vector": Key(v.several(v.integer(-MAX_SITES, MAX_SITES), 3)),
        "spin_flip": Key(v.either(v.choice("auto"), v.integer(-1, 1), expected='1, -1, 0 or "auto"'), "auto"),
        "one_hot": Key(_SWITCH, "auto"),
        **_DTYPE,
    },
    "jastrow": {**_DTYPE},
    "mlp": {"features": Key(v.several(_WIDTH, 64), [64, 64]), **_DTYPE},
    "cnn": {
        "channels": Key(_WIDTH, 16),
        "depth": Key(_DEPTH, 3),
        "kernel_size": Key(_WIDTH, 3),
        "residual": Key(v.boolean, True),
        "complex_output": Key(v.boolean, True),
        **_REAL_DTYPE,
    },
    "vit": {
        "patch": Key(v.several(_WIDTH, 3), [2]),
        "features": Key(_WIDTH, 24),
        "heads": Key(_WIDTH, 4),
        "depth": Key(_DEPTH, 2),
        "complex_output": Key(v.boolean, True),
        **_REAL_DTYPE,
    },
    "rnn": {"features": Key(_WIDTH, 16), "depth": Key(_DEPTH, 1), **_REAL_DTYPE},
    "plaquette": {
        "shape": Key(v.several(_WIDTH, 3)),
        "symmetry": Key(v.choice("none", "translation"), "none"),
        **_DTYPE,
    },
    "backflow": {"features": Key(v.several(_WIDTH, 64), [64]), **_REAL_DTYPE},
}
KIND: Keys = {"kind": Key(v.choice(*KINDS), "rbm")}
INIT: Keys = {"init": Key(v.file_name)}

_OBSERVABLES = {name: name for name in ("magnetisation", "correlations", "structure_factor")}
_FRACTION = v.number(0, 1, above=True, below=True)
_SHARE_OR_AUTO = v.either(v.choice("auto"), v.number(0, 1, below=True), expected='a number >= 0 and < 1, or "auto"')

SETTINGS: dict[str, Keys] = {
    "sampling": {
        "samples": Key(v.integer(2, 10**9), 4096),
        "chains": Key(_COUNT),
        "seed": Key(v.integer(0, 2**32 - 1), 0),
        "discard": Key(v.integer(0, 10**6), 2),
        "moves": Key(v.choice("auto", "flip", "exchange", "hamiltonian"), "auto"),
        "unique": Key(_SWITCH, "auto"),
        "power": Key(v.number(0, 4, above=True), 2.0),
    },
    "optimizer": {
        "steps": Key(v.integer(0, 10**9), 300),
        "learning_rate": Key(v.schedule(_POSITIVE, adaptive=True), "auto"),
        "diag_shift": Key(v.schedule(_NOT_NEGATIVE, adaptive=True), "auto"),
        "diag_scale": Key(v.schedule(_NOT_NEGATIVE), 0.0),
        "momentum": Key(_SHARE_OR_AUTO, "auto"),
        "heat": Key(v.either(v.choice("auto"), _NOT_NEGATIVE, expected='a number >= 0, or "auto"'), "auto"),
        "blur": Key(_SHARE_OR_AUTO, "auto"),
        "norm_constraint": Key(_POSITIVE),
        "march": Key(_FRACTION),
        "snr": Key(_POSITIVE),
        "freeze": Key(_FRACTION),
        "clip": Key(_POSITIVE),
        "average": Key(_COUNT),
        "converged": Key(_FRACTION),
        "method": Key(v.choice("auto", "matrix_free", "dense", "factored"), "auto"),
        "mode": Key(v.choice("auto", "real", "complex", "holomorphic"), "auto"),
        "solver": Key(v.choice("auto", "cg", "minsr", "cholesky", "pinv"), "auto"),
        "preconditioner": Key(v.choice("auto", "none", "nystrom"), "auto"),
        "tol": Key(_FRACTION, 1e-5),
        "maxiter": Key(_COUNT),
        "chunk_size": Key(_COUNT),
    },
    "measure": {
        "samples": Key(v.integer(32, 10**9)),
        "exact": Key(v.either(v.number(), _SWITCH, expected='a number, "auto", true or false'), "auto"),
        "observables": Key(v.names(_OBSERVABLES | {"magnetization": "magnetisation"}), []),
        "python": Key(v.function_name),
        "lanczos": Key(
            v.either(v.integer(32, 10**9), v.boolean, expected="true, false, or at least 32 samples"), False
        ),
    },
    "output": {
        "spectrum_every": Key(_COUNT),
        "checkpoint_every": Key(_COUNT),
        "checkpoint_seconds": Key(_POSITIVE, 600.0),
    },
    "resources": {"memory_gb": Key(v.number(0, 1e6, above=True))},
}


def _merged(*groups: Keys) -> Keys:
    return {name: key for group in groups for name, key in group.items()}


# Whatever a table can hold, for any model or kind.
ALL_KEYS: dict[str, Keys] = {
    "system": _merged(MODEL, LATTICE, BOND_LIST, PYTHON, *MODELS.values()),
    "ansatz": _merged(KIND, PYTHON, INIT, *KINDS.values()),
    **SETTINGS,
}
