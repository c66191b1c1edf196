"""Record what a release stores and offers, with that release's own code:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py COMMIT

It writes tests/released/COMMIT, which is never written again.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from surface import surface

import vmcsr
from vmcsr.cli import main

RING = 'model = "heisenberg"\nlattice = "chain"\nsize = 6'
ISING = 'model = "ising"\nlattice = "chain"\nsize = 4\nh = 1.5'
TRIANGULAR = 'model = "heisenberg"\nlattice = "triangular"\nsize = [2, 3]'
HUBBARD = 'model = "hubbard"\nlattice = "chain"\nsize = 4\nU = 4\nn_up = 2\nn_down = 1'
OWN = """import netket as nk


def system():
    return nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 6, total_sz=0), nk.graph.Chain(6))


def bosons():
    return nk.operator.BoseHubbard(nk.hilbert.Fock(2, 4, n_particles=4), nk.graph.Chain(4), U=2.0)


def ansatz(hilbert):
    return nk.models.RBM(alpha=1)
"""

# [system], [ansatz], and more keys of [optimizer]
JOBS = {
    "rbm": (RING, "alpha = 1", "average = 2\nmarch = 0.9"),
    "rbm-complex": ('model = "heisenberg"\nlattice = "chain"\nsize = 5\ntotal_sz = 0.5', "alpha = 1", ""),
    "rbm-projected": (RING, 'alpha = 1\nsymmetry = "full"', ""),
    "rbm-wave-vector": (RING.replace("6", "8"), 'alpha = 1\nsymmetry = "translation"\nwave_vector = 1\nspin_flip = 1', ""),
    "rbm-default-sector": (TRIANGULAR, 'alpha = 1\nsymmetry = "full"', ""),
    "rbm-bosons": ('python = "own.py:bosons"', "alpha = 1", ""),
    "rbm-tiny-bond": (RING + "\nJ = 1e-9\nJ2 = -2e-11", "alpha = 1", ""),
    "jastrow": (ISING, 'kind = "jastrow"', ""),
    "mlp": (RING, 'kind = "mlp"\nfeatures = [4, 2]\ndtype = "float32"', ""),
    "cnn": (RING, 'kind = "cnn"\nchannels = 2\ndepth = 2', ""),
    "vit": (RING, 'kind = "vit"\nfeatures = 4\nheads = 2\ndepth = 1', ""),
    "rnn": (ISING, 'kind = "rnn"\nfeatures = 2', ""),
    "plaquette": (RING, 'kind = "plaquette"\nshape = 2', ""),
    "backflow": (HUBBARD, "features = [4]", ""),
    "python": ('python = "own.py:system"', 'python = "own.py:ansatz"', ""),
}
TEXT = """[system]
{}

[ansatz]
{}

[sampling]
samples = 64
chains = 8

[optimizer]
steps = 4
{}

[measure]
samples = 64
"""


def record_run(name, into):
    os.chdir(tempfile.mkdtemp(prefix="vmcsr-"))
    Path("job.toml").write_text(TEXT.format(*JOBS[name]))
    if "own.py" in JOBS[name][0]:
        Path("own.py").write_text(OWN)
    assert main(["run", "job.toml", "--out", "run", "--no-progress"]) == 0
    state = vmcsr.load("run")
    states = np.asarray(state.hilbert.all_states())
    np.savez("run/amplitudes.npz", states=states, log_psi=np.asarray(state.log_value(states)))
    shutil.copytree("run", into / name, ignore=shutil.ignore_patterns("lock"))
    for path in Path().glob("*.*"):
        shutil.copy(path, into / name)


if __name__ == "__main__":
    folder = Path(__file__).resolve().parent / sys.argv[1]
    folder.mkdir()
    lines = (
        f"{json.dumps([group, name, entry])}\n" for group, found in surface().items() for name, entry in found.items()
    )
    (folder / "surface.jsonl").write_text("".join(lines))
    for name in JOBS:
        record_run(name, folder)
