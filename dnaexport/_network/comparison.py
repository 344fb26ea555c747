"""Proving an export's files against the checkpoint that they came from."""

from collections.abc import Sequence
from pathlib import Path

from _pinrun.checks import warn
from _pinrun.errors import VerificationError
from dnaexport._files.checkpoint import Checkpoint
from dnaexport._network.decoding import Decoder
from dnaexport._network.loading import mapped_model, unpacked_model
from dnaexport._network.replay import differences

COMPARED_TOKENS = 32


def compare(checkpoint: Checkpoint, controller: Path, table: Path, ids: Sequence[int]) -> list[int]:
    """Greedy tokens from the written files, each of which the checkpoint must choose too."""
    tokens = _decode(controller, table, ids)
    original = unpacked_model(checkpoint.dimensions, checkpoint.weights.__getitem__, checkpoint)
    for difference in differences(original, ids, tokens):
        if not difference.rounding:
            raise VerificationError(
                f"the written files do not match the checkpoint: {difference}; the export was "
                "discarded. Check the drive, and that nothing is writing to the checkpoint"
            )
        warn(f"a near tie, decided by rounding: {difference}")
    return tokens


def _decode(controller: Path, table: Path, ids: Sequence[int]) -> list[int]:
    """The mapping ends with this call: until then, Windows could not move or delete the files."""
    tokens: list[int] = []
    with mapped_model(controller, table) as written:
        decoder = Decoder(written)
        while len(tokens) < COMPARED_TOKENS:  # through an end token too, or few might be compared
            tokens.append(decoder.feed(tokens[-1:] or ids))
    return tokens
