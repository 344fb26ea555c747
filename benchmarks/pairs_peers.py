"""The same classifier in transformers, ONNX Runtime and OpenVINO.

Each peer is a function from padded ids to logits. None is given an attention mask: padding is on
the right, where causal attention hides it, and a mask would only slow them down.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.kernels.device.hardware import is_x86
from benchmarks.harness import made_once
from benchmarks.pairs_workload import CONFIG, END, SHAPE, RandomModel, input_ids

# Both libraries report their use unless told otherwise before they are imported.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Peer: TypeAlias = Callable[[NDArray[np.int64]], NDArray[np.float32]]


def predict(peer: Peer, pairs: list[tuple[str, str]], batch_tokens: int) -> Tensor:
    """Log-probabilities, from batches of similar length that hold about `batch_tokens`."""
    rows = input_ids(pairs)
    logits = torch.empty(len(rows), 2)
    for batch in _sorted_batches(rows, batch_tokens):
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(rows[i]) for i in batch], True)
        logits[batch] = torch.tensor(peer(ids.numpy()))
    return logits.log_softmax(1)


def _sorted_batches(rows: list[list[int]], batch_tokens: int) -> Iterator[list[int]]:
    waiting = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    while waiting:
        size = max(1, batch_tokens // len(rows[waiting[0]]))
        yield waiting[:size]
        del waiting[:size]


def transformers_model(release: RandomModel, dtype: str) -> Any:
    from transformers import GPT2Config, GPT2ForSequenceClassification, logging

    logging.set_verbosity_error()
    config = GPT2Config(
        **CONFIG,
        activation_function="gelu_pytorch_tanh",  # the same function as gelu_new, in one operator
        pad_token_id=0,
        bos_token_id=END,
        eos_token_id=END,
        use_cache=False,
    )
    with torch.device("meta"):
        model = GPT2ForSequenceClassification(config)
    state = torch.load(release.checkpoint, weights_only=True)["state_dict"]
    renamed = {name.replace("backbone.", "transformer."): state[name] for name in state}
    model.load_state_dict(renamed, assign=True)
    return model.to(getattr(torch, dtype)).eval().requires_grad_(False)


def transformers(release: RandomModel, dtype: str) -> Peer:
    model = transformers_model(release, dtype)

    @torch.inference_mode()
    def run(ids: NDArray[np.int64]) -> Any:
        return model(torch.from_numpy(ids)).logits.float().numpy()

    return run


class _Traceable(torch.nn.Module):
    """The layers of transformers without its mask building, which does not trace."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Any:
        net = self.model.transformer
        x = net.wte(ids) + net.wpe.weight[: ids.shape[1]]
        for block in net.h:
            parts = block.attn.c_attn(block.ln_1(x)).split(SHAPE.width, dim=2)
            q, k, v = (part.unflatten(2, (SHAPE.heads, -1)).transpose(1, 2) for part in parts)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + block.attn.c_proj(attended.transpose(1, 2).flatten(2))
            x = x + block.mlp(block.ln_2(x))
        return self.model.score(net.ln_f((x * (ids == END)[..., None]).sum(1)))


def openvino(release: RandomModel, dtype: str) -> Peer:
    import openvino as ov

    def convert(folder: Path) -> None:
        model = _Traceable(transformers_model(release, "float32")).eval()
        traced = ov.convert_model(model, example_input=torch.ones(2, 8).long(), input=[[-1, -1]])
        ov.save_model(traced, folder / "model.xml", compress_to_fp16=False)

    graph = made_once(release.root / "openvino", convert) / "model.xml"
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[dtype],
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    request = ov.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda ids: request.infer(ids)[0]


def onnx_runtime(release: RandomModel, dtype: str) -> Peer:
    """In float32 or int8: its CPU kernels have no bfloat16."""
    import onnxruntime

    graph = made_once(release.root / "float32.onnx", partial(_write_fused_graph, release))
    if dtype == "int8":
        bits = 7 if _byte_products_saturate() else 8
        graph = made_once(release.root / f"int{bits}.onnx", partial(_quantize, graph, bits))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options)
    return lambda ids: session.run(None, {"ids": ids})[0]


def _byte_products_saturate() -> bool:
    features = torch.cpu.get_capabilities()
    return is_x86() and not any(features.get(name) for name in ("avx512_vnni", "avx_vnni"))


def _quantize(graph: Path, bits: int, file: Path) -> None:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        graph,
        file,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        reduce_range=bits == 7,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )


def _write_fused_graph(release: RandomModel, file: Path) -> None:
    """With ONNX Runtime's fused operators, as its transformer optimizer aims to leave a graph."""
    from onnx import TensorProto, helper, numpy_helper, save

    state = torch.load(release.checkpoint, weights_only=True)["state_dict"]
    constants = {name.removeprefix("backbone."): state[name].numpy() for name in state}
    constants |= {"zero": np.array([0]), "one": np.array([1]), "end": np.array(END)}
    nodes: list[Any] = []

    def node(operator: str, *inputs: str, **attributes: object) -> str:
        domain, _, name = operator.rpartition(":")
        nodes.append(
            helper.make_node(name, inputs, [f"v{len(nodes)}"], domain=domain, **attributes)
        )
        return f"v{len(nodes) - 1}"

    def norm(x: str, name: str) -> str:
        return node(
            "LayerNormalization", x, f"{name}.weight", f"{name}.bias", epsilon=SHAPE.epsilon
        )

    def dense(x: str, name: str) -> str:
        return node("Add", node("MatMul", x, f"{name}.weight"), f"{name}.bias")

    positions = node("Slice", "wpe.weight", "zero", node("Shape", "ids", start=1))
    x = node("Add", node("Gather", "wte.weight", "ids"), positions)
    for h in (f"h.{layer}" for layer in range(SHAPE.layers)):
        inputs = norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn.weight", f"{h}.attn.c_attn.bias"
        attended = node("com.microsoft:Attention", *inputs, num_heads=SHAPE.heads, unidirectional=1)
        x = node("Add", x, dense(attended, f"{h}.attn.c_proj"))
        inner = node("MatMul", norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc.weight")
        inner = node("com.microsoft:FastGelu", inner, f"{h}.mlp.c_fc.bias")
        x = node("Add", x, dense(inner, f"{h}.mlp.c_proj"))
    is_last = node("Cast", node("Equal", "ids", "end"), to=TensorProto.FLOAT)
    last = node("Squeeze", node("MatMul", node("Unsqueeze", is_last, "one"), x), "one")
    logits = node("Gemm", norm(last, "ln_f"), "score.weight", transB=1)

    graph = helper.make_graph(
        nodes,
        "gpt2",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["batch", "tokens"])],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    save(helper.make_model(graph, opset_imports=versions, ir_version=8), file)
