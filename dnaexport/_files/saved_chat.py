"""The file in which a chat is kept between runs."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.errors import FormatError, InputError
from _pinrun.files.artifacts import read_document, require_digest
from _pinrun.files.lock import only_writer
from _pinrun.strict_json import Fields, Json, dump_json, require_json
from dnaexport._files.reader import has_content
from dnaexport._pure.decoder_state import DecoderState, rng_from
from dnaexport._pure.formats import FLOAT, FLOAT_BYTES, Dimensions
from dnaexport._pure.sampling import Sampling

_FORMAT = "dnaexport-chat"
_VERSION = 1
_FIELDS = ("format", "version", "controller_sha256", "sampling", "pending", "state", "draws")

_WORD = np.dtype("<u4")


@contextmanager
def writing_chat(file: Path) -> Iterator[None]:
    """Be the only writer of `file`, which must be new, empty or a saved chat."""
    with only_writer(file):
        try:
            if has_content(file):
                _fields(read_document(file), str(file))
        except FormatError as error:
            raise InputError(
                f"{file} is not a saved chat, so it is not replaced ({error})"
            ) from None
        yield


def dump_chat(progress: DecoderState, sampling: Sampling, controller_sha256: str) -> bytes:
    draws = progress.rng_state
    document: dict[str, Json] = {
        "format": _FORMAT,
        "version": _VERSION,
        "controller_sha256": controller_sha256,
        "sampling": sampling.to_dict(),
        "pending": progress.pending,
        "state": base64.b64encode(progress.state.astype(FLOAT).tobytes()).decode(),
        "draws": draws and base64.b64encode(np.array(draws, _WORD).tobytes()).decode(),
    }
    return f"{dump_json(require_json('the chat', document), indent=2)}\n".encode()


def parse_chat(
    data: bytes, where: str, dimensions: Dimensions, controller_sha256: str
) -> tuple[DecoderState, Sampling]:
    """A chat that was saved from this very controller: under another, its state means nothing."""
    fields = _fields(data, where)
    try:
        saved_from = require_digest("controller_sha256", fields.text("controller_sha256"))
        sampling = _sampling(fields.child("sampling"))
    except InputError as error:
        raise FormatError(f"{where}: {error}") from None
    if saved_from != controller_sha256:
        raise InputError(
            f"{where} is a chat with another model: its controller had SHA-256 {saved_from}, and "
            f"this one has {controller_sha256}; load that model, or start a new chat"
        )
    progress = DecoderState(
        _state(fields, dimensions),
        _pending(fields, dimensions),
        None if sampling.seed is None else _rng_state(fields),
    )
    return progress, sampling


def _fields(data: bytes, where: str) -> Fields:
    fields = Fields.parse(data, where)
    fields.choice("format", _FORMAT)
    fields.choice("version", _VERSION)
    fields.only(_FIELDS)
    return fields


def _sampling(fields: Fields) -> Sampling:
    fields.only(attrs.fields_dict(Sampling))
    return Sampling(
        temperature=fields.number("temperature"),
        top_k=fields.integer("top_k") if fields.has("top_k") else None,
        top_p=fields.number("top_p"),
        repetition_penalty=fields.number("repetition_penalty"),
        seed=fields.integer("seed") if fields.has("seed") else None,
    )


def _state(fields: Fields, dimensions: Dimensions) -> NDArray[np.float32]:
    shape = dimensions.layers, dimensions.width
    wanted = f"{shape[0]} rows of {shape[1]} float32 from -1 to 1, in base64"
    data = _decoded(fields, "state", wanted)
    if len(data) != FLOAT_BYTES * shape[0] * shape[1]:
        fields.refuse("state", wanted)
    state = np.frombuffer(data, FLOAT).astype(np.float32).reshape(shape)
    # A state is a weighted mean of values of tanh, give or take its rounding.
    return state if (abs(state) <= 2).all() else fields.refuse("state", wanted)


def _pending(fields: Fields, dimensions: Dimensions) -> tuple[int, ...]:
    listed = fields.array("pending")
    tokens = tuple(n for n in listed if type(n) is int and 0 <= n < dimensions.vocabulary)
    return tokens if len(tokens) == len(listed) else fields.refuse("pending", "a list of token ids")


def _rng_state(fields: Fields) -> tuple[int, ...]:
    wanted = "the state of the seed's generator, in base64"
    data = _decoded(fields, "draws", wanted)
    try:
        draws = tuple(np.frombuffer(data, _WORD).tolist())
        rng_from(draws)
    except (ValueError, OverflowError):
        fields.refuse("draws", wanted)
    return draws


def _decoded(fields: Fields, key: str, wanted: str) -> bytes:
    text = fields.text(key)
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        fields.refuse(key, wanted)
