"""Which files hold a model's weights, as transformers lays them out: one, or an index of shards."""

from collections.abc import Callable

from _pinrun.errors import FormatError, InputError
from _pinrun.files.artifacts import require_relative_path
from _pinrun.files.pinned import PinnedFiles


def has_weights(files: PinnedFiles, path: str) -> bool:
    """Whether there is a file such as `model.safetensors`, or an index in its place."""
    return files.has(path) or files.has(f"{path}.index.json")


def weight_paths(
    files: PinnedFiles, path: str, wanted: Callable[[str], bool] = lambda tensor: True
) -> list[str]:
    """`path` itself, or those shards of its index that hold a wanted tensor, sorted."""
    if files.has(path) or not has_weights(files, path):
        return [path]
    places = files.fields(f"{path}.index.json").child("weight_map")
    names = sorted({places.text(tensor) for tensor in places.raw if wanted(tensor)})
    if not names:
        raise FormatError(f"{places.where}: weight_map names no tensor that this model needs")
    folder, slash, _ = path.rpartition("/")
    try:
        return [folder + slash + require_relative_path("the name of a shard", n) for n in names]
    except InputError as error:
        raise FormatError(f"{places.where}: {error}") from None
