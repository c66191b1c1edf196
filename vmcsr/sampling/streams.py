"""Random numbers that follow a chain's global index, whichever rank or thread holds the chain.

They are those of NumPy's `Philox` (Philox4x64-10: Salmon et al., SC 2011).
"""

from typing import Any

import numpy as np

from vmcsr.backend.device import Device
from vmcsr.backend.kernels import Kernel

_PER_COUNT = 4  # Philox gives four 64-bit words for each value of its counter.


def uniforms(seed: int, chains: np.ndarray, first_sweep: int, sweeps: int, sweep_size: int) -> np.ndarray:
    """Return (chains, sweeps, sweep_size, 2) numbers in [0, 1): one to pick each move, one to accept it.

    Chain c reads the Philox stream with key (seed, c), at a position given by the number of the sweep, so
    the numbers do not depend on how the chains or the sweeps are divided among calls.
    """
    counts = -(-2 * sweep_size // _PER_COUNT)
    draw = cpu.philox if (cpu := Device.here().load(_KERNEL)) else _by_numpy
    numbers = draw(seed, chains, first_sweep * counts, sweeps * counts)
    numbers = numbers.reshape(len(chains), sweeps, counts * _PER_COUNT)[..., : 2 * sweep_size]
    return np.ascontiguousarray(numbers).reshape(len(chains), sweeps, sweep_size, 2)


def _by_numpy(seed: int, chains: np.ndarray, counter: int, counts: int) -> np.ndarray:
    """(chains, counts, 4), from `counter` on."""
    streams = (np.random.Philox(counter=counter, key=np.array([seed, chain], np.uint64)) for chain in chains)
    numbers = [np.random.Generator(stream).random((counts, _PER_COUNT)) for stream in streams]
    return np.reshape(numbers, (len(chains), counts, _PER_COUNT))


def _trial(cpu: Any) -> tuple[np.ndarray, np.ndarray]:
    arguments = 2**63 + 5, np.array([0, 7]), 11, 3
    return cpu.philox(*arguments), _by_numpy(*arguments)


_KERNEL = Kernel("philox", _trial, beside_any_device=True)
