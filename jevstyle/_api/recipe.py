"""All that a model is loaded from, as one value. Every way to load ends in `Recipe.engine`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import attrs

from _pinrun.checks import StrPath, require_bool, require_int, require_path, require_pickle_version
from _pinrun.errors import FormatError, VerificationError
from jevstyle._api.engine import DecisionEngine
from jevstyle._api.image_processor import ImageProcessor
from jevstyle._api.runtimes import OnMlx, OnTorch
from jevstyle._files.calibration import Calibration, as_calibration
from jevstyle._files.folder import Folder
from jevstyle._files.manifest import VouchedFiles
from jevstyle._network.architectures import read_config
from jevstyle._network.config import ModelConfig
from jevstyle._network.scorer import Scorer
from jevstyle._pure.calibration.calibration import check_fit
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._pure.protocols.base import RenderOptions
from jevstyle._pure.settings import STATE_CACHE_BYTES, Settings


def _max_pixels(value: int | None) -> int | None:
    return require_int("max_pixels", value) if value else None


def _image_root(value: StrPath | None) -> str | None:
    return str(require_path("image_root", value).absolute()) if value else None


@attrs.frozen(kw_only=True)
class ModelOptions:
    """How a model answers, on either backend. `JevStyleDecision` says what each means."""

    max_len: int | None = None
    temperature: float | None = None
    category: str | None = None
    head_max: int | None = None
    split_options: bool = True
    order_free: bool = False
    calibration: Calibration | None = attrs.field(default=None, converter=as_calibration)
    state_cache_bytes: int = STATE_CACHE_BYTES
    max_pixels: int | None = attrs.field(default=MAX_PIXELS, converter=_max_pixels)
    image_root: str | None = attrs.field(default=None, converter=_image_root)

    def settings(self, folder: Folder, config: ModelConfig) -> Settings:
        protocol = folder.protocol
        return Settings(
            protocol=protocol,
            model_name=folder.name,
            context_length=min(protocol.max_len, config.context_length),
            render_options=RenderOptions(None, require_bool("split_options", self.split_options)),
            order_free=require_bool("order_free", self.order_free),
            calibration=self.calibration,
        ).override(
            category=self.category,
            temperature=self.temperature,
            head_max=self.head_max,
            max_len=self.max_len,
        )


@attrs.frozen
class Recipe:
    """Which files, on which backend, with which options."""

    folder: Folder
    runtime: OnTorch | OnMlx
    options: ModelOptions

    def engine(self) -> DecisionEngine:
        """Check what is cheap to check, and only then fetch, verify and load the weights."""
        folder = self.folder
        config = read_config(folder.config)
        if (size := folder.protocol.tokenizer.size) > config.vocab_size:
            raise FormatError(
                f"{folder.protocol.tokenizer.name} has ids up to {size - 1:,}, "
                f"but vocab_size of config.json is {config.vocab_size:,}"
            )
        settings = self.options.settings(folder, config)
        cache_bytes = require_int("state_cache_bytes", self.options.state_cache_bytes)
        if calibration := settings.calibration:
            check_fit(calibration, identity=folder.identity(), order_free=settings.order_free)
        network, device, dtype, load_tower = self.runtime.open(folder, config)
        return DecisionEngine(
            settings=settings,
            vocab_size=config.vocab_size,
            scorer=Scorer(network, cache_bytes),
            backend=self.runtime.name,
            device=device,
            dtype=dtype,
            files=folder,
            image_processor=self._image_processor(config, load_tower) if load_tower else None,
        )

    def _image_processor(
        self, config: ModelConfig, load_tower: Callable[[], None]
    ) -> ImageProcessor:
        root = self.options.image_root
        return ImageProcessor(
            ids=lambda: config.vision.ids,
            load_tower=load_tower,
            max_pixels=self.options.max_pixels,
            image_root=Path(root) if root else None,
        )

    def description(self) -> dict[str, object]:
        """What a model's pickle holds: plain data and public classes, so that it stays readable."""
        folder = self.folder
        return {
            "version": 1,
            "files": folder.files.description(),
            "identity": folder.identity(),
            "protocol": folder.protocol.name,
            "layout": folder.layout,
            "prefix": folder.prefix,
            "backend": self.runtime.name,
            "runtime": self.runtime.description(),
            "options": attrs.asdict(self.options, recurse=False),
        }

    @classmethod
    def from_description(cls, stored: Mapping[str, Any]) -> Self:
        require_pickle_version(stored["version"])
        files = VouchedFiles.from_description(stored["files"])
        protocol = stored.get("protocol", "jev-style")  # release 267632e had no other
        folder = Folder(files, stored["layout"], stored["prefix"], protocol)
        if folder.identity() != stored["identity"]:  # an unverified folder has gained a file
            raise VerificationError(f"{files.root} no longer holds the model that was pickled")
        runtime = (OnMlx if stored["backend"] == "mlx" else OnTorch)(**stored["runtime"])
        return cls(folder, runtime, ModelOptions(**stored["options"]))
