"""`vmcsr plan`: a job's parameters, solver and memory, without running it."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from vmcsr.backend.device import Device
from vmcsr.diagnostics.forecast import Forecast, forecast
from vmcsr.errors import InputError, VmcsrWarning
from vmcsr.jobs.console import describe_sector
from vmcsr.jobs.driver import build_problem, build_state
from vmcsr.jobs.exact import diagonalise
from vmcsr.jobs.job import Job
from vmcsr.jobs.lower_state import doubt_about_sector
from vmcsr.jobs.sector import is_projected
from vmcsr.jobs.sector_name import name_sector
from vmcsr.netket.insides import private
from vmcsr.optim.control import FIRST_SHIFT
from vmcsr.parallel import SERIAL
from vmcsr.parallel.resources import usable_memory
from vmcsr.solve.options import Request

# Measured: Python with JAX, NetKet and numba, the compiled code, and the chunks of local energies.
_PROCESS_BYTES = 0.9e9
_PROBES = 127


@dataclass(frozen=True)
class JobPlan:
    forecast: Forecast
    ranks: int
    samples: int  # on the fullest rank
    sample_bytes: dict[str, float]  # by the key that sets their number
    sector: dict[str, Any]

    @property
    def bytes(self) -> float:
        """The peak of one rank. The final measurement comes after the last solve."""
        solve = self.forecast.jacobian_bytes + self.forecast.solver_bytes + self.sample_bytes["sampling.samples"]
        return _PROCESS_BYTES + max(solve, self.sample_bytes["measure.samples"])

    def require_room(self, ranks_here: int) -> None:
        """Refuse a job whose ranks on this host would need more memory than it has."""
        memory, found = usable_memory(), self.forecast
        if ranks_here * self.bytes <= memory:
            return
        budget = f"with resources.memory_gb below {memory / ranks_here / 1e9:.2g}"
        remedies = {
            f'set optimizer.solver = "auto", {budget}': found.solver_bytes,
            f'set optimizer.method = "auto", {budget}': found.jacobian_bytes,
            **{f"lower {key}, or add hosts": size for key, size in self.sample_bytes.items()},
            "start fewer ranks on each host": _PROCESS_BYTES,
        }
        raise InputError(
            f"the job needs about {self.bytes / 1e9:.3g} GB per rank, and this host has {memory / 1e9:.3g} GB "
            f"for {ranks_here}: {max(remedies, key=remedies.__getitem__)}"
        )

    def __str__(self) -> str:
        found, by_kind = self.forecast, Counter[str]()
        width = max(16, *map(len, found.layers)) + 2
        lines = [f"{'layer':<{width}}{'kind':<14}{'parameters':>12}"]
        for name, (kind, size) in found.layers.items():
            by_kind[kind] += size
            lines.append(f"{name:<{width}}{kind:<14}{size:>12,}")
        lines += [f"{'all':<{width}}{kind:<14}{size:>12,}" for kind, size in by_kind.items()]
        lines += [f"{'all':<{width + 14}}{by_kind.total():>12,}", ""]
        rows = {
            "sector": describe_sector(self.sector),
            "ranks": f"{self.ranks}, with up to {self.samples:,} samples each",
            "first solve": f"method {found.method}, mode {found.mode}, solver {found.solver}",
            "memory per rank": f"{self.bytes / 1e9:.2f} GB: {found.jacobian_bytes / 1e9:.2f} for the Jacobian, "
            f"{found.solver_bytes / 1e9:.2f} for the solver, {_PROCESS_BYTES / 1e9:.2f} for the process",
        }
        return "\n".join([*lines, *(f"{label:<17}{text}" for label, text in rows.items())])


def plan_alone(job: Job, ranks: int) -> JobPlan:
    """The plan for `ranks` ranks, made by this process alone."""
    job, hamiltonian, model, sampler = build_problem(job, warn=True)
    is_quick = is_projected(job) and job["measure"]["exact"] == "auto"
    if doubt := doubt_about_sector(job, diagonalise(job, hamiltonian) if is_quick else None):
        warnings.warn(doubt, VmcsrWarning, stacklevel=2)
    return plan_job(job, build_state(job, sampler, model, SERIAL), ranks)


def plan_job(job: Job, state: Any, ranks: int) -> JobPlan:
    """Not collective. It supposes that no sample repeats."""
    settings, chains = (
        job["optimizer"],
        ranks if state.sampler.is_exact else max(job["sampling"]["chains"], ranks),
    )
    length = -(-job["sampling"]["samples"] // chains)
    counts = tuple(length * (chains // ranks + (rank < chains % ranks)) for rank in range(ranks))
    shift = settings["diag_shift"]
    shift = FIRST_SHIFT if shift == "auto" else shift["start"] if isinstance(shift, dict) else shift
    probes = np.asarray(
        state.hilbert.random_state(jax.random.key(0), min(_PROBES, counts[0]), dtype=state.sampler.dtype)
    )
    found = forecast(
        private.apply_function(state),
        state.parameters,
        state.model_state,
        probes,
        counts,
        Request(
            "pinv" if settings["snr"] else settings["solver"],
            settings["tol"],
            None,
            settings["preconditioner"],
        ),
        shift=shift,
        scaled=any(settings[key] for key in ("diag_scale", "march", "freeze")),
        device=Device.here(job["resources"]["memory_gb"], settings["chunk_size"]),
        **{key: settings[key] for key in ("method", "mode")},
    )
    per_sample = 8 * probes[0].nbytes + 200
    numbers = {"sampling.samples": counts[0], "measure.samples": job["measure"]["samples"] / ranks}
    sample_bytes = {key: number * per_sample for key, number in numbers.items()}
    return JobPlan(found, ranks, counts[0], sample_bytes, name_sector(job, state.hilbert))
