"""How calls are cut into passes, on a backend whose scores tell exactly what a slot saw."""

import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jevstyle import UnavailableError
from jevstyle._network import scheduler
from jevstyle._network.backend import Footprint
from jevstyle._network.scorer import Request, Scorer
from jevstyle._pure.protocols import jev_style
from jevstyle._pure.protocols.jev_style import Head, Layout
from tests.jev.tiny import TokenBackend

ROOMY = 10**9


def digest(tokens):
    return float(hash(tuple(tokens)) % 2**20)


def judge(earlier, block):
    return [digest([*earlier, *block.tokens[: slot + 1]]) for slot in block.wanted]


def layout(*heads):
    """Each head is given as its blocks, and has a slot at its first and last token."""
    made = (Head(tuple(each), tuple(sorted({0, sum(map(len, each)) - 1}))) for each in heads)
    return Layout(tuple(made), None)


def request(token, length, *questions):
    return Request((token,) * length, [[layout([(9,) * size])] for size in questions])


def expected(prefix, shown):
    return tuple(
        digest([*prefix, *sum(head.blocks, ())[: slot + 1]])
        for head in shown.heads
        for slot in head.slots
    )


def shapes(backend):
    """For each pass and reading, the lengths of its past, its prefix and its suffixes."""
    return [
        [(each.past_length, *(len(block.tokens) for block in each.blocks)) for each in readings]
        for readings in backend.passes
    ]


@pytest.fixture
def backend():
    return TokenBackend(judge)


def some_tokens(least, most):
    return st.lists(st.integers(1, 2), min_size=least, max_size=most).map(tuple)


HEADS = st.lists(some_tokens(1, 4), min_size=1, max_size=2)
LAYOUTS = st.lists(HEADS, min_size=1, max_size=2).map(lambda heads: layout(*heads))
QUESTIONS = st.lists(st.lists(LAYOUTS, min_size=1, max_size=2), max_size=3)
REQUESTS = st.lists(st.builds(Request, some_tokens(0, 10), QUESTIONS), max_size=4)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(REQUESTS, max_size=3), st.integers(4, 24), st.sampled_from([0, 40, 100, ROOMY]))
def test_every_slot_sees_its_own_state_and_head_in_bounded_passes(calls, room, cache_bytes):
    backend = TokenBackend(judge)
    backend.pass_tokens = room
    scorer = Scorer(backend, cache_bytes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jev_style, "BLOCK_SIZE", 4)
        for requests in calls:
            for asked, found in zip(requests, scorer.score(requests, hidden=True), strict=True):
                right = [[expected(asked.prefix, x) for x in shown] for shown in asked.questions]
                assert [[x.scores for x in shown] for shown in found] == right
                assert [[tuple(x.hidden[:, 0]) for x in shown] for shown in found] == right
            assert scorer._cache.nbytes <= cache_bytes
    for readings in backend.passes:
        sizes = [sum(len(block.tokens) for block in each.blocks) for each in readings]
        assert min(sizes) > 0
        assert sum(sizes) <= room
        assert len(sizes) * max(sizes) <= scheduler.PADDING * room
        assert all(each.prefix.tokens for each in readings if each.cache_prefix)


def test_short_states_share_one_pass_with_their_questions(backend):
    scorer = Scorer(backend, ROOMY)
    found = scorer.score([request(token, 20, 5, 7) for token in range(64)])
    assert shapes(backend) == [64 * [(0, 20, 5, 7)]]
    assert found[0][0][0].hidden is None


def test_a_long_state_goes_block_by_block_and_its_end_with_the_questions(backend):
    Scorer(backend, 0).score([request(1, 4100, 1500, 30, 1000)])
    assert shapes(backend) == [
        [(0, 2048)],
        [(2048, 2048)],
        [(4096, 4, 30, 1000)],
        [(4100, 0, 1500)],
    ]


def test_equal_states_and_equal_beginnings_are_read_once(backend):
    Scorer(backend, 0).score([request(1, 9, 3), request(2, 10, 4), request(1, 9, 5)])
    Scorer(backend, ROOMY).score([request(1, 2050, 3), request(1, 2051, 3)])
    assert shapes(backend) == [
        [(0, 9, 3, 5), (0, 10, 4)],
        [(0, 2048)],
        [(2048, 2, 3), (2048, 3, 3)],
    ]


def test_only_what_the_cache_can_keep_is_remembered_and_it_is_used_before_it_is_evicted(backend):
    scorer = Scorer(backend, cache_bytes=3 * 80)
    scorer.score([request(token, 10, 2) for token in range(5)])
    assert [each.cache_prefix for each in backend.passes[0]] == [True, True, True, False, False]
    scorer.score([request(token, 10, 2) for token in reversed(range(5))])
    assert shapes(backend)[1] == 3 * [(10, 0, 2)] + 2 * [(0, 10, 2)]
    timing = scorer.last_timing
    assert (timing["state_tokens"], timing["reused_tokens"], timing["questions"]) == (50, 30, 5)
    assert not timing["state_reused"]


def test_a_pass_remembers_a_bounded_number_of_bytes(backend):
    backend.footprint = Footprint(fixed=20 * 2**20, per_token=0)
    Scorer(backend, 10**10).score([request(token, 20, 5) for token in range(64)])
    (readings,) = backend.passes
    assert sum(each.cache_prefix for each in readings) == 12


@pytest.mark.parametrize(
    "large", [request(0, 20_000, 5), request(0, 900, 5), request(0, 5, 900)], ids=range(3)
)
def test_many_short_readings_are_not_padded_to_a_long_one(backend, large):
    scorer = Scorer(backend, ROOMY)
    scorer.score([large] if len(large.prefix) > 2048 else [])
    backend.passes.clear()
    scorer.score([large, *(request(token, 10, 5) for token in range(1, 41))])
    assert sorted(map(len, backend.passes)) in ([1, 40], [4, 37])


def test_a_call_can_be_left_between_passes_and_what_it_read_is_kept(backend):
    scorer, long = Scorer(backend, ROOMY), request(1, 5000, 3)
    steps = scorer.passes([long])
    next(steps)
    steps.close()
    assert len(backend.passes) == 1
    scorer.score([long])
    assert scorer.last_timing["reused_tokens"] == 2048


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

    def held(readings):
        if not backend.passes:
            thread.start()
            while not scorer._turns._last_ticket.locked() and thread.is_alive():
                time.sleep(0.001)
        return run(readings)

    backend.run = held
    return thread


def test_a_small_call_gets_in_between_the_passes_of_a_large_one(backend):
    scorer = Scorer(backend, 0)
    thread = during_the_first_pass(backend, scorer, lambda: scorer.score([request(2, 7, 3)]))
    scorer.score([request(1, 5000, 3)])
    thread.join()
    assert shapes(backend) == [[(0, 2048)], [(0, 7, 3)], [(2048, 2048)], [(4096, 904, 3)]]


def test_closing_waits_for_the_whole_call_in_progress(backend):
    scorer, passes_at_close = Scorer(backend, 0), []
    backend.close = lambda: passes_at_close.append(len(backend.passes))
    thread = during_the_first_pass(backend, scorer, scorer.close)
    scorer.score([request(1, 5000, 3)])
    thread.join()
    assert passes_at_close == [3]
    with pytest.raises(UnavailableError, match="closed"):
        scorer.score([])


def test_a_backend_that_gives_too_few_scores_is_not_believed():
    with pytest.raises(RuntimeError, match="one score for each option"):
        Scorer(TokenBackend(lambda earlier, block: [0.0]), 0).score([request(1, 4, 3)])
