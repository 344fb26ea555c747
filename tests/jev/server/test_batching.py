"""Requests that meet in the server. The model is held in a pass while the test lines them up."""

import math
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from jevstyle._api.engine import DecisionEngine
from tests.jev.scripted import scripted
from tests.jev.server.wire import PATIENCE, in_thread, receive, send, wait_for_queue, wait_until

pytest.importorskip("anyio")

from jevstyle._server.batching import RequestBatcher

LARGE = "7" * 20_000  # a token each, so ten passes


def judge(state, options):
    if state == "crash":
        raise RuntimeError
    return [0.0, math.nan if state == "nan" else math.log(len(state))]


def is_own_answer(response, state):
    return response.body["answers"]["q"]["noul"] == pytest.approx(len(state) / (len(state) + 1))


@pytest.fixture(scope="module")
def running():
    model = scripted(judge, temperature=1.0, state_cache_bytes=0)
    with in_thread(model, max_queue=6) as server:
        server.model = model
        yield server


@pytest.fixture
def server(running, monkeypatch):
    """`passes` has the number of states in each pass begun; none ends until `release`."""
    backend, passes, released = running.model._engine.scorer._backend, [], threading.Event()
    run, answer, arrived = backend.run, RequestBatcher.answer, []

    def held(self, readings):
        passes.append(len(readings))
        released.wait(PATIENCE)
        return run(readings)

    monkeypatch.setattr(type(backend), "run", held)
    monkeypatch.setattr(RequestBatcher, "answer", lambda *args: arrived.append(1) or answer(*args))

    def line_up(*states):
        connections = []
        for state in states:
            arrived.clear()
            connections.append(stack.enter_context(closing(send(running.port, state))))
            wait_until(lambda: arrived and passes)
        return connections

    def leave(connection):
        """Returns once the server has noticed."""
        address = connection.sock.getsockname()
        connection.close()
        wait_until(lambda: all(each.client != address for each in list(running.connections)))
        receive(send(running.port, path="/healthz"))

    with ExitStack() as stack:
        yield SimpleNamespace(
            port=running.port, passes=passes, release=released.set, line_up=line_up, leave=leave
        )
        released.set()
    wait_for_queue(running.port, 0)


def test_one_request_starts_alone_and_those_that_waited_share_a_pass(server):
    states = ["a", "bb", "ccc", "dddd"]
    connections = server.line_up(*states)
    server.release()
    assert all(map(is_own_answer, map(receive, connections), states))
    assert server.passes == [1, 3]


def test_a_batch_takes_what_fits_and_the_rest_goes_next(server):
    states = ["a", "7" * 1200, "8" * 1201, "bb"]
    connections = server.line_up(*states)
    server.release()
    assert all(map(is_own_answer, map(receive, connections), states))
    assert server.passes == [1, 2, 1]


@pytest.mark.parametrize("bad", ["nan", "crash"])
def test_a_request_that_fails_spoils_no_neighbour(server, bad):
    _, before, failing, after = server.line_up("a", "bb", bad, "dddd")
    server.release()
    assert receive(failing).status == 500
    assert is_own_answer(receive(before), "bb") and is_own_answer(receive(after), "dddd")
    assert server.passes[1] == 3


def test_a_busy_server_refuses_at_once(server):
    server.line_up("a")
    assert receive(send(server.port, 5)).status == 422
    assert receive(send(server.port, "7" * 30_000)).status == 400
    server.line_up(*"bcdef")
    refused = receive(send(server.port, "one too many"))
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")


def test_a_request_abandoned_in_the_line_never_reaches_the_model(server, caplog):
    first, abandoned, patient = server.line_up("a", "bb", "ccc")
    server.leave(abandoned)
    server.leave(first)
    server.release()
    assert is_own_answer(receive(patient), "ccc")
    assert server.passes == [1, 1]
    assert not caplog.records


def test_a_large_request_is_dropped_between_passes(server, caplog):
    (large,) = server.line_up(LARGE)
    server.leave(large)
    server.release()
    wait_for_queue(server.port, 0)
    assert server.passes == [1]
    assert not caplog.records


def test_small_requests_get_through_beside_large_ones(server, monkeypatch):
    started, finished, answering = [], [], DecisionEngine.answering

    def noting(model, batch):
        started.append(batch)
        outcomes = yield from answering(model, batch)
        finished.append(batch[0].tokens)
        return outcomes

    monkeypatch.setattr(DecisionEngine, "answering", noting)
    states = [LARGE, LARGE + "7", "a"]
    connections = server.line_up(*states)
    wait_until(lambda: len(started) == 2)
    server.release()
    assert all(map(is_own_answer, map(receive, connections), states))
    assert finished == sorted(finished)
