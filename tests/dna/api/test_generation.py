from concurrent.futures import ThreadPoolExecutor

import pytest

from dnaexport import DnaRuntime, InputError, Sampling, UnavailableError
from dnaexport._network.lm_head import LMHead
from tests.dna.support import CASES, Twin, vector_state
from tests.support import modules_loaded_by

MESSAGE, TURN = "What is the status?", CASES[6]["ids"]


def test_a_stream_is_the_generated_text(runtime):
    for case in CASES:
        assert "".join(runtime.stream(case["prompt"])) == runtime.generate(case["prompt"]).text


def test_a_seed_fixes_the_draws(runtime):
    def tokens(seed):
        return runtime.generate("a", sampling=Sampling(temperature=1, seed=seed)).tokens

    assert tokens(1) == tokens(1) != tokens(2)
    assert len({tokens(None) for _ in range(4)}) > 1


def test_a_penalty_stops_repeats(runtime):
    assert len(set(CASES[0]["tokens"])) < 32
    tokens = runtime.generate(CASES[0]["prompt"], sampling=Sampling(repetition_penalty=100)).tokens
    assert len(set(tokens)) == len(tokens) > 6


def test_pruning_does_not_change_what_is_drawn(runtime, exported, monkeypatch):
    monkeypatch.setattr("dnaexport._network.builder.PrunedLMHead", LMHead)
    plain = DnaRuntime.from_directory(exported)
    sampling = Sampling(temperature=1.5, top_k=4, repetition_penalty=2, seed=0)
    assert runtime.generate("a", sampling=sampling) == plain.generate("a", sampling=sampling)


def test_turns_follow_each_other_on_one_state(runtime):
    chat, twin = runtime.chat(sampling=Sampling()), Twin(vector_state())
    replies = [chat.send(MESSAGE, max_tokens=8).tokens for _ in range(3)]
    assert replies == [twin.greedy(TURN, 8) for _ in range(3)]
    assert replies[0] != replies[1]
    chat.reset()
    assert chat.send(MESSAGE, max_tokens=8).tokens == replies[0]


@pytest.mark.slow
def test_the_end_of_a_reply_is_not_fed(runtime):
    """As with the C runtime, on which the published chat model is used."""
    chat, twin = runtime.chat(sampling=Sampling()), Twin(vector_state())
    message = next(
        text
        for text in map(str, range(99))
        if runtime.chat(sampling=Sampling()).send(text).finished
    )
    ended = chat.send(message)
    twin.feed([*runtime._tokenizer.encode_turn(message), *ended.tokens])
    assert chat.send(MESSAGE).tokens[:32] == twin.greedy(TURN, 32)


def test_an_abandoned_or_refused_turn_is_forgotten(runtime):
    chat = runtime.chat(sampling=Sampling())
    next(chat.stream("a"))
    with pytest.raises(InputError, match="lone surrogate"):
        chat.send("\ud83d")
    assert list(chat.send(MESSAGE, max_tokens=32).tokens) == CASES[6]["tokens"]


def test_threads_share_a_runtime(runtime):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(runtime.generate, [case["prompt"] for case in CASES])
    assert [list(result.tokens) for result in results] == [case["tokens"] for case in CASES]


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (["a"], {}, "must be a string"),
        ("a" * 1_000_001, {}, "the limit is 1,000,000"),
        ("a", {"max_tokens": 0}, "max_tokens"),
        ("a", {"max_tokens": True}, "max_tokens"),
        ("a", {"sampling": {"seed": 1}}, "must be a Sampling"),
    ],
    ids=range(5),
)
def test_a_stream_refuses_bad_input_at_the_call(runtime, prompt, options, message):
    with pytest.raises(InputError, match=message):
        runtime.stream(prompt, **options)


def test_a_generation_is_no_condition(runtime):
    with pytest.raises(TypeError, match=r"\.text"):
        bool(runtime.generate("a", max_tokens=1))


@pytest.mark.parametrize("option", [{"revision": "v2"}, {"sha256": {}}])
def test_the_demo_takes_no_pins(option):
    with pytest.raises(InputError, match=next(iter(option))):
        DnaRuntime.from_pretrained("demo", **option)


def test_a_closed_runtime_says_so(exported):
    with DnaRuntime.from_directory(exported) as runtime:
        pass
    with pytest.raises(UnavailableError, match="closed"):
        runtime.generate("a")


@pytest.mark.slow
def test_importing_and_inspecting_load_no_torch():
    code = "from dnaexport._cli import main; main(['inspect', 'demo'])"
    assert "torch" not in modules_loaded_by(code)
