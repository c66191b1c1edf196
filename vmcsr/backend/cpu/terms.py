"""The kernel behind `vmcsr.sampling.terms`, which describes the table."""

import numpy as np

from vmcsr.backend.cpu.compiling import kernel


@kernel
def list_moves(table: tuple[np.ndarray, ...], states: np.ndarray, most: int, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """List the configurations that a sum of few-site matrices connects to each given one, with the matrix elements.

    Args:
        table: The terms of the operator, as `vmcsr.sampling.terms` tabulates them.
        states: The evenly spaced values that a site can have, (d,).
        most: The most moves that one configuration can have.
        x: The configurations, (n, n_sites).

    Returns:
        Five arrays. The first is the diagonal element of each configuration, (n,). The others describe the M moves: the
        row of `x` that each starts from, (M,), the sites that it sets, (M, K), their new values, (M, K), and its matrix
        element, (M,). A move that changes fewer than K sites is padded with sites that keep their values.
    """
    support, radix, first_row, all_diagonals, first_entry, all_elements, all_sites, all_levels, _ = table
    capacity, width = len(x) * most, all_sites.shape[1]
    diagonal, elements = np.zeros(len(x), all_elements.dtype), np.empty(capacity, all_elements.dtype)
    rows, sites = np.empty(capacity, np.int32), np.empty((capacity, width), np.int32)
    values = np.empty((capacity, width), x.dtype)
    levels = np.empty(x.shape[1], np.int64)
    scale = 1 / (float(states[1]) - float(states[0]))
    count = 0
    for row in range(len(x)):
        for site in range(len(levels)):  # Clamped, so that no input can index outside the table.
            levels[site] = min(max(int((float(x[row, site]) - states[0]) * scale + 0.5), 0), len(states) - 1)
        total = diagonal[row]
        for term in range(len(support)):
            line = first_row[term]
            for k in range(support.shape[1]):
                line += radix[term, k] * levels[support[term, k]]
            total += all_diagonals[line]
            for entry in range(first_entry[line], first_entry[line + 1]):
                rows[count], elements[count] = row, all_elements[entry]
                for k in range(width):
                    site, level = all_sites[entry, k], all_levels[entry, k]
                    sites[count, k] = site
                    values[count, k] = states[level] if level >= 0 else x[row, site]
                count += 1
        diagonal[row] = total
    return diagonal, rows[:count], sites[:count], values[:count], elements[:count]
