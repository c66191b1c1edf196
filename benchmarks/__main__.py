"""Print the tables of docs/performance.md: python -m benchmarks [SECTION ...]

Run it on an idle machine. Trained states and NetKet's best configurations are found once, and kept in
benchmarks/cache/: remove that folder on another machine, or after an upgrade.
"""

import argparse

from benchmarks import against_quantax, memory, methods, ranks, steps
from benchmarks.workers import CACHE, in_new_process

WORKLOADS = ["tfi", "j1j2", "mlp", "cnn", "vit"]
SECTIONS = {
    "steps": lambda names, rounds: steps.main(names or WORKLOADS, rounds),
    "methods": lambda names, rounds: methods.main(names or WORKLOADS[:2], rounds),
    "shortcuts": lambda _, rounds: in_new_process("benchmarks.shortcuts:main", rounds),
    "auto": lambda names, _: in_new_process("benchmarks.auto:main", names),
    "memory": lambda names, _: memory.main(names or WORKLOADS),
    "ranks": lambda names, rounds: ranks.main(names or WORKLOADS, rounds),
    "quantax": lambda names, rounds: against_quantax.main(names or WORKLOADS, rounds),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5, help="timed steps on each side")
    arguments = parser.parse_args()
    if not set(arguments.sections) <= set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    CACHE.mkdir(exist_ok=True)
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](arguments.workloads, arguments.rounds)


if __name__ == "__main__":
    main()
