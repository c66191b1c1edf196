"""`vmcsr compile`: compile the CPU kernels and test them now, so that no job has to wait for that."""

import importlib
import multiprocessing
import sys
import warnings
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import TYPE_CHECKING

from tqdm import tqdm

from vmcsr.cli import FAILED, FINISHED, console
from vmcsr.parallel.resources import usable_threads

if TYPE_CHECKING:
    from vmcsr.backend.kernels import Kernel

# The modules that declare a kernel, with those first whose kernels take longest.
DECLARING_MODULES = (
    "vmcsr.models.pair.native",
    "vmcsr.models.bond_backflow.native",
    "vmcsr.models.rbm.native",
    "vmcsr.qgt.fused",
    "vmcsr.models.slater_jastrow",
    "vmcsr.models.cnn.ratios",
    "vmcsr.qgt.packed_gram",
    "vmcsr.backend.lanes.compiler",
    "vmcsr.qgt.pair_sums",
    "vmcsr.sampling.terms",
    "vmcsr.sampling.streams",
    "vmcsr.qgt.unique",
    "vmcsr.measure.gfmc.jastrow",
)
_MOST_PROCESSES = 4  # Each takes about 1 GB.
_BAR = "compiling kernels {n_fmt}/{total_fmt} |{bar}| {elapsed}"


def main(arguments: Namespace) -> int:
    """Compile the usual variants of every kernel and some small JAX programs, and return the exit status.

    The command has no `arguments` of its own.
    """
    with console.importing():
        from vmcsr.backend.device import Device

        offered = [kernel for kernel in _kernels().values() if Device.here().offers(kernel)]
    tasks = [(kernel.name, number) for kernel in offered for number in range(len(kernel.usual_variants))]
    if not tasks:
        console.say("The CPU kernels are off, since VMCSR_KERNELS is 0, so there is nothing to compile.")
        return FINISHED
    processes = min(usable_threads(), _MOST_PROCESSES)
    failures = []
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        running = [pool.submit(_compile_common_programs), *(pool.submit(_compile, *task) for task in tasks)]
        for done in tqdm(as_completed(running), total=len(running), bar_format=_BAR, file=sys.stderr):
            failures += done.result()
    for failure in dict.fromkeys(failures):
        print(f"vmcsr: {failure}", file=sys.stderr)
    if not failures:
        console.say(f"{len(offered)} CPU kernels are compiled and tested, in {len(tasks)} variants.")
    return FAILED if failures else FINISHED


def _kernels() -> "dict[str, Kernel]":
    """Return all kernels by their names, in the order of `DECLARING_MODULES`."""
    from vmcsr.backend.kernels import Kernel

    modules = map(importlib.import_module, DECLARING_MODULES)
    return {item.name: item for module in modules for item in vars(module).values() if isinstance(item, Kernel)}


def _compile_common_programs() -> list[str]:
    """Put the small programs that jobs of all sizes need into JAX's cache, and return no warnings."""
    import vmcsr.netket  # noqa: F401  It turns that cache on, and importing NetKet compiles some of the programs.
    from vmcsr.vmc.chains import use_all_key_functions

    use_all_key_functions()
    return []


def _compile(name: str, number: int) -> list[str]:
    """Compile the usual variant with this `number` of the kernel `name`, and return the warnings if it fails."""
    import jax

    jax.config.update("jax_enable_x64", True)
    kernel = _kernels()[name]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        has_passed = kernel.proven(*kernel.usual_variants[number]) is not None
    return [] if has_passed else [str(warning.message) for warning in caught]
