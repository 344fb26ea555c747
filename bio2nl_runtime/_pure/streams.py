"""Going through a long input in bounded memory: with a progress bar, or more than once."""

import pickle
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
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

    return tqdm(results, desc=name, total=length_hint(inputs) or None)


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
