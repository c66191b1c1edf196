"""`vmcsr init`: a job file to start from."""

from pathlib import Path

from vmcsr.errors import InputError

TEMPLATE = """\
# Run this with: vmcsr run job.toml    or on 4 ranks: mpirun -n 4 vmcsr run job.toml
# Energies are totals, with Pauli matrices. Every key outside [system] may be left out.

[system]
model = "heisenberg"    # H = J sum s.s + J2 sum' s.s; or "ising", H = -J sum sz sz - h sum sx, which needs h;
                        # or "hubbard", which needs U, n_up and n_down, and the ansatz "backflow"
lattice = "chain"       # chain, square, cubic, triangular, honeycomb, kagome; or instead: bonds = "bonds.csv"
size = 12               # unit cells along each axis, as in [6, 6]
periodic = true         # or one entry per axis, as in [true, false]
J = 1.0
# J2 = 0.5              # second neighbours
# delta = 1.0           # the factor of sz sz
# total_sz = 0          # 0.5 for an odd number of sites

[ansatz]
kind = "rbm"            # rbm, jastrow, mlp, cnn, vit, rnn, plaquette; or: python = "my_model.py:build"
alpha = 2               # hidden units per site
# symmetry = "full"     # none, translation, full
# dtype = "complex128"  # by default complex only where the ground state needs signs

[sampling]
samples = 2048          # per step, over all ranks
chains = 128
seed = 0
# moves = "auto"        # or flip, exchange, hamiltonian

[optimizer]
steps = 200             # raise it later, with the same --out, to extend the run
# learning_rate = "auto"  # or a number, or a geometric schedule: { start = 0.03, end = 0.01 }
# diag_shift = "auto"   # likewise
# converged = 1e-4      # stop early once 50 steps gain less than this share of the energy

[measure]
samples = 16384         # for the final energy
# exact = true          # compare with exact diagonalisation, or with a number
# observables = ["magnetisation", "correlations", "structure_factor"]
# lanczos = true        # one Lanczos step, and the extrapolation to zero variance

[output]
checkpoint_seconds = 600
# checkpoint_every = 50 # steps
# spectrum_every = 50   # record the largest eigenvalues of the QGT

[resources]
# memory_gb = 4         # per rank
"""


def write_template(path: Path) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(TEMPLATE)
    except FileExistsError:
        raise InputError(f"{path} exists already: name another file, as in vmcsr init other.toml") from None
    except FileNotFoundError:
        raise InputError(f"the folder {path.parent} does not exist") from None
