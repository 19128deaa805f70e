import gc
import signal
import time

import pytest

from ppjax.core.interrupts import stopping_on


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    yield
    signal.signal(signal.SIGINT, before)


def in_a_collection():
    def callback(phase, details):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)

    gc.callbacks.append(callback)
    gc.collect()


def under_a_bare_except():
    try:
        signal.raise_signal(signal.SIGINT)
    except BaseException:
        return


def in_an_import():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None


@pytest.mark.parametrize("press_ctrl_c", [in_a_collection, under_a_bare_except, in_an_import])
def test_a_swallowed_ctrl_c_still_stops_the_work_and_leaves_time_to_save(press_ctrl_c):
    reached = []
    with pytest.raises(KeyboardInterrupt), stopping_on(signal.SIGINT):
        try:
            press_ctrl_c()
            for _ in range(3000):
                time.sleep(0.01)
            reached.append("the end")
        finally:
            time.sleep(0.3)
            reached.append("saved")
    time.sleep(0.2)  # and nothing is raised later
    assert reached == ["saved"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
