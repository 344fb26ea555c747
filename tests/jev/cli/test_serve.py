"""The server on real sockets, always on loopback, and the clients that people already have."""

import asyncio
import http.client
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import jevstyle
from jevstyle._cli import main
from tests.jev.scripted import calibration_for
from tests.jev.server.wire import KEY, PATIENCE, receive, request_body, send, wait_for_queue

TICKET = "I was charged twice. This is urgent."
TEAMS = {"billing": "charges and refunds", "shipping": None, "technical": None}
LEVELS = ["low", "medium", "high"]
QUESTIONS = [
    jevstyle.Choice("Which team?", TEAMS),
    jevstyle.Score("How urgent?", LEVELS),
    jevstyle.Noul("Is this about billing?"),
]


@contextmanager
def served(*flags, program=("-m", "jevstyle")):
    command = [sys.executable, *program, "serve", "--model", "demo", "--port", "0", *flags]
    environment = os.environ | {"JEVSTYLE_API_KEY": KEY}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, **output) as process:
        try:
            greeting = process.stdout.readline()
            assert greeting.startswith("jevstyle: serving demo on http://127.0.0.1:"), greeting
            port = int(greeting.rpartition(":")[2])
            yield SimpleNamespace(process=process, port=port, url=f"http://127.0.0.1:{port}")
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A calibrated, order-free server, and the library's model with the same file."""
    file = tmp_path_factory.mktemp("serve") / "calibration.json"
    demo = jevstyle.load("demo")
    calibration_for(demo, order_free=True, temperature=1.1, threshold=0.8).save(file)
    with served(
        "--order-free", "--calibration", str(file), "--max-request-tokens", "20000"
    ) as server:
        server.model = jevstyle.load("demo", order_free=True, calibration=file)
        yield server


@pytest.fixture
def sdk():
    return pytest.importorskip("typesafe_sdk")


def sdk_questions(sdk):
    return {
        "team": sdk.Choice(instructions="Which team?", criteria=TEAMS),
        "urgency": sdk.Score(instructions="How urgent?", criteria=LEVELS),
        "billing": sdk.Noul(instructions="Is this about billing?"),
    }


def assert_is_the_librarys(response, model, state):
    team, urgency, billing = model.score_many(state, QUESTIONS)
    assert response.choices["team"].choice == team.answer
    assert response.choices["team"].probabilities == pytest.approx(team.probabilities, abs=1e-6)
    levels = list(response.scores["urgency"].probabilities.values())
    assert levels == pytest.approx(list(urgency.probabilities.values()), abs=1e-6)
    assert response.nouls["billing"].noul == pytest.approx(billing.probabilities["true"], abs=1e-6)


@pytest.mark.slow
def test_the_sdk(server, sdk):
    with sdk.TypeSafeClient(base_url=server.url, api_key=KEY, timeout=PATIENCE) as client:
        assert [model.name for model in client.models.list().models] == ["demo"]
        sure, unsure = (
            client.system_one(s, sdk_questions(sdk)) for s in (TICKET, "I have a problem")
        )
        assert_is_the_librarys(sure, server.model, TICKET)
        assert sure.scores["urgency"].legend == dict(enumerate(LEVELS))
        assert sure.request_id != unsure.request_id
        answers = [response.raw_http_response.json()["answers"] for response in (sure, unsure)]
        assert [answer["team"]["abstained"] for answer in answers] == [False, True]

        bare = client.system_one(TICKET, {"team": sdk.Choice(criteria=TEAMS)})
        assert bare.choices["team"].choice == "billing"
        with pytest.raises(sdk.TypeSafeBadRequestError, match="Nothing was truncated"):
            client.system_one("7" * 30_000, sdk_questions(sdk))
        with pytest.raises(sdk.TypeSafeBadRequestError, match="20,000"):
            client.system_one("7" * 21_000, sdk_questions(sdk))
    stranger = sdk.TypeSafeClient(base_url=server.url, api_key="wrong", timeout=PATIENCE)
    with stranger, pytest.raises(sdk.TypeSafeAuthenticationError):
        stranger.models.list()


@pytest.mark.slow
def test_the_sdk_with_a_compressed_body(server, sdk):
    if sys.version_info < (3, 14):
        pytest.importorskip("backports.zstd")
    state = {"messages": [TICKET] * 40}
    with sdk.TypeSafeClient(base_url=server.url, api_key=KEY, timeout=PATIENCE) as client:
        response = client.system_one(state, sdk_questions(sdk))
    assert response.raw_http_response.request.headers["content-encoding"] == "zstd"
    assert_is_the_librarys(response, server.model, state)


@pytest.mark.slow
def test_the_async_sdk_gets_no_crossed_answers(server, sdk):
    states = [f"{TICKET} Order {7**power}." for power in range(12)]

    async def ask():
        options = {"base_url": server.url, "api_key": KEY, "timeout": PATIENCE}
        async with sdk.AsyncTypeSafeClient(**options) as client:
            return await asyncio.gather(*(client.system_one(s, sdk_questions(sdk)) for s in states))

    for state, response in zip(states, asyncio.run(ask()), strict=True):
        assert_is_the_librarys(response, server.model, state)


@pytest.mark.slow
def test_the_authors_client(server):
    theirs = pytest.importorskip("jev_style")
    with theirs.JevStyle(base_url=server.url, api_key=KEY, timeout=PATIENCE) as client:
        assert client.models()["data"][0]["context_tokens"] == 25_600
        answer = client.decide(TICKET, {"q": theirs.choice("Which team?", TEAMS)})["answers"]["q"]
        expected = server.model.decide(TICKET, QUESTIONS[0])
        assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-6)
        with pytest.raises(theirs.JevStyleError) as refusal:
            client.decide(TICKET, {"short": theirs.score("How?", ["one level"])})
    assert (refusal.value.status, refusal.value.question) == (422, "short")


@pytest.mark.slow
def test_the_authors_guard(server):
    guard = pytest.importorskip("jev_style.guard")
    settings = guard.DEFAULTS | {"server_url": server.url, "timeout_s": PATIENCE}
    call = {"tool_name": "Bash", "tool_input": {"command": "ls docs"}, "cwd": "/project"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JEV_STYLE_API_KEY", KEY)
        verdict = guard.evaluate(call, settings)
        too_long = guard.evaluate(call | {"tool_input": {"command": "7" * 30_000}}, settings)

    secrets = guard.build_questions()["secrets"]
    question = jevstyle.Noul(secrets["instructions"], **secrets["criteria"])
    expected = server.model.decide(guard.build_state(call, settings), question)
    assert (verdict["source"], verdict["values"].keys()) == ("model", settings["thresholds"].keys())
    assert verdict["values"]["secrets"] == pytest.approx(expected.probabilities["true"], abs=1e-4)
    assert (too_long["decision"], "max_tokens_exceeded" in too_long["error"]) == ("ask", True)


@pytest.mark.slow
def test_the_conformance_suite():
    jevcompat = pytest.importorskip("jevcompat.runner")
    with served() as server:
        report = jevcompat.run(server.url, key=KEY, timeout=PATIENCE)
    failed = {result.id: result.findings for result in report.results if result.status == "fail"}
    # Clients of jev-style's server read its extra fields by their names, which have no `x_`.
    assert list(failed) == ["response.extensions"], failed
    assert report.verdict == "conformant"


@pytest.mark.slow
def test_a_key_does_not_lift_the_host_check_on_loopback(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
    headers = {"Host": "other.example", "Authorization": f"Bearer {KEY}"}
    connection.request("GET", "/v1/models", headers=headers)
    assert receive(connection).status == 403


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="only POSIX can catch SIGTERM")
def test_sigterm_finishes_what_is_in_flight_and_nothing_was_logged():
    with served() as server:
        assert receive(send(server.port, "a secret \ud83d", "/v1/systemone?secret")).status == 422
        # Half a body keeps the request in flight for as long as the test needs.
        body = request_body("a secret").encode()
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
        headers = {"Content-Length": str(len(body)), "Authorization": f"Bearer {KEY}"}
        connection.request("POST", "/v1/systemone", body[:10], headers)
        wait_for_queue(server.port, 1)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            wait_for_queue(server.port, 0)
        connection.send(body[10:])
        assert receive(connection).status == 200
        assert (server.process.communicate(timeout=PATIENCE)[0], server.process.wait()) == ("", 0)


ENDLESS_PASS = """
import sys, threading
from jevstyle._api.engine import DecisionEngine, Outcome
from jevstyle._api.model import engine_of
from jevstyle._pure.job import Job
from jevstyle._cli import main
DecisionEngine.answering = lambda *_: threading.Event().wait()
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="only POSIX can catch SIGTERM")
@pytest.mark.parametrize(
    ("seconds", "signals", "status"), [(1, ["SIGTERM"], 0), (9999, ["SIGINT", "SIGINT"], 130)]
)
def test_shutdown_does_not_wait_for_a_pass_that_never_ends(seconds, signals, status):
    with served("--shutdown-seconds", str(seconds), program=("-c", ENDLESS_PASS)) as server:
        waiting = send(server.port, "endless")
        wait_for_queue(server.port, 1)
        for name in signals:
            server.process.send_signal(signal.Signals[name])
            with pytest.raises(ConnectionError):  # the port is closed, so the signal was seen
                wait_for_queue(server.port, 0)
        output = server.process.communicate(timeout=PATIENCE)[0]
        assert output == "jevstyle: warning: stopped before every request was answered\n"
        assert server.process.returncode == status
        with pytest.raises(ConnectionError):
            receive(waiting)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.example"])
@pytest.mark.parametrize("key", [None, ""])
def test_off_loopback_it_needs_a_key_before_it_binds(host, key, monkeypatch, capsys):
    monkeypatch.setattr("jevstyle._cli.serve._bind", lambda *_: pytest.fail("it tried to bind"))
    monkeypatch.delenv("JEVSTYLE_API_KEY", raising=False)
    if key is not None:
        monkeypatch.setenv("JEVSTYLE_API_KEY", key)
    assert main(["serve", "--model", "demo", "--host", host]) == 1
    assert "JEVSTYLE_API_KEY" in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", "--model", "demo", "--port", str(port)]) == 1
    assert f"cannot listen on 127.0.0.1:{port}" in capsys.readouterr().err
