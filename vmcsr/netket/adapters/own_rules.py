"""Our fast full passes for a Metropolis rule that we have no counterpart of, such as a user's own.

NetKet's sampler still runs the chains, with the same random numbers. It is only given another function for log ψ. The
rule itself goes on seeing the user's model and variables, since it may evaluate or differentiate them.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import netket as nk
from netket.sampler import MetropolisSampler, Sampler, SamplerState
from netket.sampler.rules import MetropolisRule
from netket.utils import struct

from vmcsr.pytrees import PyTree
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.sampling.full_pass import FullPass


class Sampling(NamedTuple):
    """A NetKet sampler, and the two arguments that its methods take first: a model and its variables."""

    sampler: Sampler
    model: Any
    variables: PyTree


def with_fast_passes(sampler: Sampler, model: nn.Module, evaluator: Evaluator) -> Sampling | None:
    """Return a sampler that moves as `sampler` does on `model`, with the full pass of `evaluator`.

    The result is None for a sampler of another class, which may use its model in any way, and for a continuous space.
    """
    is_known = type(sampler) in (MetropolisSampler, nk.sampler.ParallelTemperingSampler)
    if not is_known or not evaluator.space.local_states or evaluator.wave_function.gauge is not None:
        return None
    full_pass, tables, _ = evaluator.full_pass()
    log_psi = nk.jax.HashablePartial(_log_psi, full_pass.on_threads(evaluator.device.threads))
    forwarding = sampler.replace(rule=_Forwarding(sampler.rule, model))
    return Sampling(forwarding, log_psi, {"tables": tables, "model": evaluator.variables})


def _log_psi(full_pass: FullPass, both: PyTree, x: jax.Array) -> jax.Array:
    return full_pass.cache(both["tables"], x)


class _Forwarding(MetropolisRule):
    """A rule that calls the user's `rule` with the user's `model`, variables and sampler, in place of ours."""

    rule: MetropolisRule
    model: nn.Module = struct.field(pytree_node=False)

    def __init__(self, rule: MetropolisRule, model: nn.Module) -> None:
        self.rule = rule
        self.model = model

    def _as_given(self, sampler: MetropolisSampler, both: PyTree) -> Sampling:
        return Sampling(sampler.replace(rule=self.rule), self.model, both["model"])

    def reset(self, sampler: MetropolisSampler, _: object, both: PyTree, state: SamplerState) -> PyTree:
        return self.rule.reset(*self._as_given(sampler, both), state)

    def random_state(
        self, sampler: MetropolisSampler, _: object, both: PyTree, state: SamplerState, key: jax.Array
    ) -> jax.Array:
        return self.rule.random_state(*self._as_given(sampler, both), state, key)

    def transition(
        self, sampler: MetropolisSampler, _: object, both: PyTree, state: SamplerState, key: jax.Array, x: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        return self.rule.transition(*self._as_given(sampler, both), state, key, x)
