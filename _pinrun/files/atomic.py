"""Writing a file so that its name holds either the old content or all of the new."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from _pinrun.errors import file_access


@contextmanager
def atomic_write(file: Path) -> Iterator[BinaryIO]:
    """Yield a handle whose content takes the name `file` if the block ends without an error."""
    target = Path(os.path.realpath(file))  # a link keeps pointing at what was written
    # Not `tempfile`, whose files only their owner can read.
    temporary = target.parent / f".{target.name}.{secrets.token_hex(4)}.tmp"
    with file_access("write", file):
        try:
            with temporary.open("xb") as handle:
                yield handle
                handle.flush()
                os.fsync(handle.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
