"""How calls are cut into passes, on a backend whose scores tell exactly what a slot saw."""

import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevstyle import UnavailableError
from jevstyle._network import scheduler
from jevstyle._network.backend import Footprint
from jevstyle._network.scorer import Scorer
from jevstyle._pure.prompts import Block, Prompt, Rendering, chunked
from tests.jev.tiny import TokenBackend

ROOMY = 10**9


def digest(tokens):
    return float(hash(tuple(tokens)) % 2**20)


def judge(earlier, block):
    return [digest([*earlier, *block.tokens[: slot + 1]]) for slot in block.wanted]


def suffix(*blocks):
    """Each block has its first and its last token wanted."""
    return tuple(Block(each, tuple(sorted({0, len(each) - 1}))) for each in blocks)


def rendering(*prompts, probes=()):
    return Rendering(prompts=prompts, lm_head_ids=(1, 2), read=list, state_tokens=0, probes=probes)


def request(token, length, *questions):
    prefix = chunked((token,) * length)
    return rendering(*(Prompt(prefix, suffix((9,) * size)) for size in questions))


def expected(prompts):
    found = []
    for prompt in prompts:
        earlier = []
        for block in prompt.prefix + prompt.suffix:
            found += judge(earlier, block)
            earlier += block.tokens
    return found


def shapes(backend):
    """For each pass and group, the lengths of its past, its prefix and its suffixes."""
    return [
        [(each.past_length, *(len(block.tokens) for block in each.blocks)) for each in groups]
        for groups in backend.passes
    ]


@pytest.fixture
def backend():
    return TokenBackend(judge)


def some_tokens(least, most):
    return st.lists(st.integers(1, 2), min_size=least, max_size=most).map(tuple)


SUFFIXES = st.lists(some_tokens(1, 4), min_size=1, max_size=2).map(lambda each: suffix(*each))
PREFIXES = some_tokens(0, 10).map(lambda tokens: chunked(tokens, size=4))
PROMPTS = st.builds(
    lambda prefix, suffixes: tuple(Prompt(prefix, each) for each in suffixes),
    PREFIXES,
    st.lists(SUFFIXES, min_size=1, max_size=6),
)
RENDERINGS = st.builds(lambda a, b: rendering(*a, probes=b), PROMPTS, st.just(()) | PROMPTS)
REQUESTS = st.lists(RENDERINGS, max_size=4)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(REQUESTS, max_size=3), st.integers(4, 24), st.sampled_from([0, 40, 100, ROOMY]))
def test_every_slot_sees_its_own_state_and_head_in_bounded_passes(calls, room, cache_bytes):
    backend = TokenBackend(judge)
    backend.pass_tokens = room
    scorer = Scorer(backend, cache_bytes)
    for renderings in calls:
        for asked, found in zip(renderings, scorer.run(renderings)[0], strict=True):
            assert found.hidden.ravel().tolist() == expected(asked.prompts)
            assert found.probes.ravel().tolist() == expected(asked.probes)
        assert scorer._cache.nbytes <= cache_bytes
    for groups in backend.passes:
        sizes = [sum(len(block.tokens) for block in each.blocks) for each in groups]
        assert min(sizes) > 0
        assert sum(sizes) <= room
        assert len(sizes) * max(sizes) <= scheduler.PADDING * room
        assert all(each.prefix.tokens for each in groups if each.cache_prefix)


def test_short_states_share_one_pass_with_their_questions(backend):
    scorer = Scorer(backend, ROOMY)
    scorer.run([request(token, 20, 5, 7) for token in range(64)])
    assert shapes(backend) == [64 * [(0, 20, 5, 7)]]


@pytest.mark.parametrize("cache_bytes", [0, ROOMY])
def test_a_shared_question_and_its_probes_are_read_once_for_all_rows(backend, cache_bytes):
    question, scorer = chunked((1,) * 48), Scorer(backend, cache_bytes)
    probes = (Prompt(question, suffix((2,) * 10)),)
    rows = [Prompt(question, suffix((token,) * 20)) for token in range(150)]
    scorer.run([rendering(row, probes=probes) for row in rows + rows])
    assert shapes(backend) == [[(0, 48, 10, *[20] * 99)], [(48, 0, *[20] * 51)]]
    scorer.run([rendering(rows[0], probes=probes)])
    assert shapes(backend)[2:] == [[(48, 0, 20) if cache_bytes else (0, 48, 20)]]


def test_a_long_state_goes_block_by_block_and_its_end_with_the_questions(backend):
    Scorer(backend, 0).run([request(1, 4100, 1500, 30, 1000)])
    assert shapes(backend) == [
        [(0, 2048)],
        [(2048, 2048)],
        [(4096, 4, 30, 1000)],
        [(4100, 0, 1500)],
    ]


def test_equal_states_and_equal_beginnings_are_read_once(backend):
    Scorer(backend, 0).run([request(1, 9, 3), request(2, 10, 4), request(1, 9, 5)])
    Scorer(backend, ROOMY).run([request(1, 2050, 3), request(1, 2051, 3)])
    assert shapes(backend) == [
        [(0, 9, 3, 5), (0, 10, 4)],
        [(0, 2048)],
        [(2048, 2, 3), (2048, 3, 3)],
    ]


def test_only_what_the_cache_can_keep_is_remembered_and_it_is_used_before_it_is_evicted(backend):
    scorer = Scorer(backend, cache_bytes=3 * 80)
    scorer.run([request(token, 10, 2) for token in range(5)])
    assert [each.cache_prefix for each in backend.passes[0]] == [True, True, True, False, False]
    _, timing = scorer.run([request(token, 10, 2) for token in reversed(range(5))])
    assert shapes(backend)[1] == 3 * [(10, 0, 2)] + 2 * [(0, 10, 2)]
    assert (timing.prefix_tokens, timing.reused_tokens) == (50, 30)


def test_a_pass_remembers_a_bounded_number_of_bytes(backend):
    backend.footprint = Footprint(fixed=20 * 2**20, per_token=0)
    Scorer(backend, 10**10).run([request(token, 20, 5) for token in range(64)])
    (groups,) = backend.passes
    assert sum(each.cache_prefix for each in groups) == 12


@pytest.mark.parametrize(
    "large", [request(0, 20_000, 5), request(0, 900, 5), request(0, 5, 900)], ids=range(3)
)
def test_many_short_groups_are_not_padded_to_a_long_one(backend, large):
    scorer = Scorer(backend, ROOMY)
    scorer.run([large] if len(large.prompts[0].prefix) > 1 else [])
    backend.passes.clear()
    scorer.run([large, *(request(token, 10, 5) for token in range(1, 41))])
    assert sorted(map(len, backend.passes)) in ([1, 40], [4, 37])


def test_a_call_can_be_left_between_passes_and_what_it_read_is_kept(backend):
    scorer, long = Scorer(backend, ROOMY), request(1, 5000, 3)
    steps = scorer.passes([long])
    next(steps)
    steps.close()
    assert len(backend.passes) == 1
    assert scorer.run([long])[1].reused_tokens == 2048


def test_a_paused_call_finds_the_model_closed(backend):
    scorer = Scorer(backend, ROOMY)
    steps = scorer.passes([request(1, 5000, 3)])
    next(steps)
    scorer.close()
    with pytest.raises(UnavailableError, match="closed"):
        next(steps)


def during_the_first_pass(backend, scorer, action):
    """Start `action` on a thread, and hold the first pass until that thread waits for a turn."""
    thread, run = threading.Thread(target=action), backend.run

    def held(groups):
        if not backend.passes:
            thread.start()
            while not scorer._lock._last_ticket.locked() and thread.is_alive():
                time.sleep(0.001)
        return run(groups)

    backend.run = held
    return thread


def test_a_small_call_gets_in_between_the_passes_of_a_large_one(backend):
    scorer = Scorer(backend, 0)
    thread = during_the_first_pass(backend, scorer, lambda: scorer.run([request(2, 7, 3)]))
    scorer.run([request(1, 5000, 3)])
    thread.join()
    assert shapes(backend) == [[(0, 2048)], [(0, 7, 3)], [(2048, 2048)], [(4096, 904, 3)]]


def test_closing_waits_for_the_whole_call_in_progress(backend):
    scorer, passes_at_close = Scorer(backend, 0), []
    backend.close = lambda: passes_at_close.append(len(backend.passes))
    thread = during_the_first_pass(backend, scorer, scorer.close)
    scorer.run([request(1, 5000, 3)])
    thread.join()
    assert passes_at_close == [3]
    with pytest.raises(UnavailableError, match="closed"):
        scorer.run([])


def test_a_backend_that_gives_too_few_scores_is_not_believed():
    with pytest.raises(RuntimeError, match="one hidden state for each"):
        Scorer(TokenBackend(lambda earlier, block: [0.0]), 0).run([request(1, 4, 3)])
