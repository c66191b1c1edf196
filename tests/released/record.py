"""Record tiny run folders with the code of a release, so that later releases can be tested on them:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py COMMIT [NAME ...]

A release that has no commit yet goes by its version. Each run goes to tests/released/COMMIT/NAME, which is never
written again. Beside the run folder's own files, it gets the job file and `amplitudes.npz`: all configurations, log ψ on
them, and Hψ for H as that release read it.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import vmcsr
from vmcsr.jobs.request import read_request
from vmcsr.jobs.resolve import resolve
from vmcsr.jobs.run import run_plan
from vmcsr.jobs.stopping import StopRequest
from vmcsr.parallel import SERIAL

RING = 'model = "heisenberg"\nlattice = "chain"\nsize = 6'
ODD_RING = 'model = "heisenberg"\nlattice = "chain"\nsize = 5\ntotal_sz = 0.5'
HUBBARD = 'model = "hubbard"\nlattice = "chain"\nsize = 4\nU = 4\nn_up = 2\nn_down = 1'
BOSONS = 'model = "bose_hubbard"\nlattice = "chain"\nsize = 5\nU = 2\nparticles = 2'
RBM = 'kind = "rbm"\nalpha = 1'
MOVING_RBM = RBM + '\nsymmetry = "translation"\nwave_vector = 1'
SEARCHING_RBM = RBM + '\nsymmetry = "translation"\nsector = "search"'

STAGES = """
[[stage]]
ansatz.alpha = 2
ansatz.symmetry = "translation"
ansatz.wave_vector = 2
optimizer.steps = 2
"""
QUENCH = 'observables = ["dynamical_structure_factor"]\n\n[quench]\nsystem.delta = 0.5\ntime = 0.02\nevery = 0.02\n'
TERM = '\n[[system.term]]\noperators = "{}"\non = {}\ncoupling = 0.3\n'
SPIN_TERMS = TERM.format("Sz Sz", '"sites"') + TERM.format("z z", [[0, 1]]) + "repeat = true"

# For each name: the keys of [system], those of [ansatz], more keys of [optimizer], and text for the end of the file.
JOBS = {
    "pair": (RING + "\nJ2 = 0.4", 'kind = "pair"\ncell = 2\nsymmetry = "translation"', "", ""),
    "pair-fermions": (HUBBARD.replace("n_down = 1", "n_down = 2"), 'kind = "pair"', "", ""),
    "gcnn": (RING, 'kind = "gcnn"\nchannels = 2\ndepth = 2', "", ""),
    "local_backflow": (HUBBARD, 'kind = "local_backflow"\nfeatures = [4]\nshells = 1', "", ""),
    "bond_backflow": (HUBBARD, 'kind = "bond_backflow"\nchannels = 2\nshells = 1', "", "gfmc = 0.01"),
    "total-spin": (RING + "\nJ2 = 0.4", 'kind = "pair"\ntotal_spin = 1', "", ""),
    "graph": (RING, "", "", ""),
    "quench": (RING, 'kind = "tied_rbm"\nfilters = 2', "", QUENCH),
    "table": (HUBBARD, 'kind = "table"', "", ""),
    "auto": (RING + "\nJ2 = 0.4", "", "search_steps = 1", ""),
    "stages": (ODD_RING, RBM + '\ndtype = "complex128"', "", STAGES),
    "search": (ODD_RING, SEARCHING_RBM, "search_steps = 2", ""),
    "search-stopped": (ODD_RING, SEARCHING_RBM, "search_steps = 2", ""),
    "wave-vector-twist": (BOSONS + "\ntwist = 0.2", MOVING_RBM, "", ""),
    "excited": (BOSONS + "\ntwist = 0.2", MOVING_RBM, 'orthogonal_to = ["../wave-vector-twist"]', ""),
    "complex-irrep": (
        'model = "bose_hubbard"\nlattice = "square"\ncluster = [[3, 1], [-1, 3]]\nparticles = 3\nn_max = 1',
        RBM + '\nsymmetry = "full"\nirrep = "E+"',
        "",
        "",
    ),
    "spin-terms": (
        'model = "heisenberg"\nlattice = "chain"\nsize = 4\nperiodic = false\nspin = 1' + SPIN_TERMS,
        RBM,
        "march = 0.9",
        "",
    ),
    "boson-terms": (BOSONS + TERM.format("b b+", '"sites"'), RBM, "", ""),
    "vanishing-term": (
        HUBBARD + TERM.format("c+ c+ c c", [[0, 0, 1, 1]]) + "add_conjugate = true",
        'kind = "backflow"\nfeatures = [4]',
        "",
        "",
    ),
    "skewed-cell": (
        'model = "heisenberg"\nlattice = { basis = [[1, 0], [3, 1]] }\ncluster = [[4, 0], [-6, 2]]',
        RBM,
        "",
        "",
    ),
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
{}"""


class StopInTheSecondTrial(StopRequest):
    """Stops a search after one step in its second sector, so that one trial is over and one is under way."""

    def reason(self, *, progressed):
        is_under_way = len(list(Path("checkpoints/search").glob("*"))) > 1
        self.times_asked = getattr(self, "times_asked", 0) + is_under_way
        return "SIGTERM" if self.times_asked > 1 else None


def record_run(name, workshop, into):
    folder = workshop / name
    folder.mkdir()
    os.chdir(folder)
    Path("job.toml").write_text(TEXT.format(*JOBS[name]))
    plan = resolve(read_request(Path("job.toml")))
    stop = StopInTheSecondTrial() if name == "search-stopped" else StopRequest()
    if run_plan(plan, folder, SERIAL, stop).result is not None:
        state = vmcsr.load(folder)
        states = np.asarray(state.hilbert.all_states())
        log_psi = np.asarray(state.log_value(states))
        h_psi = plan.hamiltonian.operator(physical=True).to_dense() @ np.exp(log_psi - log_psi.real.max())
        np.savez("amplitudes.npz", states=states, log_psi=log_psi, h_psi=h_psi)
    shutil.copytree(folder, into / name, ignore=shutil.ignore_patterns("lock"))


if __name__ == "__main__":
    commit, *names = sys.argv[1:]
    into = Path(__file__).resolve().parent / commit
    workshop = Path(tempfile.mkdtemp(prefix="vmcsr-"))
    for name in names or JOBS:
        record_run(name, workshop, into)
