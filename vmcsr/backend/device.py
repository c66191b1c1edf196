"""What a rank computes on, and how much of it vmcsr may use."""

import functools
import importlib
import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax

from vmcsr.backend.kernels import Kernel
from vmcsr.backend.threads import start
from vmcsr.errors import InputError
from vmcsr.parallel.resources import usable_threads
from vmcsr.schema import Count, NotNegative, checked


class Rates(NamedTuple):
    """Speeds in single precision, for the choice of a solver. Only their ratios matter.

    The defaults were fitted on two AVX-512 cores and checked on two with AVX2. They are never measured in a run, so
    that all ranks agree and a resumed run repeats itself. `python -m benchmarks auto` shows how good the choices are.
    """

    flops: float = 230e9  # of matrix products
    complex_penalty: float = 1.4  # for splitting and joining real and imaginary parts
    fused_product: float = 0.5  # the kernel's time over XLA's
    pair_sums: float = 0.3  # likewise
    streaming: float = 0.05e-9  # seconds for a byte of rows that a product reads twice
    modes: float = 0.05e-9  # for a byte of the vectors that CG projects its residual on
    elementwise: float = 0.2e-9  # for a byte of a layer's gradients in a product
    copying: float = 1.5e-9  # for a byte of a matrix that is formed and rearranged
    network: float = 0.5e-9  # for a byte of a collective
    latency: float = 50e-6  # seconds for a collective, for each doubling of the ranks
    iteration: float = 30e-6  # seconds for the small operations of an iteration of CG
    pivot: float = 0.0  # for each row of a factorisation, which waits for the one before


# Estimated from an H100's data sheet, and taken for any device that is not a CPU.
_GPU_RATES = Rates(
    45e12, streaming=0.8e-12, modes=0.8e-12, elementwise=2e-12, copying=4e-12, iteration=150e-6, pivot=1e-6
)


@dataclass(frozen=True)
class Device:
    """The processor that this rank computes on, with the user's limits.

    Attributes:
        platform: JAX's name for the processor, such as "cpu" or "gpu".
        kernels: whether any kernel of `backend/cpu` may run.
        memory_gb: the user's budget of working memory per rank, or None.
        chunk_size: the most configurations that a model may be given at once, or None.
        rates: the speeds on which the choice of a solver rests.
        capacity_gb: the memory that JAX may take on a device that has its own. It is 0 on a CPU.
    """

    platform: str
    kernels: bool
    memory_gb: float | None = None
    chunk_size: int | None = None
    rates: Rates = Rates()  # noqa: RUF009 (it is immutable)
    capacity_gb: int = 0

    @classmethod
    def here(cls, memory_gb: float | None = None, chunk_size: int | None = None) -> "Device":
        """Return this rank's device, within the user's limits `memory_gb` and `chunk_size`.

        The environment variable VMCSR_KERNELS=0 turns the kernels off.
        """
        switch = os.environ.get("VMCSR_KERNELS", "").strip()
        if switch not in ("", "0", "1"):
            raise InputError(f"VMCSR_KERNELS is {switch!r}. Set it to 0 to turn the CPU kernels off, or unset it.")
        device = cls(jax.default_backend(), switch != "0")
        if not device.is_cpu:
            device = replace(device, rates=_GPU_RATES, capacity_gb=_capacity_gb())
        return device.within(memory_gb, chunk_size)

    def within(self, memory_gb: float | None = None, chunk_size: int | None = None) -> "Device":
        """Return this device with the limits `memory_gb` and `chunk_size`. Where one is None, its own stays."""
        return replace(
            self,
            memory_gb=self.memory_gb if memory_gb is None else checked("memory_gb", memory_gb, NotNegative),
            chunk_size=self.chunk_size if chunk_size is None else checked("chunk_size", chunk_size, Count),
        )

    @property
    def bare(self) -> "Device":
        """The device without a caller's limits. It decides which code runs, and so is a key for compiled code."""
        return Device(self.platform, self.kernels)

    @property
    def is_cpu(self) -> bool:
        """True if the rank computes on a CPU."""
        return self.platform == "cpu"

    @property
    def threads(self) -> int:
        """The number of this rank's threads that may hand the device work at once."""
        return usable_threads() if self.is_cpu else 1

    @property
    def solve_bytes(self) -> float:
        """The bytes that a solve may hold on this rank."""
        return 1e9 * ((self.capacity_gb / 2 or 4.0) if self.memory_gb is None else self.memory_gb)

    @property
    def thread_bytes(self) -> float:
        """The bytes that each thread may hold while it evaluates amplitudes."""
        return 1e9 * (self.memory_gb or self.capacity_gb / 4 or 1.0) / self.threads

    def chunk_bytes(self, on_a_cpu: float) -> float:
        """Return the bytes of working memory for a chunk of samples, which are `on_a_cpu` if this is a CPU.

        A CPU's chunk has to stay in its cache, whereas a GPU's has to fill the card.
        """
        return on_a_cpu if self.is_cpu else self.solve_bytes / 8

    def offers(self, kernel: Kernel) -> bool:
        """Return whether `kernel` is meant to run here. Choices that all ranks share rest on this, not on `load`."""
        return self.kernels and (self.is_cpu or kernel.beside_any_device)

    def expect_kernels(self) -> None:
        """Begin to get the kernels ready on another thread, if they are on, while this one waits for XLA's compiler."""
        if self.kernels and self.threads > 1:
            start(importlib.import_module("vmcsr.backend.cpu.cache").prepare_numba)

    def load(self, kernel: Kernel, *variant: Hashable) -> Any:
        """Return the module of `kernel`, if it may run and its `variant` has passed its trial on this host.

        Otherwise the result is None, and the caller uses the kernel's twin.
        """
        return kernel.proven(*variant) if self.offers(kernel) else None


@functools.cache
def _capacity_gb() -> int:
    """Return the GB that JAX may take. The figure follows the card and JAX's settings, not what is free now."""
    return int((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0) / 1e9)
