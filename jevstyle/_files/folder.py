"""The two layouts of a release's folder, and reading everything in it but the weights."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, Self, TypeAlias

from _pinrun.checks import StrPath, require_bool, require_choice, require_path
from _pinrun.errors import FormatError, InputError, MissingFileError, PinrunError, file_access
from _pinrun.files.artifacts import read_document, require_relative_path
from _pinrun.strict_json import Fields
from _pinrun.tokenizer import Tokenizer
from jevstyle._files.source import Source
from jevstyle._pure.config import Architecture
from jevstyle._pure.readout_config import Release

BackendName: TypeAlias = Literal["torch", "mlx"]
Precision: TypeAlias = Literal["bf16", "8bit"]

BACKENDS: tuple[BackendName, ...] = ("torch", "mlx")
PRECISIONS: tuple[Precision, ...] = ("bf16", "8bit")
MLX_DTYPES = ("float32", "bfloat16", "float16")

_READOUT = "readout_config.json"
_PROVENANCE = "release_config.json"
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_SIDECAR = "macjev_norms_fp32.safetensors"


def layout_of(folder: Path) -> BackendName | None:
    """Which backend a folder was built for, if it shows. This only routes; it trusts nothing."""
    with file_access("read", folder):
        if not folder.is_dir():
            raise MissingFileError(f"{folder} is not a folder; name the folder of a release")
        is_precision_folder = folder.name in PRECISIONS and not (folder / _READOUT).exists()
        if is_precision_folder or _has_precision_folders(folder):
            return "mlx"
    with suppress(PinrunError):
        config = Fields.parse(read_document(folder / "config.json"), "config.json")
        is_flat = config.text("model_type") == "qwen3_5" and not config.has("text_config")
        quantized = config.has("quantization") or config.has("quantization_config")
        return "mlx" if is_flat or quantized else "torch"
    return None


def _has_precision_folders(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in PRECISIONS)


def _absolute(model_dir: object) -> Path:
    # Without `..`, so that its parent is known. Links are not resolved: they may lead elsewhere.
    return Path(os.path.abspath(require_path("model_dir", model_dir)))  # noqa: PTH100


class Folder:
    """A release whose small files have been read and checked against each other.

    `prefix` is where the config, tokenizer and weights lie under the root: `""` or `"bf16/"`.
    """

    def __init__(self, source: Source, layout: BackendName, prefix: str = "") -> None:
        self.source = source
        self._prefix = prefix
        readout = source.fields(_READOUT)
        self.release = Release.from_config(readout, self._name(readout))
        self.architecture = Architecture.from_config(source.fields(f"{prefix}config.json"))
        self.tokenizer = self._tokenizer(f"{prefix}tokenizer.json")
        self._weights = self._weight_paths()
        has_sidecar = layout == "mlx" and self.release.has_sidecar
        self._sidecars = [prefix + _SIDECAR] if has_sidecar else []

    @classmethod
    def for_torch(cls, model_dir: StrPath, verify: bool) -> Self:
        require_bool("verify", verify)
        if isinstance(model_dir, Source):
            return cls(model_dir, "torch")
        if model_dir == "demo":
            return cls(Source.demo(), "torch")
        if layout_of(root := _absolute(model_dir)) == "mlx":
            raise InputError(
                f"{root} is a build for MLX; jevstyle.load(folder) picks the backend that fits"
            )
        return cls(Source(root, verify=verify), "torch")

    @classmethod
    def for_mlx(cls, model_dir: StrPath, precision: Precision | None, verify: bool) -> Self:
        require_bool("verify", verify)
        if precision is not None:
            require_choice("precision", precision, PRECISIONS)
        prefix = f"{precision or 'bf16'}/"
        if isinstance(model_dir, Source):
            folder = cls(model_dir, "mlx", prefix)
        elif model_dir == "demo" or layout_of(root := _absolute(model_dir)) == "torch":
            folder = cls.for_torch(model_dir, verify)
        else:
            holds_weights = (root / _WEIGHTS).exists() or root.name in PRECISIONS
            if holds_weights and not _has_precision_folders(root):
                is_root = (root / _READOUT).exists()
                root, prefix = (root, "") if is_root else (root.parent, f"{root.name}/")
            folder = cls(Source(root, verify=verify), "mlx", prefix)
        expected = precision or folder._prefix.rstrip("/")
        if expected in PRECISIONS and expected != folder.precision:
            config = folder.source.root / folder._prefix / "config.json"
            raise InputError(f"{config} describes {folder.precision} weights, not {expected}")
        return folder

    @property
    def precision(self) -> Precision:
        return "bf16" if self.architecture.quantization is None else "8bit"

    def release_dtype(self) -> str | None:
        """The activation dtype that an MLX release asks for; `None` is the checkpoint's own."""
        if not self.source.has(_PROVENANCE):
            return None
        fields = self.source.fields(_PROVENANCE)
        for key in ("runtime", "precisions", self.precision):
            if not fields.has(key):
                return None
            fields = fields.child(key)
        key = "mlx_compute_dtype"
        return fields.choice(key, *MLX_DTYPES) if fields.has(key) else None

    @contextmanager
    def weights(self) -> Iterator[tuple[list[Path], Path | None]]:
        """The weight files and the sidecar, which must be loaded inside this block."""
        root = self.source.root
        with self.source.opening(self._weights + self._sidecars):
            sidecar = next((root / path for path in self._sidecars), None)
            yield [root / path for path in self._weights], sidecar

    def identity(self) -> str:
        """One digest of all that decides the scores. Names, places and temperatures do not."""
        small = [f"{self._prefix}config.json", f"{self._prefix}tokenizer.json"]
        digests = map(self.source.digest, small + self._weights + self._sidecars)
        attention = "causal" if self.release.renderer.causal else "blocks"
        return hashlib.sha256(" ".join([attention, *digests]).encode()).hexdigest()

    def _name(self, readout: Fields) -> str:
        if readout.has("model_name"):
            return readout.text("model_name")
        if self.source.has(_PROVENANCE):
            return self.source.fields(_PROVENANCE).text("model_name")
        return self.source.root.name

    def _tokenizer(self, path: str) -> Tokenizer:
        file = self.source.root / path
        tokenizer = Tokenizer(self.source.read(path), str(file), control_tokens=False)
        self.release.check_tokenizer(tokenizer, self.architecture.vocab_size)
        if self.release.tokenizer_sha256 not in (None, self.source.digest(path)):
            warnings.warn(
                f"{file} is not the tokenizer that {_READOUT} names; other Qwen tokenizers split "
                "some scripts differently, which changes the scores",
                stacklevel=2,
            )
        return tokenizer

    def _weight_paths(self) -> list[str]:
        single, index = self._prefix + _WEIGHTS, self._prefix + _INDEX
        if self.source.has(single) or not self.source.has(index):
            return [single]
        shards = self.source.fields(index).child("weight_map")
        names = {shards.text(key) for key in shards.raw if not key.startswith("model.visual.")}
        try:
            paths = [require_relative_path("the name of a shard", name) for name in sorted(names)]
        except InputError as error:
            raise FormatError(f"{shards.where}: {error}") from None
        if not paths:
            raise FormatError(f"{shards.where}: weight_map names no tensor of the text model")
        return [self._prefix + path for path in paths]
