"""The two constructors that existing scripts call, and what they add to a `DecisionModel`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from _pinrun.checks import StrPath, require_path
from _pinrun.options import Device, Dtype
from jevstyle._api.model import DecisionModel
from jevstyle._api.recipe import ModelOptions, Recipe
from jevstyle._api.runtimes import CACHE_LIMIT_GIB, ComputeDtype, OnMlx, OnTorch
from jevstyle._files.calibration import Calibration
from jevstyle._files.layout import DEMO, Precision
from jevstyle._files.source import Source
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._pure.settings import STATE_CACHE_BYTES


class _LoadedModel(DecisionModel):
    """A model that came from files. It pickles as its recipe, and is verified and loaded again."""

    def _load(self, recipe: Recipe) -> None:
        earlier = set(vars(self))
        self._recipe = recipe
        DecisionModel.__init__(self, recipe.engine())
        self._not_pickled = {"_not_pickled", *vars(self)} - earlier

    @property
    def model_dir(self) -> Path:
        """The folder that it was loaded from."""
        return self._recipe.folder.files.root

    def __getstate__(self) -> dict[str, object]:
        added = {key: value for key, value in vars(self).items() if key not in self._not_pickled}
        return {"recipe": self._recipe.description(), "attributes": added}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self._load(Recipe.from_description(state["recipe"]))
        vars(self).update(state["attributes"])

    def __copy__(self) -> Self:
        """Shares the weights, where the default would load them again."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def _local(model_dir: StrPath) -> str | Path:
    return DEMO if model_dir == DEMO else require_path("model_dir", model_dir)


class JevStyleDecision(_LoadedModel):
    """A PyTorch build of a release, from a local folder. It never uses the network.

    Args:
        model_dir: The release's folder, or `"demo"`.
        device: What torch takes. By default CUDA, else MPS, else the CPU.
        dtype: `"float32"`; `"bfloat16"`; `"auto"` for bfloat16 where the hardware has it; or
            `"int8"`, which runs on the CPU.
        max_len: Lowers the release's budget of tokens.
        temperature: Takes the place of the release's.
        category: Picks a fitted temperature on the 0.8B.
        head_max: Lowers the 0.8B's budget for a question.
        split_options: Whether the 0.8B may split a choice that is over that budget.
        order_free: Make each choice independent of the order of its options, at up to six times
            the cost of the question. The state is still read once.
        calibration: What `calibrate` or `fit` found, or its file. Decisions can then abstain.
        state_cache_bytes: The most memory that states may hold between calls.
        threads: Sets torch's number of threads, which holds for the whole process.
        verify: Check each file against the folder's `manifest.json`. By default, if there is one.
        manifest_sha256: The digest that the manifest itself must have. It implies `verify`.
        max_pixels: A larger image is scaled down to this; `0` or `None` for no cap.
        image_root: Where an image's relative path is looked for, before the working folder.

    Examples:
        >>> from jevstyle import JevStyleDecision
        >>> with JevStyleDecision("demo", device="cpu") as model:
        ...     model.decide("I was charged twice.", "Which team?", ["billing", "shipping"]).value
        'billing'
    """

    def __init__(
        self,
        model_dir: StrPath,
        device: "Device | None" = None,
        dtype: "Dtype" = "float32",
        *,
        max_len: int | None = None,
        temperature: float | None = None,
        category: str | None = None,
        head_max: int | None = None,
        split_options: bool = True,
        order_free: bool = False,
        calibration: Calibration | StrPath | None = None,
        state_cache_bytes: int = STATE_CACHE_BYTES,
        threads: int | None = None,
        verify: bool | None = None,
        manifest_sha256: str | None = None,
        max_pixels: int | None = MAX_PIXELS,
        image_root: StrPath | None = None,
    ) -> None:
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
        runtime = OnTorch(device, dtype, threads)
        source = Source(model=_local(model_dir), verify=verify, manifest_sha256=manifest_sha256)
        self._load(Recipe(source.open("torch"), runtime, options))


class JevStyleDecisionMLX(_LoadedModel):
    """A release on MLX, from a local folder. It never uses the network.

    The keyword-only options are those of `JevStyleDecision`. It reads no images.

    Args:
        model_dir: An MLX build's folder, or its `bf16` or `8bit` folder; a PyTorch build's
            folder; or `"demo"`.
        precision: Which weights. By default those of the folder named, else `"bf16"`.
        temperature: Takes the place of the release's.
        max_len: Lowers the release's budget of tokens.
        compute_dtype: The type of the activations. `"release"` is what `release_config.json`
            says; `None` is the checkpoint's own.
        cache_limit_gib: A bound on MLX's cache of freed buffers. A lower bound is never raised.
        verify: As for `JevStyleDecision`.

    Examples:
        >>> from jevstyle import JevStyleDecisionMLX
        >>> with JevStyleDecisionMLX("demo") as model:
        ...     model.decide("I was charged twice.", "Which team?", ["billing", "shipping"]).value
        'billing'
    """

    def __init__(
        self,
        model_dir: StrPath,
        precision: Precision | None = None,
        temperature: float | None = None,
        max_len: int | None = None,
        compute_dtype: ComputeDtype | None = "release",
        cache_limit_gib: float = CACHE_LIMIT_GIB,
        verify: bool | None = None,
        *,
        category: str | None = None,
        head_max: int | None = None,
        split_options: bool = True,
        order_free: bool = False,
        calibration: Calibration | StrPath | None = None,
        state_cache_bytes: int = STATE_CACHE_BYTES,
        manifest_sha256: str | None = None,
    ) -> None:
        options = ModelOptions(
            max_len=max_len,
            temperature=temperature,
            category=category,
            head_max=head_max,
            split_options=split_options,
            order_free=order_free,
            calibration=calibration,
            state_cache_bytes=state_cache_bytes,
        )
        runtime = OnMlx(compute_dtype, cache_limit_gib)
        source = Source(
            model=_local(model_dir),
            precision=precision,
            verify=verify,
            manifest_sha256=manifest_sha256,
        )
        self._load(Recipe(source.open("mlx"), runtime, options))

    @property
    def precision(self) -> Precision:
        """Which weights were loaded."""
        return self._recipe.folder.precision


def model_from(recipe: Recipe) -> DecisionModel:
    """For `load`, whose recipes the constructors' own arguments cannot express."""
    kind = JevStyleDecisionMLX if isinstance(recipe.runtime, OnMlx) else JevStyleDecision
    model: _LoadedModel = object.__new__(kind)
    model._load(recipe)
    return model
