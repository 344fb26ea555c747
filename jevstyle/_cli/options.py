"""The flags that say which model to open and how, shared by every command."""

import argparse
from pathlib import Path
from typing import TypeVar

import attrs

from _pinrun.command import positive_int
from _pinrun.errors import InputError
from _pinrun.options import DTYPES
from jevstyle._api.constructors import model_from
from jevstyle._api.model import DecisionModel
from jevstyle._api.recipe import ModelOptions, Recipe
from jevstyle._api.runtimes import RuntimeOptions
from jevstyle._files.folder import MLX_DTYPES
from jevstyle._files.layout import BACKENDS, DEMO, NAMES, PRECISIONS, name_or_folder
from jevstyle._files.source import Source
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._pure.protocols.table import PROTOCOLS
from jevstyle._pure.settings import STATE_CACHE_BYTES

_Options = TypeVar("_Options", ModelOptions, RuntimeOptions)


def add_file_arguments(group: "argparse._ActionsContainer") -> None:
    """The flags that say which files of a model, and where they are kept."""
    add = group.add_argument
    add("--revision", help="a repository's branch, tag or commit (default: main)")
    add("--protocol", choices=list(PROTOCOLS), help="default: what its files say, else chat")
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
    """Without `answer_options`, the model answers exactly as its protocol defines.

    A command that `calibrates` finds its own temperature, and only some pass `images`.
    """
    group = parser.add_argument_group("the model")
    add, one_of = group.add_argument, group.add_mutually_exclusive_group().add_argument
    one_of("--model", metavar="NAME", help=f"org/name on the hub, a folder, {', '.join(NAMES)}")
    one_of("--model-dir", metavar="DIR", help="a folder")
    add(
        "--verify",
        action=argparse.BooleanOptionalAction,
        help="check a folder against its manifest (default: if it has one)",
    )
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
        add(
            "--no-split-options",
            dest="split_options",
            action="store_false",
            help="0.8B: refuse a choice over it",
        )
    parser.set_defaults(state_cache_bytes=STATE_CACHE_BYTES, max_pixels=MAX_PIXELS)


def open_model(arguments: argparse.Namespace) -> DecisionModel:
    if not (arguments.model or arguments.model_dir):
        names = ", ".join(NAMES)
        raise InputError(f"name a model with --model: org/name on the hub, a folder, {names}")
    place = arguments.model_dir
    source = Source(
        model=name_or_folder(
            arguments.model or (place if place == DEMO else Path(place)), arguments.revision
        ),
        revision=arguments.revision,
        protocol=arguments.protocol,
        precision=arguments.precision,
        verify=arguments.verify,
        manifest_sha256=arguments.manifest_sha256,
        cache_dir=arguments.cache_dir,
        offline=arguments.offline,
    )
    runtime = _from_flags(RuntimeOptions, arguments).choose(source, flags=True)
    options = _from_flags(ModelOptions, arguments)
    return model_from(Recipe(source.open(runtime.name), runtime, options))


def _from_flags(kind: type[_Options], arguments: argparse.Namespace) -> _Options:
    """Each field has the flag of its own name, in the commands that it bears on."""
    names = (name for name in attrs.fields_dict(kind) if name in arguments)
    return kind(**{name: getattr(arguments, name) for name in names})
