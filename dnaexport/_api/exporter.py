"""From a checkpoint to the files that the C runtime and `DnaRuntime` read."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import attrs

from _pinrun.checks import StrPath, require_bool, require_choice, require_path
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact, read_document, require_digest
from _pinrun.strict_json import Json
from dnaexport._files.destination import check_destination
from dnaexport._files.folder import DEMO, DEMO_CHECKPOINT_SHA256, DEMO_FILES, in_directory
from dnaexport._files.manifest import (
    CODON_TABLE,
    CONTROLLERS,
    MANIFEST,
    PROMPT,
    TOKENIZER,
    Layout,
    dump_manifest,
)
from dnaexport._files.replacement import replacing_export
from dnaexport._pure.formats import Dimensions
from dnaexport._pure.generation import Generation, generation_of
from dnaexport._pure.tokenizer import DnaTokenizer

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

    def __init__(self, file: Path, sha256: str | None, *, is_demo: bool) -> None:
        from dnaexport._files.checkpoint import read_checkpoint

        self._checkpoint = read_checkpoint(file, sha256)
        self._is_demo = is_demo
        self.dimensions: Dimensions = self._checkpoint.dimensions

    @classmethod
    def from_checkpoint(cls, path: StrPath, *, sha256: str | None = None) -> "DnaExporter":
        """Open a checkpoint without running code from it, and check its tensors.

        The tensors stay on disk, so `export` stops if the file has changed since.

        Args:
            path: A safetensors or `torch.save` file with the state dict, or `"demo"`.
            sha256: If given, the digest that the file must have before it is opened.

        Raises:
            FormatError: A tensor is missing, unknown, misshapen or not finite, or the C runtime
                could not read a model of this shape.

        Examples:
            >>> print(DnaExporter.from_checkpoint("demo").dimensions)
            V=564 D=64 L=3 FF=128 A=32 B=32
        """
        if sha256 is not None:
            require_digest("sha256", sha256)
        if is_demo := path == DEMO:
            sha256 = sha256 or DEMO_CHECKPOINT_SHA256
        return cls(_checkpoint_file(path), sha256, is_demo=is_demo)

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
        disk needs room for both. A second export into the same folder is refused meanwhile.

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
        from dnaexport._files.writer import write_files
        from dnaexport._network.comparison import compare

        folder = require_path("out_dir", out_dir)
        controller = CONTROLLERS[require_choice("layout", layout, CONTROLLERS)]
        total = self.dimensions.controller_bytes + self.dimensions.table_bytes
        require_bool("progress", progress)
        tokenizer_file = _tokenizer_file(tokenizer, is_demo=self._is_demo)
        vocabulary = self.dimensions.vocabulary
        if tokenizer is None:
            dna_tokenizer = in_directory(DEMO).load_tokenizer(vocabulary)
        else:
            dna_tokenizer = DnaTokenizer(
                read_document(tokenizer_file), str(tokenizer_file), vocabulary
            )
        ids = dna_tokenizer.encode_prompt(prompt)
        contents: dict[str, Iterable[bytes | memoryview]] = {
            controller: self._checkpoint.controller_pieces(),
            CODON_TABLE: self._checkpoint.table_pieces(),
            PROMPT: [_pack_prompt(ids)],
            TOKENIZER: [dna_tokenizer.data],
        }
        check_destination(folder, controller, self._checkpoint.file, tokenizer_file, size=total)
        with replacing_export(folder) as staged, self._checkpoint.unchanged():
            artifacts = write_files(staged, folder, contents, total if progress else None)
            (manifest,) = write_files(staged, folder, {MANIFEST: [dump_manifest(artifacts)]})
            tokens = compare(self._checkpoint, staged / controller, staged / CODON_TABLE, ids)
            sample = generation_of(tokens, dna_tokenizer)
        return ExportReport(self.dimensions, tuple(artifacts), manifest, sample)


def check_paths(checkpoint: str, out_dir: str, tokenizer: str | None, layout: Layout) -> None:
    """What `export` would refuse about its paths, found before the checkpoint is read."""
    inputs = _checkpoint_file(checkpoint), _tokenizer_file(tokenizer, is_demo=checkpoint == DEMO)
    check_destination(require_path("out_dir", out_dir), CONTROLLERS[layout], *inputs)


def _pack_prompt(ids: list[int]) -> bytes:
    if max(ids) > _MAX_PROMPT_ID:
        raise InputError(
            f"the prompt has token {max(ids)}, but {PROMPT} holds none above {_MAX_PROMPT_ID}; "
            "choose another prompt"
        )
    return struct.pack(f"<{len(ids)}H", *ids)


def _checkpoint_file(path: StrPath) -> Path:
    if path == DEMO:
        return DEMO_FILES.folder / "checkpoint.pt"
    return require_path("the checkpoint", path)


def _tokenizer_file(path: StrPath | None, *, is_demo: bool) -> Path:
    if path is not None:
        return require_path("tokenizer", path)
    if not is_demo:
        raise InputError("name the model's tokenizer.json with tokenizer= (--tokenizer)")
    return DEMO_FILES.folder / TOKENIZER
