"""Full size, or `--quick`: everything at toy size, which only shows that the programs work."""

import os
from pathlib import Path
from typing import TypeVar

# In the environment, so that every process of a run sees it.
QUICK = bool(os.environ.get("VMCSR_BENCHMARKS_QUICK"))
CACHE = Path(__file__).with_name("cache") / ("quick" if QUICK else "")
TRAINING_STEPS = 100

T = TypeVar("T")


def sized(full: T, quick: T) -> T:
    return quick if QUICK else full
