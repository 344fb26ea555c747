"""DNA-DiskChat's stack of gated recurrent layers. c/recurrent.c runs all of it in one call."""

from collections.abc import Iterator, Sequence

import attrs
import torch
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.library import Constant, Field, checked
from _pinrun.kernels.ops.linear import Linear
from _pinrun.kernels.ops.linear_native import NativeLinear
from _pinrun.kernels.ops.norm import Norm


@attrs.frozen(eq=False)
class RecurrentLayer:
    """A gated linear recurrence and a SwiGLU MLP, under the checkpoint's names.

    `up` includes the gate: it gives `v * silu(w)`.
    """

    n1: Norm
    proj: Linear
    decay: Tensor
    o: Linear
    n2: Norm
    up: Linear
    down: Linear

    def __call__(self, x: Tensor, state: Tensor, keep: int) -> tuple[Tensor, Tensor]:
        """The outputs of the last `keep` tokens, and the state after the last."""
        candidate, update, read, forget = self.proj(self.n1(x)).float().chunk(4, 1)
        states = recurrence(torch.sigmoid(forget + self.decay), torch.tanh(candidate), state)
        x, read, states, update = x[-keep:], read[-keep:], states[-keep:], update[-keep:]
        x = x + self.o(read.sigmoid() * states * update.sigmoid())
        x = x + self.down(self.up(self.n2(x)))
        return x, states[-1].clone()


def recurrence(forget: Tensor, candidates: Tensor, state: Tensor) -> Tensor:
    """The state after each token: `forget * state + (1 - forget) * candidate`."""
    states = (1 - forget) * candidates
    states[0].addcmul_(forget[0], state)
    _scan(forget, states)
    return states


def _scan(gates: Tensor, values: Tensor) -> None:
    """In place, `values[t] += gates[t] * values[t - 1]` for every `t` in turn.

    Each odd step absorbs the even one before it, which leaves the same problem at half the
    length. That takes a few dozen operations rather than one for each token.
    """
    if len(values) > 1:
        values[1::2].addcmul_(gates[1::2], values[:-1:2])
        _scan(gates[1::2] * gates[:-1:2], values[1::2])
        values[2::2].addcmul_(gates[2::2], values[1:-1:2])


class RecurrentStack:
    """Takes the kernel if every matmul is native, and otherwise each layer in turn."""

    def __init__(self, engine: Engine, layers: Sequence[RecurrentLayer]) -> None:
        self._layers = layers
        self._width = len(layers[0].decay)
        native = all(isinstance(part, NativeLinear) for each in layers for part in _linears(each))
        self._library = engine.library if native else None
        if self._library:
            self._fields = Constant([f for layer in layers for f in _fields(layer, self._width)])

    def __call__(self, x: Tensor, state: Tensor, keep: int) -> tuple[Tensor, Tensor]:
        """The outputs of the last `keep` rows of `x`, and the new state: a row for each layer."""
        rows, count = len(x), len(self._layers)
        if not 1 <= keep <= rows:
            raise ValueError(f"cannot keep {keep} of {rows} rows")
        if self._library is None:
            states = list(state)
            for index, layer in enumerate(self._layers):
                x, states[index] = layer(x, state[index], keep if index == count - 1 else rows)
            return x, torch.stack(states)
        x, state = x.clone(), state.clone()
        buffers = checked(x, rows, self._width), checked(state, count, self._width)
        self._library.run("recurrent", *buffers, rows, keep, self._width, count, self._fields)
        return x[-keep:], state


def _linears(layer: RecurrentLayer) -> tuple[Linear, ...]:
    return layer.proj, layer.o, layer.up, layer.down


def _fields(layer: RecurrentLayer, width: int) -> Iterator[Field]:
    """The C struct `Layer`, once the sizes of its parts fit each other."""
    proj, o, up, down = (part for part in _linears(layer) if isinstance(part, NativeLinear))
    sizes = [(part.inputs, part.outputs) for part in (proj, o, up, down)]
    if sizes != [(width, 4 * width), (width, width), (width, up.outputs), (up.outputs, width)]:
        raise ValueError(f"matrices of sizes {sizes} do not make a layer of width {width}")
    for part in (proj.with_norm(layer.n1), o, up.with_norm(layer.n2), down):
        yield part.matrix
    yield checked(layer.decay, width)
