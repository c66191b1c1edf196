"""Build the objects of all stages, and refuse what would fail. `run`, `plan` and `check` do so before anything else."""

from pathlib import Path

from vmcsr.errors import InputError
from vmcsr.jobs.build import Setup, set_up
from vmcsr.jobs.doubts import warn_of
from vmcsr.jobs.hermitian import check_hermitian
from vmcsr.jobs.judgement import wants_diagonalisation
from vmcsr.jobs.keys import about_stage
from vmcsr.jobs.lower_runs import open_lower_runs
from vmcsr.jobs.other_run import open_other_run
from vmcsr.jobs.plan import Plan
from vmcsr.jobs.quench.ansatz import set_up_evolving
from vmcsr.jobs.quench.refusals import refuse_unfit_quench
from vmcsr.jobs.result import own_operators, require_measure_to_fit
from vmcsr.jobs.spectrum import design_of_spectrum
from vmcsr.jobs.starting import variables_from
from vmcsr.jobs.vanishing import refuse_if_it_vanishes
from vmcsr.parallel import Communicator
from vmcsr.storage.leaves import to_arrays
from vmcsr.storage.run_folder import RunFolder


def set_up_all(plan: Plan, comm: Communicator) -> list[Setup]:
    """Return the setup of each stage of `plan` for the ranks of `comm`. It is not collective.

    A stage that cannot hold the state of the one before is refused now, and not when the run has come that far.
    """
    setups: list[Setup] = []
    for stage in plan.stages:
        with about_stage(stage.number):
            setup = set_up(stage, comm)
            if setups:
                variables_from(setups[-1].stage, to_arrays(setups[-1].fresh_variables), setup)
        setups.append(setup)
    return setups


def refuse_what_would_fail(plan: Plan, setups: list[Setup]) -> None:
    """Raise InputError if the `setups` of `plan` have a part that cannot work.

    That may be the Hamiltonian, a measurement, a projection or the quench. It is not collective.
    """
    last = setups[-1]
    # The energy of a user's H that is not Hermitian has no lower bound, and the force is not its gradient.
    if last.stage.hamiltonian.needs_netket:
        finding = check_hermitian(last.operator)
        if finding.status == "failed":
            raise InputError(f"system.python: {finding.detail}")
    wants_diagonalisation(last.stage)
    require_measure_to_fit(last.stage)
    own_operators(last.stage)
    design_of_spectrum(last.stage, last.stage.measure)
    for setup in setups:
        with about_stage(setup.stage.number):
            refuse_if_it_vanishes(setup)
    require_quench_to_fit(plan, last.problem.comm)


def require_quench_to_fit(plan: Plan, comm: Communicator) -> None:
    """Refuse the quench of `plan`, if it has one that its last ansatz cannot follow on the ranks of `comm`."""
    if plan.stages[-1].quench:
        evolving = set_up_evolving(plan.stages[-1], comm, may_grow=plan.is_chosen)
        refuse_unfit_quench(evolving, is_chosen=plan.is_chosen)


def open_named_runs(setups: list[Setup]) -> None:
    """Open the runs that the `setups` of one process start from or stay orthogonal to. An unfit one is refused."""
    first = setups[0]
    if first.stage.ansatz.init:
        _, doubts = open_other_run(first, RunFolder(Path(first.stage.ansatz.init)))
        warn_of(doubts)
    open_lower_runs(setups[-1], None, None)
