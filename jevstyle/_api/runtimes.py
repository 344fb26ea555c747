"""Which backend runs a model, and with what settings. Each is imported only when it is opened."""

import platform
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import attrs

from _pinrun.checks import require_choice, require_float
from _pinrun.errors import InputError, needs_extra
from _pinrun.options import DTYPES, Device, Dtype
from jevstyle._files.folder import MLX_DTYPES, Folder
from jevstyle._files.layout import BACKENDS, BackendName, layout_of
from jevstyle._network.backend import Backend

ComputeDtype: TypeAlias = Literal["release", "float32", "bfloat16", "float16"]

CACHE_LIMIT_GIB = 2.0

_OWNERS: dict[str, BackendName] = {
    "device": "torch",
    "threads": "torch",
    "precision": "mlx",
    "compute_dtype": "mlx",
    "cache_limit_gib": "mlx",
}


class Opened(NamedTuple):
    """A network with its weights, and the device and dtype that it settled on."""

    network: Backend[Any]
    device: str
    dtype: str
    load_tower: Callable[[], None] | None = None


@attrs.frozen
class OnTorch:
    name: ClassVar[BackendName] = "torch"

    device: Device | None
    dtype: Dtype
    threads: int | None = None

    def __attrs_post_init__(self) -> None:
        require_choice("dtype", self.dtype, DTYPES)

    def open(self, folder: Folder) -> Opened:
        from _pinrun.kernels.device.choice import choose_engine
        from _pinrun.kernels.device.hardware import use_threads
        from jevstyle._network.torch import TorchBackend

        engine = choose_engine(self.device, self.dtype)
        use_threads(self.threads)
        with folder.weights() as (files, _):
            network = TorchBackend(
                folder.architecture,
                files,
                causal=folder.release.renderer.causal,
                engine=engine,
            )

        def load_tower() -> None:
            network.load_tower(folder.tower_weights)

        device = str(engine.device)
        return Opened(network, device, engine.precision, load_tower if folder.has_tower else None)

    def description(self) -> dict[str, object]:
        """Without `threads`: the process that reads a pickle has not asked for that setting."""
        return {"device": self.device and str(self.device), "dtype": self.dtype}


@attrs.frozen
class OnMlx:
    name: ClassVar[BackendName] = "mlx"

    compute_dtype: ComputeDtype | None
    cache_limit_gib: float

    def __attrs_post_init__(self) -> None:
        if self.compute_dtype is not None:
            require_choice("compute_dtype", self.compute_dtype, ("release", *MLX_DTYPES))
        require_float("cache_limit_gib", self.cache_limit_gib, minimum=0)

    def open(self, folder: Folder) -> Opened:
        dtype = folder.release_dtype() if self.compute_dtype == "release" else self.compute_dtype
        with needs_extra("mlx"):
            import mlx.core as mx

            from jevstyle._network.mlx import MlxBackend

        with folder.weights() as (files, sidecar):
            network = MlxBackend(
                folder.architecture,
                files,
                norms=sidecar,
                causal=folder.release.renderer.causal,
                compute_dtype=dtype,
                cache_limit_gib=float(self.cache_limit_gib),
            )
        return Opened(network, mx.default_device().type.name, network.dtype)

    def description(self) -> dict[str, object]:
        return attrs.asdict(self)


def choose_backend(
    model: str | Path, backend: BackendName | None, given: Mapping[str, Any], *, flags: bool = False
) -> BackendName:
    """The one asked for, else a folder's own, else the one that an option implies, else the best.

    An option of the other backend is refused, and named as a command's flag if `flags` is set.
    """
    if backend is not None:
        require_choice("backend", backend, BACKENDS)
    implied = {name: owner for name, owner in _OWNERS.items() if given.get(name) is not None}
    if given.get("dtype") == "int8":
        implied["dtype int8"] = "torch"
    built_for = layout_of(model) if isinstance(model, Path) else None
    chosen = backend or built_for or next(iter(implied.values()), native_backend())
    for name, owner in implied.items():
        if owner != chosen:
            option = f"--{name.replace('_', '-')}" if flags else name
            raise InputError(f"{option} is for the {owner} backend, but {model} runs on {chosen}")
    return chosen


def native_backend() -> BackendName:
    return "mlx" if (sys.platform, platform.machine()) == ("darwin", "arm64") else "torch"


def runtime_for(backend: BackendName, given: Mapping[str, Any]) -> OnTorch | OnMlx:
    """From the arguments of `load` or of a command, in which `None` means the default."""
    dtype = None if given["dtype"] is None else require_choice("dtype", given["dtype"], DTYPES)
    if backend == "torch":
        return OnTorch(given["device"], dtype or "float32", given["threads"])
    asked: Any = given.get("compute_dtype") or ("release" if dtype in (None, "auto") else dtype)
    limit = given.get("cache_limit_gib")
    return OnMlx(None if asked == "native" else asked, CACHE_LIMIT_GIB if limit is None else limit)
