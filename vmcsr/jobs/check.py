"""Tests of a job's ansatz and Hamiltonian."""

import dataclasses
from collections.abc import Callable

import jax

from vmcsr.diagnostics import AnsatzReport, check_ansatz
from vmcsr.diagnostics.findings import Finding
from vmcsr.jobs.build import Setup
from vmcsr.jobs.forecast import obstacle_to_lanes
from vmcsr.jobs.hermitian import check_hermitian
from vmcsr.jobs.plan import Plan
from vmcsr.jobs.refusals import open_named_runs, require_quench_to_fit, set_up_all
from vmcsr.jobs.result import require_measure_to_fit
from vmcsr.parallel import SERIAL

_CONFIGURATIONS = 32


def check_plan(plan: Plan, show: Callable[[int, AnsatzReport], None] = lambda *_: None) -> AnsatzReport:
    """Return the report on the first stage of `plan` with a fault, or on the last.

    `show` gets the number and the report of each stage that differs from those before.
    """
    setups = set_up_all(plan, SERIAL)
    open_named_runs(setups)
    require_measure_to_fit(plan.stages[-1])
    require_quench_to_fit(plan, SERIAL)
    seen = []
    for setup in setups:
        stage = setup.stage
        subject = stage.ansatz, stage.optimizer.mode, stage.sampling.moves
        if subject not in seen:
            seen.append(subject)
            report = _check(setup)
            show(stage.number, report)
            if not report.ok:
                break
    return report


def _check(setup: Setup) -> AnsatzReport:
    """Check on this process alone, at fresh parameters and on uniformly random configurations."""
    stage, wave_function, doubt = setup.stage, setup.problem.wave_function, setup.moves.doubt
    arguments = dict(wave_function.arguments(setup.fresh_variables))
    report = check_ansatz(
        wave_function.apply,
        arguments.pop("params"),
        setup.space.random(jax.random.key(stage.sampling.seed), _CONFIGURATIONS),
        model_state=arguments,
        mode=stage.optimizer.mode,
        local_states=setup.space.local_states or None,
        ratios=wave_function.ratios,
        seed=stage.sampling.seed,
    )
    moves = Finding("moves", None, "warning" if doubt else "passed", doubt or "")
    findings = [*report.findings, check_hermitian(setup.operator), moves]
    if report.ok and not wave_function.has_fast_ratios:
        obstacle = obstacle_to_lanes(setup)
        detail = obstacle and f"the model runs in XLA, which is several times slower than in SIMD lanes: {obstacle}"
        findings.append(Finding("lanes", None, "warning" if obstacle else "passed", detail))
    return dataclasses.replace(report, findings=tuple(findings))
