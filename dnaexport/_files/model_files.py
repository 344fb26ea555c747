"""The files of one model, wherever they come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import attrs
import webencodings

from _pinrun.files.pinned import PinnedFiles
from dnaexport._pure.formats import parse_scale
from dnaexport._pure.tokenizer import DnaTokenizer

_MAX_SCALE_BYTES = 1000


@attrs.frozen
class ModelFiles:
    """Paths within `pinned`. Only DCR2 has a `scale`; `others` are verified but not read."""

    pinned: PinnedFiles
    controller: str
    table: str
    tokenizer: str
    scale: str | None = None
    others: tuple[str, ...] = ()

    @contextmanager
    def weights(self) -> Iterator[tuple[Path, Path]]:
        """The controller and the table, which are as pinned before the block and unchanged after.

        Every other pinned file is verified beside them, so that one error names all the bad ones.
        """
        rest = [self.tokenizer, self.scale, *self.others]
        paths = [path for path in rest if path and self.pinned.is_pinned(path)]
        with self.pinned.using([self.controller, self.table, *paths]) as (controller, table, *_):
            yield controller, table

    def load_tokenizer(self, vocabulary: int) -> DnaTokenizer:
        name = str(self.pinned.locate(self.tokenizer))
        return DnaTokenizer(self.pinned.read(self.tokenizer), name, vocabulary)

    def load_scale(self) -> float | None:
        if self.scale is None:
            return None
        text, _ = webencodings.decode(self.pinned.read(self.scale, _MAX_SCALE_BYTES), "utf-8")
        return parse_scale(text.strip(), str(self.pinned.locate(self.scale)))

    def sha256(self, path: str) -> str:
        """The digest of a file as it was loaded. Without a pin, this reads the file again."""
        return self.pinned.watch(path).sha256

    def unpinned(self) -> "ModelFiles":
        return attrs.evolve(self, pinned=PinnedFiles(self.pinned.origin, strict=False))
