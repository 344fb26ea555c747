"""The C runtime's line protocol, as its server. Every line gets a reply; a bad one gets `ERR`."""

import re
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from _pinrun.checks import short_repr, suggestion
from _pinrun.errors import InputError
from dnaexport._api.tokens import TokenModel
from dnaexport._pure.formats import END_TOKEN, header_numbers
from dnaexport._pure.sampling import PENALTY_WINDOW, Sampling

MAX_LINE_BYTES = 8 << 20

_COMMANDS = ("RESET", "PING", "PROMPT", "GEN")
_DEFAULT_TOKENS = 64
_INTEGER = re.compile("[+-]?[0-9]{1,10}")


class Server:
    def __init__(self, model: TokenModel, sampling: Sampling) -> None:
        self._model = model
        self._decoder = model.decoder(sampling)

    def replies(self, requests: BinaryIO) -> Iterator[str]:
        """Each line of output as soon as it is known, until the requests end."""
        yield " ".join(map(str, ["READY", *header_numbers(self._model.dimensions)]))
        while line := requests.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES:
                while line and not line.endswith(b"\n"):
                    line = requests.readline(MAX_LINE_BYTES)
                yield f"ERR the line is longer than {MAX_LINE_BYTES} bytes; send several"
            # A UTF-16 line end leaves a zero byte behind, which is no part of the next line.
            elif line := line.removeprefix(b"\0"):
                try:
                    yield from self._answer(line)
                except InputError as error:
                    yield f"ERR {error}"

    def _answer(self, line: bytes) -> Iterator[str]:
        """Every check comes before the first reply and before the state changes."""
        if b"\0" in line:
            raise InputError("the line has a zero byte; send ASCII, not UTF-16")
        command, *words = line.decode("utf-8-sig", errors="replace").split() or [""]
        if command not in _COMMANDS:
            raise InputError(
                f"unknown command {short_repr(command)}; {suggestion(command, _COMMANDS)}"
            )
        numbers = list(map(_integer, words))
        match command, numbers:
            case "PING", []:
                yield "PONG"
            case "RESET", []:
                self._decoder.reset()
                yield "OK"
            case "PROMPT", ids:
                yield f"OK {self._decoder.feed(list(map(self._token, ids))) if ids else -1}"
            case "GEN", [] | [_]:
                yield from self._generate(0, END_TOKEN)
            case "GEN", [limit, start]:
                first = END_TOKEN if start < 0 else self._token(start)
                yield from self._generate(limit if limit > 0 else _DEFAULT_TOKENS, first)
            case _:
                raise InputError(f"too many numbers after {command}")

    def _token(self, number: int) -> int:
        vocabulary = self._model.dimensions.vocabulary
        if not 0 <= number < vocabulary:
            raise InputError(f"{number} is not a token id; they run from 0 to {vocabulary - 1}")
        return number

    def _generate(self, limit: int, token: int) -> Iterator[str]:
        count, started, read_before = 0, time.perf_counter(), self._model.bytes_read
        recent: deque[int] = deque(maxlen=PENALTY_WINDOW)
        while count < limit and token != END_TOKEN:
            yield f"T {token}"
            recent.append(token)
            token = self._decoder.feed([token], recent)
            count += 1
        rate = count / (time.perf_counter() - started) if count else 0
        read = (self._model.bytes_read - read_before) / max(count, 1)
        yield f"E {rate:.2f} {read:.0f} {_resident_mebibytes():.1f}"


def _integer(word: str) -> int:
    if not _INTEGER.fullmatch(word):
        raise InputError(
            f"{short_repr(word)} is not an integer of up to 10 digits; use spaces between"
        )
    return int(word)


def _resident_mebibytes() -> float:
    """From Linux's /proc. Without it this is 0, as it is from the C runtime on a Mac."""
    try:
        found = re.search(rb"VmRSS:\s*(\d+)", Path("/proc/self/status").read_bytes())
    except OSError:
        return 0
    return int(found[1]) / 1024 if found else 0
