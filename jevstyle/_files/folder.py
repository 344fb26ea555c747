"""From a name or a folder to a release: its configs and tokenizer read, its weights found."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self

from _pinrun.checks import StrPath, require_bool, require_choice, warn
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact
from _pinrun.files.hub import Download
from _pinrun.files.pinned import Demo
from _pinrun.files.shards import weight_paths
from _pinrun.strict_json import Fields
from _pinrun.tokenizer import Tokenizer
from jevstyle._files import demo_pins
from jevstyle._files.layout import (
    DEMO,
    PRECISIONS,
    READOUT,
    WEIGHTS,
    BackendName,
    Precision,
    layout_of,
    prefix_of,
    root_and_prefix,
)
from jevstyle._files.manifest import ReleaseFiles
from jevstyle._files.pins import RELEASES
from jevstyle._files.report import LoadReport
from jevstyle._files.tensor_index import TOWER_PREFIX
from jevstyle._network.architectures import read_config
from jevstyle._pure.readout_config import Release

MLX_DTYPES = ("float32", "bfloat16", "float16")

_PROVENANCE = "release_config.json"
_SIDECAR = "macjev_norms_fp32.safetensors"


class Folder:
    """A release whose small files have been read and checked against each other.

    Attributes:
        files: All its files. Those that a load does not need can be used later, as verified.
        layout: The backend that it was built for.
        prefix: Where the config, tokenizer and weights lie under the root: `""` or `"bf16/"`.
    """

    def __init__(self, files: ReleaseFiles, layout: BackendName, prefix: str) -> None:
        self.files = files
        self.layout: BackendName = layout
        self.prefix = prefix
        readout = files.fields(READOUT)
        self.release = Release.from_config(readout, self._name(readout))
        self._config = files.fields(f"{prefix}config.json")
        self.architecture = read_config(self._config)
        self.tokenizer = self._tokenizer(f"{prefix}tokenizer.json")
        self._weights = weight_paths(files, prefix + WEIGHTS, _is_text)
        has_sidecar = layout == "mlx" and self.release.has_sidecar
        self._sidecars = [prefix + _SIDECAR] if has_sidecar else []

    @classmethod
    def open(
        cls,
        model: str | Path,
        backend: BackendName,
        precision: Precision | None = None,
        *,
        verify: bool = True,
        manifest_sha256: str | None = None,
        cache_dir: StrPath | None = None,
        offline: bool = False,
    ) -> Self:
        """The build of `model` that `backend` can run. A string is a name, and always verified."""
        require_bool("verify", verify)
        if precision is not None:
            require_choice("precision", precision, PRECISIONS)
        layout: BackendName = backend
        if isinstance(model, Path):
            layout = layout_of(model) or backend
            if (layout, backend) == ("mlx", "torch"):
                raise InputError(
                    f"{model} is a build for MLX; jevstyle.load(folder) picks the backend that fits"
                )
            root, prefix = root_and_prefix(model, layout, precision)
            if verify or manifest_sha256 is not None:
                files = ReleaseFiles.verified(root, (), manifest_sha256)
            else:
                files = ReleaseFiles(root, strict=False)
        elif model == DEMO:
            layout, prefix = "torch", ""
            files = ReleaseFiles.verified(Demo("jevstyle"), demo_pins.ARTIFACTS, manifest_sha256)
        else:
            build, prefix = RELEASES[model][backend], prefix_of(backend, precision)
            download = Download(build.repository, cache_dir, offline)
            files = ReleaseFiles.verified(download, build.artifacts, manifest_sha256)
        folder = cls(files, layout, prefix)
        folder._require_precision(precision or prefix.rstrip("/"))
        return folder

    @property
    def precision(self) -> Precision:
        return "bf16" if self.architecture.quantization is None else "8bit"

    def release_dtype(self) -> str | None:
        """The activation dtype that an MLX release asks for; `None` is the checkpoint's own."""
        if not self.files.has(_PROVENANCE):
            return None
        fields = self.files.fields(_PROVENANCE)
        for key in ("runtime", "precisions", self.precision):
            if not fields.has(key):
                return None
            fields = fields.child(key)
        key = "mlx_compute_dtype"
        return fields.choice(key, *MLX_DTYPES) if fields.has(key) else None

    @contextmanager
    def weights(self) -> Iterator[tuple[list[Path], Path | None]]:
        """The weight files and the sidecar, which must be loaded inside this block."""
        with self.files.using(self._weights + self._sidecars) as paths:
            yield paths[: len(self._weights)], paths[-1] if self._sidecars else None

    @property
    def has_tower(self) -> bool:
        return self.layout == "torch" and self._config.has("vision_config")

    def tower_weights(self) -> AbstractContextManager[list[Path]]:
        """The files of the vision tower, which must be loaded inside this block."""
        return self.files.using(weight_paths(self.files, WEIGHTS, lambda name: not _is_text(name)))

    def identity(self) -> str:
        """One digest of all that decides a text's scores. Names, places and temperatures do not."""
        small = [f"{self.prefix}config.json", f"{self.prefix}tokenizer.json"]
        artifacts = map(self.files.artifact, small + self._weights + self._sidecars)
        attention = "causal" if self.release.renderer.causal else "blocks"
        words = [attention, *(artifact.sha256 for artifact in artifacts)]
        return hashlib.sha256(" ".join(words).encode()).hexdigest()

    def artifacts(self) -> tuple[Artifact, ...]:
        return tuple(map(self.files.artifact, sorted(self.files.used)))

    def report(self) -> LoadReport:
        return self.files.report()

    def _name(self, readout: Fields) -> str:
        if readout.has("model_name"):
            return readout.text("model_name")
        if self.files.has(_PROVENANCE):
            return self.files.fields(_PROVENANCE).text("model_name")
        return self.files.root.name

    def _tokenizer(self, path: str) -> Tokenizer:
        file = self.files.root / path
        tokenizer = Tokenizer(self.files.read(path), str(file), control_tokens=False)
        self.release.check_tokenizer(tokenizer, self.architecture.vocab_size)
        if self.release.tokenizer_sha256 not in (None, self.files.artifact(path).sha256):
            warn(
                f"{file} is not the tokenizer that {READOUT} names; other Qwen tokenizers split "
                "some scripts differently, which changes the scores"
            )
        return tokenizer

    def _require_precision(self, expected: str) -> None:
        if expected in PRECISIONS and expected != self.precision:
            config = self.files.root / self.prefix / "config.json"
            hint = "; only a release's MLX build has 8-bit ones" if self.layout == "torch" else ""
            raise InputError(f"{config} describes {self.precision} weights, not {expected}{hint}")


def _is_text(tensor: str) -> bool:
    return not tensor.startswith(TOWER_PREFIX)
