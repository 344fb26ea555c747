"""Every form of every operation against plain float64, on odd shapes, no input, NaN and extremes.

One file, so that one worker builds each library once.
"""

import attrs
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from _pinrun.batch import Block, CacheBlock, SequenceGroup
from _pinrun.kernels.device import hardware, selfcheck
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops import int8
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.delta import DeltaLayer, DeltaRule
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.linear import gated_linear, linear, normed
from _pinrun.kernels.ops.linear_native import pack
from _pinrun.kernels.ops.norm import Norm
from _pinrun.kernels.ops.rotary import Rotary
from tests.engines import CPU, make_engine
from tests.shared.kernels import plain
from tests.shared.kernels.plain import wide


@pytest.fixture(scope="session")
def engine(form):
    if form == "onednn":
        return Engine(CPU, matmul=form) if hardware.is_x86() else pytest.skip("needs x86")
    return make_engine(form) if isinstance(form, str) else Engine(CPU, "float32", form, "native")


@pytest.fixture(scope="session")
def library(engine):
    return engine.library or pytest.skip("only for the C kernels")


few = settings(max_examples=max(25, settings.default.max_examples // 3))
seeds = st.integers(0, 1000)
widths = st.integers(1, 70) | st.sampled_from([128, 256, 257, 768, 1040])
heights = st.integers(0, 40)


@st.composite
def runs(draw, least):
    length = draw(st.integers(least, 9) | st.sampled_from([31, 33, 50, 130]))
    return Block(
        range(length),
        sorted(draw(st.sets(st.integers(0, length - 1), max_size=3))) if length else (),
    )


CACHED = [CacheBlock(length) for length in (1, 47, 190)]
groups = st.lists(
    st.builds(
        SequenceGroup,
        runs(0),
        st.lists(runs(1), max_size=3),
        st.lists(st.sampled_from(CACHED), max_size=2, unique=True),
    ),
    min_size=1,
    max_size=3,
).filter(lambda drawn: all(len(group.prefix.tokens) or group.suffixes for group in drawn))


def normal(seed):
    generator = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.randn(shape, generator=generator)


def assert_close(found, expected, tolerance=2e-5):
    np.testing.assert_allclose(wide(found), expected, tolerance, tolerance)


def in_precision(engine, precision):
    return attrs.evolve(engine, precision=precision)


@few
@given(heights, widths, st.integers(1, 70), st.sampled_from(list(plain.ACTIVATIONS)), seeds)
@example(301, 300, 17, "gelu_tanh", 7)
def test_linear(engine, rows, inputs, outputs, activation, seed):
    draw = normal(seed)
    weight = (draw(inputs, outputs) / inputs**0.5).T  # as GPT-2 stores it: not contiguous
    weight = weight.bfloat16() if seed % 2 else weight
    x, bias = draw(rows, inputs + 1)[:, 1:], draw(outputs) if seed % 3 else None
    times, plus = draw(rows, outputs), draw(rows, outputs)
    y = wide(x) @ wide(weight).T
    expected = plain.ACTIVATIONS[activation](y if bias is None else y + wide(bias))
    layer = linear(engine, weight, bias, activation)
    assert_close(layer(x), expected)
    assert_close(layer(x, times=times, plus=plus), expected * wide(times) + wide(plus))
    gated = gated_linear(engine, weight, weight.flip(0))
    assert_close(gated(x), plain.ACTIVATIONS["silu"](y) * y[:, ::-1])


@few
@given(heights, widths, seeds)
def test_linear_after_a_norm(engine, rows, inputs, seed):
    draw = normal(seed)
    x, scale, weight, plus = draw(rows, inputs), draw(inputs), draw(9, inputs), draw(rows, 9)
    norm = Norm(engine, scale, draw(inputs) if seed % 2 else None, 0.1)
    layer = linear(engine, weight / inputs**0.5)
    assert_close(normed(norm, layer)(x, plus=plus), wide(layer(norm(x)) + plus))


def test_more_rows_than_the_workspace_holds(engine):
    draw = normal(0)
    x, weight, other = draw(1300, 3300), draw(3, 3300) / 3300**0.5, draw(1300, 3)
    expected = wide(x) @ wide(weight).T * wide(other) + wide(other)
    assert_close(linear(engine, weight)(x, times=other, plus=other), expected)


@few
@given(heights, widths, st.integers(1, 70), seeds)
def test_int8_linear(engine, rows, inputs, outputs, seed):
    draw = normal(seed)
    x, weight, bias = draw(rows, inputs), draw(outputs, inputs) / inputs**0.5, draw(outputs)
    layer = linear(in_precision(engine, "int8"), weight, bias)
    assert_close(layer(x), wide(x) @ wide(weight).T + wide(bias), 0.08)


def test_int8_spreads_an_outlier(engine):
    draw = normal(0)
    x, weight = draw(30, 512), draw(40, 512) / 512**0.5
    x[:, 7], weight[:, 7] = 60, 0  # unrotated, this would leave two steps to a deviation
    errors = wide(linear(in_precision(engine, "int8"), weight)(x)) - wide(x) @ wide(weight).T
    assert errors.std() < 0.06


def test_int8_does_not_gather_a_mean(engine):
    draw = normal(0)
    x, weight = draw(30, 512) + 3, draw(40, 512) / 512**0.5
    errors = wide(linear(in_precision(engine, "int8"), weight)(x)) - wide(x) @ wide(weight).T
    assert errors.std() < 0.06


@pytest.mark.parametrize(("rows", "size"), [(1, 1), (30, 1e-30)])
@pytest.mark.parametrize("pattern", [[1], [-1], [1, -1], [1, 1, 0, 0], [1] + [0] * 31])
def test_int8_sums_do_not_saturate(engine, rows, size, pattern):
    """Inputs and weights that rotate into the largest integers, all lined up."""
    row = torch.from_numpy(plain.rotate(np.eye(1024)) @ np.resize(pattern, 1024))[None].float()
    x, weight = size * torch.cat([row, -row] * rows), torch.cat([row, -row])
    found = linear(in_precision(engine, "int8"), weight)(x)
    np.testing.assert_allclose(wide(found), wide(x) @ wide(weight).T, rtol=0.02)


@pytest.mark.parametrize("activation", plain.ACTIVATIONS)
def test_activations_at_extremes(engine, activation):
    sizes = torch.cat([torch.linspace(0, 12, 500), torch.tensor([1e-40, 87, 88.5, 104, 1e12])])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.nan])])[:, None]
    found = linear(engine, torch.ones(1, 1), None, activation)(x)
    assert_close(found, plain.ACTIVATIONS[activation](wide(x)), 2e-6)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_bad_row_spoils_only_itself(engine, precision):
    draw = normal(0)
    x, layer = draw(30, 48), linear(in_precision(engine, precision), draw(5, 48))
    clean = layer(x)
    x[1, 40], x[2, 3], x[3], x[4], x[5] = torch.nan, torch.inf, 0, x[4] * 1e30, x[5] * 1e-42
    x[6] *= 1e-30
    found = layer(x)
    assert not found[1:3].isfinite().any()
    assert_close(found[3:6:2], 0)
    assert_close(found[4] / 1e30, wide(clean[4]), 0.05)
    assert_close(found[6] * 1e30, wide(clean[6]), 0.05)
    assert torch.equal(found[7:], clean[7:])


@few
@given(heights, widths, st.booleans(), st.sampled_from([0, 1e-20, 1, 1e15]), seeds)
def test_norm(engine, rows, width, centred, size, seed):
    draw = normal(seed)
    x, scale, bias = size * draw(rows, 2, width), draw(width), draw(width)
    gaps = wide(x) - centred * wide(x).mean(2, keepdims=True)
    expected = gaps / np.sqrt((gaps**2).mean(2, keepdims=True) + 1e-2) * wide(scale)
    found = Norm(engine, scale, bias if centred else None, 1e-2)(x)
    assert_close(found, expected + centred * wide(bias), 1e-4)


@few
@given(heights, st.integers(1, 40), st.integers(0, 9), seeds)
def test_rotary(engine, rows, pairs, rest, seed):
    draw = normal(seed)
    x, angles = draw(rows, 3, 2 * pairs + rest), 9 * draw(rows, pairs)
    expected = wide(x)
    low, high = expected[:, :2, :pairs], expected[:, :2, pairs : 2 * pairs]
    turned = (low + 1j * high) * np.exp(1j * wide(angles))[:, None]
    low[:], high[:] = turned.real, turned.imag
    Rotary(engine, angles)(x[:, :2])
    assert_close(x, expected)


@few
@given(groups, st.integers(1, 2), st.integers(1, 3), st.integers(1, 20), st.booleans(), seeds)
@example(
    [SequenceGroup(Block(range(260), [259]), past=[CacheBlock(3)]), SequenceGroup(Block(range(5)))],
    1,
    17,
    3,
    False,
    1,
)
@example([SequenceGroup(Block(range(2)))] * 45, 5, 1, 3, True, 1)  # a task takes several heads
def test_attention(engine, groups, key_heads, group, size, causal, seed):
    draw, packing = normal(seed), DeviceBatch(engine, groups)
    queries = draw(packing.rows, key_heads * group, size) * (1 if seed % 4 else 8)
    own, pasts = (draw(n, 2, key_heads, size) for n in (packing.rows, packing.past_rows))
    expected = plain.attend(groups, wide(queries), wide(own), wide(pasts), causal=causal)
    keys, values = torch.cat([own, pasts]).unbind(1)
    for only_wanted, rows in [(False, np.arange(packing.tokens)), (True, packing.wanted)]:
        attention = Attention(packing, causal=causal, only_wanted=only_wanted)
        found = attention(attention.output_rows(queries), keys, values)
        assert_close(found[: len(rows)], expected[rows], 1e-4)


@pytest.mark.parametrize("part", range(3))
def test_attention_keeps_a_nan_in_its_group(engine, part):
    packing = DeviceBatch(engine, [SequenceGroup(Block(range(3))), SequenceGroup(Block(range(60)))])
    inputs = normal(0)(3, packing.rows, 1, 8)
    inputs[part, 0] = torch.nan
    found = Attention(packing, causal=True)(*inputs)
    assert found[0].isnan().all() and found[3:63].isfinite().all()


@few
@given(groups, st.integers(1, 2), st.integers(1, 2), st.integers(1, 20), widths, seeds)
def test_delta_rule(engine, groups, key_heads, group, key_size, value_size, seed):
    draw, packing = normal(seed), DeviceBatch(engine, groups)
    heads, width, value_size = key_heads * group, 1 + seed % 5, min(value_size, 70)
    channels, rows = 2 * key_heads * key_size + heads * value_size, packing.rows
    taps, scale = draw(width, channels), draw(value_size)
    inputs, recent = draw(rows, channels), draw(len(groups), width - 1, channels)
    rates, bias = 8 * draw(rows, 2, heads), draw(heads)
    speed = -draw(heads).abs() * [0, 0.1, 200][seed % 3]
    log_decay = wide(speed) * np.logaddexp(0, wide(rates[:, 0] + bias))
    gates, strength = draw(rows, heads * value_size), wide(rates[:, 1].sigmoid())
    states = draw(len(groups), heads, key_size, value_size)
    given = wide(inputs), wide(gates), log_decay, strength, wide(recent), wide(states)
    expected = plain.delta(groups, wide(taps), wide(scale), key_heads, *given)

    rule, norm = DeltaRule(packing, width), Norm(engine, scale, None, 1e-3)
    layer = DeltaLayer(taps, speed, bias, norm, key_heads)
    found, states = rule(layer, inputs, gates, rates.flatten(1), recent, states)
    assert_close(found[: packing.tokens], expected[0][: packing.tokens], 1e-3)
    assert_close(rule.last_inputs(inputs, recent), expected[1])
    assert_close(states, expected[2], 1e-3)


@few
@given(heights, widths, seeds)
def test_int8_quantises_as_its_torch_form_and_as_hadamard(library, rows, width, seed):
    weight = normal(seed)(rows, width) ** 3
    packed = (part.mT.flatten(0, 1)[:rows] for part in pack(library, [weight], torch.int8))
    words, scales, quant_sums = packed
    quants = words.contiguous().view(torch.int8)[:, :width]
    torch_quants, torch_scales = int8.quantize(weight, is_weight=True)
    assert_close(scales, wide(torch_scales))
    assert_close(quants.int() - torch_quants.flatten(1)[:, :width], 0, 1)  # a tie may go either way
    assert torch.equal(
        quant_sums, torch.stack([part.sum(1) for part in quants.split(256, 1)], 1).int()
    )
    errors = wide(quants) - plain.rotate(wide(weight)) / wide(scales).repeat(256, 1)[:, :width]
    assert (np.abs(errors) < 0.501).all()


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_a_row_gives_the_same_bits_in_any_batch(engine, library, precision):
    draw = normal(0)
    x, layer = (
        draw(300, 1100),
        linear(in_precision(engine, precision), draw(19, 1100), draw(19), "silu"),
    )
    whole = layer(x)
    for rows in (slice(0, 1), slice(5, 12), slice(270, 300)):
        assert torch.equal(layer(x[rows]), whole[rows])


def test_a_kept_past_gives_the_same_bits_as_a_prefix(engine, library):
    queries, keys, values = normal(0)(3, 80, 2, 16)
    together = Attention(
        DeviceBatch(engine, [SequenceGroup(Block(range(70)), [Block(range(10))])]), causal=False
    )
    apart = Attention(
        DeviceBatch(
            engine, [SequenceGroup(Block(range(0)), [Block(range(10))], past=[CacheBlock(70)])]
        ),
        causal=False,
    )
    found = apart(queries[70:], keys.roll(10, 0), values.roll(10, 0))
    assert torch.equal(found, together(queries, keys, values)[70:])


def test_every_build_passes_its_self_check(library):
    assert selfcheck.first_fault(library) is None
