"""Each architecture, as transformers saves it and peft adapts it, against their hidden states."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from _pinrun.strict_json import Fields
from jevstyle import FormatError
from jevstyle._network.backend import Block, SequenceGroup
from jevstyle._network.lora import Adapter
from tests.jev.qwen import LLAMA, VOCAB, config, open_backend, save, tokens

pytestmark = pytest.mark.slow  # transformers takes seconds to import

SMALL = {key: LLAMA[key] for key in LLAMA.keys() - {"model_type", "tie_word_embeddings"}}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,  # its frequencies then fall in all three bands
}
QWEN35 = {key: value for key, value in config("LF").items() if key not in ("model_type", "dtype")}
TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 2}
MULTIMODAL = {
    "text_config": QWEN35 | {"tie_word_embeddings": False},
    "vision_config": TOWER | {"out_hidden_size": 64, "num_position_embeddings": 4},
}
LINEAR = {"rope_type": "linear", "rope_theta": 100.0, "factor": 3.0}
MODELS = {
    "llama": ("LlamaForCausalLM", SMALL | {"num_key_value_heads": 6}),
    "llama 3": ("LlamaForCausalLM", SMALL | {"rope_parameters": LLAMA3, "head_dim": 16}),
    "biased": ("LlamaForCausalLM", SMALL | {"rope_parameters": LINEAR, "attention_bias": True}),
    "qwen2": ("Qwen2ForCausalLM", SMALL | {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", SMALL | {"head_dim": 32}),
    "qwen3.5": ("Qwen3_5ForCausalLM", QWEN35),
    "multimodal": ("Qwen3_5ForConditionalGeneration", MULTIMODAL),
}
PAST, PREFIX, SUFFIXES = tokens(40), tokens(9, 1), [tokens(n, n) for n in (1, 5, 2)]
PATHS = ["torch", "torch:torch", "torch:accelerator", "mlx"]


def make(name):
    kind, options = MODELS[name]
    kind = getattr(pytest.importorskip("transformers"), kind)
    return randomized(kind(kind.config_class(**copy.deepcopy(options))))


def randomized(model, only=""):
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if only in name:
            spread = weight.shape[-1] ** -0.5 if weight.ndim > 1 else 0.3
            middle = -3 if "A_log" in name else float("norm" in name)
            weight.data = middle + spread * torch.randn(weight.shape, generator=generator)
            weight.data = weight.data.bfloat16().float()
    return model.eval()


def theirs(model):
    """The final hidden states of the suffixes, and their logits."""
    with torch.inference_mode():
        results = [
            model(torch.tensor([PAST + PREFIX + each]), output_hidden_states=True)
            for each in SUFFIXES
        ]
    start = len(PAST + PREFIX)
    hidden = torch.cat([each.hidden_states[-1][0, start:] for each in results])
    return hidden.numpy(), torch.cat([each.logits[0, start:] for each in results]).numpy()


def ours(backend):
    past = backend.run([SequenceGroup(Block(PAST), cache_prefix=True)]).cached
    suffixes = tuple(Block(each, range(len(each))) for each in SUFFIXES)
    return backend.run([SequenceGroup(Block(PREFIX), suffixes, past)]).hidden


def opened(folder, path, **options):
    fields = json.loads((folder / "config.json").read_text())
    return open_backend(
        path, fields, sorted(folder.glob("model*.safetensors")), causal=True, **options
    )


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", MODELS)
def test_hidden_states_and_logits_equal_transformers(tmp_path, name, path):
    model = make(name)
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    backend, (hidden, logits) = opened(tmp_path, path), theirs(model)
    np.testing.assert_allclose(found := ours(backend), hidden, atol=2e-4)
    np.testing.assert_allclose(found @ backend.lm_head_rows(range(VOCAB)).T, logits, atol=2e-4)


@pytest.mark.parametrize(
    ("path", "dtype"),
    [
        *((path, "bfloat16") for path in (*PATHS, "torch:mixed")),
        *((path, "int8") for path in PATHS[:2]),
        ("mlx", "float16"),
    ],
)
@pytest.mark.parametrize("name", ["qwen2", "qwen3"])
def test_reduced_precisions(tmp_path, name, path, dtype):
    model = make(name)
    model.save_pretrained(tmp_path)
    backend = opened(tmp_path, path, dtype=dtype)
    assert 0 < error(ours(backend), theirs(model)[0]) < (0.05 if dtype == "int8" else 0.02)
    assert np.array_equal(backend.lm_head_rows([7, 3]), model.lm_head.weight.data[[7, 3]])


@pytest.mark.parametrize("path", ["torch", "mlx"])
@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3.5", "multimodal"])
def test_a_base_model_has_a_head_only_if_it_is_tied(tmp_path, name, path):
    model = make(name)
    model.model.save_pretrained(tmp_path)
    backend = opened(tmp_path, path)
    np.testing.assert_allclose(ours(backend), theirs(model)[0], atol=2e-4)
    if model.config.tie_word_embeddings:
        assert np.array_equal(backend.lm_head_rows([4]), model.lm_head.weight.data[[4]])
    else:
        with pytest.raises(FormatError, match="no lm_head"):
            backend.lm_head_rows([4])


def test_a_config_of_transformers_4_float16_and_a_head_that_is_said_to_be_tied(tmp_path):
    model = make("llama 3")
    model.save_pretrained(tmp_path)
    fields = json.loads((tmp_path / "config.json").read_text()) | {"tie_word_embeddings": True}
    rope = fields.pop("rope_parameters")
    fields |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    (tmp_path / "config.json").write_text(json.dumps(fields))
    stale = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}
    halves = {key: each.half() for key, each in load_file(tmp_path / "model.safetensors").items()}
    save(tmp_path / "model.safetensors", halves | stale)
    backend, (_, logits) = (
        opened(tmp_path, "torch"),
        theirs(type(model).from_pretrained(tmp_path, dtype="float32")),
    )
    found = ours(backend) @ backend.lm_head_rows(range(VOCAB)).T
    np.testing.assert_allclose(found, logits, atol=2e-4)


def adapted(folder, name, **options):
    """The model with an adapter, which is saved beside its base."""
    peft, base = pytest.importorskip("peft"), make(name)
    base.save_pretrained(folder)
    model = peft.get_peft_model(base, peft.LoraConfig(**{"r": 4, "lora_alpha": 3} | options))
    randomized(model, "lora_").save_pretrained(folder)
    return model


def adapter_in(folder):
    fields = Fields.parse((folder / "adapter_config.json").read_bytes(), "adapter_config.json")
    return Adapter(fields, folder / "adapter_model.safetensors")


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("qwen2", {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}),
        ("qwen3", {"target_modules": ["v_proj", "up_proj"], "layers_to_transform": [1]}),
        ("qwen3.5", {"target_modules": "all-linear", "use_rslora": True, "lora_dropout": 0.1}),
        ("multimodal", {"target_modules": ["q_proj", "in_proj_b", "out_proj"]}),
    ],
)
def test_an_adapter_is_applied_as_peft_applies_it(tmp_path, name, options, path):
    hidden, _ = theirs(adapted(tmp_path, name, **options))
    found = ours(opened(tmp_path, path, adapter=adapter_in(tmp_path)))
    np.testing.assert_allclose(found, hidden, atol=2e-4)
    assert error(ours(opened(tmp_path, path)), hidden) > 0.1
    for dtype in ("bfloat16", "int8")[: 2 if path in PATHS[:2] else 1]:
        found = ours(opened(tmp_path, path, dtype=dtype, adapter=adapter_in(tmp_path)))
        assert error(found, hidden) < 0.09


def test_bfloat16_does_not_round_a_small_update_away(tmp_path):
    model = adapted(
        tmp_path, "llama", target_modules=["down_proj"], layers_to_transform=1, lora_alpha=0.002
    )
    with model.disable_adapter():
        before = theirs(model)[0]
    found = [
        ours(opened(tmp_path, "torch", dtype="bfloat16", adapter=adapter))
        for adapter in (adapter_in(tmp_path), None)
    ]
    assert error(np.subtract(*found), theirs(model)[0] - before) < 0.1


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"bias": "all"}, "bias"),
        ({"lora_bias": True}, "lora_bias"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"alpha_pattern": {"q_proj": 1}}, "alpha_pattern"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"trainable_token_indices": [1]}, "trainable_token_indices"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
        ({"target_modules": ["lm_head"]}, "lm_head"),
    ],
)
def test_other_adapters_are_refused_by_name(tmp_path, options, named):
    adapted(tmp_path, "biased", **{"target_modules": ["q_proj"]} | options)
    with pytest.raises(FormatError, match=f"adapter_.*{named}"):
        opened(tmp_path, "torch", adapter=adapter_in(tmp_path))


@pytest.mark.network
def test_smollm2_equals_transformers():
    from huggingface_hub import snapshot_download
    from transformers import AutoModelForCausalLM

    wanted = ["config.json", "model.safetensors"]
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted))
    hidden, _ = theirs(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32))
    np.testing.assert_allclose(ours(opened(folder, "torch")), hidden, atol=2e-4)
