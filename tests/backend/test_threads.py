"""Work shared among a rank's threads."""

import threading

import pytest

from vmcsr.backend.threads import map_threads


def test_two_threads_work_at_once_and_results_keep_their_order():
    both = threading.Barrier(2, timeout=30)
    assert map_threads(lambda k: (both.wait(), k * k)[1], range(6), 2) == [0, 1, 4, 9, 16, 25]


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_on_either_thread_reaches_the_caller(in_caller):
    both, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def work(_):
        both.wait()
        if (threading.current_thread() is caller) == in_caller:
            raise KeyError

    with pytest.raises(KeyError):
        map_threads(work, range(2), 2)
