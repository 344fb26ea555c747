import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from _pinrun.kernels.device.fair_lock import FairLock, device_lock


def queued(lock, work):
    """A thread that is waiting for the lock by the time that this returns."""

    def take():
        with lock.turn():
            work()

    last = lock._last_ticket
    (thread := threading.Thread(target=take, daemon=True)).start()
    while lock._last_ticket is last:
        time.sleep(0.001)
    return thread


def test_threads_get_their_turns_in_the_order_in_which_they_asked():
    lock, order = FairLock(), []
    with lock.turn():
        for name in "abc":
            queued(lock, lambda name=name: order.append(name))
        with lock.turn():
            assert not lock.give_way()
            order.append("nested")
    with lock.turn():
        assert order == ["nested", "a", "b", "c"]
        assert not lock.give_way()
        queued(lock, lambda: order.append("d"))
        assert lock.give_way()
        assert order[-1] == "d"


def is_interrupted(work, place):
    """Raise at the nth of the places where Python handles signals: a call, or a built-in's end."""
    places = itertools.count()

    def profile(frame, event, argument):
        if event == "c_return" and argument.__name__ == "__enter__":
            return  # between that and its block, only the interpreter can keep a promise
        if event in ("call", "c_return") and next(places) == place:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_ctrl_c_at_any_place_leaves_the_lock_free():
    lock = FairLock()

    def work():
        with lock.turn():
            watcher = sys.getprofile()
            sys.setprofile(None)
            waiting.append(queued(lock, list))
            sys.setprofile(watcher)
            lock.give_way()
            with lock.turn():
                pass

    for place in itertools.count():
        waiting = []
        interrupted = is_interrupted(work, place)
        for thread in [*waiting, queued(lock, list)]:
            thread.join(30)
            assert not thread.is_alive()
        if not interrupted:
            break
    assert place > 10


def test_turns_exclude_each_other():
    lock, inside = FairLock(), []

    def work(number):
        with lock.turn():
            lock.give_way()
            inside.append(number)
            time.sleep(0)
            return inside.pop() == number and not inside

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(200)))


def test_only_models_on_mps_share_their_turns():
    assert device_lock("mps") is device_lock("mps:0")
    assert device_lock("cpu") is not device_lock("cpu")
    assert device_lock("cuda:0") is not device_lock("cuda:0")
