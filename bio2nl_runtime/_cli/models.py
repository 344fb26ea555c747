"""The models that the flags name, each ready to be loaded when its turn comes."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import attrs

from _pinrun.command import tell
from _pinrun.errors import InputError
from _pinrun.strict_json import Json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._cli.arguments import is_pattern
from bio2nl_runtime._files.release import Release
from bio2nl_runtime._pure.catalog import PUBLISHED_ID, ModelEntry
from bio2nl_runtime._pure.encoding import Encoder

if TYPE_CHECKING:
    from bio2nl_runtime._network.heads import Network


@attrs.frozen
class Choice:
    """A model. Its `identity` opens the JSON object that `verify` and `predict` print."""

    id: str
    identity: dict[str, Json]
    load: Callable[[], Network]


def open_release(arguments: Namespace) -> Release:
    if arguments.catalog is not None:
        return Release.on_disk(arguments.catalog, arguments.catalog_sha256, arguments.artifact_root)
    return Release.holding(arguments.model_id or "*", cache_dir=None, offline=arguments.offline)


def choose_models(arguments: Namespace) -> tuple[Encoder, list[Choice]]:
    if arguments.model_dir is not None:
        return _from_folder(arguments)
    release = open_release(arguments)
    entries = _entries(release, arguments)
    if arguments.checkpoint is not None and len(entries) > 1:
        raise InputError(f"--checkpoint is one model's file, but {len(entries)} models match")
    if release.catalog.release_id == PUBLISHED_ID and arguments.command == "predict":
        tell("note: the published classifiers score at about chance, and have no licence")

    def load(entry: ModelEntry) -> Network:
        from bio2nl_runtime._network.heads import Network

        _set_threads(arguments)
        read = partial(release.weights, entry, arguments.checkpoint)
        return Network(read, arguments.device, arguments.dtype)

    def choice(entry: ModelEntry) -> Choice:
        identity: dict[str, Json] = {
            "model_id": entry.id,
            "checkpoint_sha256": entry.checkpoint.sha256,
            "catalog_sha256": release.catalog.sha256,
        }
        return Choice(entry.id, identity, partial(load, entry))

    return release.encoder(), [choice(entry) for entry in entries]


def _entries(release: Release, arguments: Namespace) -> tuple[ModelEntry, ...]:
    name = arguments.model_id
    if arguments.command == "verify" and name != "demo":
        return release.select(name)
    if arguments.command == "evaluate" or is_pattern(name):
        return release.select(name, "source_classifier")
    return (release.select_one(name, "source_classifier"),)


def _from_folder(arguments: Namespace) -> tuple[Encoder, list[Choice]]:
    _set_threads(arguments)
    model = PairClassifier.from_directory(
        arguments.model_dir, layout=arguments.layout, device=arguments.device, dtype=arguments.dtype
    )
    if model._network.outputs != 2 and arguments.command == "evaluate":
        raise InputError(f"{model.model_id} has more than two labels, and evaluate is for two")
    identity: dict[str, Json] = {
        "model_id": model.model_id,
        "artifacts": [artifact.to_dict() for artifact in model.artifacts],
        "layout": arguments.layout.to_dict(),
    }
    return model._encoder, [Choice(model.model_id, identity, lambda: model._network)]


def _set_threads(arguments: Namespace) -> None:
    if arguments.threads:
        from _pinrun.kernels.hardware import use_threads

        use_threads(arguments.threads)
