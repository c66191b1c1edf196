"""What a job writes into its log at each step."""

from typing import Any

from vmcsr.diagnostics.spectrum import largest_eigenvalues
from vmcsr.sampling.statistics import unbiased_r_hat
from vmcsr.vmc.reweighting import normalised
from vmcsr.vmc.samples import Samples, tensor_on
from vmcsr.vmc.stepping import Report


def line_of(report: Report, *, has_heat: bool, spectrum_every: int | None) -> dict[str, Any]:
    """Return the line of log.jsonl for the step of `report`, numbered within its stage. All ranks must call it.

    The line has the temperature if the stage `has_heat`, and the spectrum of the QGT once in `spectrum_every` steps.
    """
    energy, samples, acceptance = report.energy, report.samples, report.movement.acceptance
    assert samples is not None
    line = {
        "step": report.step,
        "energy": float(energy.mean.real),
        "energy_error": float(energy.error_of_mean),
        "variance": float(energy.variance),
        "r_hat": unbiased_r_hat(float(energy.r_hat), samples.chain_length),
        "chain_length": samples.chain_length,
        "acceptance": 1.0 if acceptance is None else acceptance,  # Direct sampling rejects nothing.
        "solver": report.info.solver,
        "method": report.info.method,
        **report.figures(has_heat=has_heat),
        "seconds": dict(report.seconds),
    }
    if spectrum_every and report.step % spectrum_every == 0:
        line["spectrum"] = _spectrum(samples)
    return line


def _spectrum(samples: Samples) -> list[float]:
    comm = samples.comm
    with comm.together():
        rows, logarithms = samples.rows(), samples.log_weights()
    rows = rows.settled(None if logarithms is None else normalised(logarithms, comm), comm)
    return [float(f"{value:.4g}") for value in largest_eigenvalues(tensor_on(samples.evaluator, rows, comm))]
