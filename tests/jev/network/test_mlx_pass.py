"""What a pass costs on MLX. Its results are held to the twin beside the other backend's."""

import io
import math

import numpy as np
import pytest

from jevstyle._network.backend import Block, SequenceGroup
from tests.jev.qwen import Model, read, run, tokens

mx = pytest.importorskip("mlx.core")


def asking(states, questions, *, past=(), cache_prefix=False, length=6):
    suffixes = tuple(Block(tokens(3 + i % 2, i), (2,)) for i in range(questions))
    return [
        SequenceGroup(Block(tokens(length, i)), suffixes, past=past, cache_prefix=cache_prefix)
        for i in range(states)
    ]


def test_operations_do_not_grow_with_the_states_or_the_questions(tmp_path, monkeypatch):
    opened, counts, evaluate = Model(tmp_path, "LFLF").open("mlx"), [], mx.async_eval
    past = (read(opened, [], tokens(4)),)

    def counting(hidden, kept):
        mx.export_to_dot(graph := io.StringIO(), hidden)
        counts[-1] += graph.getvalue().count("shape=rectangle")
        evaluate(hidden, kept)

    monkeypatch.setattr(mx, "async_eval", counting)
    for options in ({}, {"past": past}):
        for states, questions in [(2, 2), (2, 20), (16, 3)]:
            counts.append(0)
            opened.run(asking(states, questions, **options))
    assert 100 < counts[0] == counts[1] == counts[2]
    assert counts[3] == counts[4] == counts[5]


@pytest.mark.slow
def test_a_layers_inputs_are_let_go_before_the_pass_ends(tmp_path):
    def peak(layers):
        opened = Model(tmp_path, "L" * layers, linear_value_head_dim=2).open("mlx")
        mx.reset_peak_memory()
        before = mx.get_active_memory()
        (cached,) = opened.run([SequenceGroup(Block(tokens(150)), cache_prefix=True)]).cached
        return mx.get_peak_memory() - before - cached.nbytes

    inputs_of_a_layer = 150 * 132 * 4
    # Held to the end, they would add 16. A busy machine keeps a few more layers in flight.
    assert peak(19) - peak(3) < 8 * inputs_of_a_layer


def test_a_nan_stays_in_its_own_group(tmp_path):
    model = Model(tmp_path, "LFLF")
    model.tensors["embed_tokens.weight"][7] = math.nan
    question = (Block((1, 2), (1,)),)
    prefixes = [(1,), (7, 7, 7, 7, 7), (2, 1)]
    scores = run(model.open("mlx"), [SequenceGroup(Block(t), question) for t in prefixes])
    assert np.isnan(scores).tolist() == [False, True, False]


def test_rounded_float32_products_are_reported(tmp_path, monkeypatch):
    """As an M5 multiplies: with 10 of float32's 23 bits."""
    matmul = mx.matmul

    def rounded(*factors):
        return matmul(*((x.view(mx.uint32) >> 13 << 13).view(mx.float32) for x in factors))

    monkeypatch.setattr(mx, "matmul", rounded)
    with pytest.warns(RuntimeWarning, match="MLX_ENABLE_TF32=0"):
        Model(tmp_path).open("mlx")
