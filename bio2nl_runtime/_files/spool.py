"""Going through a long input more than once, in bounded memory."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from _pinrun.errors import file_access

_T = TypeVar("_T")


@contextmanager
def spooled(items: Iterable[_T]) -> Iterator[Callable[[], Iterator[_T]]]:
    """Read the items at once into a temporary file, and give a way to go through them at will."""
    with file_access("write", "a temporary file"):
        file = tempfile.TemporaryFile()  # noqa: SIM115  # the caller's errors are not this file's
    with file:
        for item in items:
            with file_access("write", "a temporary file"):
                pickle.dump(item, file)
        end = file.tell()

        def again() -> Iterator[_T]:
            place = 0
            while place < end:
                file.seek(place)
                item = pickle.load(file)
                place = file.tell()
                yield item

        yield again
