"""Every private NetKet name that the plugin relies on, and all that it knows of how NetKet's objects are laid out."""

import copy
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

import jax
import netket as nk
import numpy as np
from netket._src.callbacks.auto_chunk_size import get_forward_operator as get_forward_operator
from netket._src.callbacks.progressbar import ProgressBarCallback, TimeProgressBarCallback
from netket.utils.history import HistoryDict
from netket.utils.numbers import StaticZero

PROGRESS_BARS = (ProgressBarCallback, TimeProgressBarCallback)


def apply_function(state: Any) -> Callable[..., Any]:
    """The hashable `(variables, samples) -> log ψ` of a variational state."""
    return state._apply_fun


def linen_model(state: Any) -> Any:
    """The state's model as a hashable object with `apply`, whatever framework it was written in."""
    return state._model


def cached_samples(state: Any) -> Any:
    """The samples that an `MCState` holds, or None if it has to draw new ones."""
    return state._samples


def cache_samples(state: Any, samples: Any, drawn_from: Any) -> None:
    """Give an `MCState` its samples, and the sampler state from which they can be drawn again."""
    state._samples = samples
    state._sampler_state_previous = drawn_from


def take_attributes(state: Any, other: Any) -> None:
    """Make `state` what `other` is, without the resets that its setters would make."""
    vars(state).update(vars(other))


def chain_fields(sampler_state: Any, sampler: Any) -> dict[str, Any]:
    """The arrays of a Metropolis state that have a row per chain, or per replica of a chain."""
    return {
        name: value
        for name, value in vars(sampler_state).items()
        if name not in ("rng", "rule_state")
        and isinstance(value, jax.Array | np.ndarray)
        and value.shape[:1] in ((sampler.n_chains,), (sampler.n_batches,))
    }


def with_fields(sampler_state: Any, **fields: Any) -> Any:
    """A copy with other fields. Not every kind of sampler state has `replace`."""
    changed = copy.copy(sampler_state)
    vars(changed).update(fields)
    return changed


def move_counts(sampler_state: Any) -> tuple[Any, Any] | None:
    """The moves that each chain has accepted, and the moves proposed by all; None if the sampler counts none."""
    if not hasattr(sampler_state, "n_steps_proc"):
        return None
    return sampler_state.n_accepted_proc, sampler_state.n_steps_proc


def with_move_counts(sampler_state: Any, accepted: Any, proposed: Any) -> Any:
    return with_fields(sampler_state, n_accepted_proc=accepted, n_steps_proc=proposed)


def set_chain_count(sampler: Any, count: int) -> None:
    """Change a Metropolis sampler that is still being constructed."""
    vars(sampler)["n_chains"] = count


def ising_field(operator: Any) -> complex:
    """The h of an Ising operator, which holds a marker in the place of 0."""
    return 0 if isinstance(operator.h, StaticZero) else np.asarray(operator.h).item()


# By a rule's methods and the arguments' types. Resolving takes as long as a small model's local energies.
_verdicts: dict[tuple[Any, ...], bool] = {}


def is_netkets_rule(rule: Any, *arguments: Any) -> bool:
    """Whether the dispatched function `rule` would take, for these arguments, NetKet's method for operators."""
    key = (*(method.implementation for method in rule.methods), *map(type, arguments))
    if key not in _verdicts:
        try:
            _verdicts[key] = rule.resolve_method(arguments)[0].__module__.startswith("netket.vqs")
        except LookupError:
            _verdicts[key] = False
    return _verdicts[key]


def code_of_rules() -> set[CodeType | None]:
    """The code of every method, NetKet's or not, of the dispatched functions that estimate from a state."""
    estimates = (nk.vqs.expect, nk.vqs.expect_and_grad, nk.vqs.expect_and_forces, nk.vqs.local_estimators)
    rules: tuple[Any, ...] = (*estimates, nk.vqs.get_local_kernel_arguments)
    methods = (inspect.unwrap(method.implementation) for rule in rules for method in rule.methods)
    return {getattr(method, "__code__", None) for method in methods}


def loss_statistics(driver: Any) -> Any:
    """The statistics of the energy in a driver's last step, or None."""
    return driver._loss_stats


def hamiltonian(driver: Any) -> Any:
    """The operator that one of NetKet's ground-state drivers minimises, or None."""
    return vars(driver).get("_ham")  # `Infidelity_SR` declares this field and never sets it


def operators_of(driver: Any) -> list[Any]:
    """The operators and observables that a driver holds, under whatever names."""
    return [value for value in vars(driver).values() if isinstance(value, nk.observable.AbstractObservable)]


def optimizer_state(driver: Any) -> Any:
    return driver._optimizer_state


def set_optimizer_state(driver: Any, value: Any) -> None:
    driver._optimizer_state = value


def set_step_count(driver: Any, step: int) -> None:
    driver._step_count = step


def set_log_data(logger: Any, data: dict[str, Any]) -> None:
    """Replace the history that a `RuntimeLog` or `JsonLog` holds."""
    logger._data = HistoryDict(data)


def set_log_writer(writes: bool) -> None:
    """Tell NetKet's loggers whether this process is the one that writes their files."""
    if jax.process_count() > 1:
        return
    for logger in vars(nk.logging).values():
        if isinstance(logger, type) and "_is_master_process" in vars(logger):
            logger._is_master_process = writes  # type: ignore[attr-defined]


def as_stock(state: Any) -> Any:
    """The attributes of an `MCState` in NetKet's own class, for code of NetKet's that does not sample."""
    stock = object.__new__(nk.vqs.MCState)
    take_attributes(stock, state)
    return stock


class BaseState(nk.vqs.MCState):
    """NetKet's `MCState`, whose subclasses keep their attributes through `freeze_parameters`."""

    @property
    def _held_sampler_state(self) -> Any:
        """The attribute `sampler_state` where NetKet's own class keeps it, for a subclass that hides it."""
        return self.__dict__["sampler_state"]

    @_held_sampler_state.setter
    def _held_sampler_state(self, sampler_state: Any) -> None:
        self.__dict__["sampler_state"] = sampler_state

    def _replace_model(self, model: Any = None, **arguments: Any) -> Any:
        replaced: Any = copy.copy(self)
        take_attributes(replaced, as_stock(self)._replace_model(model, **arguments))
        return replaced


class BaseDriver(nk.driver.AbstractOptimizationDriver):
    """NetKet's optimisation loop, with public names for the hook and the operator that it looks up."""

    _ham: Any = nk.utils.struct.field(pytree_node=False, serialize=False, default=None)

    def __init__(self, hamiltonian: Any, optimizer: Any, state: Any) -> None:
        super().__init__(state, optimizer, minimized_quantity_name="Energy")
        self._ham = hamiltonian

    def add_log_data(self, log_data: dict[str, Any]) -> None:
        """Add entries to the log of the step that has just been computed."""

    def _log_additional_data(self, log_dict: dict[str, Any]) -> None:
        super()._log_additional_data(log_dict)
        self.add_log_data(log_dict)
