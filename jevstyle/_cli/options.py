"""The flags that say which model to open and how, shared by every command."""

import argparse
from pathlib import Path

from _pinrun.command import positive_int
from _pinrun.errors import InputError
from _pinrun.options import DTYPES
from jevstyle._api.constructors import model_from
from jevstyle._api.model import DecisionModel
from jevstyle._api.recipe import ModelOptions, Recipe
from jevstyle._api.runtimes import choose_backend, runtime_for
from jevstyle._files.folder import MLX_DTYPES, Folder
from jevstyle._files.layout import BACKENDS, DEMO, NAMES, PRECISIONS, name_or_folder
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._pure.settings import STATE_CACHE_BYTES


def add_file_arguments(group: "argparse._ActionsContainer") -> None:
    """The flags that say which files of a model, and where they are kept."""
    add = group.add_argument
    add("--manifest-sha256", metavar="DIGEST", help="verify, against a manifest with this digest")
    add("--offline", action="store_true", help="use only files that are already downloaded")
    add("--cache-dir", metavar="DIR", help="where downloads are kept")
    add("--backend", choices=BACKENDS, help="default: the folder's; else MLX on Apple silicon")
    add("--precision", choices=PRECISIONS, help="MLX: which weights (default: bf16)")


def add_model_arguments(
    parser: argparse.ArgumentParser,
    *,
    answer_options: bool = True,
    calibrates: bool = False,
    images: bool = False,
) -> None:
    """Without `answer_options`, the model answers exactly as its release defines.

    A command that `calibrates` finds its own temperature, and only some pass `images`.
    """
    group = parser.add_argument_group("the model")
    add, one_of = group.add_argument, group.add_mutually_exclusive_group().add_argument
    one_of("--model", metavar="NAME", help=f"{', '.join(NAMES)} or a folder; always verified")
    one_of("--model-dir", metavar="DIR", help="a release's folder; verified only with --verify")
    add("--verify", action="store_true", help="check the files against the folder's manifest")
    add_file_arguments(group)
    add("--device", help="PyTorch: cpu, cuda or mps (default: the best that is there)")
    add("--threads", type=positive_int, metavar="N", help="PyTorch: the number of CPU threads")
    one_of = group.add_mutually_exclusive_group().add_argument
    one_of(
        "--dtype",
        choices=DTYPES,
        help="default: float32 on PyTorch, the release's on MLX; int8 is PyTorch on the CPU",
    )
    one_of("--compute-dtype", choices=["release", "native", *MLX_DTYPES], help="MLX: activations")
    add("--cache-limit-gib", type=float, metavar="N", help="MLX: bounds its buffer cache (2)")
    add("--state-cache-bytes", type=int, metavar="N", help="bounds the states kept (1.5 GB)")
    if answer_options:
        add = parser.add_argument_group("how it answers").add_argument
        add("--order-free", action="store_true", help="ignore the order of a choice's options")
        if not calibrates:
            add("--calibration", metavar="FILE", help="what `jevstyle calibrate` or `fit` wrote")
            add("--temperature", type=float, metavar="T", help="in place of the release's")
        add("--max-len", type=int, metavar="N", help="lower the budget of tokens")
        if images:
            cap = f"per image; 0 for no cap ({MAX_PIXELS})"
            add("--max-pixels", type=int, metavar="N", help=cap)
        add("--category", help="0.8B: picks a fitted temperature")
        add("--head-max", type=int, metavar="N", help="0.8B: lower the budget of a question")
        add("--no-split-options", action="store_true", help="0.8B: refuse a choice over it")
    parser.set_defaults(
        state_cache_bytes=STATE_CACHE_BYTES, no_split_options=False, max_pixels=MAX_PIXELS
    )


def open_model(arguments: argparse.Namespace) -> DecisionModel:
    if not (arguments.model or arguments.model_dir):
        raise InputError(f"name a model with --model ({', '.join(NAMES)}) or --model-dir")
    place = arguments.model_dir
    source = name_or_folder(arguments.model or (place if place == DEMO else Path(place)))
    given = vars(arguments) | {"split_options": not arguments.no_split_options}
    backend = choose_backend(source, arguments.backend, given, flags=True)
    runtime = runtime_for(backend, given)
    folder = Folder.open(
        source,
        backend,
        arguments.precision,
        verify=arguments.verify or bool(arguments.model),
        manifest_sha256=arguments.manifest_sha256,
        cache_dir=arguments.cache_dir,
        offline=arguments.offline,
    )
    return model_from(Recipe(folder, runtime, ModelOptions.among(given)))
