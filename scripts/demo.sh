#!/bin/bash
# Set up, then find the ground state of a Heisenberg ring on two ranks. Arguments go to `vmcsr run`.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
PATH=$(cd "${VENV:-.venv}/bin" && pwd):$PATH
exec mpirun -n 2 vmcsr run examples/heisenberg.toml "$@"
