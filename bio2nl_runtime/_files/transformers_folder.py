"""Loading a GPT-2 sequence classifier that transformers saved."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from _pinrun.checks import brief
from _pinrun.errors import FormatError, InputError, InputTypeError, MissingFileError
from _pinrun.files.artifacts import (
    Artifact,
    describe,
    open_regular,
    read_document,
    require_relative_path,
    verified,
)
from _pinrun.files.checkpoints import is_finite, load_checkpoint, require_tensors
from _pinrun.files.shapes import check_shapes
from _pinrun.strict_json import Fields, dump_json
from _pinrun.tokenizer import Tokenizer
from bio2nl_runtime._files.weights import Weights
from bio2nl_runtime._pure.config import Gpt2Config
from bio2nl_runtime._pure.encoding import Encoder, warn
from bio2nl_runtime._pure.pairs import PairLayout, each

_WEIGHTS = [
    f"{name}{index}"
    for name in ("model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
]
_PREFIX, _HEAD = "transformer.", "score.weight"
# Constants that older versions of transformers saved with the weights.
_MASK_BUFFER = re.compile(r"transformer\.h\.\d+\.attn\.(masked_)?bias")


def load_folder(
    folder: Path,
    layout: PairLayout,
    artifacts: Iterable[Artifact] | None,
) -> tuple[Weights, Encoder, tuple[Artifact, ...]]:
    """The model, its encoder, and the pins of the files that were read."""
    if not isinstance(layout, PairLayout):
        raise InputTypeError(f"layout must be a PairLayout, not {brief(layout)}")
    pins = None if artifacts is None else _by_path(artifacts)
    weights_file = _find_weights(folder, pins)
    used = _pinned(folder, ["config.json", "tokenizer.json", weights_file], pins)
    with verified(folder, used if pins else ()):
        settings = _document(folder / "config.json")
        if settings.has("problem_type"):  # the others' outputs are not a softmax
            settings.choice("problem_type", "single_label_classification")
        config = Gpt2Config.read(settings)
        encoder = _encoder(folder / "tokenizer.json", config, layout)
        shards = _shards(folder, weights_file)
        more = _pinned(folder, [shard for shard in shards if shard != weights_file], pins)
        with verified(folder, more if pins else ()):
            state = {key: t for shard in shards for key, t in _tensors(folder / shard).items()}
            weights = _weights(state, config, str(folder / weights_file))
    if encoder.end == (settings.raw.get("pad_token_id"),):
        warn(
            f"the end token {layout.end} is also this model's padding, which transformers skips "
            "when it picks the token to classify; a model trained that way needs end=None"
        )
    return weights, encoder, (*used, *more)


def _by_path(artifacts: Iterable[Artifact]) -> dict[str, Artifact]:
    pins = {}
    for name, artifact in each("artifacts", artifacts):
        if not isinstance(artifact, Artifact):
            raise InputTypeError(f"{name} must be an Artifact, not {brief(artifact)}")
        pins[artifact.path] = artifact
    return pins


def _find_weights(folder: Path, pins: Mapping[str, Artifact] | None) -> str:
    if not (folder / "tokenizer.json").exists() and (folder / "merges.txt").exists():
        raise MissingFileError(
            f"{folder} has no tokenizer.json; write one with transformers: "
            "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
        )
    for name in _WEIGHTS:
        if (folder / name).exists() if pins is None else name in pins:
            return name
    if pins is None:
        raise MissingFileError(f"{folder} has none of {', '.join(_WEIGHTS)}")
    raise InputError(f"artifacts must pin one of {', '.join(_WEIGHTS)}")


def _pinned(folder: Path, paths: list[str], pins: Mapping[str, Artifact] | None) -> list[Artifact]:
    if pins is None:
        return [describe(folder, path) for path in paths]
    if unpinned := [path for path in paths if path not in pins]:
        raise InputError(f"artifacts must pin every file that is read, but lacks {unpinned[0]}")
    return [pins[path] for path in paths]


def _document(file: Path) -> Fields:
    return Fields.parse(read_document(file), str(file))


def _encoder(file: Path, config: Gpt2Config, layout: PairLayout) -> Encoder:
    document = _document(file)
    # A tokenizer is saved with the padding and truncation of its last call. The layout rules here.
    plain = dump_json({**document.raw, "padding": None, "truncation": None})
    tokenizer = Tokenizer(plain.encode(), str(file), control_tokens=True)
    if tokenizer.size > config.vocabulary:
        raise FormatError(
            f"{file} has {tokenizer.size:,} tokens, but the model only {config.vocabulary:,}"
        )
    added = document.children("added_tokens")
    reserved = [token.integer("id") for token in added if token.flag("special")]
    encoder = Encoder(tokenizer, layout, reserved=reserved, lossless=False)
    encoder.require_room(config.positions)
    return encoder


def _shards(folder: Path, weights_file: str) -> list[str]:
    if not weights_file.endswith(".index.json"):
        return [weights_file]
    places = _document(folder / weights_file).child("weight_map").raw.values()
    return sorted({require_relative_path(f"a shard of {weights_file}", path) for path in places})


def _tensors(file: Path) -> dict[str, Tensor]:
    with open_regular(file) as handle:
        if file.suffix != ".safetensors":
            return require_tensors(load_checkpoint(handle, str(file)), str(file))
        try:
            return safetensors.torch.load(handle.read())
        except (safetensors.SafetensorError, KeyError) as error:
            raise FormatError(f"{file} is damaged, or is not safetensors: {error}") from None


def _weights(state: Mapping[str, Tensor], config: Gpt2Config, name: str) -> Weights:
    if _HEAD not in state or state[_HEAD].ndim != 2 or len(state[_HEAD]) < 2:
        raise FormatError(
            f"{name} has no {_HEAD} for two labels or more; it must be saved from "
            "GPT2ForSequenceClassification"
        )
    kept = {key: tensor for key, tensor in state.items() if not _MASK_BUFFER.fullmatch(key)}
    wanted = config.shapes(_PREFIX) | {_HEAD: (len(state[_HEAD]), config.width)}
    check_shapes({key: tensor.shape for key, tensor in kept.items()}, wanted, name)
    for key, tensor in kept.items():
        if not (tensor.is_floating_point() and is_finite(tensor.float())):
            raise FormatError(f"{name}: {key} must hold finite floating-point numbers")
    backbone = {key: kept[_PREFIX + key].float() for key in config.shapes()}
    return Weights(config, backbone, kept[_HEAD].float())
