"""A model's folder: its protocol and config read, and its weights found."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from _pinrun.errors import FormatError, InputError
from _pinrun.files.artifacts import Artifact
from _pinrun.files.hub import Download
from _pinrun.files.shards import weight_paths
from _pinrun.strict_json import Fields
from jevstyle._files.layout import PRECISIONS, WEIGHTS, BackendName, Precision
from jevstyle._files.manifest import VouchedFiles
from jevstyle._files.report import LoadReport
from jevstyle._files.tensor_index import TOWER_PREFIX
from jevstyle._pure.protocols.base import ProtocolName
from jevstyle._pure.protocols.jev_style import JevStyle
from jevstyle._pure.protocols.jev_style_config import PROVENANCE, READOUT
from jevstyle._pure.protocols.table import PROTOCOLS, detect

MLX_DTYPES = ("float32", "bfloat16", "float16")

_NORMS = "macjev_norms_fp32.safetensors"
_ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


class WeightFiles(NamedTuple):
    """`norms` are the float32 ones of a Jev-Style build for MLX."""

    shards: list[Path]
    norms: Path | None
    adapter: tuple[Fields, Path] | None


class _ProtocolFiles:
    """The files as a protocol names them, and a record of those that it reads."""

    def __init__(self, files: VouchedFiles, prefix: str) -> None:
        self._files, self._prefix = files, prefix
        self.paths: set[str] = set()

    def has(self, path: str) -> bool:
        return self._files.has(self._placed(path))

    def read(self, path: str) -> bytes:
        self.paths.add(self._placed(path))
        return self._files.read(self._placed(path))

    def fields(self, path: str) -> Fields:
        return Fields.parse(self.read(path), self.name_of(path))

    def name_of(self, path: str) -> str:
        return str(self._files.root / self._placed(path))

    def _placed(self, path: str) -> str:
        return self._prefix + path if path in ("config.json", "tokenizer.json") else path


class Folder:
    """A model whose small files have been read and checked.

    Attributes:
        files: All its files. Those that a load does not need can be used later, as verified.
        layout: `"mlx"` for a Jev-Style build for MLX, and `"torch"` for transformers' layout.
        prefix: Where the config, tokenizer and weights lie under the root: `""` or `"bf16/"`.
    """

    def __init__(
        self, files: VouchedFiles, layout: BackendName, prefix: str, protocol: ProtocolName | None
    ) -> None:
        self.files = files
        self.layout: BackendName = layout
        self.prefix = prefix
        repository = files.origin.repository.name if isinstance(files.origin, Download) else None
        self._adapter = self._adapter_paths(repository)
        self.config = files.fields(f"{prefix}config.json")
        kind = (
            PROTOCOLS[protocol] if protocol else detect(_ProtocolFiles(files, prefix), repository)
        )
        read = _ProtocolFiles(files, prefix)
        self.protocol = kind(read)
        self._release = self.protocol.config if isinstance(self.protocol, JevStyle) else None
        self.name = (self._release and self._release.name) or repository or files.root.name
        self._shards = weight_paths(files, prefix + WEIGHTS, _is_text)
        has_norms = layout == "mlx" and self._release and self._release.has_sidecar
        self._norms = [prefix + _NORMS] if has_norms else []
        # A Jev-Style release's other files hold only names, limits and temperatures.
        small = [f"{prefix}config.json", f"{prefix}tokenizer.json"]
        self._small = small if self._release else sorted({*small, *read.paths})

    @property
    def precision(self) -> Precision:
        is_quantized = self.config.has("quantization") or self.config.has("quantization_config")
        return "8bit" if is_quantized else "bf16"

    def release_dtype(self) -> str | None:
        """The activation dtype that an MLX release asks for; `None` is the checkpoint's own."""
        if not (self._release and self.files.has(PROVENANCE)):
            return None
        fields = self.files.fields(PROVENANCE)
        for key in ("runtime", "precisions", self.precision):
            if not fields.has(key):
                return None
            fields = fields.child(key)
        key = "mlx_compute_dtype"
        return fields.choice(key, *MLX_DTYPES) if fields.has(key) else None

    @contextmanager
    def weights(self) -> Iterator[WeightFiles]:
        """Load the files inside this block, which is left only once they are verified."""
        paths = self._shards + self._norms + self._adapter[1:]
        adapter_config = [self.files.fields(path) for path in self._adapter[:1]]
        with self.files.using(paths, overlap=True) as found:
            count = len(self._shards)
            norms = found[count] if self._norms else None
            adapter = (adapter_config[0], found[-1]) if adapter_config else None
            yield WeightFiles(found[:count], norms, adapter)

    @property
    def has_tower(self) -> bool:
        has_config = self.layout == "torch" and self.config.has("vision_config")
        return has_config and self.protocol.reads_images

    def tower_weights(self) -> AbstractContextManager[list[Path]]:
        """The files of the vision tower, which must be loaded inside this block."""
        return self.files.using(weight_paths(self.files, WEIGHTS, lambda name: not _is_text(name)))

    def identity(self) -> str:
        """One digest of all that decides a text's scores. Names and places do not."""
        paths = self._small + self._shards + self._norms + self._adapter
        words = [self.protocol.identity, *(self.files.artifact(path).sha256 for path in paths)]
        return hashlib.sha256(" ".join(words).encode()).hexdigest()

    def artifacts(self) -> tuple[Artifact, ...]:
        return tuple(map(self.files.artifact, sorted(self.files.used)))

    def report(self) -> LoadReport:
        return self.files.report()

    def require_precision(self, expected: str) -> None:
        if expected in PRECISIONS and expected != self.precision:
            hint = "; only a release's MLX build has 8-bit ones" if self.layout == "torch" else ""
            raise InputError(
                f"{self.config.where} describes {self.precision} weights, not {expected}{hint}"
            )

    def require_own_tokenizer(self) -> None:
        path = f"{self.prefix}tokenizer.json"
        named = self._release and self._release.tokenizer_sha256
        if named and named != self.files.artifact(path).sha256:
            raise FormatError(
                f"{self.files.root / path} is not the tokenizer that {READOUT} names; other Qwen "
                "tokenizers split some scripts differently, so use the release's own"
            )

    def _adapter_paths(self, repository: str | None) -> list[str]:
        """A LoRA adapter's config and weights. Either alone would be ignored, so it is an error."""
        paths = [self.prefix + name for name in (_ADAPTER_CONFIG, *_ADAPTER_WEIGHTS)]
        if not any(map(self.files.holds, paths)):
            return []
        if not self.files.has(f"{self.prefix}config.json"):
            raise FormatError(
                f"{repository or self.files.root} holds an adapter without its base model; "
                "put the base model's files beside it"
            )
        return paths[:2]


def _is_text(tensor: str) -> bool:
    return not tensor.startswith(TOWER_PREFIX)
