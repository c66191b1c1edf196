"""Random numbers that follow a chain's global index, whichever rank or thread holds the chain."""

import numpy as np

_PER_COUNT = 4  # Philox gives four 64-bit words for each value of its counter.


def uniforms(seed: int, chains: np.ndarray, first_sweep: int, sweeps: int, sweep_size: int) -> np.ndarray:
    """Return (chains, sweeps, sweep_size, 2) numbers in [0, 1): one to pick each move, one to accept it.

    Chain c reads the Philox stream with key (seed, c), at a position given by the number of the sweep, so
    the numbers do not depend on how the chains or the sweeps are divided among calls.
    """
    counts = -(-2 * sweep_size // _PER_COUNT)
    numbers = np.empty((len(chains), sweeps, counts * _PER_COUNT))
    bits = np.random.Philox(key=0, counter=first_sweep * counts)
    generator, start = np.random.Generator(bits), bits.state
    for chain, row in zip(chains, numbers, strict=True):
        start["state"]["key"] = np.array([seed, int(chain)], dtype=np.uint64)
        bits.state = start
        generator.random(out=row)
    return np.ascontiguousarray(numbers[..., : 2 * sweep_size]).reshape(len(chains), sweeps, sweep_size, 2)
