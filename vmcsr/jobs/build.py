"""From a stage of a plan to what the loop takes: its problem, its settings and its first state."""

import dataclasses
from dataclasses import replace
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import netket as nk
import numpy as np
from msgspec.structs import asdict
from netket.operator import DiscreteOperator
from netket.sampler import Sampler

from vmcsr.errors import InputError
from vmcsr.jobs.doubts import Doubt, doubt
from vmcsr.jobs.fitting import doubt_about_signs
from vmcsr.jobs.plan import Stage
from vmcsr.jobs.settings import Geometric
from vmcsr.measure.sector_name import name_sector
from vmcsr.models.ansatze.own import OwnAnsatz
from vmcsr.models.wave_functions import first_variables, shapes_of_variables
from vmcsr.netket.adapters.models import wave_function_for
from vmcsr.netket.adapters.operators import as_operator
from vmcsr.netket.adapters.samplers import sampler_for
from vmcsr.netket.adapters.spaces import NetKetSpace, space_of
from vmcsr.netket.state.chains import start_chains
from vmcsr.optim import StepControl
from vmcsr.parallel import Communicator
from vmcsr.parallel.resources import usable_memory
from vmcsr.physics.sectors import QuantumNumbers
from vmcsr.pytrees import Variables
from vmcsr.sampling.fitting import fit_moves
from vmcsr.sampling.metropolis import Metropolis
from vmcsr.sampling.moves.exchange import Exchange
from vmcsr.sampling.moves.flip import Flip
from vmcsr.vmc.chains import Chains, MetropolisChains
from vmcsr.vmc.problem import Problem, Sampling
from vmcsr.vmc.settings import Settings
from vmcsr.vmc.state import RunState

# A run holds the parameters, the force, the direction, the previous direction and CG's vectors.
_COPIES_OF_PARAMETERS = 8


@dataclasses.dataclass(frozen=True)
class Moves:
    """How the chains of a stage move.

    Attributes:
        rule: the Metropolis rule, or None for an ansatz that is sampled directly.
        may_leave_space: whether a move has to be tested against a constraint of the user's own.
        doubt: why the chains may miss configurations, and what to try.
    """

    rule: Metropolis | None
    may_leave_space: bool = False
    doubt: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """The objects of one stage in one sector. Make one with `set_up`. Nothing here is collective.

    Attributes:
        stage: the stage, with the quantum numbers that have been found for it.
        module: the ansatz as a flax module, which may be one of nnx.
        model: the same as a hashable object with the methods `init` and `apply`.
        moves: how the chains move.
        problem: what the loop minimises.
    """

    stage: Stage
    module: nn.Module
    model: nn.Module
    moves: Moves
    problem: Problem

    @property
    def operator(self) -> DiscreteOperator:
        """The Hamiltonian as a NetKet operator, in the basis of the ansatz."""
        return self.stage.hamiltonian.operator()

    @property
    def space(self) -> NetKetSpace:
        """The configurations of the system."""
        return space_of(self.stage.hamiltonian.hilbert())

    @property
    def sector_name(self) -> dict[str, Any]:
        """The quantum numbers of the state, as result.json holds them."""
        name, spin = name_sector(self.stage.sector, self.space.hilbert), self.stage.ansatz.imposed_spin
        return name if spin is None else name | {"total_spin": spin}

    def in_sector(self, found: QuantumNumbers) -> "Setup":
        """Return the setup for the quantum numbers `found`. It shares the Hamiltonian, the moves and compiled code."""
        if found == self.stage.found:
            return self
        stage = self.stage.in_sector(found)
        module = _module(stage)
        problem = replace(self.problem, wave_function=wave_function_for(module, self.space.hilbert))
        return Setup(stage, module, module, self.moves, problem)

    def perturbed_variables(self, seed: int) -> Variables:
        """Return random variables from this `seed`. The fresh ones may have more symmetry than the form of ψ has."""
        rng, fresh = np.random.default_rng(seed), self.fresh_variables

        def perturbed(leaf: jax.Array) -> np.ndarray:
            return (np.asarray(leaf) + 0.1 * rng.normal(size=leaf.shape)).astype(leaf.dtype)

        return {**fresh, "params": jax.tree.map(perturbed, fresh["params"])}

    @cached_property
    def fresh_variables(self) -> Variables:
        """The variables of the model before any step, which follow from the job's seed."""
        if not isinstance(self.stage.ansatz, OwnAnsatz):
            return first_variables(self.model, self.stage.sampling.seed, self.space.n_sites)
        key = jax.random.key(self.stage.sampling.seed)
        own, _ = nk.utils.model_frameworks.maybe_wrap_module(self.module)  # A module of nnx brings its variables.
        return self.model.init({"params": key}, jax.device_put(self.space.random(key, 1))) if own is None else own

    @property
    def n_parameters(self) -> int:
        """The number of entries in all parameters."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.fresh_variables["params"]))

    def fresh_chains(self) -> Chains:
        """Return this rank's chains at random configurations, which follow from the job's seed."""
        keys, rule, comm = self.stage.sampling, self.moves.rule, self.problem.comm
        if rule is None or self.moves.may_leave_space or not self.space.local_states:
            return start_chains(self.netket_sampler(), self.model, self.fresh_variables, keys.seed, comm)
        return MetropolisChains.start(rule, self.space, keys.chains or 1, keys.seed, comm)

    def netket_sampler(self) -> Sampler:
        """Return NetKet's sampler for the same chains."""
        if self.stage.ansatz.is_sampled_exactly:
            return nk.sampler.ExactSampler(self.space.hilbert)
        if self.moves.rule is None:
            return nk.sampler.ARDirectSampler(self.space.hilbert)
        n_chains = self.stage.sampling.chains or 1
        return sampler_for(self.moves.rule, self.space.hilbert, n_chains, tests_constraint=self.moves.may_leave_space)

    def start(self, *, reports_retries: bool = True) -> tuple[Settings, RunState]:
        """Return the settings of the stage, and its state with fresh variables and chains.

        With `reports_retries`, the steps say so when one is taken again.
        """
        stage, keys = self.stage, asdict(self.stage.optimizer)
        steps = keys.pop("steps")
        del keys["orthogonal_to"], keys["search_steps"], keys["accuracy"]  # A run sees to these itself.
        keys |= {key: value.over(steps) for key, value in keys.items() if isinstance(value, Geometric)}
        control = StepControl(learning_rate=keys.pop("learning_rate"), norm_constraint=keys.pop("norm_constraint"))
        has_signs = bool(stage.optimizer.orthogonal_to or stage.ansatz.starts_with_signs)
        settings = Settings.choose(self.problem, self.fresh_variables, control, has_signs=has_signs, **keys)
        settings = replace(settings, reports_retries=reports_retries)
        return settings, RunState.start(settings, self.fresh_variables, self.fresh_chains())


def set_up(stage: Stage, comm: Communicator) -> Setup:
    """Build the objects of `stage` for the ranks of `comm`. It is not collective."""
    hilbert, keys = stage.hamiltonian.hilbert(), stage.sampling
    module = _module(stage)
    _, model = nk.utils.model_frameworks.maybe_wrap_module(module)
    sampling = Sampling(keys.samples, keys.discard, keys.power, keys.precision, keys.unique, stage.resources.memory_gb)
    problem = Problem(wave_function_for(model, hilbert), as_operator(stage.hamiltonian.operator()), sampling, comm)
    return Setup(stage, module, model, _moves(stage, module, problem), problem)


def doubts_about_setup(setups: list[Setup]) -> list[Doubt]:
    """Return the doubts about the moves in any of the `setups` of a plan, and about the signs of the last.

    A positive ψ is no fault in a stage that a complex one follows.
    """
    about_moves = dict.fromkeys(setup.moves.doubt for setup in setups)
    messages = [*(("moves", message) for message in about_moves), ("signs", doubt_about_signs(setups[-1].stage))]
    return [doubt(code, message) for code, message in messages if message]


def _module(stage: Stage) -> nn.Module:
    """Return the ansatz. One of ours whose parameters alone exceed the machine is refused before it is allocated."""
    if isinstance(stage.ansatz, OwnAnsatz):
        return stage.ansatz.module(stage.hamiltonian, stage.sector)
    try:
        module = stage.ansatz.module(stage.hamiltonian, stage.sector)
    except InputError as error:
        raise InputError(f"[ansatz]: {error}") from None
    leaves = jax.tree.leaves(shapes_of_variables(module, stage.hamiltonian.hilbert().size))
    memory = usable_memory()
    if _COPIES_OF_PARAMETERS * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves) > memory:
        raise InputError(
            f"the ansatz has {sum(leaf.size for leaf in leaves):,} parameters, too many for "
            f"this machine's {memory / 1e9:.0f} GB: make it smaller under [ansatz]"
        )
    return module


def _moves(stage: Stage, module: nn.Module, problem: Problem) -> Moves:
    """Return moves that stay in the Hilbert space, with any doubt that they reach all of it."""
    space, name = space_of(stage.hamiltonian.hilbert()), stage.sampling.moves
    is_autoregressive = isinstance(module, nk.models.AbstractARNN) and not space.is_constrained
    if is_autoregressive or stage.ansatz.is_sampled_exactly:
        if name != "auto":
            raise InputError(f'sampling.moves = "{name}": this ansatz is sampled without chains. Set it to "auto"')
        if stage.sampling.power != 2:
            raise InputError("sampling.power needs Markov chains, and this ansatz is sampled without. Set it to 2")
        return Moves(None)
    known = stage.hamiltonian.moves() if name == "auto" else None
    move, proposals_per_site, doubt = known or fit_moves(name, problem.elements, space)
    may_leave_space = known is None and space.has_own_constraint and type(move) not in (Flip, Exchange)
    return Moves(Metropolis(move, proposals_per_site * space.n_sites), may_leave_space, doubt)
