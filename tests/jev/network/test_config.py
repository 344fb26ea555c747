"""Reading `config.json`, without weights."""

import json
import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _pinrun.strict_json import Fields
from jevstyle import FormatError
from jevstyle._network.architectures import read_config
from jevstyle._network.checkpoint import stored_shapes
from jevstyle._network.config import Quantization
from jevstyle._network.qwen35.config import FULL, LINEAR, DeltaConfig
from tests.jev.qwen import LLAMA
from tests.support import DATA, modules_loaded_by, published

CONFIG = json.loads((DATA / "jev/torch/config.json").read_text())
ROPE = CONFIG["rope_parameters"]


def read(config):
    return read_config(Fields(config, "config.json"))


def read_published(folder):
    return read(json.loads(published(f"jev/{folder}/config.json").read_text()))


@pytest.mark.parametrize(
    ("folder", "parameters", "quantized"),
    [
        ("2b-v3", 1_881_825_088, False),
        ("2b-v4", 1_881_825_088, False),
        ("2b-mlx/bf16", 1_881_825_088, False),
        ("2b-mlx/8bit", 1_881_825_088, True),
        ("0.8b-v3", 752_393_024, False),
        ("0.8b-v3-mlx/8bit", 752_393_024, True),
    ],
)
def test_published_configs(folder, parameters, quantized):
    architecture = read_published(folder)
    assert architecture.parameters == parameters
    assert (len(architecture.tensor_shapes()), len(architecture.zero_centered_norms())) == (320, 61)
    assert architecture.layer_types == (LINEAR, LINEAR, LINEAR, FULL) * 6
    assert architecture.delta == DeltaConfig(16, 16, 128, 128, 4)
    attention = architecture.attention
    assert (attention.num_heads, attention.num_kv_heads, attention.head_dim) == (8, 2, 256)
    assert attention.inv_freq == pytest.approx([1e7 ** (-i / 32) for i in range(32)], rel=1e-6)
    assert architecture.quantization == (Quantization(8, 64) if quantized else None)


@pytest.mark.parametrize("precision", ["bf16", "8bit"])
def test_published_mlx_indexes_list_our_tensors(precision):
    index = json.loads(
        published(f"jev/2b-mlx/{precision}/model.safetensors.index.json").read_text()
    )
    shapes = stored_shapes(read_published(f"2b-mlx/{precision}"), mlx_layout=True)
    assert {f"language_model.model.{name}" for name in shapes} == set(index["weight_map"])
    packed = {name.replace(".scales", ".weight") for name in shapes if name.endswith(".scales")}
    size = sum(math.prod(shape) * (4 if name in packed else 2) for name, shape in shapes.items())
    assert size == index["metadata"]["total_size"]


def test_other_spellings_of_one_model():
    expected = read(CONFIG)
    assert read({"model_type": "qwen3_5", "text_config": CONFIG}) == expected
    assert read(CONFIG | {"layer_types": None}) == expected
    assert read(CONFIG | {"full_attention_interval": None}) == expected
    assert read(CONFIG | {"rope_parameters": {"type": "default", "rope_theta": 1e7}}) == expected


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "qwen3_5_moe"}, "model_type"),
        ({"text_config": CONFIG | {"hidden_act": "gelu"}}, "text_config.hidden_act"),
        ({"attention_bias": True}, "attention_bias"),
        ({"attn_output_gate": False}, "attn_output_gate"),
        ({"full_attention_interval": 2}, "layer_types .* full_attention_interval of 2"),
        ({"num_hidden_layers": 4}, "layer_types"),
        ({"num_hidden_layers": 10**12, "layer_types": None}, "num_hidden_layers"),
        ({"full_attention_interval": None, "layer_types": ["sliding"] * 8}, "layer_types"),
        ({"num_key_value_heads": 3}, "num_attention_heads must be a multiple"),
        ({"linear_num_key_heads": 4}, "linear_num_value_heads must be a multiple"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"rms_norm_eps": 0}, "rms_norm_eps"),
        ({"rope_parameters": ROPE | {"rope_type": "yarn"}}, "rope_parameters.rope_type"),
        ({"rope_parameters": ROPE | {"partial_rotary_factor": 0.1}}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_scaling"),
        ({"quantization": {"bits": 4, "group_size": 64}}, "quantization.bits"),
        ({"quantization": {"bits": 8, "group_size": 32, "mode": "mxfp8"}}, "quantization.mode"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config.quant_method"),
    ],
)
def test_what_we_cannot_run_is_refused_by_name(change, named):
    with pytest.raises(FormatError, match=f"config.json: .*{named}"):
        read(CONFIG | change)


SLIDING = {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "qwen3_moe"}, "model_type"),
        ({"model_type": "gemma2"}, "model_type"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling.type"),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8}}, "original_max_position"),
        ({"head_dim": 10**9}, "head_dim"),
        ({"head_dim": 7}, "head_dim"),
        (SLIDING | {"sliding_window": 99}, "sliding_window"),
        (SLIDING, "sliding_window"),
        ({"layer_types": ["full_attention", "chunked_attention"]}, "layer_types"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 8}}, "quant_method"),
    ],
)
def test_a_llama_that_we_cannot_run_is_refused_by_name(change, named):
    with pytest.raises(FormatError, match=f"config.json: .*{named}"):
        read(LLAMA | change)


@pytest.mark.parametrize(
    "window",
    [
        {"sliding_window": LLAMA["max_position_embeddings"]},
        {"sliding_window": 99, "max_window_layers": 2},
        {"sliding_window": 99, "use_sliding_window": False},
        {"sliding_window": None},
    ],
)
def test_a_window_that_never_hides_a_token_is_accepted(window):
    assert read(LLAMA | SLIDING | window) == read(LLAMA | {"model_type": "qwen2"})


def test_groups_that_do_not_tile_a_row_are_refused():
    architecture = read(CONFIG | {"quantization": {"bits": 8, "group_size": 128}})
    with pytest.raises(FormatError, match="groups of 128 does not fit embed_tokens"):
        stored_shapes(architecture, mlx_layout=True)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.sampled_from(list(ROPE)), inner),
    max_leaves=8,
)


KEYS = [*CONFIG, *SLIDING, "text_config", "quantization", "rope_scaling", "rope_theta"]


@given(st.sampled_from([CONFIG, LLAMA]), st.dictionaries(st.sampled_from(KEYS), JSON, max_size=2))
def test_any_config_is_a_model_or_a_format_error(config, change):
    with suppress(FormatError):
        assert read(config | change).parameters > 0


@pytest.mark.slow
def test_reading_a_config_or_a_header_needs_no_backend():
    code = f"""
from pathlib import Path
from jevstyle._files.tensor_index import read_header
assert read_header(Path({str(DATA / "jev/mlx/8bit/model.safetensors")!r}))[0]"""
    assert modules_loaded_by(code).isdisjoint({"torch", "mlx"})
