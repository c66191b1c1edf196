"""The memory that the final measurement needs, and the refusal of one that does not fit."""

from vmcsr.errors import InputError
from vmcsr.jobs.measure_keys import MeasureKeys
from vmcsr.parallel import launched
from vmcsr.parallel.resources import usable_memory
from vmcsr.sampling.evaluator import Evaluator
from vmcsr.vmc.walk import Walk

PROCESS_BYTES = 0.9e9  # measured: Python, JAX, NetKet, numba, compiled code and chunks of local energies


def bytes_per_sample(keys: MeasureKeys, evaluator: Evaluator, ranks: int) -> float:
    """Return the bytes that each of `ranks` ranks holds at the peak of a measurement, per sample of all ranks.

    `keys` say what is measured, on configurations like those of `evaluator`.
    """
    configuration = evaluator.space.n_sites * evaluator.dtype.itemsize
    shared = 8 * configuration + 200
    if keys.lanczos:  # the blurred samples, with ψ, Hψ and their weights
        shared += 2 * configuration + 200
    if keys.fidelity:  # the samples of the other state
        shared += 4 * configuration + 200
    # The swaps of the entropy pair the chains of different ranks, so each rank gathers all samples.
    gathered = 3 * configuration + 50 if "renyi" in keys.observables else 0
    return shared / ranks + gathered


def samples_that_fit(keys: MeasureKeys, walk: Walk) -> int:
    """Return the most samples, over all ranks, for which every host has room to measure `keys` on `walk`.

    All ranks must call it.
    """
    room = _memory_per_rank(walk) - PROCESS_BYTES
    return max(int(room / bytes_per_sample(keys, walk.evaluator, walk.chains.comm.size)), 0)


def require_room(keys: MeasureKeys, walk: Walk, wanted: dict[str, int]) -> None:
    """Raise `InputError` on all ranks, which must all call it, if a draw of `walk` for `keys` does not fit in memory.

    `wanted` has the numbers of samples that will be drawn, by the key or the stored figure that asks for each.
    """
    cause = max(wanted, key=wanted.__getitem__)
    memory, most = _memory_per_rank(walk), samples_that_fit(keys, walk)
    if wanted[cause] <= most:
        return
    needed = PROCESS_BYTES + wanted[cause] * bytes_per_sample(keys, walk.evaluator, walk.chains.comm.size)
    if not most:
        remedy = "start fewer ranks on each host"
    elif cause.startswith("measure."):
        remedy = f"lower {cause} to {most:,} or less, or add hosts"
    else:
        remedy = f"add hosts, since {cause} in result.json is replaced only by a figure from as many samples"
    raise InputError(
        f"a measurement of {wanted[cause]:,} samples needs about {needed / 1e9:.3g} GB per rank, and a host has "
        f"{memory / 1e9:.3g} GB for each: {remedy}"
    )


def _memory_per_rank(walk: Walk) -> float:
    """Return the memory of the host with the least, so that all ranks decide alike."""
    launch = launched()
    return min(walk.chains.comm.host_gather(usable_memory() / (launch.local_size if launch else 1)))
