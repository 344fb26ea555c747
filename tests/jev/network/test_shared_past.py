"""Many short sequences after one cached question, and blocks far longer than a pass."""

import numpy as np
import pytest

from _pinrun.batch import PackedBatch, PaddedBatch
from benchmarks.harness import isolated, watch_memory
from jevstyle._network.backend import Block, CacheBlock, SequenceGroup
from tests.jev.qwen import Model, read, tokens


def last(length, seed):
    return Block(tokens(length, seed), (length - 1,))


ROW = tokens(25, 1)
OPTIONS = tuple(last(1 + seed % 5, seed) for seed in range(30))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("pattern", ["llama", "LF"])
@pytest.mark.parametrize("length", [75, 160])  # after 160, some options cross a chunk of keys
def test_the_kernels_give_the_same_bits_however_a_sequence_is_cut(tmp_path, pattern, dtype, length):
    opened, question = (
        Model(tmp_path, pattern).open("torch", causal=True, dtype=dtype),
        tokens(length),
    )
    if not opened._engine.library:
        pytest.skip("the kernels are not built")
    whole = [question + ROW + each.tokens for each in OPTIONS[:10]]
    alone = [opened.run([SequenceGroup(Block(each, (len(each) - 1,)))]).hidden for each in whole]
    past = (read(opened, [], question),)
    rows = tuple(Block(ROW + each.tokens, (len(ROW + each.tokens) - 1,)) for each in OPTIONS[:10])
    together = opened.run(
        [
            SequenceGroup(Block(ROW), OPTIONS, past),
            SequenceGroup(Block(()), rows, past),
            SequenceGroup(Block(()), OPTIONS[:10], (*past, read(opened, past, ROW))),
        ]
    ).hidden
    for start in (0, 30, 40):
        assert np.array_equal(together[start : start + 10], np.concatenate(alone))


@pytest.mark.parametrize("backend", ["torch:accelerator", "mlx"])
def test_padded_attention_keeps_apart_groups_that_share_a_past(tmp_path, backend):
    opened = Model(tmp_path, "llama").open(backend, causal=True)
    past = (read(opened, [], tokens(90)),)
    longer = (*past, read(opened, past, ROW))
    groups = [
        SequenceGroup(Block(tokens(3 + seed, seed)), OPTIONS[seed : seed + 2], each)
        for seed, each in enumerate([past, longer, past, longer, longer, (), past])
    ]
    alone = np.concatenate([opened.run([group]).hidden for group in groups])
    np.testing.assert_allclose(opened.run(groups).hidden, alone, atol=1e-5)


def test_a_shared_past_is_not_copied_for_each_group():
    batch = PackedBatch([SequenceGroup(Block(ROW), past=(CacheBlock(1000, ()),))] * 80)
    assert batch.past_rows == 1000
    assert PaddedBatch(batch, np.arange(2000), causal=True).keys.shape[:2] == (8, 1250)


def growth(folder, backend, options):
    model = Model(folder, "llama", num_attention_heads=1, num_key_value_heads=1, head_dim=2)
    opened = model.open(backend, causal=True, **options)
    opened.run([SequenceGroup(last(50, 0))])
    with watch_memory() as memory:
        opened.run([SequenceGroup(last(16_384, 0))])
    return memory.growth


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "options"), [("torch:accelerator", {}), ("mlx", {"cache_limit_gib": 0})]
)
def test_a_long_block_takes_less_memory_than_its_mask_would(tmp_path, backend, options):
    pytest.importorskip("mlx.core" if backend == "mlx" else "torch")
    assert isolated(growth, tmp_path, backend, options) < 16_384**2 / 1e6
