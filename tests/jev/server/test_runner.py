"""Connections whose clients stall."""

import http.client
import socket
import threading
import time
from contextlib import closing, suppress

import pytest

from tests.jev.scripted import scripted
from tests.jev.server.wire import (
    NOUL,
    PATIENCE,
    in_thread,
    receive,
    request_body,
    send,
    wait_for_queue,
    wait_until,
)

STALL = 0.2
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def post(body):
    head = f"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


# An id comes back in the answer, which makes this one far larger than the buffers.
LONG_ANSWER = post(request_body("", {"q" * 300_000: NOUL}))


@pytest.fixture(scope="module")
def running():
    release = threading.Event()
    with in_thread(
        scripted(lambda state, _: [state == "slow" and release.wait(PATIENCE), 0])
    ) as it:
        it.release = release.set
        try:
            yield it
        finally:
            release.set()


@pytest.fixture
def server(running, monkeypatch):
    monkeypatch.setattr("jevstyle._server.runner.STALL_SECONDS", STALL)
    wait_until(lambda: not running.connections)
    return running


def connect(port):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(PATIENCE)
    client.connect(("127.0.0.1", port))
    return client


@pytest.mark.parametrize(
    "sent", [b"", HEALTH[:-5], HEALTH + HEALTH[:-5]], ids=["silent", "half", "one and a half"]
)
def test_a_connection_without_a_whole_request_is_closed(server, sent):
    with connect(server.port) as client, suppress(ConnectionResetError):
        client.sendall(sent)
        assert client.makefile("rb").read().count(b"200 OK") <= sent.count(HEALTH)


def test_trickling_headers_does_not_keep_a_connection(server):
    with connect(server.port) as client, pytest.raises(ConnectionError):
        client.sendall(HEALTH[:-2] + b"X-Slow: ")
        wait_until(lambda: client.sendall(b"a"))


@pytest.mark.parametrize("following", [b"", HEALTH], ids=["one request", "two"])
def test_a_client_that_never_reads_is_dropped(server, monkeypatch, following):
    monkeypatch.setattr("jevstyle._server.runner.STALL_SECONDS", PATIENCE)
    with connect(server.port) as client:
        wait_until(lambda: server.connections)
        monkeypatch.setattr("jevstyle._server.runner.STALL_SECONDS", STALL)
        client.sendall(LONG_ANSWER + following)
        assert client.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: not server.connections)


def test_a_client_may_wait_for_the_model_as_long_as_it_likes(server):
    waiting = send(server.port, "slow")
    time.sleep(2 * STALL)
    server.release()
    assert receive(waiting).status == 200


def test_a_stalled_upload_gives_up_its_place(running, monkeypatch):
    monkeypatch.setattr("jevstyle._server.body.UPLOAD_SECONDS", 0.05)
    with closing(http.client.HTTPConnection("127.0.0.1", running.port, timeout=PATIENCE)) as client:
        client.request("POST", "/v1/systemone", b"{", {"Content-Length": "100"})
        assert receive(client).status == 408
    wait_for_queue(running.port, 0)
