"""What every command does around its work: UTF-8 streams, one-line errors and exit statuses."""

import argparse
import errno
import io
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from _pinrun import __version__
from _pinrun.errors import PinrunError
from _pinrun.kernels.native import variants

FAILED = 1
BAD_USAGE = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


class Parser(argparse.ArgumentParser):
    """A parser with `--version`, that takes no abbreviations."""

    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(prog, **{"allow_abbrev": False, **options})
        version = f"{prog.split()[0]} (pinrun {__version__}; CPU kernels: {variants.describe()})"
        self.add_argument("--version", action="version", version=version)


def tell(message: str) -> None:
    """Write a line for the person, not for the pipeline."""
    print(message, file=sys.stderr, flush=True)


def positive_int(text: str) -> int:
    """An `argparse` type."""
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def run_command(program: str, work: Callable[[], int]) -> int:
    """Run `work` and return its exit status; no expected failure ends in a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    # Not `catch_warnings`, which would also undo the filters that other threads set meanwhile.
    showwarning = warnings.showwarning
    warnings.showwarning = lambda message, *_: tell(f"{program}: warning: {message}")
    try:
        status = work()
        sys.stdout.flush()
    except KeyboardInterrupt:
        tell(f"{program}: interrupted")
        status = INTERRUPTED
    except MemoryError:
        tell(f"{program}: error: out of memory")
        status = FAILED
    except (PinrunError, OSError) as error:
        status = PIPE_CLOSED if _is_closed_pipe(error) else FAILED
        if status == FAILED:
            tell(f"{program}: error: {error}")
    finally:
        warnings.showwarning = showwarning
    _drop_unwritable_output()
    return status


def _is_closed_pipe(error: BaseException) -> bool:
    """Windows calls it an invalid argument, as it does a bad file name."""
    if os.name == "nt" and isinstance(cause := error.__cause__ or error, OSError):
        return cause.errno in (errno.EPIPE, errno.EINVAL) and cause.filename is None
    return isinstance(error, BrokenPipeError)


def _drop_unwritable_output() -> None:
    """Python flushes standard output once more at exit, and would report the same fault again."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
