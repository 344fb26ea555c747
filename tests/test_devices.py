"""What an accelerator is sent, counted on a fake device with the published shapes."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from _pinrun.kernels.device.engine import Engine
from _pinrun.strict_json import Fields
from bio2nl_runtime._files.gpt2_weights import Gpt2Weights
from bio2nl_runtime._network import heads
from bio2nl_runtime._pure.config import Gpt2Config
from bio2nl_runtime._pure.encoding import EncodedPair
from jevstyle._files.tensor_index import StoredTensor
from jevstyle._network.backend import Block, SequenceGroup
from jevstyle._network.checkpoint import Checkpoint
from jevstyle._network.torch import TorchBackend, weights
from jevstyle._network.torch import backend as torch_backend
from tests.jev.qwen import architecture, config

TWO_BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
GPT2 = {"n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 32000, "n_positions": 512}

pytestmark = pytest.mark.slow  # torch works out the shapes of fake tensors in Python


class Operations(TorchDispatchMode):
    """Counts every operator that touches the fake device, views included."""

    def __init__(self):
        super().__init__()
        self.count = self.syncs = 0
        self.shapes = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options, name = options or {}, operator.__name__.partition(".")[0]
        is_fake = any(getattr(x, "is_meta", False) for x in arguments)
        if is_fake and name in ("to", "_to_copy") and "cpu" in str([arguments[1:], options]):
            self.syncs += 1
            return torch.zeros(arguments[0].shape)
        result = operator(*arguments, **options)
        self.count += is_fake or getattr(result, "is_meta", False)
        if name in ("linear", "scaled_dot_product_attention", "matmul", "baddbmm_"):
            self.shapes[name, *(x.shape for x in arguments[:2])] += 1
        return result


def fake_engine(precision):
    return Engine(torch.device("meta"), precision, bucketed=True)


@pytest.fixture(params=["float32", "bfloat16"])
def two_billion(request, monkeypatch):
    shape = architecture(config("LLLF" * 6, **TWO_BILLION))
    tensors = {
        name: StoredTensor(None, name, size, "F32", 0)
        for name, size in shape.tensor_shapes().items()
    }

    def stored(self, name):
        return torch.zeros(tensors[self.prefix + name].shape, device="meta")

    monkeypatch.setattr(weights.Weights, "stored", stored)
    monkeypatch.setattr(StoredTensor, "read", lambda self: np.zeros(self.shape, np.float32))
    monkeypatch.setattr(torch_backend, "open_checkpoint", lambda *_: Checkpoint(tensors))
    monkeypatch.setattr(torch_backend, "with_checked_attention", lambda engine, **_: engine)
    return TorchBackend(shape, [], causal=False, engine=fake_engine(request.param))


def decide(backend, states, tokens, questions):
    suffixes = (Block((1,) * 40, (30, 39)),) * questions
    with Operations() as seen:
        backend.run([SequenceGroup(Block((1,) * tokens), suffixes, cache_prefix=True)] * states)
    return seen


def test_a_long_state_with_twenty_questions(two_billion):
    seen = decide(two_billion, 1, 878, 20)
    assert 1000 < seen.count <= 5000
    assert seen.syncs == 1


def test_operations_do_not_grow_with_states_or_questions(two_billion):
    counts = [decide(two_billion, states, 20, n).count for states, n in [(1, 1), (1, 20), (25, 1)]]
    assert max(counts) == counts[0]


@pytest.fixture(params=["float32", "bfloat16"])
def classifier(request, monkeypatch):
    shape = Gpt2Config.read(Fields(GPT2, "config.json"))
    tensors = {name: torch.empty(size, device="meta") for name, size in shape.shapes().items()}
    monkeypatch.setattr(heads, "with_checked_attention", lambda engine, **shape: engine)
    monkeypatch.setattr(heads, "choose_engine", lambda device, dtype: fake_engine(dtype))
    return heads.Network(
        lambda: Gpt2Weights(shape, tensors, torch.zeros(2, 768)), "meta", request.param
    )


def classify(network, lengths):
    sides = [((number,) * (n // 2), (1,) * (n - n // 2)) for number, n in enumerate(lengths)]
    pairs = [EncodedPair((order,), (1, 1), (False, False), False) for order in sides]
    with Operations() as seen:
        assert len(list(network.classify(pairs))) == len(pairs)
    return seen


def test_256_of_the_longest_pairs(classifier):
    seen = classify(classifier, [512] * 256)
    assert 100 < seen.count == classify(classifier, [9, 30]).count <= 400
    assert seen.syncs == 1


@pytest.mark.parametrize("classifier", ["float32"], indirect=True)
def test_shapes_come_from_a_small_set(classifier):
    draw, shapes = random.Random(0), Counter()
    for _ in range(12):
        shapes += classify(classifier, [draw.randint(20, 70) for _ in range(256)]).shapes
    assert 0 < len(shapes) <= 20
