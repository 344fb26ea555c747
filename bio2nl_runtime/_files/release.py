"""A catalog together with the place where its files lie: a folder, the hub, or this package."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Self

import attrs

from _pinrun.checks import StrPath, require_bool, require_path, require_text
from _pinrun.errors import FormatError, InputError
from _pinrun.files.artifacts import Artifact, read_document, read_verified, require_digest
from _pinrun.files.hub import Repository
from _pinrun.tokenizer import Tokenizer
from bio2nl_runtime._pure.catalog import Catalog, ModelEntry
from bio2nl_runtime._pure.encoding import Encoder

if TYPE_CHECKING:
    from bio2nl_runtime._files.weights import Weights

MAX_CATALOG_BYTES = 8 << 20

PUBLISHED = Repository("dnagpt/bio2nl-models", "9fdd0794820ef4534b7f97fcd2c7a2893aba7a9d")
PUBLISHED_SHA256 = "5f6694f206084ad51dcc27c1485c4b4d000ffe5023310482aab367d0815df067"

DEMO = Path(__file__).parents[1] / "_demo"
DEMO_SHA256 = "5357e7d445f7f315e1df08c5c1f57b22c37ead196caaa407ff79eac019fe0016"

_CATALOG = "model_catalog.json"
_NOUN = {"causal_lm": "language model", "source_classifier": "classifier"}


@attrs.frozen
class Download:
    """How to fetch the files of the published release, each when it is first needed."""

    cache_dir: StrPath | None
    offline: bool

    def fetch(self, path: str) -> Path:
        return PUBLISHED.fetch([path], cache_dir=self.cache_dir, offline=self.offline) / path


@attrs.frozen
class Release:
    catalog_file: Path
    catalog: Catalog
    root: Path | Download

    @classmethod
    def on_disk(cls, catalog: StrPath, sha256: str, root: StrPath) -> Self:
        file, folder = require_path("catalog", catalog), require_path("artifact_root", root)
        return cls._read(file, require_digest("catalog_sha256", sha256), folder)

    @classmethod
    def holding(cls, model_id: str, *, cache_dir: StrPath | None, offline: bool) -> Self:
        """The built-in release of an id or pattern. All ids of the demo begin with `demo`."""
        download = Download(cache_dir, require_bool("offline", offline))
        if require_text("model_id", model_id).startswith("demo"):
            return cls._read(DEMO / _CATALOG, DEMO_SHA256, DEMO)
        return cls._read(download.fetch(_CATALOG), PUBLISHED_SHA256, download)

    @classmethod
    def _read(cls, file: Path, sha256: str, root: Path | Download) -> Self:
        data = read_document(file, MAX_CATALOG_BYTES)
        return cls(file, Catalog.parse(data, sha256, str(file)), root)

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

    def locate(self, artifact: Artifact) -> Path:
        if isinstance(self.root, Download):
            return self.root.fetch(artifact.path)
        return self.root / artifact.path

    def weights(self, model: ModelEntry, checkpoint: StrPath | None = None) -> Weights:
        """Verify and read a model, from its place in the release or from `checkpoint`."""
        from bio2nl_runtime._files.checkpoint import read_checkpoint

        if checkpoint is None:
            checkpoint = self.locate(model.checkpoint)
        return read_checkpoint(require_path("checkpoint", checkpoint), self.catalog, model)

    def encoder(self) -> Encoder:
        catalog = self.catalog
        file = self.locate(catalog.tokenizer)
        tokenizer = Tokenizer(
            read_verified(file, catalog.tokenizer), str(file), control_tokens=True
        )
        if tokenizer.size != catalog.config.vocabulary:
            raise FormatError(
                f"{file} has {tokenizer.size:,} tokens, but the model {catalog.config.vocabulary:,}"
            )
        for index, token in enumerate(catalog.special_tokens):
            if tokenizer.token_id(token) != index:
                raise FormatError(f"{file} does not give id {index} to {token}")
        reserved = range(len(catalog.special_tokens))
        return Encoder(tokenizer, catalog.layout, reserved=reserved, lossless=True)
