"""Writing an export's files in pieces."""

import hashlib
import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tqdm import tqdm

from _pinrun.files.artifacts import Artifact
from _pinrun.files.atomic import create_like


def write_files(
    staged: Path,
    replaced: Path,
    contents: Mapping[str, Iterable[bytes | memoryview]],
    total: int | None = None,
) -> list[Artifact]:
    """Write and hash the files side by side, with a progress bar if `total` bytes are given.

    Each takes the permissions of its namesake in the folder `replaced`.
    """
    abandoned = threading.Event()

    def write(name: str) -> Artifact:
        digest = hashlib.sha256()
        with create_like(staged / name, replaced / name) as handle:
            for piece in contents[name]:
                if abandoned.is_set():
                    raise InterruptedError
                digest.update(piece)
                bar.update(handle.write(piece))
            handle.flush()
            os.fsync(handle.fileno())
            return Artifact(name, handle.tell(), digest.hexdigest())

    bar = tqdm(total=total, disable=total is None, unit="B", unit_scale=True, leave=False)
    with bar, ThreadPoolExecutor(max_workers=2) as pool:
        try:
            jobs = [pool.submit(write, name) for name in contents]
            for job in as_completed(jobs):
                job.result()
        finally:
            abandoned.set()  # after Ctrl-C or a full disk, the other file need not be finished
    return [job.result() for job in jobs]
