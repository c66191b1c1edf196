"""The arrays of a smaller network within those of a larger one, so that ψ stays as it is and every new one can learn.

New units read their inputs with `fresh` weights, and are read with weights of 0. What does not fit is left as it is.
"""

import re

import numpy as np

from vmcsr.errors import InputError

Arrays = dict[str, np.ndarray]  # by path, such as "params/Dense_0/kernel"

# The angle θ of a new hidden unit. At 0 it could not learn; it adds θ² / 2 to log ψ.
_FIRST_ANGLE = 0.04
# With real weights and a real H, the force on the imaginary parts is 0. This share of a real part sets them off.
_FIRST_IMAGINARY = 1e-3
# From here on, gelu(x) = x to three digits.
_LINEAR = 3.5


def cast(saved: Arrays, fresh: Arrays) -> Arrays:
    """Return the `saved` arrays in the dtypes of the `fresh` ones that have the same paths.

    Precision may change, and a real array may become complex, with a small random imaginary part. A complex array never
    becomes real.
    """
    arrays = dict(saved)
    rng = np.random.default_rng(0)
    for name in sorted(saved.keys() & fresh):
        old = saved[name]
        dtype = fresh[name].dtype
        if np.iscomplexobj(fresh[name]) and not np.iscomplexobj(old):
            old = old * (1 + 1j * _FIRST_IMAGINARY * rng.normal(size=old.shape))
        if np.can_cast(old.dtype, dtype, "same_kind"):
            arrays[name] = old.astype(dtype)
    return arrays


def within(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return a copy of `new` with `old` as its first entries along every axis, or `old` itself if it does not fit."""
    if old.ndim != new.ndim or np.greater(old.shape, new.shape).any():
        return old
    whole = new.astype(np.result_type(old, new))
    whole[tuple(map(slice, old.shape))] = old
    return whole


def wider(old: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Return the kernel (..., inputs, outputs) or the bias `old`, widened to the shape of `fresh`.

    New outputs have their weights from `fresh`. The earlier outputs do not read the new inputs.
    """
    return within(old, fresh * (np.arange(fresh.shape[-1]) >= old.shape[-1]))


def faint(kernel: np.ndarray) -> np.ndarray:
    """Return the fresh weights `kernel`, (inputs, outputs), scaled down for new terms of Σ log cosh θ or of log ψ."""
    return kernel * (_FIRST_ANGLE / np.linalg.norm(kernel, axis=0))


def more_hidden_units(saved: Arrays, fresh: Arrays, kernel: str, bias: str) -> Arrays:
    """Return `saved` with more hidden units in a factor Π cosh(bias + σ · kernel), which it may lack so far.

    New units have faint weights and a bias of 0.

    Args:
        saved: the arrays of the smaller network.
        fresh: newly initialised arrays of the larger one.
        kernel: the path of the factor's weights, which are (inputs, hidden units).
        bias: the path of its biases, which are (hidden units,).
    """
    if kernel not in fresh:
        return saved
    weights = saved.get(kernel, fresh[kernel][:, :0])
    biases = saved.get(bias, fresh[bias][:0])
    if len(weights) != len(fresh[kernel]):
        return saved
    return saved | {kernel: within(weights, faint(fresh[kernel])), bias: within(biases, 0 * fresh[bias])}


def larger_perceptron(saved: Arrays, fresh: Arrays, before: tuple[int, ...], widths: tuple[int, ...]) -> Arrays:
    """Return the arrays of a perceptron with wider or more hidden layers, which gives the same ψ.

    The hidden layers are Dense_0, Dense_1, ... with gelu, and all other layers read the last of them. A new layer
    passes on what it reads, shifted to where gelu is linear. Raises InputError if a layer would be too narrow, or would
    be removed.

    Args:
        saved: the arrays of the smaller network.
        fresh: newly initialised arrays of the larger one.
        before: the width of each hidden layer of the smaller network.
        widths: the width of each hidden layer of the larger one.
    """
    depth = len(before)
    added = range(depth, len(widths))
    least_widths = [*before, *(before[-1] for _ in added)]
    if len(widths) < depth or any(width < least for width, least in zip(widths, least_widths, strict=True)):
        raise InputError(
            f"ansatz.features = {list(widths)} cannot hold the earlier {list(before)}: a layer may only widen, "
            f"and new ones come last, with a width of at least {before[-1]}"
        )
    saved = {name.replace(f"/Dense_{depth}/", f"/Dense_{len(widths)}/"): array for name, array in saved.items()}
    hidden = {f"params/Dense_{layer}/{part}" for layer in range(depth) for part in ("kernel", "bias")}
    shift = _LINEAR * (1 + 1j) if np.iscomplexobj(fresh["params/Dense_0/kernel"]) else _LINEAR
    for name in saved.keys() - hidden:
        if added and name.endswith("/bias"):
            saved[name] = saved[name] - shift * saved[name.replace("/bias", "/kernel")].sum(axis=0)
    for layer in added:
        saved[f"params/Dense_{layer}/kernel"] = np.eye(before[-1])
        bias = shift if layer == depth else 0 * shift  # Only the first new layer shifts. The 0 keeps the dtype.
        saved[f"params/Dense_{layer}/bias"] = np.full(before[-1], bias)
        hidden |= {f"params/Dense_{layer}/{part}" for part in ("kernel", "bias")}

    def is_of_this_system(name: str) -> bool:
        """Return whether the array has a fresh counterpart, with the same inputs or outputs of the whole network."""
        if name not in fresh:
            return False
        if name == "params/Dense_0/kernel":
            return saved[name].shape[0] == fresh[name].shape[0]
        return name in hidden or saved[name].shape[-1] == fresh[name].shape[-1]

    return saved | {name: wider(saved[name], fresh[name]) for name in filter(is_of_this_system, saved)}


def larger_convolutions(saved: Arrays, fresh: Arrays) -> Arrays:
    """Return the `saved` arrays of a convolutional network, grown to the shapes of the `fresh` ones.

    The network has layers Conv_0, Conv_1, ... and a readout. A new layer adds gelu(0) = 0 to its input, and an earlier
    kernel lies in the centre of a larger one.
    """
    arrays = dict(saved)
    for name, new in fresh.items():
        old = saved.get(name)
        if old is None:
            arrays[name] = 0 * new
        elif "/Conv_" not in name:  # A new output is a phase. A faint one is no longer stationary.
            arrays[name] = wider(old, _FIRST_IMAGINARY * new)
        elif old.ndim == new.ndim and old.shape[0] <= new.shape[0]:
            centre = (new.shape[0] - 1) // 2 - (old.shape[0] - 1) // 2
            # The last two axes count features, and only the others lie in space.
            padding = [(centre if axis < old.ndim - 2 else 0, 0) for axis in range(old.ndim)]
            arrays[name] = wider(np.pad(old, padding), new)
    return arrays


def larger_transformer(saved: Arrays, fresh: Arrays, earlier_heads: int, heads: int) -> Arrays:
    """Return the arrays of a `models.ViT` with more features, heads or blocks.

    New features are 0, and so is what a new block adds. The earlier features are centred, which layer normalisation
    does anyway. Then it only scales them by another factor. Raises InputError if there would be fewer heads, or fewer
    features in each.

    Args:
        saved: the arrays of the smaller network.
        fresh: newly initialised arrays of the larger one.
        earlier_heads: the number of attention heads of the smaller network.
        heads: the number of attention heads of the larger one.
    """
    before, features = (len(arrays["params/embed/bias"]) for arrays in (saved, fresh))
    size = before // earlier_heads  # the features of each earlier head
    room = features // heads  # those of each head now
    if heads < earlier_heads or room < size:
        raise InputError(f"ansatz.heads and the features of each may only grow, from {earlier_heads} and {size}")
    places = (np.arange(earlier_heads)[:, None] * room + np.arange(size)).ravel()  # of the earlier values

    def grown(name: str) -> np.ndarray:
        old = saved.get(name)
        new = fresh[name].copy()
        layer, part = name.split("/")[-2:]
        adds_features = layer in ("embed", "mix", "down")
        if adds_features or part == "bias":
            new = 0 * new
        elif layer in ("real", "imaginary"):
            new = faint(new) if layer == "real" else _FIRST_IMAGINARY * new
        if old is None:
            return new
        if features > before and adds_features:
            old = old - old.mean(axis=-1, keepdims=True)
        elif part == "kernel" and not adds_features:
            old = within(old * np.sqrt(before / features), np.zeros((features, old.shape[1])))
        if layer == "value":
            new[..., places] = old
        elif (layer, part) == ("mix", "kernel"):
            new[places, :before] = old
        else:
            new = within(old, new)
        return new

    return {name: grown(name) for name in fresh}


def wider_lstm(saved: Arrays, fresh: Arrays) -> Arrays:
    """Return the `saved` arrays of NetKet's LSTM network, widened to the shapes of the `fresh` ones.

    The rows of NetKet's kernels read the layer below and then each neighbour. They have a block of columns for each of
    the four gates.
    """
    arrays = fresh | {name: array for name, array in saved.items() if name.startswith("params/")}
    kernels = [name for name in fresh if name.endswith("/kernel")]
    kernels.sort(key=lambda name: int(re.findall(r"\d+", name)[0]))  # by the number of the layer
    below = 1, 1  # the features of the layer below, in the saved network and in the fresh one
    for name in kernels:
        bias = name.removesuffix("kernel") + "bias"
        # The saved kernel and the fresh one, each as (gates, rows, features).
        pair = [each[name].reshape(len(each[name]), 4, -1).swapaxes(0, 1) for each in (saved, fresh)]
        inputs = wider(*(kernel[:, :count] for kernel, count in zip(pair, below, strict=True)))
        by_neighbour = [
            kernel[:, count:].reshape(4, -1, kernel.shape[-1], kernel.shape[-1])
            for kernel, count in zip(pair, below, strict=True)
        ]
        sides = wider(*by_neighbour)
        rows = np.concatenate([inputs, sides.reshape(4, -1, sides.shape[-1])], axis=1).swapaxes(0, 1)
        arrays[name] = rows.reshape(len(rows), -1)
        arrays[bias] = wider(saved[bias].reshape(4, -1), fresh[bias].reshape(4, -1)).ravel()
        below = pair[0].shape[-1], pair[1].shape[-1]
    return arrays
