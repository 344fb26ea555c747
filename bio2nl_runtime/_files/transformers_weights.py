"""The tensors of a transformers folder, held to its config."""

import re
from collections.abc import Iterable, Mapping

import safetensors.torch
from torch import Tensor

from _pinrun.errors import FormatError
from _pinrun.files.checkpoints import is_finite, load_checkpoint, require_tensors, with_bare_names
from _pinrun.files.pinned import PinnedFiles
from _pinrun.files.shapes import check_shapes
from _pinrun.strict_json import Fields
from bio2nl_runtime._files.gpt2_weights import Gpt2Weights
from bio2nl_runtime._pure.config import Gpt2Config

_PREFIX, _LABELS, _TOKENS = "transformer.", "score.weight", "lm_head.weight"
# Constants that older versions of transformers saved with the weights.
_MASK_BUFFER = re.compile(r"(transformer\.)?h\.\d+\.attn\.(masked_)?bias")
_PROBLEMS = "single_label_classification", "multi_label_classification", "regression"


def read_state(files: PinnedFiles, paths: Iterable[str]) -> dict[str, Tensor]:
    stored = dict(item for path in paths for item in _tensors(files, path).items())
    tensors = with_bare_names(stored, str(files.root), anchor=f"{_PREFIX}wte.weight")
    return {key: tensor for key, tensor in tensors.items() if not _MASK_BUFFER.fullmatch(key)}


def _tensors(files: PinnedFiles, path: str) -> dict[str, Tensor]:
    name = str(files.root / path)
    with files.open(path) as handle:
        if not path.endswith(".safetensors"):
            return require_tensors(load_checkpoint(handle, name), name)
        try:
            return safetensors.torch.load(handle.read())
        except (safetensors.SafetensorError, KeyError) as error:
            raise FormatError(f"{name} is damaged, or is not safetensors: {error}") from None


def classifier_weights(
    state: Mapping[str, Tensor], config: Gpt2Config, settings: Fields, name: str
) -> Gpt2Weights:
    if _LABELS not in state or state[_LABELS].ndim != 2 or not len(state[_LABELS]):
        raise FormatError(
            f"{name} has no {_LABELS}, so it is no GPT2ForSequenceClassification; "
            "a language model loads as a LanguageModel"
        )
    outputs = len(state[_LABELS])
    problem = settings.choice("problem_type", *_PROBLEMS) if settings.has("problem_type") else None
    if problem == "regression" and outputs > 1:
        settings.refuse("problem_type", f"a classification, for a head of {outputs} outputs")
    backbone = _backbone(state, config, {_LABELS: (outputs, config.width)}, name)
    multi_label = problem == "multi_label_classification" and outputs > 1
    return Gpt2Weights(
        config, backbone, state[_LABELS].float(), multi_label, problem == "regression"
    )


def language_weights(
    state: Mapping[str, Tensor], config: Gpt2Config, settings: Fields, name: str
) -> Gpt2Weights:
    if _LABELS in state:
        raise FormatError(f"{name} holds a classifier; it loads as a PairClassifier")
    is_tied = settings.raw.get("tie_word_embeddings") is not False
    has_head = _TOKENS in state or not is_tied
    head = {_TOKENS: (config.vocabulary, config.width)} if has_head else {}
    backbone = _backbone(state, config, head, name)
    embedding = backbone["wte.weight"]
    if has_head and not (own := state[_TOKENS].float()).equal(embedding):
        return Gpt2Weights(config, backbone, own)
    return Gpt2Weights(config, backbone, embedding)


def _backbone(
    state: Mapping[str, Tensor], config: Gpt2Config, head: Mapping[str, tuple[int, int]], name: str
) -> dict[str, Tensor]:
    prefix = "" if "wte.weight" in state else _PREFIX
    wanted = {**config.shapes(prefix), **head}
    check_shapes({key: tensor.shape for key, tensor in state.items()}, wanted, name)
    for key, tensor in state.items():
        if not (tensor.is_floating_point() and is_finite(tensor.float())):
            raise FormatError(f"{name}: {key} must hold finite floating-point numbers")
    return {key: state[prefix + key].float() for key in config.shapes()}
