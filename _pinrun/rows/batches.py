"""Working ahead in a stream of rows without losing those that come before any damage."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from _pinrun.errors import PinrunError

_T = TypeVar("_T")


def batches(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    """Lists of up to `size` items. If the input breaks off, its last items come before the error.

    Bad rows count as items, so a long run of them takes no more memory than a batch.
    """
    batch: list[_T] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except PinrunError:
        if batch:
            yield batch
        raise
    if batch:
        yield batch
