"""Batching loses no token and moves none, whatever is shared."""

from hypothesis import given
from hypothesis import strategies as st

from bio2nl_runtime._network.batching import MAX_GROUP_TOKENS, batches, by_prefix

SIDES = st.sampled_from([(7,), (8, 9), (7,) * 700, tuple(range(100))])


@given(st.lists(st.tuples(SIDES | st.just(()), SIDES), max_size=30), st.sampled_from([1, 3, 256]))
def test_groups_spell_the_inputs_in_order(inputs, max_inputs):
    spelt = []
    for batch in batches(by_prefix(inputs, max_inputs), 1000, max_inputs):
        blocks = [block for group in batch for block in group.blocks]
        assert sum(len(block.tokens) for block in blocks) <= MAX_GROUP_TOKENS
        assert 1 <= sum(len(block.wanted) for block in blocks) <= max_inputs
        for group in batch:
            prefix = group.prefix.tokens
            spelt += [prefix + suffix.tokens for suffix in group.suffixes] or [prefix]
    assert spelt == [prefix + suffix for prefix, suffix in inputs]
