"""The parameters, the solver and the memory of each stage of a plan, worked out without running it."""

import os
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vmcsr.diagnostics.forecast import Forecast, forecast
from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.jobs.build import Setup, doubts_about_setup
from vmcsr.jobs.doubts import warn_of
from vmcsr.jobs.judgement import diagonalise
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.jobs.measure_memory import PROCESS_BYTES, bytes_per_sample
from vmcsr.jobs.plan import Plan
from vmcsr.jobs.refusals import open_named_runs, refuse_what_would_fail, set_up_all
from vmcsr.jobs.search import describe_searches
from vmcsr.jobs.settings import Geometric
from vmcsr.measure.lower_state import doubt_about_sector
from vmcsr.optim.control import FIRST_SHIFT
from vmcsr.parallel import SERIAL
from vmcsr.parallel.resources import usable_memory
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.solve.options import Request

_DRAWS = 4  # of probes, on which the mode of differentiation is tried


@dataclass(frozen=True)
class StageForecast:
    """What one stage will need.

    Attributes:
        solve: the method, the solver and their memory.
        ranks: the number of ranks.
        samples: those of a step on the fullest rank.
        sample_bytes: the memory of the samples per rank, by the key that sets their number.
        sector: the quantum numbers, as result.json holds them.
        process_bytes: the memory that a rank needs whatever the job is.
        amplitudes: how ψ is evaluated, in words.
        search: how the sector is found, in words, if not by `sector`.
    """

    solve: Forecast
    ranks: int
    samples: int
    sample_bytes: dict[str, float]
    sector: dict[str, Any]
    process_bytes: float = PROCESS_BYTES
    amplitudes: str = ""
    search: str = ""

    @property
    def bytes(self) -> float:
        """The peak memory of one rank. The final measurement comes after the last solve."""
        solve = self.solve.jacobian_bytes + self.solve.solver_bytes + self.sample_bytes["sampling.samples"]
        return self.process_bytes + max(solve, *self.sample_bytes.values())

    def require_room(self, ranks_here: int) -> None:
        """Refuse a stage whose `ranks_here` ranks on this host would need more memory than it has."""
        memory = usable_memory()
        if ranks_here * self.bytes <= memory:
            return
        budget = f"with resources.memory_gb below {memory / ranks_here / 1e9:.2g}"
        remedies = {
            f'set optimizer.solver = "auto", {budget}': self.solve.solver_bytes,
            f'set optimizer.method = "auto", {budget}': self.solve.jacobian_bytes,
            **{f"lower {key}, or add hosts": size for key, size in self.sample_bytes.items()},
            "start fewer ranks on each host": self.process_bytes,
        }
        from_slurm = "ask Slurm for more with --mem, or " if "SLURM_JOB_ID" in os.environ else ""
        raise InputError(
            f"the job needs about {self.bytes / 1e9:.3g} GB per rank, and this host has {memory / 1e9:.3g} GB "
            f"for {ranks_here}: {from_slurm}{max(remedies, key=remedies.__getitem__)}"
        )


def forecast_plan(plan: Plan, ranks: int) -> list[StageForecast]:
    """Return the forecast for each stage of `plan` on so many `ranks`. This process makes it alone.

    It refuses, and warns of, all that a run would before its first step.
    """
    setups = set_up_all(plan, SERIAL)
    warn_of(doubts_about_setup(setups))
    refuse_what_would_fail(plan, setups)
    open_named_runs(setups)
    if not any(stage.searches for stage in plan.stages):
        last = plan.stages[-1]
        is_quick = last.sector.is_restricted and last.measure.exact == "auto"
        doubt = doubt_about_sector(last.sector, diagonalise(last) if is_quick else None)
        if doubt:
            warnings.warn(doubt, VmcsrWarning, stacklevel=2)
    return [
        replace(forecast_stage(setup, ranks), amplitudes=_describe_amplitudes(setup), search=search)
        for setup, search in zip(setups, describe_searches(plan), strict=True)
    ]


def forecast_stage(setup: Setup, ranks: int) -> StageForecast:
    """Return the forecast for `setup` on so many `ranks`, supposing that no sample repeats. It is not collective."""
    stage, keys, space = setup.stage, setup.stage.optimizer, setup.space
    chains = ranks if setup.moves.rule is None else max(stage.sampling.chains or 1, ranks)
    length = -(-stage.sampling.samples // chains)
    counts = tuple(length * (chains // ranks + (rank < chains % ranks)) for rank in range(ranks))
    shift = keys.diag_shift.start if isinstance(keys.diag_shift, Geometric) else keys.diag_shift
    evaluator = _fresh_evaluator(setup)
    solve = forecast(
        evaluator.wave_function.apply,
        evaluator.variables["params"],
        evaluator.model_state,
        np.concatenate([space.probes(draw) for draw in range(_DRAWS)])[: counts[0]],
        counts,
        Request(keys.solver, keys.tol, None, keys.preconditioner, keys.snr),
        shift=FIRST_SHIFT if shift == "auto" else shift,
        scaled=bool(keys.diag_scale or keys.march or keys.freeze),
        device=evaluator.device.within(chunk_size=keys.chunk_size),
        method=keys.method,
        mode=keys.mode,
        own_rows=evaluator.jacobian(),
    )
    measured = {"measure.samples": stage.measure.samples or 0, "measure.lanczos": int(stage.measure.lanczos)}
    sample_bytes = {key: number * bytes_per_sample(stage.measure, evaluator, ranks) for key, number in measured.items()}
    sample_bytes["sampling.samples"] = counts[0] * bytes_per_sample(MeasureKeys(), evaluator, 1)
    return StageForecast(solve, ranks, counts[0], sample_bytes, setup.sector_name)


def obstacle_to_lanes(setup: Setup) -> str:
    """Return why the full passes of `setup` are XLA's, or "" if they run in lanes. It compiles them."""
    return _fresh_evaluator(setup).passes.obstacle


def _fresh_evaluator(setup: Setup) -> Evaluator:
    return setup.problem.evaluator(setup.fresh_variables, setup.space.probes().dtype)


def _describe_amplitudes(setup: Setup) -> str:
    if setup.problem.wave_function.has_fast_ratios:
        return "fast ratios"
    obstacle = obstacle_to_lanes(setup)
    return f"full passes by XLA, not in lanes: {obstacle}" if obstacle else "full passes in SIMD lanes"
