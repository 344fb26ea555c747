import threading
import time

import pytest

from _pinrun.kernels.device.fair_lock import FairLock, device_lock


def test_threads_get_their_turns_in_the_order_in_which_they_asked():
    turns, order, threads = FairLock(), [], []

    def take(name):
        with turns:
            order.append(name)

    with turns:
        for name in "abc":
            threads.append(threading.Thread(target=take, args=(name,)))
            threads[-1].start()
            while len(turns._line) <= len(threads) and threads[-1].is_alive():
                time.sleep(0.001)
        take("nested")
        assert turns.give_way()
        assert order == ["nested", "a", "b", "c"]
        assert not turns.give_way()


def test_a_thread_that_is_interrupted_while_it_waits_leaves_the_line(monkeypatch):
    turns = FairLock()

    def interrupted(predicate):
        raise KeyboardInterrupt

    monkeypatch.setattr(turns._changed, "wait_for", interrupted)
    with pytest.raises(KeyboardInterrupt), turns:
        pass
    assert not turns._line


def test_only_models_on_mps_share_their_turns():
    assert device_lock("mps") is device_lock("mps:0")
    assert device_lock("cpu") is not device_lock("cpu")
    assert device_lock("cuda:0") is not device_lock("cuda:0")
