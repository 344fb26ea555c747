"""The ids of models that lie in folders, and options that are given by those ids."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from _pinrun.checks import StrPath, require_list, require_path, require_text, short_repr, suggestion
from _pinrun.errors import InputError
from bio2nl_runtime._pure.model_ids import mix_of

_T = TypeVar("_T")


def folder_name(folder: Path) -> str:
    """Its own name; in the Hugging Face cache, that of its repository."""
    folder = folder.resolve()
    cached = folder.parent.parent.name
    if folder.parent.name == "snapshots" and cached.startswith("models--"):
        return cached.removeprefix("models--").replace("--", "/")
    return folder.name


def name_folders(folders: Iterable[StrPath] | Mapping[str, StrPath]) -> dict[str, Path]:
    """Each folder by its name. Where two have one name, all of their mix go by their paths."""
    if isinstance(folders, Mapping):
        return {
            require_text("a model's name", name): require_path(f"folders[{name!r}]", folder)
            for name, folder in folders.items()
        }
    paths = [require_path("a folder", folder) for folder in require_list("folders", folders)]
    names = list(map(folder_name, paths))
    unclear = {mix_of(name) for name, count in Counter(names).items() if count > 1}
    return {
        path.as_posix() if mix_of(name) in unclear else name: path
        for name, path in zip(names, paths, strict=True)
    }


def per_model(
    option: str, given: Mapping[str, _T], ids: Collection[str], default: _T | None = None
) -> dict[str, _T | None]:
    """For each model, what is given under its id, or else under its mix."""
    known = dict.fromkeys([*map(mix_of, ids), *ids])
    for key in given:
        if key not in known:
            advice = suggestion(str(key), known)
            raise InputError(f"{option}: there is no mix or model {short_repr(key)}; {advice}")
    return {name: given.get(name, given.get(mix_of(name), default)) for name in ids}
