"""One rank's gradients fail their comparison with XLA, and the other's do not. This file is also the ranks' program."""

import sys

import jax
import pytest

from tests.launching import run_ranks
from tests.sampling.test_comparisons import PARAMS, SAMPLES, SHIFTED, gradients_are_in_lanes, new_network, spoil_cosine
from vmcsr.parallel import get_communicator


@pytest.mark.slow
@pytest.mark.usefixtures("kernels_on")
def test_a_rank_that_alone_gives_up_its_lanes_leaves_none_waiting():
    done = run_ranks(2, [sys.executable, "-m", "tests.qgt.test_lanes_on_ranks"], timeout=120)
    assert done.returncode == 0 and done.stdout.count("right") == 2, done.stdout + done.stderr


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    rank, apply = get_communicator(None).rank, new_network()
    spoil_cosine(pytest.MonkeyPatch(), 50 if rank else 1000)
    assert gradients_are_in_lanes(apply, PARAMS, SAMPLES[rank::2])
    assert gradients_are_in_lanes(apply, SHIFTED, SAMPLES[rank::2]) == (rank == 0)
    print("right")
