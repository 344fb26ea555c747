"""From a release's name, or a folder, to a verified model on the backend that fits."""

import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from _pinrun.checks import StrPath, brief, require_choice, require_path, suggestion
from _pinrun.errors import InputError, MissingFileError, file_access
from jevstyle._api.constructors import ComputeDtype, JevStyleDecision, JevStyleDecisionMLX
from jevstyle._api.model import DecisionModel
from jevstyle._files.folder import BACKENDS, BackendName, Precision, layout_of
from jevstyle._files.pins import RELEASES
from jevstyle._files.source import Source
from jevstyle._pure.calibration import Calibration
from jevstyle._pure.settings import STATE_CACHE_BYTES

if TYPE_CHECKING:
    from _pinrun.options import Device, Dtype

NAMES = (*RELEASES, "demo")


class SharedOptions(TypedDict):
    """What both constructors take."""

    max_len: int | None
    temperature: float | None
    category: str | None
    head_max: int | None
    split_options: bool
    order_free: bool
    calibration: Calibration | StrPath | None
    state_cache_bytes: int
    verify: bool


def locate(
    model: StrPath,
    backend: BackendName | None,
    owned: dict[BackendName, dict[str, object]],
    *,
    cache_dir: StrPath | None,
    offline: bool,
) -> tuple[StrPath, BackendName]:
    """The `model_dir` for a constructor, and which constructor.

    `owned` has the options that only one backend takes. One that is given picks that backend, or
    is refused where the backend is already settled.
    """
    if backend is not None:
        require_choice("backend", backend, BACKENDS)
    given = {
        name: owner
        for owner, options in owned.items()
        for name, value in options.items()
        if value is not None
    }
    name = model if isinstance(model, str) and model in NAMES else None
    built_for = None if name in RELEASES else "torch" if name else layout_of(_folder(model))
    chosen = backend or built_for or next(iter(given.values()), _native_backend())
    for option, owner in given.items():
        if owner != chosen:
            raise InputError(f"{option} is for the {owner} backend, but {model} runs on {chosen}")
    if name in RELEASES:
        return Source.download(RELEASES[name][chosen], cache_dir, offline), chosen
    return model, chosen


def _folder(model: object) -> Path:
    folder = require_path("the model", model)
    with file_access("read", folder):
        if isinstance(model, str) and not folder.exists():
            raise MissingFileError(
                f"{brief(model)} is neither a folder nor a release; {suggestion(model, NAMES)}"
            )
    return folder


def _native_backend() -> BackendName:
    return "mlx" if (sys.platform, platform.machine()) == ("darwin", "arm64") else "torch"


def mlx_dtype(dtype: object) -> ComputeDtype:
    """The `compute_dtype` that the library-wide `dtype` option stands for."""
    choices: dict[str, ComputeDtype] = {
        "float32": "float32",
        "bfloat16": "bfloat16",
        "auto": "release",
    }
    return "release" if dtype is None else choices[require_choice("dtype", dtype, choices)]


def load(
    model: StrPath,
    *,
    backend: BackendName | None = None,
    device: "Device | None" = None,
    dtype: "Dtype | None" = None,
    precision: Precision | None = None,
    max_len: int | None = None,
    temperature: float | None = None,
    category: str | None = None,
    head_max: int | None = None,
    split_options: bool = True,
    order_free: bool = False,
    calibration: Calibration | StrPath | None = None,
    state_cache_bytes: int = STATE_CACHE_BYTES,
    cache_dir: StrPath | None = None,
    offline: bool = False,
) -> DecisionModel:
    """Open a model, verifying every file that it is loaded from.

    The options that are not listed here are those of `JevStyleDecision`.

    Args:
        model: `"2b-v3"`, `"2b-v4"` or `"0.8b-v3"`, downloaded at a pinned revision; `"demo"`, a
            toy that ships with the package; or a folder, which needs its `manifest.json`.
        backend: `"torch"` or `"mlx"`. By default that of the folder; for a release, MLX on Apple
            silicon and PyTorch elsewhere.
        device: For PyTorch, which it implies: what torch takes.
        dtype: `"float32"`, `"bfloat16"` or `"auto"`. By default what the release's own runtime
            uses: float32 on PyTorch, the release's setting on MLX.
        precision: For MLX, which it implies: `"bf16"` or `"8bit"` weights.
        cache_dir: Where downloads are kept. By default, in the Hugging Face cache.
        offline: Use only files that are already there.

    Examples:
        >>> import jevstyle
        >>> model = jevstyle.load("demo", order_free=True)
        >>> model.decide("My parcel is late.", "Which team?", ["shipping", "billing"]).answer
        'shipping'
    """
    model_dir, backend = locate(
        model,
        backend,
        {"torch": {"device": device}, "mlx": {"precision": precision}},
        cache_dir=cache_dir,
        offline=offline,
    )
    shared = SharedOptions(
        max_len=max_len,
        temperature=temperature,
        category=category,
        head_max=head_max,
        split_options=split_options,
        order_free=order_free,
        calibration=calibration,
        state_cache_bytes=state_cache_bytes,
        verify=True,
    )
    if backend == "mlx":
        return JevStyleDecisionMLX(model_dir, precision, compute_dtype=mlx_dtype(dtype), **shared)
    return JevStyleDecision(model_dir, device, "float32" if dtype is None else dtype, **shared)
