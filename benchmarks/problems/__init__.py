"""Small problems of many kinds, as the keys of their `[system]`. All can be diagonalised."""

from pathlib import Path


def _heisenberg(lattice: str, size: object, more: str = "") -> str:
    return f'model = "heisenberg", lattice = "{lattice}", size = {size}' + (more and f", {more}")


def _own(function: str) -> str:
    return f"python = '{Path(__file__).with_name('own.py')}:{function}'"


TUNING = {
    "ring of 7": _heisenberg("chain", 7, "total_sz = 0.5"),
    "ring of 9": _heisenberg("chain", 9, "total_sz = 0.5"),
    "ring of 12": _heisenberg("chain", 12),
    "J1-J2 ring of 12, J2 = 0.5": _heisenberg("chain", 12, "J2 = 0.5"),
    "J1-J2 4×4, J2 = 0.5": _heisenberg("square", 4, "J2 = 0.5"),
    "triangular 3×4": _heisenberg("triangular", [3, 4]),
    "kagome 2×2": _heisenberg("kagome", 2),
    "kagome 2×3": _heisenberg("kagome", [2, 3]),
    "Ising 3×4, h = 3": 'model = "ising", lattice = "square", size = [3, 4], h = 3',
    "Ising ring of 10, h = 0.5": 'model = "ising", lattice = "chain", size = 10, h = 0.5',
    "Hubbard ring of 6, U = 4": 'model = "hubbard", lattice = "chain", size = 6, U = 4, n_up = 3, n_down = 3',
    "spinless ring of 10, V = 1": _own("spinless_ring"),
    "bosons on a ring of 8, U = 4": _own("bose_ring"),
    "spin-1 ring of 8": _own("spin_one_ring"),
    "Kitaev 2×2": _own("kitaev"),
    "Dicke, 3 atoms": _own("dicke"),
}
# No constant of the optimizer or of the verdict may be chosen with these in view.
HELD_OUT = {
    "ring of 11": _heisenberg("chain", 11, "total_sz = 0.5"),
    "triangular 3×3": _heisenberg("triangular", 3, "total_sz = 0.5"),
    "J1-J2 ring of 14, J2 = 0.8": _heisenberg("chain", 14, "J2 = 0.8"),
    "XXZ honeycomb 2×3, Δ = 2": _heisenberg("honeycomb", [2, 3], "delta = 2"),
    "triangular Ising 3×4, J = −1, h = 1": 'model = "ising", lattice = "triangular", size = [3, 4], J = -1, h = 1',
    "Hubbard 2×3, U = 8": 'model = "hubbard", lattice = "square", size = [2, 3], U = 8, n_up = 2, n_down = 2',
    "spinless ladder 5×2, V = 2": _own("spinless_ladder"),
    "bosons on 3×3, U = 6": _own("bose_square"),
    "spin-1 ring of 7, D = 0.5": _own("spin_one_odd_ring"),
}
