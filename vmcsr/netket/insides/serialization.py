"""`flax.serialization` for our `MCState`, in the format of NetKet's, so that files pass between the two.

Writing is not collective, since scripts write on rank 0 alone: a file holds the chains of the rank that
wrote it. A checkpoint of `VMC_SR` holds them all.
"""

import copy
from typing import Any

from flax import serialization

from vmcsr.netket.insides.private import as_stock, take_attributes
from vmcsr.netket.state.mc_state import MCState
from vmcsr.parallel import announce


def to_dict(state: MCState) -> dict[str, Any]:
    """Return what a file holds of `state`, with this rank's chains."""
    saved = serialization.to_state_dict(as_stock(state))
    return {**saved, "n_samples": state.n_samples, "first_chain": state.chains.mine.start}


def from_dict(state: MCState, saved: dict[str, Any]) -> MCState:
    """Return a copy of `state` with what was `saved`, on whatever number of ranks."""
    chains, fields = state.chains, dict(saved["sampler_state"])
    if chains.are_divided:
        count = len(fields["σ"]) * state.sampler.n_chains // state.sampler.n_batches
        own = chains.with_rows(fields, count, int(saved.get("first_chain", 0))).state
        kept = {name: fields[name] for name in ("rng", "rule_state")}
        fields = {**serialization.to_state_dict(own), **kept}
    elif state.comm.size > 1 and chains.stream is None:
        announce("The saved sampler state is left out: all ranks would draw the same samples from it.")
        fields = serialization.to_state_dict(state.sampler_state)
    # NetKet would count the samples of one rank; they are set below, for all ranks.
    neutral = {**saved, "sampler_state": fields, "n_samples": state.sampler.n_chains}
    restored = copy.copy(state)
    take_attributes(restored, serialization.from_state_dict(as_stock(state), neutral))
    restored.sampler_state = restored.chains.state  # The setter forgets the variables of the last draw.
    restored.n_samples = saved["n_samples"]
    return restored
