"""Work shared among a rank's threads."""

import threading
import time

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


def test_no_helper_is_still_at_work_when_an_error_reaches_the_caller():
    both, caller, finished = threading.Barrier(2, timeout=30), threading.current_thread(), []

    def work(item):
        both.wait()
        if threading.current_thread() is caller:
            raise KeyError
        time.sleep(0.1)
        finished.append(item)

    with pytest.raises(KeyError):
        map_threads(work, range(2), 2)
    assert len(finished) == 1
