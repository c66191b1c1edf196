"""Every private NetKet name that the plugin relies on. `tests/netket/test_private.py` checks each one."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import netket as nk
from netket._src.callbacks.auto_chunk_size import get_forward_operator
from netket._src.callbacks.progressbar import ProgressBarCallback, TimeProgressBarCallback

PROGRESS_BARS = (ProgressBarCallback, TimeProgressBarCallback)


def apply_function(state: Any) -> Callable[..., Any]:
    """The hashable `(variables, samples) -> log ψ` of a variational state."""
    return state._apply_fun


def linen_model(state: Any) -> Any:
    """The state's model as a hashable object with `apply`, whatever framework it was written in."""
    return state._model


def cache_samples(state: Any, samples: Any, drawn_from: Any) -> None:
    """Give an `MCState` its samples, and the sampler state from which they can be drawn again."""
    state._samples = samples
    state._sampler_state_previous = drawn_from


def loss_statistics(driver: Any) -> Any:
    """The statistics of the energy in a driver's last step, or None."""
    return driver._loss_stats


def hamiltonian(driver: Any) -> Any:
    """The operator that one of NetKet's ground-state drivers minimises, or None."""
    return getattr(driver, "_ham", None)


def optimizer_state(driver: Any) -> Any:
    return driver._optimizer_state


def set_optimizer_state(driver: Any, value: Any) -> None:
    driver._optimizer_state = value


def set_step_count(driver: Any, step: int) -> None:
    driver._step_count = step


def set_log_data(logger: Any, data: Any) -> None:
    """Replace the history that a `RuntimeLog` or `JsonLog` holds."""
    logger._data = data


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
    vars(stock).update(vars(state))
    return stock


class State(nk.vqs.MCState):
    """NetKet's `MCState`, whose subclasses keep their attributes through `freeze_parameters`."""

    def _replace_model(self, model: Any = None, **arguments: Any) -> Any:
        replaced: Any = copy.copy(self)
        vars(replaced).update(vars(as_stock(self)._replace_model(model, **arguments)))
        return replaced


class Driver(nk.driver.AbstractOptimizationDriver):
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


@get_forward_operator.dispatch
def _operator_for_auto_chunk_size(driver: Driver) -> Any:
    return hamiltonian(driver)
