"""Before a kernel is used, it is compared with torch on the CPU, on inputs of awkward sizes."""

from collections.abc import Callable
from functools import cache, partial
from itertools import starmap

import attrs
import torch
from torch import Tensor

from _pinrun.batch import Block, CacheBlock, SequenceGroup
from _pinrun.kernels.device.engine import Engine, Precision
from _pinrun.kernels.native.library import Library
from _pinrun.kernels.ops.activations import ACTIVATIONS
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.delta import DeltaLayer, DeltaRule
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.dots import dots
from _pinrun.kernels.ops.linear import gated_linear, linear, normed
from _pinrun.kernels.ops.norm import Norm
from _pinrun.kernels.ops.recurrent import RecurrentLayer, RecurrentStack
from _pinrun.kernels.ops.rotary import Rotary

_GROUPS = (
    SequenceGroup(Block(range(19)), (Block(range(3)), Block(range(1))), [CacheBlock(41)]),
    SequenceGroup(Block(range(2))),
)
_ROWS, _PAST = 25, 41


def _random(*shape: int) -> Tensor:
    """From a generator of its own: the host's random state is not touched."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.rand(shape, generator=generator, dtype=torch.float32) - 0.5


def _matmul(engine: Engine) -> Tensor:
    x, weight, other = _random(31, 256), _random(37, 256) / 4, _random(31, 37)
    layers = [linear(engine, weight, other[0], activation) for activation in ACTIVATIONS]
    layers += [linear(engine, weight.bfloat16()), gated_linear(engine, weight, weight.flip(0))]
    layers += [normed(Norm(engine, x[0] / 4, x[1] / 4, 1e-5), layers[0])]
    return torch.cat([layer(x, times=other, plus=other) for layer in layers])


def _norms(engine: Engine) -> Tensor:
    x = _random(3, 37)
    return torch.cat([Norm(engine, x[0], bias, 1e-5)(x) for bias in (None, x[1])])


def _rope(engine: Engine) -> Tensor:
    return Rotary(engine, 6 * _random(3, 19))(_random(3, 2, 41))


def _attention(engine: Engine) -> Tensor:
    keys, values = _random(_ROWS + _PAST, 2, 2, 13).unbind(1)
    attention = Attention(DeviceBatch(engine, _GROUPS), causal=True)
    return attention(4 * _random(_ROWS, 4, 13), keys, values)


def _model_attention(heads: int, kv_heads: int, head_dim: int, engine: Engine) -> Tensor:
    """A device picks its kernel by shape. So: many queries, and a last layer's few; over a short
    KV cache and a long one; and with each kind of mask.
    """
    suffixes = Block(range(3), [2]), Block(range(9), [0, 8])
    whole = [SequenceGroup(Block(range(length), [1])) for length in (19, 2)]
    cases = [(whole, False, False), (whole, True, True)]
    for past, only_wanted in (41, False), (41, True), (1030, True):
        cases += [
            (
                [SequenceGroup(Block(range(19)), suffixes, [CacheBlock(past)]), whole[1]],
                True,
                only_wanted,
            )
        ]
    results = []
    for groups, causal, only_wanted in cases:
        batch = DeviceBatch(engine, groups)
        queries = _random(batch.rows, heads, head_dim) * (48 / head_dim**0.5)
        pairs = _random(batch.rows + batch.past_rows, 2, kv_heads, head_dim).to(engine.device)
        attention = Attention(batch, causal=causal, only_wanted=only_wanted)
        keys, values = pairs.unbind(1)
        output = attention(attention.output_rows(queries.to(engine.device)), keys, values)
        results.append(output[: len(batch.wanted) if only_wanted else batch.tokens].cpu().float())
    return torch.cat(results)


def _delta_rule(engine: Engine) -> Tensor:
    norm, decay = Norm(engine, _random(11), None, 1e-2), _random(2)
    layer = DeltaLayer(_random(4, 44), decay - 1, decay, norm, key_heads=1)
    rows, cached = (_random(_ROWS, n) for n in (44, 22, 4)), [(2, 3, 44), (2, 2, 11, 11)]
    results = DeltaRule(DeviceBatch(engine, _GROUPS), 4)(layer, *rows, *starmap(_random, cached))
    return torch.cat([result.flatten() for result in results])


def _dna_step(engine: Engine) -> Tensor:
    x, weight = _random(5, 21), _random(84, 21)
    norm, up = Norm(engine, x[0], x[1], 1e-5), gated_linear(engine, weight[:9], weight[9:18])
    project, out, down = (linear(engine, w) for w in (weight, weight[:21], weight[:21, :9]))
    stack = RecurrentStack(engine, [RecurrentLayer(norm, project, x[2], out, norm, up, down)] * 2)
    tables = _random(3, 77), (8 * _random(3, 77)).to(torch.int8)
    results = *stack(x, x[3:], 2), *(dots(engine, table, _random(77)) for table in tables)
    return torch.cat([result.flatten() for result in results])


CHECKS: dict[str, tuple[Callable[[Engine], Tensor], Precision]] = {
    "matmul": (_matmul, "float32"),
    "int8 matmul": (_matmul, "int8"),
    "norms": (_norms, "float32"),
    "RoPE": (_rope, "float32"),
    "attention": (_attention, "float32"),
    "the delta rule": (_delta_rule, "float32"),
    "the DNA step": (_dna_step, "float32"),
}

# In int8, a value halfway between two integers may round either way.
_TOLERANCES = {"float32": 1e-4, "int8": 5e-3, "bfloat16": 5e-2}


def _agrees(operation: Callable[[Engine], Tensor], engine: Engine) -> bool:
    reference = attrs.evolve(
        engine, device=torch.device("cpu"), library=None, matmul="upcast", fused_attention=False
    )
    with engine.running():
        gap = (operation(engine) - operation(reference)).abs().max()
    return bool(gap <= _TOLERANCES[engine.precision])


matmul_agrees = partial(_agrees, _matmul)


@cache
def attention_agrees(engine: Engine, heads: int, kv_heads: int, head_dim: int) -> bool:
    return _agrees(partial(_model_attention, heads, kv_heads, head_dim), engine)


def first_fault(library: Library) -> str | None:
    """The name of an operation whose kernel is wrong, if there is one."""
    for name, (operation, precision) in CHECKS.items():
        if not _agrees(operation, Engine(torch.device("cpu"), precision, library, "native")):
            return name
    return None
