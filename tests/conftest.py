import os
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

# Compiling is nearly all of the tests' time. So they, and the processes that they start, share compiled code
# and leave out LLVM's optimisations.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
if find_spec("jax_plugins") and os.environ.get("JAX_PLATFORMS") != "cpu":
    # Many processes share the GPU, and none times its kernels in order to choose among them.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0")
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false"
    * version("jax").startswith("0.10."),
)

import jax
import pytest

jax.config.update("jax_enable_x64", True)


@pytest.fixture
def kernels_on(monkeypatch):
    """For a test of a kernel itself, which also runs under VMCSR_KERNELS=0."""
    if jax.default_backend() != "cpu":
        pytest.skip("it tests a CPU kernel")
    monkeypatch.delenv("VMCSR_KERNELS", raising=False)
