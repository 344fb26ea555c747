"""Both backends against transformers and a float64 twin, on shapes that the vectors lack."""

import math

import numpy as np
import pytest
import torch
from pytest import approx

from _pinrun.kernels.device import hardware
from _pinrun.kernels.ops import attention
from _pinrun.kernels.ops.delta_chunks import CHUNK
from jevstyle._network.backend import Block, SequenceGroup
from tests.engines import KINDS
from tests.jev.qwen import BACKENDS, NO, YES, Head, Model, head, read, run, score, tokens, verdict

FLOAT32, REDUCED = 1e-4, 0.08  # of scores that spread over about +-3

SHAPES = {
    "published pattern": {"pattern": "LLLF"},
    "ends in a DeltaNet": {"pattern": "FL"},
    "only attention": {"pattern": "FF", "num_key_value_heads": 4},
    "only DeltaNet": {"pattern": "LL", "linear_conv_kernel_dim": 2},
    "more value than key heads": {"linear_num_value_heads": 6, "num_key_value_heads": 1},
    "odd sizes": {
        "hidden_size": 36,
        "num_attention_heads": 6,
        "num_key_value_heads": 3,
        "linear_key_head_dim": 12,
        "linear_value_head_dim": 10,
        "linear_conv_kernel_dim": 5,
        "rope_parameters": {"rope_type": "default", "rope_theta": 50, "partial_rotary_factor": 1.0},
    },
}

backends = pytest.mark.parametrize("backend", BACKENDS)
every_path = pytest.mark.parametrize("backend", [*BACKENDS, "torch:torch", "torch:accelerator"])
kinds = pytest.mark.parametrize("kernels", KINDS)
masks = pytest.mark.parametrize("causal", [False, True], ids=["blocks", "causal"])


def quick_if(values, is_quick):
    return [pytest.param(v, marks=() if is_quick(v) else pytest.mark.slow) for v in values]


QUICK_SHAPES = SHAPES["published pattern"], SHAPES["odd sizes"]
shapes = pytest.mark.parametrize(
    "shape", quick_if(SHAPES.values(), lambda shape: shape in QUICK_SHAPES), ids=SHAPES
)


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


@pytest.mark.slow
@shapes
@masks
def test_the_twin_equals_transformers(tmp_path, shape, causal):
    model, given = Model(tmp_path, **shape), ([tokens(20), tokens(9, 7)], head(12, 5))
    expected = model.transformers(*given, causal=causal)
    assert model.twin(*given, causal=causal) == approx(expected, abs=FLOAT32)


@backends
@shapes
@masks
def test_other_shapes_equal_the_twin(tmp_path, backend, shape, causal):
    model, state, heads = (
        Model(tmp_path, **shape),
        [tokens(20), tokens(9, 7)],
        [head(12, 5), head(7)],
    )
    expected = [approx(model.twin(state, each, causal=causal), abs=FLOAT32) for each in heads]
    assert score(model.open(backend, causal=causal), state, heads) == expected


@pytest.mark.slow
@kinds
@shapes
@masks
def test_every_engine_across_chunks_and_tiles(tmp_path, kernels, shape, causal):
    model = Model(tmp_path, **shape)
    state, question = [tokens(4 * attention.TILE_LENGTHS[-1] + CHUNK + 7)], head(9)
    expected = approx(model.twin(state, question, causal=causal), abs=FLOAT32)
    assert score(model.open(f"torch:{kernels}", causal=causal), state, [question]) == [expected]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernels", "dtype", "most"),
    [
        ("native", "bfloat16", 0.005),
        ("torch", "bfloat16", 0.005),
        ("accelerator", "bfloat16", 0.04),
        ("mixed", "bfloat16", 0.04),
        ("native", "int8", 0.2),
        ("torch", "int8", 0.2),
    ],
)
@masks
def test_reduced_precisions_over_many_scores(model, kernels, dtype, most, causal):
    """Rounding is noise: its root mean square is steady, where the worst of a few scores is luck.

    A CPU without bfloat16 instructions rounds only the keys and values.
    """
    state, question = [tokens(100)], Head((tokens(200, 1),), tuple(range(200)))
    (found,) = score(model.open(f"torch:{kernels}", causal=causal, dtype=dtype), state, [question])
    errors = np.subtract(found, model.twin(state, question, causal=causal))
    assert 0 < np.sqrt(np.mean(errors**2)) < most


@every_path
@masks
def test_a_block_in_several_tiles(tmp_path, monkeypatch, backend, causal):
    model, state, question = (
        Model(tmp_path, "FF"),
        [tokens(8)],
        Head((tokens(11),), (0, 2, 3, 7, 9)),
    )
    opened = model.open(backend, causal=causal)
    if backend == "mlx":
        monkeypatch.setattr("jevstyle._network.mlx.context.QUERY_TILE", 3)
    monkeypatch.setattr(attention, "TILE_LENGTHS", (3,))
    monkeypatch.setattr(attention, "MAX_SCORES", 60)
    expected = model.twin(state, question, causal=causal)
    assert score(opened, state, [question]) == [approx(expected, abs=FLOAT32)]


@every_path
@pytest.mark.parametrize("last", [1, 2, 3])
def test_a_block_shorter_than_the_convolution_keeps_the_past(model, backend, last):
    """https://github.com/huggingface/transformers/pull/45513"""
    state, question = [tokens(16), tokens(16, 8), tokens(last, 9)], head(last)
    expected = approx(model.twin(state, question), abs=FLOAT32)
    assert score(model.open(backend), state, [question]) == [expected]


@backends
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", FLOAT32), ("bfloat16", REDUCED)])
@pytest.mark.parametrize("length", quick_if([63, 64, 65, 127, 128, 129], lambda n: n == 65))
def test_one_pass_and_a_continuation_agree(model, backend, dtype, tolerance, length):
    """https://github.com/huggingface/transformers/issues/46190"""
    opened, state = model.open(backend, causal=True, dtype=dtype), tokens(length)
    question = head(6)
    whole = Head((state + question.blocks[0],), tuple(length + slot for slot in question.slots))
    expected = [approx(model.twin([state], question, causal=True), abs=tolerance)]
    assert score(opened, [], [whole]) == expected
    assert score(opened, [state], [question]) == expected


@backends
def test_epsilon_is_added_to_the_sum_of_squares(model, backend):
    """https://github.com/osaurus-ai/vmlx-swift/pull/434"""
    for layer in (0, 2):
        model.tensors[f"layers.{layer}.linear_attn.in_proj_qkv.weight"][:128] *= 2**-9
    state, question = [tokens(20)], head(9)
    (found,) = score(model.open(backend), state, [question])
    assert found == approx(model.twin(state, question), abs=FLOAT32)
    assert found != approx(model.twin(state, question, length_epsilon=32e-6), abs=0.05)


@pytest.mark.slow
@every_path
@pytest.mark.parametrize("log_rate", [-30, 2, 9])
def test_one_repeated_token_under_extreme_decay(model, backend, log_rate):
    """Equal keys, written at full strength, are the worst case for the triangular system."""
    model.tensors["layers.0.linear_attn.A_log"].fill_(log_rate)
    model.tensors["layers.0.linear_attn.in_proj_b.weight"][:] = (
        10 * model.tensors["embed_tokens.weight"][7]
    )
    state, question = [(7,) * 130], head(9)
    expected = approx(model.twin(state, question), abs=FLOAT32)
    assert score(model.open(backend), state, [question]) == [expected]


@every_path
@masks
@pytest.mark.parametrize("pattern", quick_if(["LFL", "FLF"], lambda p: p == "LFL"))
def test_a_pass_of_unlike_groups_equals_the_twin_on_each(tmp_path, backend, causal, pattern):
    model = Model(tmp_path, pattern)
    opened, earlier = model.open(backend, causal=causal), [tokens(11, 20), tokens(2, 21)]
    first = read(opened, [], earlier[0])
    past = first, read(opened, [first], earlier[1])

    def block(length, seed):
        return Block(tokens(length, seed), head(length).slots)

    groups = [
        SequenceGroup(
            Block(tokens(13, 1)), (block(5, 2), block(1, 3), block(9, 4)), cache_prefix=True
        ),
        SequenceGroup(Block(()), (block(2, 5),), past=past),
        SequenceGroup(
            block(2, 6), (block(7, 7), Block(tokens(3, 8))), past=past[:1], cache_prefix=True
        ),
        SequenceGroup(Block(()), (block(4, 9),)),
        SequenceGroup(block(6, 10), past=past, cache_prefix=True),
        SequenceGroup(Block(tokens(1, 11)), (block(3, 12),)),
    ]
    outputs = opened.run(groups)

    def twin(state, last):
        asked = Head((last.tokens,), last.wanted)
        return model.twin([each for each in state if each], asked, causal=causal)

    expected = []
    for group, cached in zip(groups, outputs.cached, strict=True):
        before = earlier[: len(group.past)]
        state = [*before, group.prefix.tokens]
        expected += twin(before, group.prefix) if group.prefix.wanted else []
        expected += [found for suffix in group.suffixes for found in twin(state, suffix)]
        assert (cached is not None) == group.cache_prefix
        if cached:
            later = opened.run(
                [SequenceGroup(Block(()), (block(4, 0),), past=(*group.past, cached))]
            )
            assert later.hidden @ verdict(opened) == approx(twin(state, block(4, 0)), abs=FLOAT32)
    embedding = model.tensors["embed_tokens.weight"].float().numpy()
    assert outputs.hidden @ (embedding[YES] - embedding[NO]) == approx(expected, abs=FLOAT32)
    assert outputs.hidden.dtype == "float32"


@backends
def test_a_cache_block_is_unchanged_by_what_follows_it(model, backend):
    opened = model.open(backend)
    past = (read(opened, [], tokens(10)),)
    asking = [SequenceGroup(Block(()), (Block(tokens(6), (2, 5)),), past=past)]
    before = run(opened, asking).tolist()
    opened.run(
        [
            SequenceGroup(
                Block(tokens(5, 3)), (Block(tokens(4), (3,)),), past=past, cache_prefix=True
            )
        ]
    )
    assert run(opened, asking).tolist() == before


@backends
def test_a_cache_block_counts_its_bytes(model, backend):
    keys_and_values = 2 * 100 * 2 * 32 * 2
    recurrent = 2 * 32 * 32 * 4 + 3 * 192 * 4  # float32, whatever the model's dtype
    opened = model.open(backend, dtype="bfloat16")
    cached = read(opened, [], tokens(100))
    assert cached.nbytes == opened.footprint.nbytes(100) == keys_and_values + 2 * recurrent
    if backend == "torch":
        held = sum(part.untyped_storage().nbytes() for layer in cached.layers for part in layer)
        assert held == cached.nbytes


@pytest.mark.slow
@every_path
def test_no_nan_weight_is_hidden(tmp_path, backend):
    model = Model(tmp_path, "LF")
    for name, tensor in model.tensors.items():
        poisoned = tensor.clone()
        poisoned[(tokens(3)[0] if "embed" in name else 0,) + (0,) * (tensor.ndim - 1)] = math.nan
        model.tensors[name] = poisoned
        (found,) = score(model.open(backend), [tokens(3)], [head(2)])
        assert all(map(math.isnan, found)), name
        model.tensors[name] = tensor


def test_the_last_layer_works_only_for_the_slots(tmp_path, monkeypatch):
    opened, rows = Model(tmp_path, "LF").open("torch"), []
    down = opened.layers[-1].mlp.down_proj
    monkeypatch.setattr(
        opened.layers[-1].mlp,
        "down_proj",
        lambda x, plus: rows.append(len(x)) or down(x, plus=plus),
    )
    score(opened, [tokens(30)], [head(20), head(15)])
    assert rows == [0, 3, 3]


def test_torch_defaults_do_not_matter(model):
    expected = score(model.open("torch"), [tokens(9)], [head(6)])
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            assert score(model.open("torch"), [tokens(9)], [head(6)]) == expected
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("options", [{}, {"dtype": "auto"}])
def test_a_cpu_without_bfloat16_computes_in_float32(monkeypatch, options):
    """https://github.com/Mapika/decider/issues/18"""
    from jevstyle import JevStyleDecision

    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: False)
    with JevStyleDecision("demo", "cpu", **options) as model:
        assert model.dtype == "float32"
        cached = read(model._engine.scorer._backend, [], [1, 2, 3])
        assert {part.dtype for layer in cached.layers for part in layer} == {torch.float32}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@masks
def test_the_kernels_give_a_group_the_same_bits_in_any_pass(tmp_path, dtype, causal):
    """In int8, the least difference could move a number to the next level."""
    opened = Model(tmp_path, "LFLF").open("torch", causal=causal, dtype=dtype)
    if not opened._engine.library:
        pytest.skip("the kernels are not built")
    state, question = tokens(61), Block(tokens(9, 1), (0, 8))
    ours = SequenceGroup(Block(state), (question,))
    other = SequenceGroup(Block(tokens(7, 2)), (Block(tokens(3, 3), (1,)),))
    kept = SequenceGroup(
        Block(()), (Block(tokens(5, 4)), question), past=(read(opened, [], state),)
    )
    alone = run(opened, [ours]).tolist()
    assert run(opened, [other, ours, kept])[1:].tolist() == alone + alone
