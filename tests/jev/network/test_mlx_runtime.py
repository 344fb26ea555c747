"""The MLX backend as a guest in someone's process, and its use of mlx-lm's kernel."""

import gc
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

from jevstyle import UnavailableError
from tests.jev.qwen import Model, head, read, score, tokens
from tests.support import DATA

mx = pytest.importorskip("mlx.core")

from jevstyle._network.mlx import runtime as _runtime  # noqa: E402
from jevstyle._network.qwen35 import mlx_delta as _mlx_delta  # noqa: E402

SCRIPT = """
import json, os, resource, sys, threading
from jevstyle import JevStyleDecisionMLX

def settings():
    return resource.getrlimit(resource.RLIMIT_NOFILE), dict(os.environ)

def after_the_main_thread():
    threading.main_thread().join()
    answer = model.decide("s", "q", ["only"]).answer
    loaded = sorted({"mlx_lm", "torch", "transformers"} & set(sys.modules))
    print(json.dumps([answer, settings() == before, loaded]))

before = settings()
model = JevStyleDecisionMLX(sys.argv[1])
threading.Thread(target=after_the_main_thread).start()
"""


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, update = [], _runtime.load_gated_delta_update()

    def spy(*arrays, use_kernel):
        limit = mx.set_cache_limit(0)
        mx.set_cache_limit(limit)
        dtypes = {str(array.dtype) for array in arrays if array is not None}
        calls.append({"metal": use_kernel, "dtypes": dtypes, "cache_limit": limit})
        return update(*arrays, use_kernel=use_kernel)

    monkeypatch.setattr(_mlx_delta, "load_gated_delta_update", lambda: spy)
    return calls


@pytest.mark.slow
def test_the_process_is_left_as_it_was():
    command = [sys.executable, "-c", SCRIPT, DATA / "jev/mlx"]
    assert json.loads(subprocess.check_output(command, timeout=600)) == ["only", True, []]


def test_loaded_on_one_thread_and_called_from_others(model):
    def on_a_new_thread(function, *arguments):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *arguments).result()

    opened, state = on_a_new_thread(model.open, "mlx"), tokens(9)
    expected = [approx(model.twin([state], head(5)), abs=1e-4)]
    assert on_a_new_thread(score, opened, [state], [head(5)]) == expected
    assert score(opened, [state], [head(5)]) == expected


@pytest.mark.parametrize(("key_size", "metal"), [(16, False), (48, False), (32, True), (128, True)])
def test_the_metal_kernel_gets_only_what_it_can_take(tmp_path, kernel_calls, key_size, metal):
    opened = Model(tmp_path, "L", linear_key_head_dim=key_size).open("mlx", dtype="float16")
    score(opened, [tokens(3)], [head(2)])
    assert [(call["metal"], call["dtypes"]) for call in kernel_calls] == 2 * [
        (metal, {"mlx.core.float32"})
    ]


@pytest.mark.parametrize(("usual", "working"), [(2**32, 2**29), (1000, 1000)])
def test_the_cache_limit_is_never_raised_and_is_put_back(model, kernel_calls, usual, working):
    original = mx.set_cache_limit(usual)
    try:
        if mx.set_cache_limit(usual) != usual:
            pytest.skip("this build of MLX has no buffer cache")
        read(model.open("mlx", cache_limit_gib=0.5), [], tokens(3))
    finally:
        after = mx.set_cache_limit(original)
    assert {call["cache_limit"] for call in kernel_calls} == {working}
    assert after == usual


def test_a_pass_waits_for_the_device_once(model, monkeypatch):
    opened, calls, evaluate = model.open("mlx"), [], mx.eval
    monkeypatch.setattr(mx, "eval", lambda *arrays: calls.append(evaluate(*arrays)))
    score(opened, [tokens(4), tokens(4)], [head(3), head(5), head(2)])
    assert len(calls) == 5


@pytest.mark.slow
def test_a_memory_holds_what_it_counts_and_closing_frees_the_weights(model):
    def active():
        gc.collect()
        _runtime.run_on_mlx_thread(mx.synchronize, cache_limit=0)
        return mx.get_active_memory()

    empty = active()
    opened = model.open("mlx", cache_limit_gib=0)
    loaded = active()
    memory = read(opened, [], tokens(200))
    assert active() - loaded == approx(memory.nbytes, rel=0.5)
    del memory
    opened.close()
    assert active() - empty < (loaded - empty) / 10


@pytest.mark.parametrize(("asked", "used"), [(None, "bfloat16"), ("float16", "float16")])
def test_reduced_activations(model, asked, used):
    opened, state = model.open("mlx", dtype=asked), [tokens(9)]
    assert opened.dtype == used
    assert score(opened, state, [head(5)]) == [approx(model.twin(state, head(5)), abs=0.08)]


def test_a_missing_mlx_lm_names_the_extra(monkeypatch):
    monkeypatch.setattr(_runtime, "find_spec", lambda name: None)
    with pytest.raises(UnavailableError, match="mlx-lm .* 'mlx' extra"):
        _runtime.load_gated_delta_update.__wrapped__()


def test_running_out_of_memory_gives_advice_and_leaves_the_model_usable(model, monkeypatch):
    def full(*arrays):
        raise RuntimeError("[malloc] Unable to allocate 4096 bytes.")

    opened, state = model.open("mlx"), [tokens(9)]
    with monkeypatch.context() as patch:
        patch.setattr(mx, "async_eval", full)
        with pytest.raises(UnavailableError, match="out of memory .*4096 bytes.*8bit"):
            score(opened, state, [head(5)])
    assert score(opened, state, [head(5)]) == [approx(model.twin(state, head(5)), abs=1e-4)]
