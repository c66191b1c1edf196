"""Every private NetKet name that the plugin relies on, and all that it knows of how NetKet's objects are laid out."""

import copy
import time
from typing import Any, Self

import flax.linen as nn
import jax
import netket as nk
import numpy as np
import optax
from jax.typing import ArrayLike
from netket._src.callbacks.auto_chunk_size import get_forward_operator as get_forward_operator
from netket._src.callbacks.progressbar import ProgressBarCallback, TimeProgressBarCallback
from netket.driver import AbstractDriver, AbstractOptimizationDriver
from netket.observable import AbstractObservable
from netket.sampler import MetropolisSampler, SamplerState
from netket.stats import Stats
from netket.utils.history import HistoryDict
from netket.utils.numbers import StaticZero
from netket.vqs import MCState, VariationalState

from vmcsr.pytrees import ApplyFunction, PyTree

PROGRESS_BARS = (ProgressBarCallback, TimeProgressBarCallback)


def apply_function(state: VariationalState) -> ApplyFunction:
    """Return the hashable function `(variables, samples) -> log ψ` of a variational `state`."""
    return state._apply_fun


def linen_model(state: VariationalState) -> nn.Module:
    """Return the model of `state` as a hashable object with `apply`, whatever framework it was written in."""
    return state._model


def cached_samples(state: MCState) -> jax.Array | None:
    """Return the samples that `state` holds, or None if it has to draw new ones."""
    return state._samples


def cache_samples(state: MCState, samples: jax.Array, drawn_from: SamplerState) -> None:
    """Give `state` its `samples`, and the sampler state `drawn_from`, from which they can be drawn again."""
    state._samples = samples
    state._sampler_state_previous = drawn_from


def take_attributes(state: MCState, other: MCState) -> None:
    """Make `state` what `other` is, without the resets that its setters would make."""
    vars(state).update(vars(other))


def chain_fields(sampler_state: SamplerState, sampler: MetropolisSampler) -> dict[str, Any]:
    """Return, by name, the arrays of `sampler_state` that have a row for each chain of `sampler`, or each replica."""
    return {
        name: value
        for name, value in vars(sampler_state).items()
        if name not in ("rng", "rule_state")
        and isinstance(value, jax.Array | np.ndarray)
        and value.shape[:1] in ((sampler.n_chains,), (sampler.n_batches,))
    }


def with_fields(sampler_state: SamplerState, **fields: PyTree) -> SamplerState:
    """Return a copy of `sampler_state` with other `fields`. Not every kind of sampler state has `replace`."""
    changed = copy.copy(sampler_state)
    vars(changed).update(fields)
    return changed


def move_counts(sampler_state: SamplerState) -> tuple[jax.Array, jax.Array] | None:
    """Return the moves that each chain of `sampler_state` has accepted, and the moves that all have proposed.

    The result is None if the sampler counts no moves.
    """
    if not hasattr(sampler_state, "n_steps_proc"):
        return None
    return sampler_state.n_accepted_proc, sampler_state.n_steps_proc


def with_move_counts(sampler_state: SamplerState, accepted: ArrayLike, proposed: ArrayLike) -> SamplerState:
    """Return a copy of `sampler_state` whose `move_counts` are `accepted` and `proposed`."""
    return with_fields(sampler_state, n_accepted_proc=accepted, n_steps_proc=proposed)


def set_chain_count(sampler: MetropolisSampler, count: int) -> None:
    """Give `count` chains to a Metropolis `sampler` that is still being constructed."""
    vars(sampler)["n_chains"] = count


def ising_field(operator: nk.operator.IsingJax | nk.operator.IsingNumba) -> complex:
    """Return the field h of an Ising `operator`, which holds a marker in the place of 0."""
    return 0 if isinstance(operator.h, StaticZero) else np.asarray(operator.h).item()


# By a rule's methods and the arguments' types. Resolving takes as long as a small model's local energies.
_verdicts: dict[tuple[object, ...], bool] = {}


def is_netkets_rule(rule: Any, *arguments: object) -> bool:
    """Return whether the dispatched function `rule` would take NetKet's method for operators on these `arguments`."""
    key = (*(method.implementation for method in rule.methods), *map(type, arguments))
    if key not in _verdicts:
        try:
            _verdicts[key] = rule.resolve_method(arguments)[0].__module__.startswith("netket.vqs")
        except LookupError:
            _verdicts[key] = False
    return _verdicts[key]


def loss_statistics(driver: AbstractDriver) -> Stats | None:
    """Return the statistics of the energy in the last step of `driver`, or None before the first."""
    return driver._loss_stats


def hamiltonian(driver: AbstractDriver) -> AbstractObservable | None:
    """Return the operator that `driver` minimises, or None if it is not one of NetKet's ground-state drivers."""
    return vars(driver).get("_ham")  # `Infidelity_SR` declares this field and never sets it


def operators_of(driver: AbstractDriver) -> list[AbstractObservable]:
    """Return the operators and observables that `driver` holds, under whatever names."""
    return [value for value in vars(driver).values() if isinstance(value, AbstractObservable)]


def optimizer_state(driver: AbstractOptimizationDriver) -> optax.OptState:
    """Return the state of the optax optimizer of `driver`."""
    return driver._optimizer_state


def set_optimizer_state(driver: AbstractOptimizationDriver, value: optax.OptState) -> None:
    """Make `value` the state of the optax optimizer of `driver`."""
    driver._optimizer_state = value


def set_step_count(driver: AbstractDriver, step: int) -> None:
    """Make `step` the number of steps that `driver` has taken."""
    driver._step_count = step


def set_log_data(logger: nk.logging.RuntimeLog, data: dict[str, Any]) -> None:
    """Make `data` the history that `logger`, a `RuntimeLog` or a `JsonLog`, holds."""
    logger._data = HistoryDict(data)


def set_log_writer(writes: bool) -> None:
    """Tell NetKet's loggers whether this process is the one that `writes` their files."""
    if jax.process_count() > 1:
        return
    for logger in vars(nk.logging).values():
        if isinstance(logger, type) and "_is_master_process" in vars(logger):
            logger._is_master_process = writes  # type: ignore[attr-defined]


def as_stock(state: MCState) -> MCState:
    """Return the attributes of `state` in NetKet's own class, for code of NetKet's that does not sample."""
    stock = object.__new__(MCState)
    take_attributes(stock, state)
    return stock


class BaseState(MCState):
    """NetKet's `MCState`, whose subclasses keep their attributes through `freeze_parameters`."""

    @property
    def _held_sampler_state(self) -> SamplerState:
        """The attribute `sampler_state` where NetKet's own class keeps it, for a subclass that hides it."""
        return self.__dict__["sampler_state"]

    @_held_sampler_state.setter
    def _held_sampler_state(self, sampler_state: SamplerState) -> None:
        self.__dict__["sampler_state"] = sampler_state

    def _replace_model(self, model: nn.Module | None = None, **arguments: object) -> Self:
        replaced = copy.copy(self)
        take_attributes(replaced, as_stock(self)._replace_model(model, **arguments))
        return replaced


class BaseDriver(AbstractOptimizationDriver):
    """NetKet's optimisation loop, with public names for the hook and the operator that it looks up."""

    _ham: AbstractObservable = nk.utils.struct.field(pytree_node=False, serialize=False, default=None)

    def __init__(
        self, hamiltonian: AbstractObservable, optimizer: optax.GradientTransformation, state: VariationalState
    ) -> None:
        super().__init__(state, optimizer, minimized_quantity_name="Energy")
        self._ham = hamiltonian

    def add_log_data(self, log_data: dict[str, Any]) -> None:
        """Add entries to `log_data`, the log of the step that has just been computed."""

    def _log_additional_data(self, log_dict: dict[str, Any]) -> None:
        # NetKet's own method would add this rank's acceptance, at the cost of reading the sampler state.
        log_dict["wallclock"] = time.perf_counter()
        self.add_log_data(log_dict)
