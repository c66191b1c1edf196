"""Refuse an evolution in real time that would leave the state as it is."""

from typing import cast

import jax
import jax.numpy as jnp
import netket as nk

from vmcsr.errors import InputError
from vmcsr.netket.qgt import QGT, QGTOperator
from vmcsr.parallel import Communicator


def require_a_phase_to_evolve(driver: nk.driver.AbstractDriver, comm: Communicator) -> None:
    """Raise InputError if `driver` is a TDVP in real time, and no parameter can change the phase of its state.

    Real time first turns the phases of ψ. If all parameters are real and set only |ψ|, the equation of motion gives
    every one of them the velocity 0. All ranks of `comm` must call this.
    """
    if getattr(driver, "propagation_type", None) != "real":
        return
    state = driver.state
    if any(jnp.iscomplexobj(leaf) for leaf in jax.tree.leaves(state.parameters)):
        return
    if cast(QGTOperator, QGT(state, method="matrix_free", comm=comm)).mode == "real":
        raise InputError(
            "This state cannot evolve in real time: its parameters are real, and none of them changes the phase of ψ. "
            'Give the model complex parameters. For a run folder, set ansatz.dtype = "complex128" in its job, or '
            "convert a finished run by --set stage.1.ansatz.dtype=complex128 stage.1.optimizer.steps=0. A table "
            "[quench] in the job does that by itself."
        )
