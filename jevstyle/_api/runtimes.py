"""Which backend runs a model, and with what settings. Each is imported only when it is opened."""

import platform
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import attrs

from _pinrun.checks import require_choice, require_float
from _pinrun.errors import InputError, needs_extra
from _pinrun.options import DTYPES, Device, Dtype
from jevstyle._files.folder import MLX_DTYPES, Folder, WeightFiles
from jevstyle._files.layout import BACKENDS, BackendName
from jevstyle._files.source import Source
from jevstyle._network.backend import Backend
from jevstyle._network.config import ModelConfig
from jevstyle._network.lora import Adapter

ComputeDtype: TypeAlias = Literal["release", "float32", "bfloat16", "float16"]

CACHE_LIMIT_GIB = 2.0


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

    def open(self, folder: Folder, config: ModelConfig) -> Opened:
        from _pinrun.kernels.device.choice import choose_engine
        from _pinrun.kernels.device.hardware import use_threads
        from jevstyle._network.torch import TorchBackend

        engine = choose_engine(self.device, self.dtype)
        use_threads(self.threads)
        with folder.weights() as files:
            causal, adapter = folder.protocol.causal, _adapter(files)
            network = TorchBackend(
                config, files.shards, causal=causal, engine=engine, adapter=adapter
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

    def open(self, folder: Folder, config: ModelConfig) -> Opened:
        dtype = folder.release_dtype() if self.compute_dtype == "release" else self.compute_dtype
        with needs_extra("mlx"):
            import mlx.core as mx

            from jevstyle._network.mlx import MlxBackend

        with folder.weights() as files:
            network = MlxBackend(
                config,
                files.shards,
                norms=files.norms,
                adapter=_adapter(files),
                causal=folder.protocol.causal,
                compute_dtype=dtype,
                cache_limit_gib=float(self.cache_limit_gib),
            )
        return Opened(network, mx.default_device().type.name, network.dtype)

    def description(self) -> dict[str, object]:
        return attrs.asdict(self)


def _adapter(files: WeightFiles) -> Adapter | None:
    return None if files.adapter is None else Adapter(*files.adapter)


@attrs.frozen(kw_only=True)
class RuntimeOptions:
    """As `load` or a command was given them: `None` is the default."""

    backend: BackendName | None = None
    device: "Device | None" = None
    dtype: Dtype | None = None
    threads: int | None = None
    compute_dtype: ComputeDtype | Literal["native"] | None = None
    cache_limit_gib: float | None = None

    def choose(self, source: Source, *, flags: bool = False) -> OnTorch | OnMlx:
        """The backend asked for; else a build's own, one that an option implies, or the best.

        An option of the other backend is refused, and named as a command's flag if `flags` is set.
        """
        if self.backend is not None:
            require_choice("backend", self.backend, BACKENDS)
        if self.dtype is not None:
            require_choice("dtype", self.dtype, DTYPES)
        implied = self._implied(source)
        chosen = self.backend or source.layout or next(iter(implied.values()), native_backend())
        for name, owner in implied.items():
            if owner != chosen:
                option = f"--{name.replace('_', '-')}" if flags else name
                raise InputError(
                    f"{option} is for the {owner} backend, but {source.model} runs on {chosen}"
                )
        if chosen == "torch":
            return OnTorch(self.device, self.dtype or "float32", self.threads)
        asked: Any = self.compute_dtype or (
            "release" if self.dtype in (None, "auto") else self.dtype
        )
        limit = CACHE_LIMIT_GIB if self.cache_limit_gib is None else self.cache_limit_gib
        return OnMlx(None if asked == "native" else asked, limit)

    def _implied(self, source: Source) -> dict[str, BackendName]:
        options: list[tuple[str, object, BackendName]] = [
            ("device", self.device, "torch"),
            ("threads", self.threads, "torch"),
            ("precision", source.precision, "mlx"),
            ("compute_dtype", self.compute_dtype, "mlx"),
            ("cache_limit_gib", self.cache_limit_gib, "mlx"),
            ("dtype int8", self.dtype == "int8" or None, "torch"),
        ]
        return {name: owner for name, value, owner in options if value is not None}


def native_backend() -> BackendName:
    return "mlx" if (sys.platform, platform.machine()) == ("darwin", "arm64") else "torch"
