"""Print the measured tables of the manual: python -m benchmarks [SECTION ...]

Run it on an idle machine. Trained states, NetKet's best configurations and finished jobs are kept in
benchmarks/cache/: remove that folder on another machine, or after an upgrade.
"""

import argparse
import importlib
import os

from benchmarks.workers import in_new_process

WORKLOADS = ["tfi", "j1j2", "mlp", "cnn", "vit", "transformer", "attention", "resnet", "gcnn", "slater", "pair"]
_ON_ANY_DEVICE = ["mlp", "transformer", "resnet"]
# Each is a module with a function main(names, rounds).
SECTIONS = [
    *("steps", "precision", "methods", "shortcuts", "ranks", "auto", "quantax", "memory", "start", "projection"),
    *("results", "control", "variants", "tolerance", "accuracy", "suite", "ladder", "error_bars", "gfmc"),
    *("records", "dynamics", "tdvp", "device"),
]
# These only start other processes. The rest get one of their own.
_STARTERS = ["steps", "methods", "ranks", "quantax", "memory", "start", "results", "ladder", "records", "tdvp"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the workloads or jobs to run; default: all")
    parser.add_argument("--rounds", type=int, default=5, help="timed steps on each side")
    parser.add_argument("--quick", action="store_true", help="at toy sizes, whose figures mean nothing")
    parser.add_argument("--no-tests", action="store_true", help="for the section device, which starts with them")
    arguments = parser.parse_args()
    if not set(arguments.sections) <= set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    if arguments.quick:
        os.environ["VMCSR_BENCHMARKS_QUICK"] = "1"
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # Ours would be warm, and NetKet has none.
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    from benchmarks.results import TARGETS
    from benchmarks.scale import CACHE, sized

    known = sized([*WORKLOADS, *TARGETS], ["tfi", "ising-6x6"])
    if not set(arguments.only or ()) <= set(known):
        parser.error(f"--only takes {', '.join(known)}")
    CACHE.mkdir(parents=True, exist_ok=True)
    for section in arguments.sections or SECTIONS:
        names = [name for name in arguments.only or known if (name in TARGETS) == (section == "results")]
        module = "benchmarks." + {"quantax": "against_quantax", "tdvp": "against_tdvp"}.get(section, section)
        if section == "device":
            names = sized(names if arguments.only else _ON_ANY_DEVICE, names)
            with_tests = not (arguments.no_tests or arguments.quick)
            importlib.import_module(module).main(names, sized(arguments.rounds, 1), with_tests)
        elif section in _STARTERS:
            importlib.import_module(module).main(names, sized(arguments.rounds, 1))
        else:
            in_new_process(f"{module}:main", names, sized(arguments.rounds, 1))


if __name__ == "__main__":
    main()
