"""The count of requests in the server, and its limit."""

from collections.abc import Iterator
from contextlib import contextmanager

from jevstyle._tasks.systemone import Refusal

MAX_QUEUE = 64


class Queue:
    """Only the event loop may call it."""

    def __init__(self, capacity: int, what: str = "requests") -> None:
        self.length = 0
        self._capacity = capacity
        self._what = what

    @contextmanager
    def place(self) -> Iterator[None]:
        """Held from before the body is read, so that the capacity bounds memory as well."""
        if self.length >= self._capacity:
            message = (
                f"the queue holds {self._capacity} {self._what} and is full; try again shortly"
            )
            raise Refusal("queue_full", message)
        self.length += 1
        try:
            yield
        finally:
            self.length -= 1
