"""Ways in which code comes to read a state's samples. Each returns what that code has seen."""

import vmcsr.netket as vnk  # isort: skip

import runpy

import jax
import netket as nk

from tests.netket.systems import ISING, SGD, SPINS, make_state


class Seen(nk.observable.AbstractObservable):
    """Its "expectation value" is the samples that its rule has read."""


def read(state):
    return state.samples


@nk.vqs.expect.dispatch
def _(state: nk.vqs.MCState, observable: Seen, chunk_size: None):
    return read(state)


class Centred(nk.observable.AbstractObservable):
    """The first spin less its mean, a local value that depends on all samples."""


@nk.vqs.local_estimators.dispatch
def _(state: nk.vqs.MCState, observable: Centred, chunk_size: None):
    first = state.samples[..., 0].astype(float)
    return nk.stats.LocalEstimators(first - first.mean())


class Driver(nk.driver.VMC):
    def compute_loss_and_update(self):
        return None, read(self.state)


class Overriding(vnk.MCState):
    @property
    def samples(self):
        return super().samples


def installed(folder, source):
    """The names of a module that is installed in `folder`."""
    path = folder / "site-packages" / "extension.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)
    return runpy.run_path(str(path), run_name="extension")


def by_a_preconditioner(state, folder):
    seen = []

    def preconditioner(state, gradient, step=None):
        seen.append(state.samples)
        return jax.tree.map(lambda leaf: 0 * leaf, gradient)

    nk.driver.VMC(ISING, SGD, variational_state=state, preconditioner=preconditioner).run(1, show_progress=False)
    return seen[0]


def by_a_callback(state, folder):
    seen = []
    driver = nk.driver.VMC(ISING, SGD, variational_state=state)
    driver.run(1, callback=lambda step, log, driver: seen.append(read(driver.state)) is None, show_progress=False)
    return seen[0]


def by_an_installed_program(state, folder):
    program = installed(folder, "main = lambda build, **arguments: build(**arguments).samples")
    return program["main"](make_state, power=state.power)


def by_a_subclass_of_the_state(state, folder):
    state.__class__ = Overriding
    return state.samples


WAYS = {
    "a rule": lambda state, _: state.expect(Seen(SPINS)),
    "a rule, called directly": lambda state, _: nk.vqs.expect(state, Seen(SPINS), None),
    "a driver": lambda state, _: Driver(ISING, SGD, variational_state=state).compute_loss_and_update()[1],
    "a preconditioner": by_a_preconditioner,
    "a package": lambda state, folder: installed(folder, "read = lambda state: state.samples")["read"](state),
    "a package that draws": lambda state, folder: installed(folder, "draw = lambda state: state.sample()")["draw"](
        state
    ),
    "a script": lambda state, _: read(state),
    "a script, through a decorator": lambda state, _: nk.utils.timing.timed(read)(state),
    "a callback": by_a_callback,
    "an installed program": by_an_installed_program,
    "a subclass of the state": by_a_subclass_of_the_state,
}
