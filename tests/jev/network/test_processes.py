"""Ctrl-C, exits and forks, each in a process of its own."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs signals")]
needs_mlx = pytest.mark.skipif(not find_spec("mlx"), reason="needs MLX")

START = """
import os, signal, sys, threading, time, jevstyle
LONG = "My parcel is late. " * 150

def ask(model, state="I was charged twice."):
    return model.decide(state, "Which team?", ["billing", "shipping"]).answer

def in_a_child(*actions):
    if not (child := os.fork()):
        signal.alarm(60)
        for action in actions:
            try:
                print(action(), flush=True)
            except jevstyle.UnavailableError as error:
                print(error, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""

ON_MLX = """
import mlx.core as mx
model = jevstyle.JevStyleDecisionMLX("demo")

class SlowToShutDown:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

sys.modules["slow_to_shut_down"] = SlowToShutDown()

def inside_the_next_pass(action):
    evaluate = mx.async_eval
    def once(*arrays):
        mx.async_eval = evaluate
        action()
        deadline = time.monotonic() + 0.3
        while time.monotonic() < deadline:  # a layer that takes its time, as a real one does
            mx.eval(mx.ones(9) + 1)
    mx.async_eval = once

def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
"""


def run(script):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", START + script]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)


@needs_mlx
def test_ctrl_c_leaves_an_mlx_model_usable_and_ends_a_script_as_usual():
    result = run(f"""{ON_MLX}
inside_the_next_pass(press_ctrl_c)
try:
    ask(model, LONG)
except KeyboardInterrupt:
    print(ask(model), flush=True)
inside_the_next_pass(press_ctrl_c)
ask(model, LONG)
""")
    assert (result.stdout, result.returncode) == ("billing\n", -signal.SIGINT)
    assert result.stderr.endswith("KeyboardInterrupt\n")


@needs_mlx
def test_a_script_may_end_while_a_daemon_thread_is_in_mlx():
    result = run(f"""{ON_MLX}
inside = threading.Event()
inside_the_next_pass(inside.set)
threading.Thread(target=ask, args=(model, LONG), daemon=True).start()
inside.wait()
""")
    assert (result.stderr, result.returncode) == ("", 0)


@needs_mlx
def test_mlx_in_a_forked_child_says_what_to_do():
    result = run(f"""{ON_MLX}
in_a_child(lambda: ask(model), lambda: jevstyle.JevStyleDecisionMLX("demo"), model.close)
print(ask(model))
""")
    inherited, loaded, *rest = result.stdout.splitlines()
    assert "'spawn'" in inherited
    assert "'spawn'" in loaded
    assert rest == ["None", "billing"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, fork is unsafe in any case")
def test_a_child_forked_during_another_threads_call_can_use_the_model():
    result = run("""
model = jevstyle.JevStyleDecision("demo", "cpu", threads=2, state_cache_bytes=0)
expected = ask(model, LONG)
backend, inside = model._engine.scorer._backend, threading.Event()
run = backend.run

def slowly(readings):
    inside.set()
    time.sleep(0.2)
    return run(readings)

backend.run = slowly
thread = threading.Thread(target=ask, args=(model,))
thread.start()
inside.wait()
in_a_child(lambda: ask(model, LONG) == expected, model.close)
thread.join()
print(ask(model))
""")
    assert (result.stdout.split(), result.stderr) == (["True", "None", "billing"], "")
