"""`vmcsr.load`: the state that a run folder holds, for measuring more."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from vmcsr.backend.process import prepare_process
from vmcsr.parallel import Ranks, get_communicator
from vmcsr.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from vmcsr.netket import MCState


def load(folder: str | os.PathLike, *, comm: Ranks = None) -> "MCState":
    """Return the `vmcsr.netket.MCState` at the newest checkpoint of the run in `folder`, finished or not.

    The state is in the physical basis: ψ includes the phases of the sign rule and of a twist, so measure with
    operators that have none (`netket.operator.Heisenberg(..., sign_rule=False)`). All ranks of `comm` must call it,
    however many they are, and it writes nothing. It runs the job's `python` code, if it has any: open only
    folders that you trust.
    """
    prepare_process()  # before JAX is imported
    from vmcsr.jobs.opening import newest_state

    return newest_state(RunFolder(Path(folder)), get_communicator(comm))
