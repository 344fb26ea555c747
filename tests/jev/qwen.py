"""Tiny random Qwen3.5 models in both layouts, and a slow, plain twin to hold the backends to."""

import json
from collections import namedtuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from _pinrun.strict_json import Fields
from jevstyle._network.architectures import read_config
from jevstyle._network.backend import Block, SequenceGroup
from tests.engines import make_engine
from tests.support import DATA

YES, NO, VOCAB = 3, 5, 50
TORCH_PREFIX, MLX_PREFIX = "model.language_model.", "language_model.model."
BACKENDS = ("torch", "mlx")
LLAMA = {
    "model_type": "llama",
    "vocab_size": VOCAB,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 32768,
    "tie_word_embeddings": True,
}

Head = namedtuple("Head", "blocks slots")  # blocks that follow a state, and the tokens to score


def config(pattern="LFL", **changes):
    """`pattern` has an L for each linear-attention layer and an F for each full one."""
    fields = json.loads((DATA / "jev/torch/config.json").read_text())
    del fields["full_attention_interval"]
    kinds = [{"L": "linear_attention", "F": "full_attention"}[letter] for letter in pattern]
    sizes = {"vocab_size": VOCAB, "eos_token_id": 0, "intermediate_size": 64}
    return fields | sizes | {"num_hidden_layers": len(kinds), "layer_types": kinds} | changes


def architecture(fields):
    return read_config(Fields(fields, "config.json"))


def tokens(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randint(VOCAB, (count,), generator=generator).tolist())


def head(*lengths, seed=1):
    """A head with blocks of these lengths, and slots at its first, middle and last token."""
    blocks = tuple(tokens(length, seed + i) for i, length in enumerate(lengths))
    return Head(blocks, tuple(sorted({0, sum(lengths) // 2, sum(lengths) - 1})))


def read(backend, past, block):
    """The KV cache of one block."""
    return backend.run([SequenceGroup(Block(block), past=tuple(past), cache_prefix=True)]).cached[0]


def verdict(backend):
    return np.subtract(*backend.lm_head_rows([YES, NO]))


def run(backend, groups):
    """The wanted tokens' scores."""
    return (backend.run(groups).hidden * verdict(backend)).sum(1)


def score(backend, state, heads):
    """Each head's scores after a state that is cut into these blocks."""
    past = ()
    for block in state:
        past += (read(backend, past, block),)
    return [_score(backend, past, each) for each in heads]


def _score(backend, past, head):
    scores, start = [], 0
    for own in head.blocks:
        wanted = [slot - start for slot in head.slots if 0 <= slot - start < len(own)]
        outputs = backend.run([SequenceGroup(Block(own, wanted), past=past, cache_prefix=True)])
        scores += (outputs.hidden * verdict(backend)).sum(1).tolist()
        past, start = past + outputs.cached, start + len(own)
    return scores


def open_backend(name, fields, files, *, causal=False, dtype="float32", **options):
    common = {"causal": causal}
    name, _, kernels = name.partition(":")
    if name == "torch":
        from jevstyle._network.torch import TorchBackend

        engine = make_engine(kernels or "native", dtype)
        return TorchBackend(architecture(fields), files, **common, engine=engine, **options)
    pytest.importorskip("mlx.core")
    from jevstyle._network.mlx import MlxBackend

    options = {"norms": None, "compute_dtype": dtype, "cache_limit_gib": 2.0} | options
    return MlxBackend(architecture(fields), files, **common, **options)


def save(file, tensors, prefix="", metadata=None):
    save_file({prefix + key: value.contiguous() for key, value in tensors.items()}, file, metadata)
    return file


def is_shifted(name):
    return name.split(".")[-2] in {
        "input_layernorm",
        "post_attention_layernorm",
        "q_norm",
        "k_norm",
    } or (name == "norm.weight")


class Model:
    def __init__(self, folder, pattern="LFL", **changes):
        self.folder = folder
        self.config = LLAMA | changes if pattern == "llama" else config(pattern, **changes)
        generator = torch.Generator().manual_seed(0)
        self.tensors = {}
        for name, shape in architecture(self.config).tensor_shapes().items():
            spread = shape[-1] ** -0.5 if len(shape) > 1 else 0.4
            # The DeltaNet's norm is stored whole, and a slow decay lets the far past matter.
            middle = 1 if "linear_attn.norm" in name else -3 if "A_log" in name else 0
            values = middle + spread * torch.randn(shape, generator=generator)
            self.tensors[name] = values.bfloat16()

    def open(self, backend, **options):
        file = save(self.folder / "model.safetensors", self.tensors, TORCH_PREFIX)
        return open_backend(backend, self.config, [file], **options)

    def exact_norms(self):
        return {name: 1 + w.float() for name, w in self.tensors.items() if is_shifted(name)}

    def converted(self):
        """The tensors as mlx-lm's converter leaves them."""
        turned = {name: w.transpose(1, 2) for name, w in self.tensors.items() if w.ndim == 3}
        return self.tensors | turned | {k: w.bfloat16() for k, w in self.exact_norms().items()}

    def sidecar(self, norms=None, format="macjev-norms-fp32-v1"):
        file = self.folder / "norms.safetensors"
        return save(file, norms or self.exact_norms(), metadata={"format": format})

    def twin(self, state, head, *, causal=False, length_epsilon=1e-6):
        """The scores in float64: one pass, a full mask, and the recurrence token by token."""
        ids, mask, slots = joined(state, head, causal)
        weights = {name: tensor.double() for name, tensor in self.tensors.items()}
        embedding = weights["embed_tokens.weight"]
        x = embedding[ids]
        for index, kind in enumerate(self.config["layer_types"]):
            w = {
                name.removesuffix(".weight").rpartition(".")[2]: tensor
                for name, tensor in weights.items()
                if name.startswith(f"layers.{index}.")
            }
            h = _norm(x, 1 + w["input_layernorm"])
            if kind == "full_attention":
                x = x + _attention(self.config, w, h, mask)
            else:
                x = x + _delta_net(self.config, w, h, length_epsilon)
            h = _norm(x, 1 + w["post_attention_layernorm"])
            x = x + (F.silu(h @ w["gate_proj"].T) * (h @ w["up_proj"].T)) @ w["down_proj"].T
        final = _norm(x[slots], 1 + weights["norm.weight"])
        return (final @ (embedding[YES] - embedding[NO])).tolist()

    def transformers(self, state, head, *, causal=False):
        library = pytest.importorskip("transformers")
        model = library.Qwen3_5TextModel(library.Qwen3_5TextConfig(**self.config)).float().eval()
        model.load_state_dict(self.tensors)
        ids, mask, slots = joined(state, head, causal)
        masks = {"full_attention": mask[None, None], "linear_attention": None}
        with torch.inference_mode():
            final = model(ids[None], None if causal else masks).last_hidden_state[0, slots]
            embedding = model.embed_tokens.weight
            return (final @ (embedding[YES] - embedding[NO])).tolist()


def joined(state, head, causal):
    blocks = [*state, *head.blocks]
    ids = torch.tensor([token for block in blocks for token in block])
    owners = torch.tensor([index for index, block in enumerate(blocks) for _ in block])
    order = torch.arange(len(ids)) if causal else owners
    return ids, order <= order[:, None], [sum(map(len, state)) + slot for slot in head.slots]


def _norm(x, scale):
    return scale * x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()


def _attention(config, w, x, mask):
    size, rope = config["head_dim"], config["rope_parameters"]
    half = int(size * rope["partial_rotary_factor"]) // 2
    speeds = rope["rope_theta"] ** (-torch.arange(half).double() / half)
    turns = torch.exp(1j * torch.arange(len(x))[:, None, None] * speeds)

    def rotate(y):
        turned = torch.complex(y[..., :half], y[..., half : 2 * half]) * turns
        return torch.cat([turned.real, turned.imag, y[..., 2 * half :]], -1)

    q, gate = (x @ w["q_proj"].T).view(len(x), -1, 2, size).unbind(2)
    k, v = ((x @ w[name].T).view(len(x), -1, size) for name in ("k_proj", "v_proj"))
    q, k = rotate(_norm(q, 1 + w["q_norm"])), rotate(_norm(k, 1 + w["k_norm"]))
    k, v = (y.repeat_interleave(q.shape[1] // y.shape[1], 1) for y in (k, v))
    logits = torch.einsum("qhd,khd->hqk", q, k) / size**0.5
    mixed = torch.einsum("hqk,khd->qhd", logits.masked_fill(~mask, -torch.inf).softmax(-1), v)
    return (mixed * gate.sigmoid()).flatten(1) @ w["o_proj"].T


def _delta_net(config, w, x, epsilon):
    key_heads, size = config["linear_num_key_heads"], config["linear_key_head_dim"]
    heads, taps = config["linear_num_value_heads"], w["conv1d"][:, 0].T
    inputs = F.pad(x @ w["in_proj_qkv"].T, (0, 0, len(taps) - 1, 0))
    decay = torch.exp(-w["A_log"].exp() * F.softplus(x @ w["in_proj_a"].T + w["dt_bias"]))
    beta = (x @ w["in_proj_b"].T).sigmoid()
    state, reads = x.new_zeros(heads, size, config["linear_value_head_dim"]), []
    for t in range(len(x)):
        mixed = F.silu((inputs[t : t + len(taps)] * taps).sum(0))
        qk = mixed[: 2 * key_heads * size].view(2, key_heads, size)
        qk = qk / (qk.square().sum(-1, keepdim=True) + epsilon).sqrt()
        q, k = qk.repeat_interleave(heads // key_heads, 1)
        v = mixed[2 * key_heads * size :].view(heads, -1)
        state = state * decay[t, :, None, None]
        write = beta[t, :, None] * (v - torch.einsum("hk,hkv->hv", k, state))
        state = state + torch.einsum("hk,hv->hkv", k, write)
        reads.append(torch.einsum("hk,hkv->hv", q / size**0.5, state))
    normed = _norm(torch.stack(reads), w["norm"]).flatten(1)
    return (normed * F.silu(x @ w["in_proj_z"].T)) @ w["out_proj"].T
