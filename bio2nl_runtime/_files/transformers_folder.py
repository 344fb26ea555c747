"""A GPT-2 in a folder that transformers saved: a classifier, or a language model."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from _pinrun.checks import StrPath, require_bool, require_path, short_repr, warn
from _pinrun.errors import FormatError, InputError, InputTypeError, MissingFileError, file_access
from _pinrun.files.adapters import ADAPTER_FILES, refuse_adapter
from _pinrun.files.artifacts import Artifact
from _pinrun.files.pinned import PinnedFiles
from _pinrun.files.shards import has_weights, weight_paths
from bio2nl_runtime._files.saved_tokenizer import TOKENIZER_FILES, SavedTokenizer
from bio2nl_runtime._pure.config import Gpt2Config
from bio2nl_runtime._pure.encoding import Encoder
from bio2nl_runtime._pure.pairs import each
from bio2nl_runtime._pure.token_layout import TokenLayout

if TYPE_CHECKING:
    from bio2nl_runtime._files.gpt2_weights import Gpt2Weights

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_UNREAD = ("generation_config.json", "training_args.bin", "trainer_state.json", "README.md")
# Vocabularies are padded to a multiple of up to this, for speed.
_MOST_SPARE_TOKENS = 128


def require_artifacts(artifacts: object) -> list[Artifact]:
    pins = []
    for name, artifact in each("artifacts", artifacts):
        if not isinstance(artifact, Artifact):
            raise InputTypeError(f"{name} must be an Artifact, not {short_repr(artifact)}")
        pins.append(artifact)
    return pins


def require_folder(folder: StrPath, name: str = "folder") -> Path:
    path = require_path(name, folder)
    with file_access("read", path):
        if not path.is_dir():
            raise MissingFileError(
                f"{path} is not a folder; name the one that save_pretrained wrote, "
                "or that `hf download` printed"
            )
    return path.absolute()


class TransformersFolder:
    """Without `artifacts`, each file is trusted as it is when it is first read."""

    def __init__(
        self,
        folder: StrPath,
        artifacts: Iterable[Artifact] | None,
        tokenizer: StrPath | None = None,
        verbatim: bool = False,
    ) -> None:
        self.path = require_folder(folder)
        self._verbatim = require_bool("verbatim", verbatim)
        pins = () if artifacts is None else require_artifacts(artifacts)
        self._files = self._tokenizer_files = PinnedFiles(
            self.path, pins, strict=artifacts is not None
        )
        if tokenizer is not None:
            elsewhere = require_folder(tokenizer, "tokenizer")
            self._tokenizer_files = PinnedFiles(elsewhere, pins, strict=artifacts is not None)
        refuse_adapter(self.path)
        self._weights = next((name for name in _WEIGHTS if has_weights(self._files, name)), "")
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
        weights, tokenizer = self._weight_paths(), self._tokenizer_files
        pins = {
            path: self._files.artifact(path) for path in self._files.used if path not in weights
        }
        pins |= {path: tokenizer.artifact(path) for path in tokenizer.used if path not in weights}
        return (*pins.values(), *map(self._files.artifact, weights))

    @property
    def options(self) -> dict[str, Any]:
        """Those with which `from_directory` opens it in the same way, where not the default."""
        elsewhere = self._tokenizer_files is not self._files and self._tokenizer_files.root
        given = {"tokenizer": elsewhere, "verbatim": self._verbatim}
        return {name: value for name, value in given.items() if value}

    def own_files(self) -> list[Path]:
        """The model's files, read or not, and those that would change it if they appeared."""
        weights = [*_WEIGHTS, *(f"{name}.index.json" for name in _WEIGHTS), *self._weight_paths()]
        names = ["config.json", *weights, *ADAPTER_FILES, *_UNREAD, *TOKENIZER_FILES]
        return [root / name for root in (self.path, self._tokenizer_files.root) for name in names]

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
        encoder = self._encoder(saved, layout, padding)
        encoder.require_room(self._config.positions)
        if not (quiet or layout.pool_at_end):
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
        return self._encoder(saved, layout, None)

    def _encoder(self, saved: SavedTokenizer, layout: TokenLayout, padding: int | None) -> Encoder:
        special = saved.special_tokens
        return Encoder(
            saved.tokenizer, layout, reserved=special, verbatim=self._verbatim, padding=padding
        )

    def _tokenizer(self, *, with_settings: bool) -> SavedTokenizer:
        if self._files.strict and not self._files.has("vocab.json"):
            self._require("tokenizer.json")
        saved = SavedTokenizer(self._tokenizer_files, with_settings=with_settings)
        spare = self._config.vocabulary - saved.tokenizer.size
        is_foreign = self._tokenizer_files.root != self.path and spare >= _MOST_SPARE_TOKENS
        if spare < 0 or is_foreign:
            raise FormatError(
                f"{saved.tokenizer.name} has {saved.tokenizer.size:,} tokens, and the model "
                f"{self._config.vocabulary:,}; use the tokenizer that it was trained with"
            )
        return saved

    def _token_setting(self, key: str) -> int | None:
        value = self._settings.raw.get(key)
        return value if isinstance(value, int) else None

    def _warn_of_template(
        self, layout: TokenLayout, saved: SavedTokenizer, padding: int | None
    ) -> None:
        """Warn where a layout is not the template that was saved with the tokenizer."""
        skipped = "" if padding is None else saved.special_tokens.get(padding, "")
        try:
            template = saved.template
        except FormatError:  # a stated layout does not depend on it
            return
        stated = [token or "" for token in (layout.start, layout.separator, layout.end)]

        def shown(start: str, separator: str, end: str) -> str:
            return " ".join(filter(None, [start, "A", separator, "B", end.removesuffix(skipped)]))

        # A tokenizer that adds nothing, as GPT-2's, says nothing of what the training code added.
        if template and any(template.pair) and shown(*template.pair) != shown(*stated):
            warn(
                f"the layout reads a pair as `{shown(*stated)}`, but {saved.tokenizer.name} "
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
