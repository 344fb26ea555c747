"""From a name, a repository or a folder to a verified model on the backend that fits."""

from contextlib import nullcontext, suppress
from pathlib import Path

from _pinrun.checks import StrPath
from _pinrun.errors import MissingFileError
from _pinrun.options import Device, Dtype
from jevstyle._api.constructors import model_from
from jevstyle._api.model import DecisionModel
from jevstyle._api.recipe import ModelOptions, Recipe
from jevstyle._api.runtimes import RuntimeOptions
from jevstyle._files.calibration import Calibration
from jevstyle._files.folder import Folder
from jevstyle._files.layout import RECEIPT, BackendName, Precision, name_or_folder
from jevstyle._files.source import Source
from jevstyle._network.architectures import read_config
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._pure.protocols.base import ProtocolName
from jevstyle._pure.settings import STATE_CACHE_BYTES


def load(
    model: StrPath,
    *,
    revision: str | None = None,
    protocol: ProtocolName | None = None,
    backend: BackendName | None = None,
    device: "Device | None" = None,
    dtype: "Dtype | None" = None,
    precision: Precision | None = None,
    threads: int | None = None,
    max_len: int | None = None,
    temperature: float | None = None,
    category: str | None = None,
    head_max: int | None = None,
    split_options: bool = True,
    order_free: bool = False,
    calibration: Calibration | StrPath | None = None,
    state_cache_bytes: int = STATE_CACHE_BYTES,
    max_pixels: int | None = MAX_PIXELS,
    image_root: StrPath | None = None,
    manifest_sha256: str | None = None,
    cache_dir: StrPath | None = None,
    offline: bool = False,
) -> DecisionModel:
    """Open a model, verifying every file that it is loaded from.

    The options that are not listed here are those of `JevStyleDecision`.

    Args:
        model: A repository on Hugging Face, as `"org/name"`; a folder; one of the Jev-Style
            releases `"2b-v3"`, `"2b-v4"` and `"0.8b-v3"`; or `"demo"`, a toy in the package.
        revision: A repository's branch, tag or commit. By default `"main"`.
        protocol: The prompt that the model was trained on. By default, the one that its files
            name; else `"chat"`. A Qwen3.5 that could be a fine-tune needs it.
        backend: `"torch"` or `"mlx"`. By default that of a Jev-Style build; else MLX on Apple
            silicon, and PyTorch elsewhere.
        device: For PyTorch, which it implies: what torch takes.
        dtype: `"float32"`, `"bfloat16"`, `"auto"`, or `"int8"`, which implies PyTorch on the CPU.
            By default what the release's own runtime uses: float32 on PyTorch, the release's
            setting on MLX.
        precision: For MLX, which it implies: `"bf16"` or `"8bit"` weights.
        threads: For PyTorch, which it implies: its number of threads, for the whole process.
        manifest_sha256: The digest that `manifest.json` must have, which pins every file in it.
        cache_dir: Where downloads are kept. By default, in the Hugging Face cache.
        offline: Use only files that are already there.

    Examples:
        >>> import jevstyle
        >>> model = jevstyle.load("demo", order_free=True)
        >>> model.decide("My parcel is late.", "Which team?", ["shipping", "billing"]).value
        'shipping'
    """
    source = Source(
        model=name_or_folder(model, revision),
        revision=revision,
        protocol=protocol,
        precision=precision,
        manifest_sha256=manifest_sha256,
        cache_dir=cache_dir,
        offline=offline,
    )
    options = ModelOptions(
        max_len=max_len,
        temperature=temperature,
        category=category,
        head_max=head_max,
        split_options=split_options,
        order_free=order_free,
        calibration=calibration,
        state_cache_bytes=state_cache_bytes,
        max_pixels=max_pixels,
        image_root=image_root,
    )
    runtime = RuntimeOptions(backend=backend, device=device, dtype=dtype, threads=threads).choose(
        source
    )
    return model_from(Recipe(source.open(runtime.name), runtime, options))


def download(
    model: StrPath,
    *,
    revision: str | None = None,
    protocol: ProtocolName | None = None,
    backend: BackendName | None = None,
    precision: Precision | None = None,
    manifest_sha256: str | None = None,
    cache_dir: StrPath | None = None,
    offline: bool = False,
) -> Path:
    """Fetch and verify the files that `load` would use, and return the folder where they lie.

    The arguments are those of `load`. It needs neither torch nor MLX, so one machine can fetch
    for another. Files that are already there, a folder's included, are only verified.
    The 2B v4's vision tower is among them, though `load` leaves it until the first image.

    Examples:
        >>> import jevstyle
        >>> (jevstyle.download("demo") / "tokenizer.json").exists()
        True
    """
    source = Source(
        model=name_or_folder(model, revision),
        revision=revision,
        protocol=protocol,
        precision=precision,
        manifest_sha256=manifest_sha256,
        cache_dir=cache_dir,
        offline=offline,
    )
    backend = RuntimeOptions(backend=backend).choose(source).name
    folder = source.open(backend)
    read_config(folder.config)  # what cannot run is refused before its weights are fetched
    if backend == "mlx":
        folder.release_dtype()
    if backend == "torch" and folder.has_tower:
        _fetch_tower(folder)
    with folder.weights():
        return folder.report().folder


def _fetch_tower(folder: Folder) -> None:
    """With the image that `selftest` asks about. A folder that is for text alone may lack both."""
    is_download = folder.files.revision is not None
    with nullcontext() if is_download else suppress(MissingFileError), folder.tower_weights():
        if is_download and folder.files.has(RECEIPT):
            folder.files.read(RECEIPT)
