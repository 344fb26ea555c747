"""A GPT-2 in a folder that transformers saved: a classifier, or a language model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from _pinrun.checks import StrPath, require_list, require_path, require_text, short_repr, warn
from _pinrun.errors import FormatError, InputError, InputTypeError, MissingFileError, file_access
from _pinrun.files.artifacts import Artifact
from _pinrun.files.pinned import PinnedFiles
from _pinrun.files.shards import has_weights, weight_paths
from bio2nl_runtime._files.saved_tokenizer import SavedTokenizer
from bio2nl_runtime._pure.config import Gpt2Config
from bio2nl_runtime._pure.encoding import Encoder
from bio2nl_runtime._pure.pairs import each
from bio2nl_runtime._pure.token_layout import TokenLayout

if TYPE_CHECKING:
    from bio2nl_runtime._files.gpt2_weights import Gpt2Weights

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


def require_artifacts(artifacts: object) -> list[Artifact]:
    pins = []
    for name, artifact in each("artifacts", artifacts):
        if not isinstance(artifact, Artifact):
            raise InputTypeError(f"{name} must be an Artifact, not {short_repr(artifact)}")
        pins.append(artifact)
    return pins


def require_folder(folder: StrPath) -> Path:
    path = require_path("folder", folder)
    with file_access("read", path):
        if not path.is_dir():
            raise MissingFileError(
                f"{path} is not a folder; name the one that save_pretrained wrote, "
                "or that `hf download` printed"
            )
    return path.absolute()


def folder_name(folder: Path) -> str:
    """Its own name; in the Hugging Face cache, that of its repository."""
    folder = folder.resolve()
    cached = folder.parent.parent.name
    if folder.parent.name == "snapshots" and cached.startswith("models--"):
        return cached.removeprefix("models--").replace("--", "/")
    return folder.name


def name_folders(folders: Iterable[StrPath] | Mapping[str, StrPath]) -> dict[str, Path]:
    """Each folder by its name, or by its path as given where two have the same name."""
    if isinstance(folders, Mapping):
        return {
            require_text("a model's name", name): require_path(f"folders[{name!r}]", folder)
            for name, folder in folders.items()
        }
    paths = [require_path("a folder", folder) for folder in require_list("folders", folders)]
    counts = Counter(map(folder_name, paths))
    return {
        folder_name(path) if counts[folder_name(path)] == 1 else path.as_posix(): path
        for path in paths
    }


class TransformersFolder:
    """Without `artifacts`, each file is trusted as it is when it is first read."""

    def __init__(self, folder: StrPath, artifacts: Iterable[Artifact] | None) -> None:
        self.path = require_folder(folder)
        pins = () if artifacts is None else require_artifacts(artifacts)
        self._files = PinnedFiles(self.path, pins, strict=artifacts is not None)
        self._weights = next((name for name in _WEIGHTS if has_weights(self._files, name)), "")
        if not self._weights and self._files.has("adapter_config.json"):
            raise FormatError(
                f"{self.path} holds an adapter, not a whole model; "
                "save the result of peft's merge_and_unload()"
            )
        if not self._weights:
            self._refuse_without(" or ".join(_WEIGHTS))
        self._require("config.json")
        self._settings = self._files.fields("config.json")
        self._config = Gpt2Config.read(self._settings)

    def _require(self, path: str) -> None:
        if not self._files.has(path):
            self._refuse_without(path)

    def _refuse_without(self, path: str) -> NoReturn:
        if self._files.strict:
            raise InputError(f"artifacts must pin {path}, which the model needs")
        raise MissingFileError(f"{self.path} has no {path}")

    @property
    def is_multi_label(self) -> bool:
        return self._settings.raw.get("problem_type") == "multi_label_classification"

    def artifacts(self) -> tuple[Artifact, ...]:
        """The pins of the files that were read so far, and of the weights."""
        paths = self._weight_paths()
        return tuple(map(self._files.artifact, dict.fromkeys([*self._files.used, *paths])))

    def pin(self, layout: object) -> tuple[Artifact, ...]:
        """The pins of a classifier that is to be loaded later. The layout must fit it."""
        self.pair_encoder(layout, quiet=True)
        self._files.verify(self._weight_paths())
        return self.artifacts()

    def weights_file(self) -> Artifact:
        """The weights, or the index of their shards."""
        is_whole = self._files.has(self._weights)
        return self._files.artifact(self._weights if is_whole else f"{self._weights}.index.json")

    def _weight_paths(self) -> list[str]:
        paths = weight_paths(self._files, self._weights)
        for path in paths:
            self._require(path)
        return paths

    def pair_encoder(self, layout: object, *, quiet: bool = False) -> Encoder:
        if not isinstance(layout, TokenLayout):
            raise InputTypeError(f"layout must be a PairLayout, not {short_repr(layout)}")
        saved = self._tokenizer(with_settings=layout.like_transformers)
        padding = self._token_setting("pad_token_id")
        encoder = Encoder(
            saved.tokenizer, layout, reserved=saved.special_tokens, lossless=False, padding=padding
        )
        encoder.require_room(self._config.positions)
        if not quiet:
            self._warn_of_template(layout, saved, padding)
        return encoder

    def text_encoder(self) -> Encoder:
        """For a language model, whose layout has only an end token, if the config names one."""
        saved = self._tokenizer(with_settings=True)
        index = self._token_setting("eos_token_id")
        end = None if index is None else saved.special_tokens.get(index)
        layout = TokenLayout(
            separator=None, end=end, first_cap=1, second_cap=1, like_transformers=True
        )
        return Encoder(saved.tokenizer, layout, reserved=saved.special_tokens, lossless=False)

    def _tokenizer(self, *, with_settings: bool) -> SavedTokenizer:
        if self._files.strict and not self._files.has("vocab.json"):
            self._require("tokenizer.json")
        saved = SavedTokenizer(self._files, with_settings=with_settings)
        if (size := saved.tokenizer.size) > self._config.vocabulary:
            raise FormatError(
                f"{saved.tokenizer.name} has {size:,} tokens, "
                f"but the model only {self._config.vocabulary:,}"
            )
        return saved

    def _token_setting(self, key: str) -> int | None:
        value = self._settings.raw.get(key)
        return value if isinstance(value, int) else None

    def _warn_of_template(
        self, layout: TokenLayout, saved: SavedTokenizer, padding: int | None
    ) -> None:
        """Warn where a layout is not what the folder suggests that the model was trained on."""
        skipped = "" if padding is None else saved.special_tokens.get(padding, "")
        if layout.end == skipped and not layout.like_transformers:
            warn(
                f"the end token {layout.end} is also this model's padding, which transformers "
                "skips when it picks the token to classify; a model trained that way needs end=None"
            )
        try:
            template = saved.template
        except FormatError:  # a stated layout does not depend on it
            return
        stated = [token or "" for token in (layout.start, layout.separator, layout.end)]

        def shown(start: str, separator: str, end: str) -> str:
            return " ".join(filter(None, [start, "A", separator, "B", end.removesuffix(skipped)]))

        if template and shown(*template.pair) != shown(*stated):
            warn(
                f"the layout reads a pair as `{shown(*stated)}`, but the tokenizer of {self.path} "
                f"as `{shown(*template.pair)}`. If the model was trained on tokenizer(a, b), "
                "use PairLayout.from_tokenizer or --max-length"
            )

    def classifier_weights(self) -> Gpt2Weights:
        from bio2nl_runtime._files.transformers_weights import classifier_weights, read_state

        state = read_state(self._files, self._weight_paths())
        return classifier_weights(state, self._config, self._settings, str(self.path))

    def language_weights(self) -> Gpt2Weights:
        from bio2nl_runtime._files.transformers_weights import language_weights, read_state

        state = read_state(self._files, self._weight_paths())
        return language_weights(state, self._config, self._settings, str(self.path))
