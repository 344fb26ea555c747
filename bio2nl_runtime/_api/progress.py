"""A progress bar, on request."""

from collections.abc import Iterable
from operator import length_hint
from typing import TypeVar

from _pinrun.checks import require_bool

_T = TypeVar("_T")


def with_progress(
    results: Iterable[_T], inputs: object, name: str, *, progress: bool
) -> Iterable[_T]:
    """The results, counted on standard error against the length of `inputs` if it has one."""
    if not require_bool("progress", progress):
        return results
    from tqdm import tqdm

    total = 0 if isinstance(inputs, str) else length_hint(inputs)
    return tqdm(results, desc=name, total=total or None)
