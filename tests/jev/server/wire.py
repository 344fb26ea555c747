"""Servers on loopback, and a plain client for them."""

import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

uvicorn = pytest.importorskip("uvicorn")

from jevstyle._server.runner import Connection  # noqa: E402
from jevstyle.server import create_app  # noqa: E402

KEY = "sesame"
PATIENCE = 120
NOUL = {"type": "noul", "instructions": "?"}


def request_body(state, questions=None):
    return json.dumps({"state": state, "questions": questions or {"q": NOUL}})


def send(port, state=None, path="/v1/systemone", questions=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    method, body = ("GET", None) if state is None else ("POST", request_body(state, questions))
    connection.request(method, path, body, {"Authorization": f"Bearer {KEY}"})
    return connection


def receive(connection):
    with closing(connection):
        response = connection.getresponse()
        return SimpleNamespace(
            status=response.status, headers=response.headers, body=json.load(response)
        )


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_queue(port, length):
    wait_until(lambda: receive(send(port, path="/healthz")).body["queue"] == length)


@contextmanager
def in_thread(model, **options):
    """With the connections of `jevstyle serve`, and buffers so small that they fill at once."""
    app = create_app(model, **options)
    server = uvicorn.Server(uvicorn.Config(app, http=Connection, ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        port = listener.getsockname()[1]
        pool.submit(server.run, [listener])
        try:
            yield SimpleNamespace(port=port, connections=server.server_state.connections)
        finally:
            server.should_exit = True
