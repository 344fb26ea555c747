"""A tiny random instruct model, as transformers saves one."""

import json
import shutil

import numpy as np
from safetensors.numpy import save_file

from tests.jev.tiny import JEV

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
CONFIG = {
    "model_type": "llama",
    "vocab_size": 600,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,
}


def write_instruct_model(folder):
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    shapes = {"embed_tokens": (600, 64), "norm": (64,)}
    for layer in ("layers.0", "layers.1"):
        shapes |= {f"{layer}.self_attn.{name}_proj": (64, 64) for name in "qkvo"}
        shapes |= {f"{layer}.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
        shapes |= {f"{layer}.{name}_layernorm": (64,) for name in ("input", "post_attention")}
    tensors = {
        f"model.{name}.weight": random.normal(len(shape) == 1, 0.15, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHATML}))
    shutil.copyfile(JEV / "torch/tokenizer.json", folder / "tokenizer.json")
    return folder
