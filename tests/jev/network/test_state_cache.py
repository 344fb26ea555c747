from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle._network.prefix_cache import PrefixCache, block_keys
from jevstyle._pure.prompts import Block
from tests.jev.tiny import STATE, StubBackend, open_tiny, stubbed


def recall(cache, blocks):
    """The memory of each block, and how many were found in the cache."""
    keys = block_keys(list(map(Block, blocks)))
    past = list(cache.find(keys))
    found = len(past)
    for block in blocks[found:]:
        history = (*(memory.history[-1] for memory in past), block)
        past.append(SimpleNamespace(nbytes=len(block), history=history))
    cache.keep(keys, past)
    return past, found


BLOCK = st.sampled_from([(1,), (1, 1), (2, 2, 2)])


@given(st.lists(st.lists(BLOCK, min_size=1, max_size=4), max_size=12), st.integers(0, 14))
def test_any_sequence_of_states_gets_its_own_memories_within_the_bound(states, bound):
    cache = PrefixCache(bound)
    for blocks in states:
        past, _ = recall(cache, blocks)
        assert [m.history for m in past] == [tuple(blocks[: i + 1]) for i in range(len(blocks))]
        held = {memory.history: memory.nbytes for memory in cache._blocks.values()}
        assert sum(held.values()) == cache.nbytes <= bound
        assert all(history[:-1] in held for history in held if len(history) > 1)
        assert (tuple(blocks) in held) == (sum(map(len, blocks)) <= bound)


def test_the_least_recently_used_state_goes_first_and_an_oversized_one_evicts_nothing():
    cache = PrefixCache(2)
    a, b, c, huge = [(1,)], [(2,)], [(3,)], [(4, 4, 4)]
    kept = [recall(cache, state)[1] for state in (a, b, a, c, huge, huge, a, c, b)]
    assert kept == [0, 0, 1, 0, 0, 0, 1, 1, 0]


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_alternating_states_are_both_kept(backend):
    model = open_tiny(backend)
    assert model.last_timing == {}
    results = [(model.decide(s, "q"), model.last_timing["state_reused"]) for s in "ABA"]
    assert [reused for _, reused in results] == [False, False, True]
    assert results[0][0] == results[2][0] != results[1][0]
    assert model.last_timing.keys() >= {"state_tokens", "state_ms", "questions", "questions_ms"}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", pytest.param("mlx", marks=pytest.mark.slow)])
def test_a_grown_state_reuses_its_full_blocks_and_equals_a_cold_run(backend):
    log = f"{STATE}\n" * 208
    model = open_tiny(backend)
    assert 4096 < model.decide(log, "q").state_tokens < 6144
    grown = model.decide(log + "The user clicked retry.\n", "q")
    assert (model.last_timing["reused_tokens"], model.last_timing["state_reused"]) == (4096, False)
    assert grown == open_tiny(backend).decide(log + "The user clicked retry.\n", "q")


@pytest.mark.slow
@pytest.mark.parametrize("digits", [20_000, *range(20_475, 20_480)])
def test_a_new_line_costs_at_most_a_block_and_itself(digits):
    stub = StubBackend()
    model = stubbed(stub)
    before = model.decide("7" * digits, "q").state_tokens
    stub.blocks_read.clear()
    after = model.decide("7" * digits + "\nretry", "q").state_tokens
    assert sum(stub.blocks_read) <= 2048 + after - before


def test_a_state_over_the_bound_is_not_kept():
    model = open_tiny("torch", state_cache_bytes=1000)
    assert model.decide(STATE, "q") == model.decide(STATE, "q")
    assert model.last_timing["reused_tokens"] == 0
