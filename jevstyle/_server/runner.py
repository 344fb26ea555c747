"""uvicorn with two deadlines that it lacks: on stalled connections, and on shutting down."""

import asyncio
import os
import signal
import socket
import threading
from types import FrameType
from typing import NoReturn

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from _pinrun.command import INTERRUPTED, tell

STALL_SECONDS = 10
SHUTDOWN_SECONDS = 20


class Connection(H11Protocol):
    """From connecting, and from each answer, a client has a fixed time to read what it was sent
    and to finish its next request's headers. Trickling bytes does not put that off.
    """

    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(STALL_SECONDS, self._drop_if_stalled)

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(STALL_SECONDS, self._drop_if_stalled)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def _drop_if_stalled(self) -> None:
        being_answered = self.cycle is not None and not self.cycle.response_complete
        if not being_answered or self.transport.get_write_buffer_size():
            self.transport.abort()  # `close` would wait for the client to read


class Runner(uvicorn.Server):
    """For a process of its own, which it ends when requests outlast `shutdown_seconds`."""

    def __init__(self, app: ASGIApp, shutdown_seconds: int) -> None:
        # The access log is off because a URL is the user's text too.
        config = uvicorn.Config(
            app, http=Connection, ws="none", log_level="warning", access_log=False
        )
        super().__init__(config)
        self._shutdown_seconds = shutdown_seconds
        self._status = 0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if sig == signal.SIGINT:
            self._status = INTERRUPTED
        if self.force_exit:  # a second Ctrl-C
            self._abandon()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        deadline = threading.Timer(self._shutdown_seconds, self._abandon)
        deadline.start()
        try:
            await super().shutdown(sockets)
        finally:
            deadline.cancel()

    def _abandon(self) -> NoReturn:
        """A pass cannot be interrupted, and Python would wait for it. No file is being written."""
        try:
            tell("jevstyle: warning: stopped before every request was answered")
        finally:
            os._exit(self._status)
