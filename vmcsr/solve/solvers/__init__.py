"""The solvers, a file each."""

from vmcsr.lazy import Table

# By the value of the argument and the job key `solver`, beside "auto".
SOLVERS = Table(cg=None, minsr=None, cholesky=None, pinv=None)
