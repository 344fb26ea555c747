"""The models that the flags name, each ready to be loaded when its turn comes."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import attrs

from _pinrun.command import tell
from _pinrun.errors import InputError
from _pinrun.strict_json import Json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._api.language_model import LanguageModel
from bio2nl_runtime._api.model import Model, release_loader
from bio2nl_runtime._api.pair_layout import PairLayout
from bio2nl_runtime._cli.arguments import is_pattern
from bio2nl_runtime._files.catalog_files import CatalogFiles
from bio2nl_runtime._files.transformers_folder import TransformersFolder, name_folders
from bio2nl_runtime._pure.catalog import PUBLISHED_ID, ModelEntry

_Model = TypeVar("_Model", bound=Model, covariant=True)


@attrs.frozen
class ModelSpec(Generic[_Model]):
    """A model. Its `identity` opens the JSON object that `verify` and `predict` print.

    `files` are those on disk that it reads, which no output may replace.
    """

    id: str
    identity: dict[str, Json]
    files: list[Path]
    _load: Callable[..., _Model]
    is_multi_label: bool = False

    def load(self, arguments: Namespace) -> _Model:
        if arguments.threads:
            from _pinrun.kernels.device.hardware import use_threads

            use_threads(arguments.threads)
        return self._load(device=arguments.device, dtype=arguments.dtype)

    def heading(self, model: Model) -> dict[str, Json]:
        verified = "catalog_sha256" in self.identity
        return self.identity | {
            "device": model.device,
            "precision": model.dtype,
            "verified": verified,
        }


def open_release(arguments: Namespace, name: str) -> CatalogFiles:
    if arguments.catalog is not None:
        return CatalogFiles.on_disk(
            arguments.catalog, arguments.catalog_sha256, arguments.artifact_root
        )
    return CatalogFiles.built_in(name, cache_dir=None, offline=arguments.offline)


def choose_any(arguments: Namespace) -> list[ModelSpec[Model]]:
    """The classifiers and language models of `--model-id`."""
    return [
        _from_release(
            LanguageModel if entry.kind == "causal_lm" else PairClassifier,
            release,
            entry,
            arguments,
        )
        for release, entry in _entries(arguments)
    ]


def choose_classifiers(arguments: Namespace) -> list[ModelSpec[PairClassifier]]:
    """Those of `--model-id`, and then those of `--model-dir`."""
    entries = _entries(arguments)
    is_published = any(release.catalog.release_id == PUBLISHED_ID for release, _ in entries)
    if is_published and arguments.command == "predict":
        tell("note: the published classifiers score at about chance, and have no licence")
    chosen = [_from_release(PairClassifier, *entry, arguments) for entry in entries]
    taken = {choice.id for choice in chosen}
    for name, folder in name_folders(dict.fromkeys(arguments.model_dir or ()).keys()).items():
        if name in taken:
            raise InputError(f"{name} is both a --model-id and the name of {folder}; rename that")
        chosen.append(_from_folder(name, folder, arguments))
    return chosen


def _entries(arguments: Namespace) -> list[tuple[CatalogFiles, ModelEntry]]:
    found = {entry.id: (release, entry) for release, entry in _matches(arguments)}
    if arguments.checkpoint is not None and len(found) > 1:
        raise InputError(f"--checkpoint is one model's file, but {len(found)} models match")
    return list(found.values())


def _matches(arguments: Namespace) -> Iterator[tuple[CatalogFiles, ModelEntry]]:
    for name in arguments.model_id or ():
        release = open_release(arguments, name)
        if arguments.command == "verify" and name != "demo":
            entries = release.select(name)
        elif arguments.command == "evaluate" or is_pattern(name):
            entries = release.select(name, "source_classifier")
        else:
            entries = (release.select_one(name, "source_classifier"),)
        yield from ((release, entry) for entry in entries)


def _from_release(
    kind: type[_Model], release: CatalogFiles, entry: ModelEntry, arguments: Namespace
) -> ModelSpec[_Model]:
    identity: dict[str, Json] = {
        "model_id": entry.id,
        "checkpoint_sha256": entry.checkpoint.sha256,
        "catalog_sha256": release.catalog.sha256,
    }
    root = release.files.root
    checkpoint = Path(arguments.checkpoint or root / entry.checkpoint.path)
    files = [release.catalog_file, root / release.catalog.tokenizer.path, checkpoint]
    if arguments.checkpoint is None:
        return ModelSpec(
            entry.id, identity, files, release_loader(kind, release.arguments, entry.id)
        )
    release.files.locate(release.catalog.tokenizer.path)  # `from_catalog` fetches nothing
    load = partial(
        kind.from_catalog,
        release.catalog_file,
        catalog_sha256=release.catalog.sha256,
        artifact_root=root,
        model_id=entry.id,
        checkpoint=checkpoint,
    )
    return ModelSpec(entry.id, identity, files, load)


def _from_folder(name: str, path: Path, arguments: Namespace) -> ModelSpec[PairClassifier]:
    folder = TransformersFolder(path, None)
    layout = arguments.layout or PairLayout.from_tokenizer(path, max_length=arguments.max_length)
    pins = folder.pin(layout)
    identity: dict[str, Json] = {
        "model_id": name,
        "artifacts": [pin.to_dict() for pin in pins],
        "layout": layout.to_dict(),
    }
    load = partial(PairClassifier.from_directory, path, layout=layout, artifacts=pins)
    return ModelSpec(name, identity, [path / pin.path for pin in pins], load, folder.is_multi_label)
