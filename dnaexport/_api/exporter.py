"""From a checkpoint to the files that the C runtime and `DnaRuntime` read."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import attrs

from _pinrun.checks import StrPath, require_bool, require_choice, require_path
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact, require_digest, verified
from _pinrun.strict_json import Json
from dnaexport._files import release as _release
from dnaexport._files.replacement import refuse_to_destroy, replacing_export
from dnaexport._pure.generation import Generation, generation_of
from dnaexport._pure.layout import Dimensions
from dnaexport._pure.manifest import CONTROLLERS, MANIFEST, PROMPT, TABLE, TOKENIZER, dump_manifest
from dnaexport._pure.text import Codec, read_codec

if TYPE_CHECKING:
    from dnaexport._files.checkpoint import Checkpoint

DEFAULT_PROMPT = "The capital of France is"

_MAX_PROMPT_ID = 65535


@attrs.frozen
class ExportReport:
    """What an export wrote.

    Attributes:
        dimensions: The model's dimensions.
        artifacts: The controller, the codon table, the prompt and the tokenizer.
        manifest: The manifest that lists them. Its digest pins the whole export.
        sample: The prompt's greedy continuation, on which files and checkpoint agreed.

    Examples:
        >>> from dnaexport import DnaExporter, DnaRuntime
        >>> report = DnaExporter.from_checkpoint("demo").export("pinned")
        >>> runtime = DnaRuntime.from_directory("pinned", manifest_sha256=report.manifest.sha256)
    """

    dimensions: Dimensions
    artifacts: tuple[Artifact, ...]
    manifest: Artifact
    sample: Generation

    def to_dict(self) -> dict[str, Json]:
        """The four fields, ready for JSON."""
        return {
            "dimensions": self.dimensions.to_dict(),
            "artifacts": [artifact.to_dict() for artifact in self.artifacts],
            "manifest": self.manifest.to_dict(),
            "sample": self.sample.to_dict(),
        }


class DnaExporter:
    """A DNA-DiskChat checkpoint that has passed every check. Build one with `from_checkpoint`.

    Attributes:
        dimensions: The model's dimensions, taken from the shapes of its tensors.

    Examples:
        >>> from dnaexport import DnaExporter
        >>> report = DnaExporter.from_checkpoint("demo").export("exported")
        >>> [artifact.path for artifact in report.artifacts]
        ['ctrl_dna.bin', 'codons.u8', 'prompt.u16', 'tokenizer.json']
    """

    def __init__(self, checkpoint: Checkpoint, *, is_demo: bool) -> None:
        self.dimensions: Dimensions = checkpoint.dimensions
        self._checkpoint = checkpoint
        self._is_demo = is_demo

    @classmethod
    def from_checkpoint(cls, path: StrPath, *, sha256: str | None = None) -> DnaExporter:
        """Open a checkpoint without running code from it, and check its tensors.

        The tensors stay on disk, so the file must not change while the exporter is in use.

        Args:
            path: A `torch.save` dict with the state dict under `model`, or `"demo"`.
            sha256: If given, the digest that the file must have before it is opened.

        Raises:
            FormatError: A tensor is missing, misshapen or not finite, or the C runtime could not
                read a model of this shape.

        Examples:
            >>> print(DnaExporter.from_checkpoint("demo").dimensions)
            V=564 D=64 L=3 FF=128 A=32 B=32
        """
        from dnaexport._files.checkpoint import read_checkpoint

        if sha256 is not None:
            require_digest("sha256", sha256)
        if is_demo := path == _release.DEMO:
            path = _release.DEMO_FOLDER / "checkpoint.pt"
            sha256 = sha256 or _release.DEMO_CHECKPOINT_SHA256
        file = require_path("the checkpoint", path)
        with verified(file.parent, [_release.pin(file, sha256)] if sha256 else []):
            return cls(read_checkpoint(file), is_demo=is_demo)

    def export(
        self,
        out_dir: StrPath,
        *,
        tokenizer: StrPath | None = None,
        prompt: str = DEFAULT_PROMPT,
        layout: Literal["export", "drive"] = "export",
        progress: bool = False,
    ) -> ExportReport:
        """Write the model's files, check them against the checkpoint, and put them in place.

        An export already in the folder is replaced as a whole, or not at all. Until then the
        disk needs room for both.

        Args:
            out_dir: The folder to write to. Files that are no part of an export are left alone.
            tokenizer: The model's `tokenizer.json`. Only the demo needs none.
            prompt: Written to `prompt.u16`, and continued for 32 greedy tokens as the check.
            layout: `"drive"` names the controller `controller.bin`, as a MONKE drive does.
            progress: Show a progress bar on standard error.

        Examples:
            >>> exporter = DnaExporter.from_checkpoint("demo")
            >>> exporter.export("model-dna2b", layout="drive").sample.text
            ' Paris.'
        """
        from dnaexport._files.writer import compare, write_files

        folder = require_path("out_dir", out_dir)
        controller = CONTROLLERS[require_choice("layout", layout, CONTROLLERS)]
        total = self.dimensions.controller_bytes + self.dimensions.table_bytes
        require_bool("progress", progress)
        codec = self._codec(tokenizer)
        ids = codec.prompt(prompt)
        contents: dict[str, Iterable[bytes | memoryview]] = {
            controller: self._checkpoint.controller_pieces(),
            TABLE: self._checkpoint.table_pieces(),
            PROMPT: [self._pack_prompt(ids)],
            TOKENIZER: [codec.data],
        }
        refuse_to_destroy(folder, controller)
        with replacing_export(folder) as staged:
            artifacts = write_files(staged, contents, total if progress else None)
            (manifest,) = write_files(staged, {MANIFEST: [dump_manifest(artifacts)]})
            tokens = compare(self._checkpoint, staged / controller, staged / TABLE, ids)
            sample = generation_of(tokens, codec)
        return ExportReport(self.dimensions, tuple(artifacts), manifest, sample)

    def _codec(self, tokenizer: StrPath | None) -> Codec:
        if tokenizer is not None:
            return read_codec(require_path("tokenizer", tokenizer), self.dimensions.vocabulary)
        if not self._is_demo:
            raise InputError("name the model's tokenizer.json with tokenizer= (--tokenizer)")
        demo = _release.in_directory(_release.DEMO)
        with demo.verified():
            return read_codec(demo.tokenizer, self.dimensions.vocabulary)

    def _pack_prompt(self, ids: list[int]) -> bytes:
        if max(ids) > _MAX_PROMPT_ID:
            raise InputError(
                f"the prompt has token {max(ids)}, but {PROMPT} holds none above {_MAX_PROMPT_ID}; "
                "choose another prompt"
            )
        if self.dimensions.vocabulary - 1 > _MAX_PROMPT_ID:
            warnings.warn(
                f"the model has {self.dimensions.vocabulary:,} tokens, but {PROMPT} holds ids up "
                f"to {_MAX_PROMPT_ID} only; send other prompts over the line protocol",
                stacklevel=3,
            )
        return struct.pack(f"<{len(ids)}H", *ids)
