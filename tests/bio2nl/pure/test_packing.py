"""Packing loses no token and moves none, whatever is shared."""

from hypothesis import given
from hypothesis import strategies as st

from bio2nl_runtime._pure.encoding import EncodedPair
from bio2nl_runtime._pure.packing import FAMILY_TOKENS, MOST_INPUTS, batches, pair_segments

SIDES = st.sampled_from([(7,), (8, 9), (7,) * 255, tuple(range(100))])


@given(st.lists(st.tuples(SIDES, SIDES), max_size=30), st.booleans(), st.none() | st.integers(1, 4))
def test_segments_spell_the_inputs_in_order(sides, both_orders, most_inputs):
    orders = [((a, b), (b, a))[: 1 + both_orders] for a, b in sides]
    pairs = [EncodedPair(order, (1, 1), (False, False), False) for order in orders]
    spelt = []
    for batch in batches(pair_segments(pairs), 1000, most_inputs):
        shared = None  # a batch needs nothing of the one before
        assert sum(len(segment.ids) for segment in batch) <= FAMILY_TOKENS
        assert 1 <= sum(segment.outputs for segment in batch) <= (most_inputs or MOST_INPUTS)
        for segment in batch:
            if not segment.outputs:
                shared = segment.ids
            elif segment.start:
                assert segment.start == len(shared)
                spelt.append(shared + segment.ids)
            else:
                spelt.append(segment.ids)
    assert spelt == [a + b for order in orders for a, b in order]
