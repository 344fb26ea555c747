"""The two constructors that existing scripts call. Each imports its backend only when called."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, Unpack

from _pinrun.checks import StrPath, require_bool, require_choice, require_float
from _pinrun.errors import InputError, InputTypeError, needs_extra
from jevstyle._api.model import DecisionModel
from jevstyle._files.folder import MLX_DTYPES, Folder, Precision
from jevstyle._pure.calibration import Calibration
from jevstyle._pure.settings import STATE_CACHE_BYTES, Settings

if TYPE_CHECKING:
    from _pinrun.options import Device, Dtype

ComputeDtype: TypeAlias = Literal["release", "float32", "bfloat16", "float16"]


class SwitchedOff(TypedDict, total=False):
    """Arguments of the original PyTorch runtimes that are true here only when they are off."""

    attn_chunk: None
    batch_tokens: None
    cuda_graphs: Literal[False] | None
    fast: Literal[False] | None
    image_root: None
    max_pixels: None


_WHY_NOT = {
    "attn_chunk": "attention is always computed a block at a time",
    "batch_tokens": "the size of a batch is not a setting",
    "cuda_graphs": "no CUDA graph is recorded",
    "fast": "there is one code path, and dtype='auto' picks its fastest precision",
    "image_root": "only text is read",
    "max_pixels": "only text is read",
}


def refuse_switched_on(options: dict[str, object]) -> None:
    for name, value in options.items():
        if name not in _WHY_NOT:
            raise InputTypeError(f"JevStyleDecision has no argument {name!r}")
        if value is not None and value is not False:
            raise InputError(
                f"{name} is not supported, because in pinrun {_WHY_NOT[name]}; drop it"
            )


class JevStyleDecision(DecisionModel):
    """A PyTorch build of a release, from a local folder. It never uses the network.

    Args:
        model_dir: The release's folder, or `"demo"`.
        device: What torch takes. By default CUDA, else MPS, else the CPU.
        dtype: `"float32"`, `"bfloat16"`, or `"auto"` for bfloat16 where the hardware has it.
        max_len: Lowers the release's budget of tokens.
        temperature: Takes the place of the release's.
        category: Picks a fitted temperature on the 0.8B.
        head_max: Lowers the 0.8B's budget for a question.
        split_options: Whether the 0.8B may split a choice that is over that budget.
        order_free: Make each choice independent of the order of its options, at up to six times
            the cost of the question. The state is still read once.
        calibration: What `calibrate` found, or its file. Decisions can then abstain.
        state_cache_bytes: The most memory that states may hold between calls.
        keep_state: `False` is the same as `state_cache_bytes=0`.
        threads: Sets torch's number of threads, which holds for the whole process.
        verify: Check each file that is loaded against the folder's `manifest.json`.
        **original: `attn_chunk`, `batch_tokens`, `cuda_graphs`, `fast`, `image_root` and
            `max_pixels` have no counterpart here, and are refused unless `None` or `False`.

    Examples:
        >>> from jevstyle import JevStyleDecision
        >>> with JevStyleDecision("demo", device="cpu") as model:
        ...     model.decide("I was charged twice.", "Which team?", ["billing", "shipping"]).answer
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
        keep_state: bool = True,
        threads: int | None = None,
        verify: bool = False,
        **original: Unpack[SwitchedOff],
    ) -> None:
        refuse_switched_on(dict(original))
        require_bool("keep_state", keep_state)
        folder = Folder.for_torch(model_dir, verify)
        release = folder.release
        settings = Settings.of(
            release, split_options=split_options, order_free=order_free, calibration=calibration
        ).override(category=category, temperature=temperature, head_max=head_max, max_len=max_len)

        from _pinrun.kernels.hardware import dtype_name, resolve_device, resolve_dtype, use_threads
        from jevstyle._network.torch import TorchBackend

        torch_device = resolve_device(device)
        torch_dtype = resolve_dtype(dtype, torch_device)
        use_threads(threads)

        def open_backend(files: list[Path], sidecar: Path | None) -> tuple[TorchBackend, str]:
            backend = TorchBackend(
                folder.architecture,
                files,
                yes=release.slot_ids["yes"],
                no=release.slot_ids["no"],
                causal=release.renderer.causal,
                device=torch_device,
                dtype=torch_dtype,
            )
            return backend, dtype_name(torch_dtype)

        self._open(
            folder,
            settings,
            open_backend,
            backend="torch",
            device=str(torch_device),
            state_cache_bytes=state_cache_bytes if keep_state else 0,
        )


class JevStyleDecisionMLX(DecisionModel):
    """A release on MLX, from a local folder. It never uses the network.

    The keyword-only options are those of `JevStyleDecision`.

    Args:
        model_dir: An MLX build's folder, or its `bf16` or `8bit` folder; a PyTorch build's
            folder; or `"demo"`.
        precision: Which weights. By default those of the folder named, else `"bf16"`.
        temperature: Takes the place of the release's.
        max_len: Lowers the release's budget of tokens.
        compute_dtype: The type of the activations. `"release"` is what `release_config.json`
            says; `None` is the checkpoint's own.
        cache_limit_gib: A bound on MLX's cache of freed buffers. A lower bound is never raised.
        verify: Check each file that is loaded against the folder's `manifest.json`.

    Examples:
        >>> from jevstyle import JevStyleDecisionMLX
        >>> with JevStyleDecisionMLX("demo") as model:
        ...     model.decide("I was charged twice.", "Which team?", ["billing", "shipping"]).answer
        'billing'
    """

    def __init__(
        self,
        model_dir: StrPath,
        precision: Precision | None = None,
        temperature: float | None = None,
        max_len: int | None = None,
        compute_dtype: ComputeDtype | None = "release",
        cache_limit_gib: float = 2.0,
        verify: bool = False,
        *,
        category: str | None = None,
        head_max: int | None = None,
        split_options: bool = True,
        order_free: bool = False,
        calibration: Calibration | StrPath | None = None,
        state_cache_bytes: int = STATE_CACHE_BYTES,
    ) -> None:
        if compute_dtype is not None:
            require_choice("compute_dtype", compute_dtype, ("release", *MLX_DTYPES))
        cache_limit = require_float("cache_limit_gib", cache_limit_gib, minimum=0)
        folder = Folder.for_mlx(model_dir, precision, verify)
        release = folder.release
        settings = Settings.of(
            release, split_options=split_options, order_free=order_free, calibration=calibration
        ).override(category=category, temperature=temperature, head_max=head_max, max_len=max_len)
        dtype = folder.release_dtype() if compute_dtype == "release" else compute_dtype

        with needs_extra("mlx"):
            import mlx.core as mx

            from jevstyle._network.mlx import MlxBackend

        def open_backend(files: list[Path], sidecar: Path | None) -> tuple[MlxBackend, str]:
            backend = MlxBackend(
                folder.architecture,
                files,
                norms=sidecar,
                yes=release.slot_ids["yes"],
                no=release.slot_ids["no"],
                causal=release.renderer.causal,
                compute_dtype=dtype,
                cache_limit_gib=cache_limit,
            )
            return backend, backend.dtype

        self._open(
            folder,
            settings,
            open_backend,
            backend="mlx",
            device=mx.default_device().type.name,
            state_cache_bytes=state_cache_bytes,
        )

    @property
    def precision(self) -> Precision:
        """Which weights were loaded."""
        return self._folder.precision
