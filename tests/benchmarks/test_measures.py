"""What the published figures rest on."""

import pytest
import torch

from benchmarks.accuracy import in_groups
from benchmarks.decisions_workload import RandomModel
from benchmarks.harness import made_once


def test_our_groups_of_32_are_q8_0():
    gguf = pytest.importorskip("gguf")
    x = torch.randn(5, 96, generator=torch.Generator().manual_seed(0)) ** 3
    x[0, :32] = 0
    kind = gguf.GGMLQuantizationType.Q8_0
    expected = gguf.dequantize(gguf.quantize(x.numpy(), kind), kind)
    assert in_groups(x).tolist() == expected.tolist()


def test_a_skipped_last_mlp_is_put_back():
    mlp, delta, attention = 3 * 2048 * 6144, 2048 * (6144 + 2 * 2048 + 32), 2048 * (3 * 2048 + 1024)
    four_layers = 4 * mlp + 3 * delta + attention
    assert RandomModel(4).share_without_last_mlp() == (four_layers - mlp) / (6 * four_layers - mlp)


def test_an_interrupted_model_is_not_reused(tmp_path):
    def interrupted(file):
        file.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        made_once(tmp_path / "model", interrupted)
    assert made_once(tmp_path / "model", lambda file: file.write_text("whole")).exists()
    assert made_once(tmp_path / "model", interrupted).read_text() == "whole"
