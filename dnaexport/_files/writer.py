"""Writing an export's files in pieces, and proving them against the checkpoint."""

import hashlib
import os
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tqdm import tqdm

from _pinrun.errors import VerificationError
from _pinrun.files.artifacts import Artifact
from dnaexport._files.checkpoint import Checkpoint
from dnaexport._network.diskchat import Model
from dnaexport._network.loading import mapped_model
from dnaexport._network.replay import differences

COMPARED_TOKENS = 32


def write_files(
    folder: Path, contents: Mapping[str, Iterable[bytes | memoryview]], total: int | None = None
) -> list[Artifact]:
    """Write and hash the files side by side, with a progress bar if `total` bytes are given."""
    abandoned = threading.Event()

    def write(name: str) -> Artifact:
        digest = hashlib.sha256()
        with (folder / name).open("xb") as handle:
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


def compare(checkpoint: Checkpoint, controller: Path, table: Path, ids: Sequence[int]) -> list[int]:
    """Greedy tokens from the written files, each of which the checkpoint must choose too."""
    tokens: list[int] = []
    with mapped_model(controller, table) as written:
        state = written.blank
        while len(tokens) < COMPARED_TOKENS:  # through an end token too, or few might be compared
            state, logits = written.step(state, tokens[-1:] or ids, 1)
            tokens.append(int(logits.argmax()))
    original = Model(checkpoint.dimensions, checkpoint.weights.__getitem__, checkpoint)
    for difference in differences(original, ids, tokens):
        if not difference.rounding:
            raise VerificationError(
                f"the written files do not match the checkpoint: {difference}; the export was "
                "discarded. Check the drive, and that nothing is writing to the checkpoint"
            )
        warnings.warn(f"a near tie, decided by rounding: {difference}", stacklevel=3)
    return tokens
