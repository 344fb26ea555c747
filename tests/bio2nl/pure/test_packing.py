"""Packing loses no token and moves none, whatever is shared."""

from hypothesis import given
from hypothesis import strategies as st

from _pinrun.kernels.linear import Linear
from bio2nl_runtime import PairClassifier
from bio2nl_runtime._pure.encoding import EncodedPair
from bio2nl_runtime._pure.packing import BATCH_TOKENS, batches, pair_segments

SIDES = st.sampled_from([(7,), (8, 9), (7,) * 255, tuple(range(100))])


@given(st.lists(st.tuples(SIDES, SIDES), max_size=30), st.booleans(), st.none() | st.integers(1, 4))
def test_segments_spell_the_inputs_in_order(sides, both_orders, most_inputs):
    orders = [((a, b), (b, a))[: 1 + both_orders] for a, b in sides]
    pairs = [EncodedPair(order, (1, 1), (False, False), False) for order in orders]
    spelt, shared = [], None
    for batch in batches(pair_segments(pairs), most_inputs):
        assert sum(len(segment.ids) for segment in batch) < BATCH_TOKENS + 3 * 255
        assert 1 <= sum(segment.outputs for segment in batch) <= (most_inputs or BATCH_TOKENS)
        for segment in batch:
            if not segment.outputs:
                shared = segment.ids
            elif segment.start:
                assert segment.start == len(shared)
                spelt.append(shared + segment.ids)
            else:
                spelt.append(segment.ids)
    assert spelt == [a + b for order in orders for a, b in order]


def test_batches_of_any_length_need_few_kernels(monkeypatch):
    """oneDNN keeps a kernel for each shape, so a long run would otherwise grow with every batch."""
    rows, call = set(), Linear.__call__

    def recording(layer, x, *activation):
        rows.add(len(x))
        return call(layer, x, *activation)

    monkeypatch.setattr("_pinrun.kernels.linear.choose_kernel", lambda device, dtype: Linear)
    monkeypatch.setattr(Linear, "__call__", recording)
    classifier = PairClassifier.from_pretrained("demo")
    for count in range(1, 41):
        classifier.predict([(f"A{'K' * index}", "MKTAYIAKQRQ") for index in range(count)])
    assert len(rows) > 5
    assert all(count % (32 if count > 256 else 8) == 0 for count in rows)
