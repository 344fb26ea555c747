"""`jevstyle serve`."""

import argparse
import os
import signal
import socket

from _pinrun.checks import require_int
from _pinrun.command import positive_int, tell
from _pinrun.errors import InputError, file_access, needs_extra
from jevstyle._cli.options import add_model_arguments, open_model

with needs_extra("server"):
    from jevstyle._server.access import is_loopback, require_key
    from jevstyle._server.queue import MAX_QUEUE
    from jevstyle._server.runner import SHUTDOWN_SECONDS, Runner
    from jevstyle._server.service import MAX_REQUEST_TOKENS
    from jevstyle.server import create_app

# Not a flag, which every user of the machine could read in the list of processes.
_KEY_VARIABLE = "JEVSTYLE_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help=f"anything but loopback needs a key in {_KEY_VARIABLE}")
    add("--port", type=int, default=8765, help="0 takes a free one (8765)")
    for flag, default, meaning in (
        ("--max-queue", MAX_QUEUE, "the most requests that may wait"),
        ("--max-request-tokens", MAX_REQUEST_TOKENS, "the most in a state and all its questions"),
        ("--shutdown-seconds", SHUTDOWN_SECONDS, "how long requests may go on after SIGTERM"),
    ):
        add(flag, type=positive_int, default=default, metavar="N", help=f"{meaning} ({default})")
    add_model_arguments(parser, images=True)


def run(arguments: argparse.Namespace) -> int:
    host, api_key = arguments.host, os.environ.get(_KEY_VARIABLE)
    if api_key is not None:
        require_key(_KEY_VARIABLE, api_key)
    elif not is_loopback(host):
        raise InputError(f"other machines could reach {host!r}; set {_KEY_VARIABLE} to a key first")
    port = require_int("--port", arguments.port, maximum=65535)
    with _bind(host, port) as listener, open_model(arguments) as model:
        app = create_app(
            model,
            api_key=api_key,
            loopback_only=is_loopback(host),
            max_queue=arguments.max_queue,
            max_request_tokens=arguments.max_request_tokens,
        )
        server = Runner(app, arguments.shutdown_seconds)
        # Having drained, uvicorn raises the signal again, which its own handler makes harmless.
        signal.signal(signal.SIGTERM, server.handle_exit)
        listener.listen(server.config.backlog)
        address = f"[{host}]" if ":" in host else host
        tell(f"jevstyle: serving {model.name} on http://{address}:{listener.getsockname()[1]}")
        server.run([listener])
    return 0


def _bind(host: str, port: int) -> socket.socket:
    """Claim the port before the model is loaded, so that a clash shows at once."""
    with file_access("listen on", f"{host}:{port}"):
        try:
            family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        except UnicodeError:
            raise InputError(f"--host {host!r} is not a host name") from None
        # Unless the protocol is named, asyncio leaves Nagle's 40 ms delay on.
        listener = socket.socket(family, kind, socket.IPPROTO_TCP)
        if os.name == "posix":  # on Windows it would let another process take the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address)
        except OSError:
            listener.close()
            raise
        return listener
