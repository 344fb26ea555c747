"""Tiny random models in the layouts of other publishers' releases, and requests to ask them.

`tests/data/protocols/` has the publishers' programs' answers for exactly these weights, this
tokenizer and these requests, so a change here makes those answers void.
"""

import json
from string import ascii_uppercase

import numpy as np
import torch
from safetensors.torch import save_file

WIDTH, VOCABULARY = 64, 1664
TEXT_CONFIG = {
    "model_type": "qwen3_5_text",
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "full_attention_interval": 2,
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 262144,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    },
}
MLP = {f"mlp.{name}_proj.weight": (64, 64) for name in ("gate", "up", "down")} | {
    f"{name}_layernorm.weight": (64,) for name in ("input", "post_attention")
}
LINEAR_ATTENTION = {
    "in_proj_qkv.weight": (128, 64),
    "in_proj_z.weight": (64, 64),
    "in_proj_a.weight": (2, 64),
    "in_proj_b.weight": (2, 64),
    "conv1d.weight": (128, 1, 4),
    "A_log": (2,),
    "dt_bias": (2,),
    "norm.weight": (32,),
    "out_proj.weight": (64, 64),
}
SELF_ATTENTION = {
    "q_proj.weight": (256, 64),
    "k_proj.weight": (64, 64),
    "v_proj.weight": (64, 64),
    "o_proj.weight": (64, 128),
    "q_norm.weight": (32,),
    "k_norm.weight": (32,),
}

# Pairs of capitals that are two tokens in Qwen's vocabulary, as far as 256 labels reach.
SPLIT_PAIRS = "BQ BZ CJ CQ CZ DQ DZ EJ EY FJ FQ FV FZ GJ GK GQ GZ HJ IY JF JG JH JL JN JQ"
PAIRS = [a + b for a in ascii_uppercase for b in ascii_uppercase if a + b not in SPLIT_PAIRS]
LABELS = [*ascii_uppercase, *PAIRS][:255]

BASE_LABS = {
    "attention": {"full_attention": "block_bidirectional", "linear_attention": "causal"},
    "readout": "slot_lm",
}
SERVE_CONFIG = {
    "labels": LABELS[:40],
    "max_options": 32,
    "temperature": {"choice": 0.75, "noul": 0.8, "score": 0.65},
    "noul_floor": 0.801,
    "prompt": {
        "chat_template": True,
        "enable_thinking": False,
        "system": "You answer typed questions about a record.\n",
        "layout": "plain",
        "state_compact": True,
        "prefill": "Answer:",
        "max_state_tokens": 32000,
    },
}
TWO_WAY = {"temperature": {"choice": 0.7, "noul": 0.9, "score": 0.6}, "default": "bidirectional"}
DECISION_CONFIG = {
    "format_version": 1,
    "prompt": "d3",
    "attention_mode": "noncausal_full_attention",
    "pooling": "last",
    "temperature": 1.3,
    "codes": LABELS,
}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n<think>\n{{ '\n</think>\n\n' if enable_thinking is false }}"
)
# Each release's protocol, its own files, and how its weights differ from a tied Qwen3.5's.
RELEASES = {
    "joey": ("onejev", {"readout.json": {"readout": "slot_lm"}}, {"overrides": BASE_LABS}),
    "elephant": ("onejev", {"readout.json": {}}, {"overrides": BASE_LABS, "head": "lm_head"}),
    "h2o-1.2": ("h2o", {"serve_config.json": SERVE_CONFIG}, {}),
    "h2o-1.4": (
        "h2o",
        {"serve_config.json": SERVE_CONFIG | {"noul_floor": 0, "two_way": TWO_WAY}},
        {},
    ),
    "d3": (
        "d3",
        {"decision_config.json": DECISION_CONFIG},
        {"prefix": "language_model.", "head": "readout"},
    ),
    "decider": (
        "decider",
        {
            "decider_config.json": {
                "temperature": 1.3,
                "temperature_by_type": {"noul": 2.2, "score": 0.7},
                "isolated_levels": True,
                "neutralize_none": False,
            }
        },
        {},
    ),
    "decider-chat": (
        "decider",
        {
            "decider_config.json": {
                "layout": "chat",
                "temperature_by_options": {"a": 2, "b": -0.6},
            },
            "tokenizer_config.json": {"tokenizer_class": "Qwen2Tokenizer", "chat_template": CHATML},
        },
        {"prefix": "model."},
    ),
}


def noul(instructions, **criteria):
    return {"type": "noul", "instructions": instructions, "criteria": criteria or None}


def choice(instructions, criteria):
    return {"type": "choice", "instructions": instructions, "criteria": criteria}


def score(instructions, *criteria):
    return {"type": "score", "instructions": instructions, "criteria": list(criteria)}


def numbered(count):
    return choice("Which desk?", {f"d{n}": "far" if n % 9 == 0 else None for n in range(count)})


REQUESTS = {
    "text": (
        " I was charged twice.\n",
        noul("Is it urgent?"),
        choice("  Which team? ", {"billing": " refunds ", "N/A": None, "tech": "bugs. "}),
        score("How angry?", "calm", "1: cross", "furious"),
    ),
    "structured": (
        {"é": "कुल सही है?", "paid": [1.5, None, True], "log": [{"at": 1}, *"abcdef", [0] * 8]},
        noul({"ask": "Café?"}, true={"as": ["é", 1]}, false="[it is not]"),
        choice("कुल?", {"a": {"for": "é"}, "none of the above": "no"}),
        score("How?", ["low", 0], "high"),
    ),
    "empty": ("", noul("Is it empty?", true="it is")),
    "many": (["a", 1], numbered(10), numbered(11), numbered(26), numbered(30)),
    "long": ("1234567 " * 270, noul("Is it long?"), choice("Which?", {"a": None, "b": None})),
}


def tokenizer():
    """Qwen's labels, and merges that show where a prompt was cut, and by which regex."""
    merges = [*map(tuple, PAIRS), *(("Ġ", label) for label in LABELS)]
    merges += [("Ċ", "Ċ"), (">", "ĊĊ"), (".", "ĊĊ"), (".", "Ċ"), (":", "Ċ"), ("?", "Ċ")]
    merges += [("Ġ", "("), ("Ġ", "Ġ"), ("Ġ", "Ċ"), ("ķ", "à")]  # the last joins a letter to a mark
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    vocabulary = {token: index for index, token in enumerate([*alphabet, *map("".join, merges)])}
    added = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    pattern = {"Regex": r"\s+|\S+"}  # which no protocol may go by
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    bytewise = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": False,
    }
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": token, "special": "|" in token, **flags}
            for index, token in enumerate(added, len(vocabulary))
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, bytewise]},
        "decoder": bytewise,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }


def weights():
    shapes = {"embed_tokens.weight": (VOCABULARY, WIDTH), "norm.weight": (WIDTH,)}
    for index in range(4):
        name, mixer = (
            ("self_attn", SELF_ATTENTION) if index % 2 else ("linear_attn", LINEAR_ATTENTION)
        )
        layer = MLP | {f"{name}.{key}": shape for key, shape in mixer.items()}
        shapes |= {f"layers.{index}.{key}": shape for key, shape in layer.items()}
    shapes |= {"lm_head": (VOCABULARY, WIDTH), "readout": (255, WIDTH)}
    random, tensors = np.random.RandomState(0), {}  # whose stream NumPy never changes
    for name, shape in shapes.items():
        spread = shape[-1] ** -0.5 if len(shape) > 1 else 0.4
        middle = 1 if "linear_attn.norm" in name else -3 if "A_log" in name else 0
        tensors[name] = torch.tensor(random.normal(middle, spread, shape)).bfloat16()
    return tensors


def write_release(name, folder, dtype=torch.bfloat16):
    _, files, layout = RELEASES[name]
    prefix, head = layout.get("prefix", "model.language_model."), layout.get("head")
    tensors = {key: value.to(dtype) for key, value in weights().items()}
    lm_head, readout = tensors.pop("lm_head"), tensors.pop("readout")
    tensors = {prefix + key: value for key, value in tensors.items()}
    config = TEXT_CONFIG | {"tie_word_embeddings": head is None}
    if prefix != "model.":  # saved with a vision tower, of which nothing may be read
        tensors[prefix.replace("language_model", "visual") + "pos_embed.weight"] = torch.ones(2)
        config = {"model_type": "qwen3_5", "text_config": config, "tie_word_embeddings": not head}
    if "overrides" in layout:
        config["modeling_overrides"] = layout["overrides"]
    folder.mkdir(parents=True)
    if head == "lm_head":
        tensors["lm_head.weight"] = lm_head
    elif head == "readout":
        save_file({"weight": readout}, folder / "readout.safetensors")
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    for file, fields in {"config.json": config, **files}.items():
        (folder / file).write_text(json.dumps(fields))
    return folder
