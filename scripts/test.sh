#!/bin/bash
# Set up, then run the tests, those under mpirun included. Arguments go to pytest: -m "" adds the slow ones.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh
exec "${VENV:-.venv}/bin/python" -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal --quiet \
    -m "not slow" "$@"
