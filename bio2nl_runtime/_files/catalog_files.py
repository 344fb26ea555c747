"""A catalog together with the place where its files lie: a folder, the hub, or this package."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

import attrs

from _pinrun.checks import StrPath, require_bool, require_path, require_text
from _pinrun.errors import FormatError, InputError
from _pinrun.files.artifacts import require_digest
from _pinrun.files.hub import Download, Repository
from _pinrun.files.pinned import Demo, PinnedFiles
from _pinrun.files.watched import WatchedFile
from _pinrun.tokenizer import Tokenizer
from bio2nl_runtime._pure.catalog import Catalog, ModelEntry
from bio2nl_runtime._pure.encoding import Encoder

if TYPE_CHECKING:
    from bio2nl_runtime._files.gpt2_weights import Gpt2Weights

MAX_CATALOG_BYTES = 8 << 20

PUBLISHED = Repository("dnagpt/bio2nl-models", "9fdd0794820ef4534b7f97fcd2c7a2893aba7a9d")
PUBLISHED_SHA256 = "5f6694f206084ad51dcc27c1485c4b4d000ffe5023310482aab367d0815df067"

DEMO = Demo("bio2nl_runtime").folder
DEMO_SHA256 = "5357e7d445f7f315e1df08c5c1f57b22c37ead196caaa407ff79eac019fe0016"

_CATALOG = "model_catalog.json"
_NOUN = {"causal_lm": "language model", "source_classifier": "classifier"}


@attrs.frozen
class CatalogFiles:
    """`arguments` are those with which `from_catalog` or `from_pretrained` finds it again."""

    catalog_file: Path
    catalog: Catalog
    files: PinnedFiles
    arguments: Mapping[str, object]

    @classmethod
    def on_disk(cls, catalog: StrPath, sha256: str, root: StrPath) -> Self:
        file, folder = require_path("catalog", catalog), require_path("artifact_root", root)
        arguments = {
            "catalog": file.absolute(),
            "catalog_sha256": require_digest("catalog_sha256", sha256),
            "artifact_root": folder.absolute(),
        }
        return cls._read(WatchedFile(file, sha256), PinnedFiles(folder), arguments)

    @classmethod
    def built_in(cls, model_id: str, *, cache_dir: StrPath | None, offline: bool) -> Self:
        """The built-in release of an id or pattern. All ids of the demo begin with `demo`."""
        download = Download(PUBLISHED, cache_dir, require_bool("offline", offline))
        if require_text("model_id", model_id).startswith("demo"):
            files = PinnedFiles(Demo("bio2nl_runtime"), {_CATALOG: DEMO_SHA256})
        elif "/" in model_id:
            raise InputError(
                f"{model_id} is not an id such as EP-pt0-ft0. A folder loads with from_directory "
                "or --model-dir, and `download` fetches that of another repository"
            )
        else:
            files = PinnedFiles(download, {_CATALOG: PUBLISHED_SHA256})
        arguments = {"cache_dir": download.cache_dir, "offline": download.offline}
        return cls._read(files.watch(_CATALOG), files, arguments)

    @classmethod
    def _read(cls, file: WatchedFile, files: PinnedFiles, arguments: Mapping[str, object]) -> Self:
        catalog = Catalog.parse(file.read(MAX_CATALOG_BYTES), file.sha256, str(file.file))
        files.pin([catalog.tokenizer])
        return cls(file.file, catalog, files, arguments)

    def select(self, pattern: str, kind: str | None = None) -> tuple[ModelEntry, ...]:
        """The models that an id or a pattern names, of one kind or of both."""
        matches = self.catalog.select("*" if self._is_demo(pattern) else pattern)
        if kind is None:
            return matches
        if not (wanted := tuple(model for model in matches if model.kind == kind)):
            raise InputError(
                f"{pattern} is a {_NOUN[matches[0].kind]}, and this needs a {_NOUN[kind]}; "
                "the ids of classifiers, and only those, end in -ft and a seed"
            )
        return wanted

    def select_one(self, model_id: str, kind: str) -> ModelEntry:
        model, *others = self.select(model_id, kind)
        if others and not self._is_demo(model_id):
            raise InputError(
                f"{model_id} matches {len(others) + 1} models; name one, such as {model.id}, "
                "or run them all as a Study"
            )
        return model

    def _is_demo(self, name: str) -> bool:
        """`demo` names all of the demo's models, or the first where one is wanted."""
        return name == "demo" and self.catalog.sha256 == DEMO_SHA256

    def fetch(self, models: Iterable[ModelEntry]) -> Path:
        """Fetch and verify all that the models need, and give the folder under which it lies."""
        checkpoints = [model.checkpoint for model in models]
        self.files.pin(checkpoints)
        self.files.verify(artifact.path for artifact in [self.catalog.tokenizer, *checkpoints])
        return self.files.root

    def weights(self, model: ModelEntry, checkpoint: Path | None = None) -> Gpt2Weights:
        """Verify and read a model, from its place in the release or from `checkpoint`."""
        from bio2nl_runtime._files.checkpoint import read_checkpoint

        file = checkpoint or self.files.locate(model.checkpoint.path)
        return read_checkpoint(WatchedFile(file, model.checkpoint), self.catalog, model)

    def encoder(self) -> Encoder:
        catalog = self.catalog
        data = self.files.read(catalog.tokenizer.path)
        file = self.files.root / catalog.tokenizer.path
        tokenizer = Tokenizer(data, str(file), control_tokens=True)
        if tokenizer.size != catalog.config.vocabulary:
            raise FormatError(
                f"{file} has {tokenizer.size:,} tokens, but the model {catalog.config.vocabulary:,}"
            )
        for index, token in enumerate(catalog.special_tokens):
            if tokenizer.token_id(token) != index:
                raise FormatError(f"{file} does not give id {index} to {token}")
        reserved = range(len(catalog.special_tokens))
        return Encoder(tokenizer, catalog.layout, reserved=reserved, of_catalog=True)
