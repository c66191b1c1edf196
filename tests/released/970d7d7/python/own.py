import netket as nk


def system():
    return nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 6, total_sz=0), nk.graph.Chain(6))


def ansatz(hilbert):
    return nk.models.RBM(alpha=1)
