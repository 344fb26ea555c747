"""The errors of all three packages. Each also derives from the built-in that fits it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


class PinrunError(Exception):
    """The base of every error that pinrun raises on purpose."""


class InputError(PinrunError, ValueError):
    """An argument or a row of input is wrong. For a wrong type it is also a `TypeError`."""


class InputTypeError(InputError, TypeError):
    """An argument or a field has the wrong type."""


class FormatError(PinrunError, ValueError):
    """A model's file is malformed, or describes a model that pinrun cannot run."""


class VerificationError(PinrunError, ValueError):
    """A file is not the one that was pinned."""


class FileAccessError(PinrunError, OSError):
    """A file cannot be read, written or downloaded. If absent, also a `FileNotFoundError`."""


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file does not exist."""


class UnavailableError(PinrunError, RuntimeError):
    """This installation lacks a device or an optional dependency, or the model is closed."""


@contextmanager
def file_access(verb: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's errors into ours, as "cannot VERB PATH: cause"."""
    try:
        yield
    except (PinrunError, BrokenPipeError):
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileAccessError
        raise kind(f"cannot {verb} {os.fspath(path)}: {error.strerror or error}") from error


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional dependency: say which extra brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"{error.name} is not installed; install pinrun with its '{extra}' extra"
        ) from error
