"""All that a model is loaded from, as one value. Every way to load ends in `Recipe.engine`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import attrs

from _pinrun.checks import StrPath, require_int, require_path, require_pickle_version
from _pinrun.errors import VerificationError
from jevstyle._api.engine import DecisionEngine
from jevstyle._api.image_processor import ImageProcessor
from jevstyle._api.runtimes import OnMlx, OnTorch
from jevstyle._files.folder import Folder
from jevstyle._files.manifest import ReleaseFiles
from jevstyle._network.scorer import Scorer
from jevstyle._pure.calibration.calibration import Calibration, as_calibration, check_fit
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._pure.readout_config import Release
from jevstyle._pure.settings import STATE_CACHE_BYTES, Settings


def _cap(value: int | None) -> int | None:
    return require_int("max_pixels", value) if value else None


def _root(value: StrPath | None) -> str | None:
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
    max_pixels: int | None = attrs.field(default=MAX_PIXELS, converter=_cap)
    image_root: str | None = attrs.field(default=None, converter=_root)

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """Those of a function's or a command's arguments that are options."""
        return cls(
            **{name: arguments[name] for name in attrs.fields_dict(cls) if name in arguments}
        )

    def settings(self, release: Release) -> Settings:
        return Settings.of(
            release,
            split_options=self.split_options,
            order_free=self.order_free,
            calibration=self.calibration,
        ).override(
            category=self.category,
            temperature=self.temperature,
            head_max=self.head_max,
            max_len=self.max_len,
        )


@attrs.frozen
class Recipe:
    folder: Folder
    runtime: OnTorch | OnMlx
    options: ModelOptions

    def engine(self) -> DecisionEngine:
        """Check what is cheap to check, and only then fetch, verify and load the weights."""
        folder = self.folder
        settings = self.options.settings(folder.release)
        cache_bytes = require_int("state_cache_bytes", self.options.state_cache_bytes)
        if calibration := settings.calibration:
            check_fit(calibration, identity=folder.identity(), order_free=settings.order_free)
        network, device, dtype, load_tower = self.runtime.open(folder)
        return DecisionEngine(
            settings=settings,
            tokenizer=folder.tokenizer,
            vocab_size=folder.architecture.vocab_size,
            scorer=Scorer(
                network,
                cache_bytes,
                (folder.release.slot_ids["yes"], folder.release.slot_ids["no"]),
            ),
            backend=self.runtime.name,
            device=device,
            dtype=dtype,
            files=folder,
            image_processor=self._image_processor(load_tower) if load_tower else None,
        )

    def _image_processor(self, load_tower: Callable[[], None]) -> ImageProcessor:
        root = self.options.image_root
        return ImageProcessor(
            ids=lambda: self.folder.architecture.vision.ids,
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
            "layout": folder.layout,
            "prefix": folder.prefix,
            "backend": self.runtime.name,
            "runtime": self.runtime.description(),
            "options": attrs.asdict(self.options, recurse=False),
        }

    @classmethod
    def from_description(cls, stored: Mapping[str, Any]) -> Self:
        require_pickle_version(stored["version"])
        files = ReleaseFiles.from_description(stored["files"])
        folder = Folder(files, stored["layout"], stored["prefix"])
        if folder.identity() != stored["identity"]:  # an unverified folder has gained a file
            raise VerificationError(f"{files.root} no longer holds the model that was pickled")
        runtime = (OnMlx if stored["backend"] == "mlx" else OnTorch)(**stored["runtime"])
        return cls(folder, runtime, ModelOptions(**stored["options"]))
