"""Ranks: how they were launched, which cores each takes, and sums over them.

These are the only MPI calls in vmcsr. Importing this package loads neither JAX nor MPI.
"""

from vmcsr.parallel.communicator import SERIAL as SERIAL
from vmcsr.parallel.communicator import Communicator as Communicator
from vmcsr.parallel.launch import Launch as Launch
from vmcsr.parallel.launch import launched as launched
from vmcsr.parallel.messages import announce as announce
from vmcsr.parallel.world import Ranks as Ranks
from vmcsr.parallel.world import get_communicator as get_communicator
from vmcsr.parallel.world import take_share_of_host as take_share_of_host
