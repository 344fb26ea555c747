"""The models that the flags name, each ready to be loaded when its turn comes."""

import os
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator
from functools import partial
from glob import glob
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
from bio2nl_runtime._cli.arguments import is_folder_pattern, is_pattern
from bio2nl_runtime._files.catalog_files import CatalogFiles
from bio2nl_runtime._files.folder_names import name_folders, per_model
from bio2nl_runtime._files.transformers_folder import TransformersFolder
from bio2nl_runtime._pure.catalog import PUBLISHED_ID, ModelEntry

_T = TypeVar("_T")
_Model = TypeVar("_Model", bound=Model, covariant=True)


@attrs.frozen
class ModelSpec(Generic[_Model]):
    """A model. Its `identity` opens the JSON object that `verify` and `predict` print.

    `files` are those of its release or folder, which no output may replace.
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
    folders = name_folders(list(dict.fromkeys(_folders(arguments.model_dir or []))))
    given = [*(arguments.layout or ()), *(arguments.max_length or ())]
    layouts = _by_name("--layout or --max-length", given, folders)
    tokenizers = _by_name("--tokenizer", arguments.tokenizer or [], folders)
    taken = {model.id for model in chosen}
    for name, folder in folders.items():
        if name in taken:
            raise InputError(f"{name} is both a --model-id and the name of {folder}; rename that")
        chosen.append(
            _from_folder(name, folder, layouts[name], tokenizers[name], arguments.verbatim)
        )
    return chosen


def _folders(given: list[str]) -> Iterator[str]:
    for folder in given:
        matches = sorted(filter(os.path.isdir, glob(folder))) if is_folder_pattern(folder) else []  # noqa: PTH207
        yield from matches or [folder]


def _by_name(
    flag: str, given: list[tuple[str | None, _T]], ids: Collection[str]
) -> dict[str, _T | None]:
    if len(dict(given)) < len(set(given)):
        raise InputError(f"{flag} is given twice for the same models; write NAME= before each")
    named = {name: value for name, value in given if name is not None}
    return per_model(flag, named, ids, dict(given).get(None))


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
    artifacts = [
        release.catalog.tokenizer,
        *(m.checkpoint for m in release.catalog.models.values()),
    ]
    files = [
        release.catalog_file,
        checkpoint,
        root / "config.json",
        *(root / one.path for one in artifacts),
    ]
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


def _from_folder(
    name: str, path: Path, layout: PairLayout | int | None, tokenizer: str | None, verbatim: bool
) -> ModelSpec[PairClassifier]:
    folder = TransformersFolder(path, None, tokenizer, verbatim)
    if layout is None:
        raise InputError(f"{name} needs a --layout or a --max-length")
    if isinstance(layout, int):
        layout = PairLayout.from_tokenizer(tokenizer or path, max_length=layout)
    pins = folder.pin(layout)
    identity: dict[str, Json] = {
        "model_id": name,
        "artifacts": [pin.to_dict() for pin in pins],
        "layout": layout.to_dict(),
        **({"verbatim": True} if verbatim else {}),
    }
    load = partial(
        PairClassifier.from_directory, path, layout=layout, artifacts=pins, **folder.options
    )
    return ModelSpec(name, identity, folder.own_files(), load, folder.is_multi_label)
