#!/bin/bash
# Build vmcsr's wheel and install it, without MPI, into FOLDER/venv:
#   scripts/install-wheel.sh PYTHON FOLDER [CONSTRAINTS]
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
"$1" -m venv "$2/venv"
pip=("$2/venv/bin/pip" --quiet --disable-pip-version-check)
"${pip[@]}" wheel --no-deps --wheel-dir "$2" "$source"
"${pip[@]}" install --constraint "${3:-$source/constraints.txt}" "$2"/vmcsr-*.whl pytest hypothesis
