"""The line protocol as a client, for a program that may hang, die or answer nonsense."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import IO, TypeVar

from _pinrun.errors import PinrunError, file_access
from dnaexport._pure.formats import END_TOKEN, Dimensions, header_numbers

_IDS_PER_LINE = 512  # the C runtime silently cuts a line at 64 KiB
_MAX_REPLY_BYTES = 1000

_T = TypeVar("_T")


class RuntimeFault(PinrunError):
    """The other program broke the protocol."""


class Client:
    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        errors: IO[bytes],
        dimensions: Dimensions,
        timeout: float,
    ) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._requests, self._replies, self._errors = process.stdin, process.stdout, errors
        self._vocabulary = dimensions.vocabulary
        self._timeout = timeout
        self._asked = "starting"
        self._expect(" ".join(map(str, ["READY", *header_numbers(dimensions)])))

    def prompt(self, ids: Sequence[int]) -> int:
        """Clear the state, feed the ids, and return the greedy next token."""
        self._send("RESET")
        self._expect("OK")
        for start in range(0, len(ids), _IDS_PER_LINE):
            self._send("PROMPT", *ids[start : start + _IDS_PER_LINE])
            token = self._token(self._expect(r"OK (\d+)")[1])
        return token

    def generate(self, start: int, limit: int) -> list[int]:
        """Greedy tokens from `start` on; if they stop early, the end token is the last."""
        self._send("GEN", limit, start)
        tokens: list[int] = []
        while (token := self._expect(r"T (\d+)|E \S+ \S+ \S+")[1]) is not None:
            tokens.append(self._token(token))
            if len(tokens) > limit or tokens[-1] == END_TOKEN:
                raise RuntimeFault("went on after the limit or the end token")
        tokens += [END_TOKEN] * (len(tokens) < limit)
        if tokens[0] != start:
            raise RuntimeFault(f"did not begin with {start}, the token that it was given")
        return tokens

    def _token(self, digits: str) -> int:
        if int(digits) >= self._vocabulary:
            raise RuntimeFault(f"answered token {digits}, but the model has {self._vocabulary}")
        return int(digits)

    def _send(self, command: str, *numbers: int) -> None:
        self._asked = command
        line = " ".join(map(str, [command, *numbers])).encode() + b"\n"
        with suppress(BrokenPipeError):  # the read that follows says how it died
            self._with_timeout(lambda: self._requests.write(line))

    def _expect(self, pattern: str) -> re.Match[str]:
        line = self._with_timeout(lambda: self._replies.readline(_MAX_REPLY_BYTES))
        if not line:
            raise RuntimeFault(f"{self._exit_status()} after {self._asked}{self._stderr_tail()}")
        text = line.decode("ascii", errors="replace").strip()
        if found := re.fullmatch(pattern, text):
            return found
        wanted = f", not {pattern!r}" if self._asked == "starting" else ""
        raise RuntimeFault(f"answered {text[:80]!r} after {self._asked}{wanted}")

    def _with_timeout(self, work: Callable[[], _T]) -> _T:
        """Pipes have no portable timeout, so wait for a thread that may be left behind."""
        outcome: Future[_T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except (OSError, ValueError) as error:  # Windows has its own errors for a closed pipe
                outcome.set_exception(BrokenPipeError(error))

        threading.Thread(target=run, daemon=True).start()
        try:
            return outcome.result(self._timeout)
        except TimeoutError:
            raise RuntimeFault(f"hung for {self._timeout:g} s after {self._asked}") from None

    def _exit_status(self) -> str:
        try:
            status = self._process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            return "closed its output"
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def _stderr_tail(self) -> str:
        self._errors.seek(max(0, os.fstat(self._errors.fileno()).st_size - 200))
        lines = self._errors.read(200).decode(errors="replace").strip().splitlines()
        return f", saying {lines[-1]!r}" if lines else ""


@contextmanager
def running(command: Sequence[str], dimensions: Dimensions, *, timeout: float) -> Iterator[Client]:
    """Start a runtime, and end it and its children afterwards. `timeout` is for each line."""
    with tempfile.TemporaryFile() as errors:
        with file_access("run", command[0]):
            pipe = subprocess.PIPE
            process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=errors, start_new_session=True
            )
        with process:
            try:
                yield Client(process, errors, dimensions, timeout)
            finally:
                if sys.platform != "win32":
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
                process.kill()
