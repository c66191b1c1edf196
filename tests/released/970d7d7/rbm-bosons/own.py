import netket as nk


def system():
    return nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 6, total_sz=0), nk.graph.Chain(6))


def bosons():
    return nk.operator.BoseHubbard(nk.hilbert.Fock(2, 4, n_particles=4), nk.graph.Chain(4), U=2.0)


def ansatz(hilbert):
    return nk.models.RBM(alpha=1)
