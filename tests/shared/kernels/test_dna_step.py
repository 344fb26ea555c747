"""The recurrent stack and the unpacked matmuls, in every form, against plain float64."""

import attrs
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from _pinrun.kernels.ops.dots import UnpackedLinear, dots
from _pinrun.kernels.ops.linear import gated_linear, linear
from _pinrun.kernels.ops.norm import Norm
from _pinrun.kernels.ops.recurrent import RecurrentLayer, RecurrentStack
from tests.engines import make_engine
from tests.shared.kernels import test_operations
from tests.shared.kernels.plain import wide
from tests.shared.kernels.test_operations import assert_close, few, normal, seeds, widths

engine, library = test_operations.engine, test_operations.library


def random_layer(draw, width, inner):
    shapes = [(4 * width, width), (width, width), (inner, width), (inner, width), (width, inner)]
    return [draw(*shape) / shape[1] ** 0.5 for shape in shapes], draw(5, width)


def built(engine, matrices, vectors):
    project, out, gate, value, down = matrices
    return RecurrentLayer(
        *(Norm(engine, *vectors[:2], 0.1), linear(engine, project), vectors[4]),
        *(linear(engine, out), Norm(engine, *vectors[2:4], 0.1)),
        *(gated_linear(engine, gate, value), linear(engine, down)),
    )


def token_by_token(layers, rows, state):
    def sigmoid(x):
        return (1 + np.tanh(x / 2)) / 2

    def norm(x, scale, bias):
        return (x - x.mean()) / np.sqrt(x.var() + 0.1) * scale + bias

    rows, state = wide(rows).copy(), wide(state).copy()
    for s, (matrices, vectors) in zip(state, layers, strict=True):
        (project, out, gate, value, down), v = map(wide, matrices), wide(vectors)
        for x in rows:
            c, u, r, f = np.split(project @ norm(x, *v[:2]), 4)
            s[:] = sigmoid(f + v[4]) * s + (1 - sigmoid(f + v[4])) * np.tanh(c)
            x += out @ (sigmoid(r) * s * sigmoid(u))
            h = norm(x, *v[2:4])
            x += down @ (value @ h * (gate @ h) * sigmoid(gate @ h))
    return rows, state


@few
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 40), st.integers(1, 170), seeds)
@example(rows=300, keep=290, width=70, inner=9, seed=1)
def test_the_stack(engine, rows, keep, width, inner, seed):
    draw, keep = normal(seed), min(keep, rows)
    layers = [random_layer(draw, width, inner) for _ in range(1 + seed % 2)]
    x, state = draw(rows, width), draw(len(layers), width).tanh()
    stack = RecurrentStack(engine, [built(engine, *layer) for layer in layers])
    outputs, after = stack(x, state, keep)
    expected = token_by_token(layers, x, state)  # after the call, which must leave both as they are
    assert_close(outputs, expected[0][-keep:], 2e-4)
    assert_close(after, expected[1], 2e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_one_call_is_the_layers_in_turn_however_the_rows_are_cut(engine, library, precision):
    engine, draw = attrs.evolve(engine, precision=precision), normal(0)
    layers = [built(engine, *random_layer(draw, 64, 40)) for _ in range(2)]
    stack, x, blank = RecurrentStack(engine, layers), draw(9, 64), torch.zeros(2, 64)
    outputs, after = stack(x, blank, 1)
    in_turn = layers[1](layers[0](x, blank[0], 9)[0], blank[1], 1)[0]
    assert_close(outputs, wide(in_turn), 0.03 if precision == "int8" else 1e-4)
    state = blank
    for row in x.split(1):
        last, state = stack(row, state, 1)
    assert torch.equal(last, outputs)
    assert torch.equal(state, after)


def test_saturated_gates_stay_finite_and_nan_goes_only_forward(engine):
    draw = normal(0)
    matrices, vectors = random_layer(draw, 20, 7)
    matrices[0] *= 1e6
    stack, x = RecurrentStack(engine, [built(engine, matrices, vectors)]), draw(6, 20)
    blank = torch.zeros(1, 20)
    assert_close(stack(x, blank, 6)[0], token_by_token([(matrices, vectors)], x, blank)[0], 2e-4)
    x[4, 3] = torch.nan
    outputs, state = stack(x, blank, 6)
    assert outputs.isnan().all(1).tolist() == [False] * 4 + [True] * 2
    assert state.isnan().all()


@few
@given(st.integers(0, 300), widths, st.sampled_from([torch.float32, torch.int8]), seeds)
def test_dots(engine, height, width, dtype, seed):
    draw = normal(seed)
    table, x = (50 * draw(height, width)).clamp(-128, 127).to(dtype), draw(width) / 50
    rows = np.random.default_rng(seed).permutation(height)[: seed % 9].repeat(2)
    expected = wide(table) @ wide(x)
    assert_close(dots(engine, table, x), expected, 1e-4)
    assert_close(dots(engine, table, x, rows), expected[rows], 1e-4)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_an_unpacked_layer(engine, rows):
    draw = normal(rows)
    weight, x, other = draw(33, 5).T.bfloat16(), draw(rows, 33), draw(rows, 5)
    found = UnpackedLinear(engine, weight, "relu")(x, times=other, plus=other)
    assert_close(found, (np.maximum(wide(x) @ wide(weight).T, 0) + 1) * wide(other))


def test_sizes_that_do_not_fit_never_reach_a_kernel():
    engine, draw = make_engine("native"), normal(0)
    if engine.library is None:
        pytest.skip("only for the C kernels")
    layer = built(engine, *random_layer(draw, 8, 5))
    stack = RecurrentStack(engine, [layer])
    for mistake in [
        lambda: RecurrentStack(engine, [attrs.evolve(layer, down=layer.o)]),
        lambda: stack(draw(2, 9), draw(1, 8), 1),
        lambda: stack(draw(2, 8), draw(2, 8), 1),
        lambda: stack(draw(2, 8), draw(1, 8), 3),
        lambda: stack(draw(0, 8), draw(1, 8), 0),
        lambda: dots(engine, draw(3, 4), draw(5)),
        lambda: dots(engine, draw(3, 4), draw(4), np.array([3])),
        lambda: dots(engine, draw(3, 4), draw(4), np.array([-1])),
    ]:
        with pytest.raises(ValueError, match="kernel needs|cannot keep|has none|do not make"):
            mistake()
