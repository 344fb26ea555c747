"""The random decision model in llama.cpp and in its fork ik_llama.cpp: speed and logits."""

import argparse
import ctypes
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmarks.decisions_workload import USED_IDS, RandomModel, stored_tensors
from benchmarks.harness import made_once

MICRO_BATCHES = (128, 256, 512, 1024)
_LONG_PROMPT = 256
_HAS_VNNI = torch.cpu.get_capabilities().get("avx512_vnni")

Flags: TypeAlias = tuple[object, ...]


@attrs.frozen
class LlamaCpp:
    """A build whose `llama-bench`, `llama-quantize` and shared library are in `programs`."""

    programs: Path
    models: Path

    name: ClassVar[str] = "llama.cpp"
    quantizations: ClassVar[tuple[str, ...]] = ("Q8_0", "Q4_K_M")
    modes: ClassVar[tuple[Flags, ...]] = (("-fa", "on"), ("-fa", "off"))

    def file(self, size: RandomModel, quantization: str) -> Path:
        folder = size.folder(self.models)

        def write(target: Path) -> None:
            target.mkdir()
            with tempfile.TemporaryDirectory(dir=target) as scratch:
                source = Path(scratch) / "F16.gguf"
                _write_gguf(size, folder, source)
                for kind in self.quantizations:
                    self._run("llama-quantize", *self._quantizing(source, target, kind))

        return made_once(self.models / f"{folder.name}-{self.name}", write) / f"{quantization}.gguf"

    def _quantizing(self, source: Path, folder: Path, kind: str) -> Flags:
        return source, folder / f"{kind}.gguf", kind

    def seconds(self, file: Path, tokens: int, settings: Flags) -> float:
        """To read a prompt. Neither loading nor warming up is timed."""
        flags = ["-m", file, "-n", 0, "-t", torch.get_num_threads(), "-ngl", 0, "-o", "json"]
        rows = json.loads(self._run("llama-bench", *flags, *self._prompts(tokens), *settings))
        return float(min(rows[-1]["samples_ns"])) / 1e9

    def _prompts(self, tokens: int) -> Flags:
        if tokens > _LONG_PROMPT:  # its own warm-up is the whole prompt, and a short one will do
            return "-p", f"32,{tokens}", "-r", 1, "--no-warmup"
        return "-p", tokens, "-r", 1

    def read_unmapped(self, file: Path, tokens: int) -> None:
        """In its least memory: weights that it repacks would count twice in a mapped file."""
        newer = "--load-mode" in self._run("llama-bench", "--help")
        unmapped = ("--load-mode", "none") if newer else ("--mmap", 0)
        self.seconds(file, tokens, (*unmapped, *self.modes[0], "-ub", MICRO_BATCHES[0]))

    def logits(self, file: Path, ids: Sequence[int]) -> NDArray[np.float32]:
        """Of the last token. Call it in a process of its own: nothing is freed."""
        suffix = "dylib" if sys.platform == "darwin" else "so"
        library = ctypes.CDLL(str(self.programs / f"libllama.{suffix}"))

        def call(name: str, returns: Any, *arguments: object) -> Any:
            function = getattr(library, f"llama_{name}")
            function.restype = returns
            return function(*arguments)

        silent = ctypes.CFUNCTYPE(None)(lambda: None)
        call("log_set", None, silent, None)
        call("backend_init", None)
        options = call("model_default_params", _Opaque)
        model = call("model_load_from_file", _Handle, bytes(file), options)
        context = model and call(
            "init_from_model", _Handle, model, call("context_default_params", _Opaque)
        )
        tokens = (ctypes.c_int32 * len(ids))(*ids)
        batch = call("batch_get_one", _Opaque, tokens, len(ids), 0, 0)  # only the fork reads the 0s
        if not context or call("decode", ctypes.c_int, context, batch):
            raise SystemExit(f"{self.name} cannot run {file}")
        found = call("get_logits_ith", ctypes.POINTER(ctypes.c_float), context, -1)
        logits = np.array(found[:USED_IDS], np.float32)
        call("log_set", None, None, None)
        return logits

    def _run(self, program: str, *arguments: object) -> str:
        command = [str(self.programs.absolute() / program), *map(str, arguments)]
        try:
            done = subprocess.run(command, capture_output=True, text=True)
        except OSError as error:
            raise SystemExit(f"cannot run {command[0]}: {error.strerror}") from None
        if done.returncode:
            raise SystemExit(f"{program} failed:\n{done.stderr[-2000:]}")
        return done.stdout


@attrs.frozen
class IkLlamaCpp(LlamaCpp):
    """The fork with faster CPU kernels. R16, R8 and R4 interleave as many rows of a weight."""

    name = "ik_llama.cpp"
    quantizations = ("Q8_K_R16", "IQ4_XS") if _HAS_VNNI else ("Q8_K_R8", "Q4_K_R4")
    modes = (("-fa", 1), ("-fa", 1, "-ctk", "q8_0"), ("-fa", 1, "-thp", 1, "-mmp", 0))

    def _quantizing(self, source: Path, folder: Path, kind: str) -> Flags:
        """Without `--pure`, some weights would get slower formats."""
        file = folder / f"{kind}.gguf"
        if kind != "Q8_K_R16":
            return "--pure", source, file, kind
        # Its fastest format with AVX-512 is not on its menu. A rule asks for it, on one thread.
        rule = "(ffn_(up|gate|down)|attn_(q|k|v|qkv|gate|output)|ssm_out).weight=q8_k_r16"
        return "--custom-q", rule, source, file, "Q8_K_R8", 1

    def _prompts(self, tokens: int) -> Flags:
        """It warms up on one token, which is too little for a short prompt."""
        return "-p", tokens, "-r", 1 if tokens > _LONG_PROMPT else 2


def named_builds(arguments: argparse.Namespace) -> list[tuple[LlamaCpp, str]]:
    """Each build on the command line, with each of its quantisations."""
    folders = [(LlamaCpp, arguments.llama_cpp), (IkLlamaCpp, arguments.ik_llama_cpp)]
    return [
        (fork(folder, arguments.models), quantization)
        for fork, folder in folders
        if folder
        for quantization in fork.quantizations
    ]


class _Opaque(ctypes.Structure):
    """Room for any of the library's structs. They are only handed back, so no layout is needed."""

    _fields_ = (("room", ctypes.c_uint64 * 128),)


class _Handle(ctypes.c_void_p):
    """Unlike its base, it is not turned into an integer when a function returns it."""


@cache
def best_settings(peer: LlamaCpp, narrow: bool, quantization: str, tokens: int) -> Flags:
    """Found on four layers, since every four are alike. Each is tried twice, for timings drift."""
    sizes = [size for size in MICRO_BATCHES if size <= max(tokens, MICRO_BATCHES[0])]
    choices = [(*flags, "-ub", size) for flags, size in itertools.product(peer.modes, sizes)]
    file = peer.file(RandomModel(4, narrow), quantization)
    return min(2 * choices, key=partial(peer.seconds, file, tokens))


def _write_gguf(size: RandomModel, folder: Path, file: Path) -> None:
    """With only the ids that we use, which spares it the logits that a decision does not need."""
    import gguf

    config: dict[str, Any] = size.config(idle_layer=False)
    rope, heads = config["rope_parameters"], config["linear_num_value_heads"]
    writer = gguf.GGUFWriter(file, "qwen35", use_temp_file=True)
    writer.add_block_count(size.layers)
    writer.add_context_length(32_768)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(config["head_dim"] * rope["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(config["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(heads)
    writer.add_ssm_inner_size(heads * config["linear_value_head_dim"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(USED_IDS)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35, size.layers)
    for name, tensor in stored_tensors(size, folder):
        source = "model." + name.replace("dt_bias", "dt_proj.bias")
        target = names.get_name(source, (".weight", ".bias"))
        writer.add_tensor(target, _converted(name, tensor).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _converted(name: str, tensor: Tensor) -> Tensor:
    if tensor.ndim == 2:
        return tensor.half()
    if name.endswith("A_log"):
        return -tensor.float().exp()
    is_shifted = name.endswith("norm.weight") and "linear_attn" not in name
    return tensor.float().squeeze() + is_shifted
