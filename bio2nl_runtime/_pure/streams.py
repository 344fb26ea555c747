"""Going through a long input in bounded memory: with a progress bar, or more than once."""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint
from typing import TypeVar

from _pinrun.checks import require_bool
from _pinrun.errors import file_access

_T = TypeVar("_T")


def tracked(results: Iterable[_T], inputs: object, name: str, *, progress: bool) -> Iterable[_T]:
    """The results, counted on standard error against the length of `inputs` if it has one."""
    if not require_bool("progress", progress):
        return results
    from tqdm import tqdm

    total = 0 if isinstance(inputs, str) else length_hint(inputs)
    return tqdm(results, desc=name, total=total or None)


def replayed(items: Iterable[_T], times: int) -> Iterator[Iterable[_T]]:
    """The same items `times` over, computed once and kept in a temporary file."""
    if times == 1:
        yield items
        return
    with file_access("write", "a temporary file"), tempfile.TemporaryFile() as file:
        count = 0

        def recorded() -> Iterator[_T]:
            nonlocal count
            for item in items:
                with file_access("write", "a temporary file"):
                    pickle.dump(item, file)
                count += 1
                yield item

        yield (first := recorded())
        deque(first, maxlen=0)  # whatever the first reader left
        for _ in range(times - 1):
            file.seek(0)
            yield (pickle.load(file) for _ in range(count))


@contextmanager
def spooled(items: Iterable[_T]) -> Iterator[Callable[[], Iterator[_T]]]:
    """Read the items at once into a temporary file, and give a way to go through them at will.

    Unlike the passes of `replayed`, these may be nested.
    """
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
