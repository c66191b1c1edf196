"""The solvers, a file each. `base.py` says what one has to give."""

from vmcsr.lazy import Table

# By the value of the argument and the job key `solver`, beside "auto".
SOLVERS = Table(
    cg="vmcsr.solve.solvers.cg:ConjugateGradients",
    minsr="vmcsr.solve.solvers.minsr:MinSR",
    cholesky="vmcsr.solve.solvers.cholesky:Cholesky",
    pinv="vmcsr.solve.solvers.pinv:PseudoInverse",
)
