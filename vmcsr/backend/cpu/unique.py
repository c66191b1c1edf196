"""The kernel behind `vmcsr.qgt.unique.first_occurrences`."""

import numpy as np

from vmcsr.backend.cpu.compiling import kernel


@kernel
def by_hashing(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the distinct rows of `words`, (n, width) uint64, with a hash table.

    Rows that meet in the table are compared in full, so a collision only costs time.

    Returns:
        The index of the first occurrence of each distinct row, in rising order, and for each of the n rows its place in
        that list.
    """
    slots = 4
    while slots < 3 * len(words):
        slots *= 2
    table, index, inverse = np.full(slots, -1, np.int64), np.empty(len(words), np.int64), np.empty(len(words), np.int64)
    count = 0
    for row in range(len(words)):
        mixed = np.uint64(0)
        for column in range(words.shape[1]):
            mixed ^= words[row, column]
            mixed ^= mixed >> np.uint64(32)
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        slot = np.int64((mixed * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) & (slots - 1)
        while table[slot] >= 0:
            differences = np.uint64(0)
            for column in range(words.shape[1]):
                differences |= words[row, column] ^ words[index[table[slot]], column]
            if not differences:
                break
            slot = (slot + 1) & (slots - 1)
        if table[slot] < 0:
            table[slot], index[count] = count, row
            count += 1
        inverse[row] = table[slot]
    return index[:count], inverse
