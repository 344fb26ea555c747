"""The flags that say which model to open and how, shared by every command."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from _pinrun.command import positive_int
from _pinrun.errors import InputError
from jevstyle._api.constructors import JevStyleDecision, JevStyleDecisionMLX
from jevstyle._api.load import NAMES, SharedOptions, locate, mlx_dtype
from jevstyle._api.model import DecisionModel
from jevstyle._files.folder import BACKENDS, MLX_DTYPES, PRECISIONS
from jevstyle._pure.settings import STATE_CACHE_BYTES

if TYPE_CHECKING:
    from _pinrun.options import Dtype


def add_model_arguments(parser: argparse.ArgumentParser, *, answer_options: bool = True) -> None:
    """Without `answer_options`, the model answers exactly as its release defines."""
    group = parser.add_argument_group("the model")
    add, one_of = group.add_argument, group.add_mutually_exclusive_group().add_argument
    one_of("--model", metavar="NAME", help=f"{', '.join(NAMES)} or a folder; always verified")
    one_of("--model-dir", metavar="DIR", help="a release's folder; verified only with --verify")
    add("--verify", action="store_true", help="check the files against the folder's manifest")
    add("--offline", action="store_true", help="use only files that are already downloaded")
    add("--cache-dir", metavar="DIR", help="where downloads are kept")
    add("--backend", choices=BACKENDS, help="default: the folder's; else MLX on Apple silicon")
    add("--device", help="PyTorch: cpu, cuda or mps (default: the best that is there)")
    add("--threads", type=positive_int, metavar="N", help="PyTorch: the number of CPU threads")
    one_of = group.add_mutually_exclusive_group().add_argument
    one_of(
        "--dtype",
        choices=["float32", "bfloat16", "auto"],
        help="default: float32 on PyTorch, the release's on MLX",
    )
    one_of("--compute-dtype", choices=["release", "native", *MLX_DTYPES], help="MLX: activations")
    add("--precision", choices=PRECISIONS, help="MLX: which weights (default: bf16)")
    add("--cache-limit-gib", type=float, metavar="N", help="MLX: bounds its buffer cache (2)")
    add("--state-cache-bytes", type=int, metavar="N", help="bounds the states kept (1.5 GB)")
    if answer_options:
        add = parser.add_argument_group("how it answers").add_argument
        add("--order-free", action="store_true", help="ignore the order of a choice's options")
        add("--calibration", metavar="FILE", help="apply what `jevstyle calibrate` found")
        add("--temperature", type=float, metavar="T", help="in place of the release's")
        add("--max-len", type=int, metavar="N", help="lower the budget of tokens")
        add("--category", help="0.8B: picks a fitted temperature")
        add("--head-max", type=int, metavar="N", help="0.8B: lower the budget of a question")
        add("--no-split-options", action="store_true", help="0.8B: refuse a choice over it")
    parser.set_defaults(
        state_cache_bytes=STATE_CACHE_BYTES,
        order_free=False,
        no_split_options=False,
        **dict.fromkeys(["calibration", "temperature", "max_len", "category", "head_max"]),
    )


def open_model(arguments: argparse.Namespace) -> DecisionModel:
    if not (arguments.model or arguments.model_dir):
        raise InputError(f"name a model with --model ({', '.join(NAMES)}) or --model-dir")
    folder = arguments.model_dir
    model_dir, backend = locate(
        arguments.model or (folder if folder == "demo" else Path(folder)),
        arguments.backend,
        {
            "torch": {"--device": arguments.device, "--threads": arguments.threads},
            "mlx": {
                "--precision": arguments.precision,
                "--compute-dtype": arguments.compute_dtype,
                "--cache-limit-gib": arguments.cache_limit_gib,
            },
        },
        cache_dir=arguments.cache_dir,
        offline=arguments.offline,
    )
    shared = SharedOptions(
        max_len=arguments.max_len,
        temperature=arguments.temperature,
        category=arguments.category,
        head_max=arguments.head_max,
        split_options=not arguments.no_split_options,
        order_free=arguments.order_free,
        calibration=arguments.calibration,
        state_cache_bytes=arguments.state_cache_bytes,
        verify=arguments.verify or bool(arguments.model),
    )
    if backend == "torch":
        dtype: Dtype = arguments.dtype or "float32"
        return JevStyleDecision(
            model_dir, arguments.device, dtype, threads=arguments.threads, **shared
        )
    compute_dtype = arguments.compute_dtype or mlx_dtype(arguments.dtype)
    return JevStyleDecisionMLX(
        model_dir,
        arguments.precision,
        compute_dtype=None if compute_dtype == "native" else compute_dtype,
        cache_limit_gib=2.0 if arguments.cache_limit_gib is None else arguments.cache_limit_gib,
        **shared,
    )
