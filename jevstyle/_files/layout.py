"""Telling a name from a path, and the two layouts of a Jev-Style release's folder."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from _pinrun.checks import require_path, short_repr, suggestion
from _pinrun.errors import MissingFileError, PinrunError, file_access
from _pinrun.files.artifacts import read_document
from _pinrun.strict_json import Fields
from jevstyle._files.pins import RELEASES
from jevstyle._pure.protocols.jev_style_config import READOUT

BackendName: TypeAlias = Literal["torch", "mlx"]
Precision: TypeAlias = Literal["bf16", "8bit"]

BACKENDS: tuple[BackendName, ...] = ("torch", "mlx")
PRECISIONS: tuple[Precision, ...] = ("bf16", "8bit")

DEMO = "demo"
NAMES = (*RELEASES, DEMO)

WEIGHTS = "model.safetensors"
RECEIPT = "assets/receipt.png"  # the image in the published examples of the 2B v4


def name_or_folder(model: object, revision: str | None = None) -> str | Path:
    """One of `NAMES`, a repository's `org/name`, or a folder. A path object is never a name."""
    if isinstance(model, str) and model in NAMES:
        return model
    folder = require_path("the model", model)
    with file_access("read", folder):
        if not isinstance(model, str) or (revision is None and folder.exists()):
            return folder
        is_repository = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model)
        # `models/typo` is a mistake where there is a folder `models`, and no stranger's model.
        if is_repository and (revision is not None or not folder.parent.exists()):
            return model
        if folder.exists():
            return folder
    if is_repository:
        raise MissingFileError(
            f"{folder.parent} has no folder {folder.name}; if you mean the repository on the hub, "
            "give its revision, such as 'main'"
        )
    raise MissingFileError(
        f"{short_repr(model)} is neither a folder, a repository's org/name, nor a release; "
        f"{suggestion(model, NAMES)}"
    )


def layout_of(folder: Path) -> BackendName | None:
    """Which backend a Jev-Style release was built for. This only routes; it trusts nothing."""
    folder = _absolute(folder)
    with file_access("read", folder):
        if not folder.is_dir():
            raise MissingFileError(f"{folder} is not a folder; name a model's folder")
        is_precision_folder = folder.name in PRECISIONS and not (folder / READOUT).exists()
        is_mlx = is_precision_folder or _has_precision_folders(folder)
    with suppress(PinrunError):
        config = Fields.parse(read_document(folder / "config.json"), "config.json")
        is_flat = config.text("model_type") == "qwen3_5" and not config.has("text_config")
        quantized = config.has("quantization") or config.has("quantization_config")
        if (folder / READOUT).exists():
            return "mlx" if is_mlx or is_flat or quantized else "torch"
        if (is_mlx or is_flat or quantized) and (folder.parent / READOUT).exists():
            return "mlx"
        if not config.text("model_type").startswith("qwen3_5"):
            return None  # any model's folder may be called bf16
    return "mlx" if is_mlx else None


def root_and_prefix(
    folder: Path, layout: BackendName, precision: Precision | None
) -> tuple[Path, str]:
    """The root of the release that a folder is or is in, and where its weights lie under that."""
    folder = _absolute(folder)
    holds_weights = (folder / WEIGHTS).exists() or folder.name in PRECISIONS
    if layout == "torch" or not holds_weights or _has_precision_folders(folder):
        return folder, prefix_of(layout, precision)
    return (folder, "") if (folder / READOUT).exists() else (folder.parent, f"{folder.name}/")


def prefix_of(layout: BackendName, precision: Precision | None) -> str:
    return "" if layout == "torch" else f"{precision or 'bf16'}/"


def _has_precision_folders(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in PRECISIONS)


def _absolute(folder: Path) -> Path:
    # Without `..`, so that its parent is known. Links are not resolved: they may lead elsewhere.
    return Path(os.path.abspath(folder))  # noqa: PTH100
