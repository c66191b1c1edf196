"""The rules of docs/code.md: who may import whom."""

import ast
import functools
import re
import sys

from tests.launching import ROOT, run_ranks

ORDER = [
    "__main__",
    "cli",
    "jobs",
    "diagnostics",
    "measure",
    "netket",
    "evolution",
    "vmc",
    "storage",
    "models",
    "physics",
    "sampling",
    "optim",
    "solve",
    "qgt",
    "backend",
    "parallel",
    "pytrees",
    "schema",
    "lazy",
    "errors",
]
ONLY_IN = {
    "netket": {"jobs", "measure", "netket", "models", "physics"},
    "mpi4py": {"parallel"},
    "mpi4jax": {"parallel"},
}


@functools.cache
def imports():
    """(file, its layer, the dotted name that it imports)"""
    found = []
    for path in (ROOT / "vmcsr").rglob("*.py"):
        layer = path.relative_to(ROOT / "vmcsr").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and layer != "__init__":
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(path, layer, prefix + alias.name) for alias in node.names]
    return found


def test_imports_point_down():
    found = imports()
    assert {layer for _, layer, _ in found} == set(ORDER) - {"errors"}
    for path, layer, name in found:
        package, *rest = name.split(".")
        if package == "vmcsr" and rest:
            assert ORDER.index(rest[0]) >= ORDER.index(layer), f"{path} imports {name}"
        assert layer in ONLY_IN.get(package, {layer}), f"{path} imports {name}"


def test_numba_and_llvm_stay_in_the_cpu_back_end_which_only_a_device_loads():
    cpu = ROOT / "vmcsr" / "backend" / "cpu"
    users = {path for path, _, name in imports() if re.match(r"(numba|llvmlite|vmcsr\.backend\.cpu)\b", name)}
    assert users and all(cpu in path.parents for path in users)


def test_one_file_has_a_thread_pool_and_one_walks_jaxprs():
    """The threads of a kernel that XLA calls cannot be Python's, so `handover.py` starts those."""
    homes = {r"ThreadPoolExecutor|prange": "threads.py", "pthread_create": "handover.py", r"\.eqns\b": "program.py"}
    for pattern, file in homes.items():
        assert {path.name for path in (ROOT / "vmcsr").rglob("*.py") if re.search(pattern, path.read_text())} == {file}


def test_private_modules_of_others_are_imported_in_one_file():
    files = {path.name for path, _, name in imports() if re.match(r"(jax|netket|flax)\..*\b_", name)}
    assert files == {"private.py"}


def test_one_file_keeps_kernels_on_disk():
    """numba's own `cache=True` would run old code after a helper changes."""
    own_cache = re.compile(r"\bcache=True|enable_caching|numba\.core.*\b(caching|ccallback|compiler)\b")
    files = {path.name for path in (ROOT / "vmcsr").rglob("*.py") if own_cache.search(path.read_text())}
    assert files == {"cache.py"}


def test_the_loop_is_imported_without_netket():
    job = run_ranks(0, [sys.executable, "-c", "import sys, vmcsr.vmc; print(*sys.modules)"])
    modules = job.stdout.split()
    assert "vmcsr.vmc.stepping" in modules, job.stderr
    assert not {"netket", "vmcsr.netket"} & set(modules)


def test_no_file_reads_the_call_stack_or_a_context_variable():
    """How ψ is evaluated, and whose samples a caller gets, must follow from the arguments alone."""
    hidden = re.compile(r"contextvars|ContextVar|currentframe|_getframe|\bf_back\b|inspect\.stack|getouterframes")
    assert not [path for path in (ROOT / "vmcsr").rglob("*.py") if hidden.search(path.read_text())]
