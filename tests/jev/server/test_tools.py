"""The MCP tools, called through the SDK's own client."""

import asyncio
import json
import math
import os
import sys
from types import SimpleNamespace

import pytest

import jevstyle
from tests.jev.scripted import calibration_for, scripted
from tests.jev.server.fitted import fitted_on

mcp = pytest.importorskip("mcp")

from jevstyle._server.service import Service  # noqa: E402
from jevstyle._server.tools import create_server  # noqa: E402

NOUL = {"type": "noul", "instructions": "Late?"}
CALLS = {
    "noul": {"question": "Late?", "true_means": "past its date"},
    "choice": {"question": "Which team?", "options": ["billing", "tech"]},
    "score": {"question": "How bad?", "levels": ["low", {"label": "mid"}, "high"]},
    "decide": {"questions": {"late": NOUL}},
}


def judge(state, options):
    odds = {"billing": [7, 3], "level 0: low": [1, 2, 7]}.get(options[0], [1, 3])
    return list(map(math.log, odds))


def server_of(model):
    return create_server(Service(model, 1000))


def talk(server, conversation):
    async def connected():
        async with mcp.Client(server) as client:
            return await conversation(client)

    return asyncio.run(connected())


def call(server, tool, state="Hello", **arguments):
    return talk(server, lambda client: client.call_tool(tool, {"state": state, **arguments}))


def answer(server, tool, **arguments):
    result = call(server, tool, **CALLS[tool] | arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return json.loads(result.content[0].text, parse_float=lambda text: round(float(text), 9))


@pytest.fixture(scope="module")
def server():
    return server_of(scripted(judge, temperature=1.0))


def test_each_tools_answer(server):
    assert answer(server, "noul").items() >= {"p_true": 0.75, "answer": True}.items()
    choice = {"choice": "billing", "probabilities": {"billing": 0.7, "tech": 0.3}}
    assert answer(server, "choice").items() >= choice.items()
    assert answer(server, "score").items() >= {"level": "high", "score": 1.6}.items()
    assert answer(server, "decide")["answers"] == {"late": {"type": "noul", "noul": 0.75}}


def test_every_tool_passes_abstained_on():
    calibration = calibration_for(jevstyle.load("demo"), threshold=0.72)
    careful = server_of(scripted(judge, calibration=calibration))
    abstained = [answer(careful, tool)["abstained"] for tool in ("noul", "choice", "score")]
    assert abstained == [False, True, True]
    assert answer(careful, "decide")["answers"]["late"]["abstained"] is False
    info = talk(careful, lambda client: client.call_tool("model_info"))
    assert info.structured_content["calibrated"] is True


def test_every_tool_says_why_it_abstained_under_a_fitted_calibration():
    fitted = server_of(scripted(judge, calibration=fitted_on(jevstyle.load("demo"), "Another?")))
    answers = [answer(fitted, tool) for tool in ("noul", "choice", "score")]
    answers.append(answer(fitted, "decide")["answers"]["late"])
    assert all(each["abstained"] and "fit" in each["abstain_reason"] for each in answers)


def test_an_agent_set_up_for_the_authors_tools_finds_the_same_here(server):
    module = pytest.importorskip("jev_style.mcp_server")
    service = Service(scripted(judge, temperature=1.0), 1000)
    backend = SimpleNamespace(
        decide=lambda body: asyncio.run(service.answer(*service.prepare(body)))
    )
    theirs = module.build_server(backend)

    def signatures(server):
        tools = talk(server, lambda client: client.list_tools()).tools
        schemas = {tool.name: tool.input_schema for tool in tools}
        return {name: (list(s["properties"]), s.get("required")) for name, s in schemas.items()}

    assert signatures(server) == signatures(theirs)
    for tool in ("noul", "choice", "score"):
        expected = json.loads(call(theirs, tool, **CALLS[tool]).content[0].text)
        ours = call(server, tool, **CALLS[tool]).structured_content
        del expected["total_ms"]
        assert ours.items() >= expected.items()


@pytest.mark.parametrize("state", ["null", '{"a":1,"a":2}', "[1,2]", "007", {"é": [1]}, [1, None]])
def test_the_model_reads_the_state_as_it_was_sent(state):
    seen = []
    answer(server_of(scripted(lambda text, _: seen.append(text) or [0, 1])), "noul", state=state)
    assert seen == [state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)]


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("noul", {"state": 5}, "invalid_request: 'state' must be"),
        ("noul", {"state": "7" * 2000}, "max_tokens_exceeded"),
        ("noul", {"question": " "}, "blank"),
        ("choice", {"options": ["a", "a"]}, "appears twice"),
        ("choice", {"options": {}}, "invalid_question"),
        ("score", {"levels": ["one"]}, "2 to 10 levels"),
        ("noul", {"images": ["a.png"]}, "takes no 'images'"),
        ("noul", {"options": ["a", "b"]}, "takes no 'options'"),
        ("noul", {"true_mean": "late"}, "did you mean 'true_means'"),
        ("decide", {"order_free": True}, "takes no 'order_free'"),
        ("decide", {"questions": {"late": NOUL | {"true_means": "a"}}}, "takes no 'true_means'"),
        ("decide", {"questions": {"late": NOUL | {"critera": {}}}}, "did you mean 'criteria'"),
    ],
)
def test_a_refusal_tells_the_agent_what_to_mend(server, tool, arguments, words):
    result = call(server, tool, **CALLS[tool] | arguments)
    assert result.is_error
    assert words in result.content[0].text


def test_a_broken_model_gives_no_answer():
    result = call(server_of(scripted(lambda *_: [math.nan, 0])), "noul", **CALLS["noul"])
    assert result.is_error
    assert "not finite" in result.content[0].text


def test_a_crash_logs_no_text(caplog):
    broken = server_of(scripted(lambda text, _: {}[text]))
    assert call(broken, "noul", "a secret", question="?").is_error
    assert "KeyError" in caplog.text
    assert "a secret" not in caplog.text


def test_the_schemas_admit_no_other_argument(server):
    tools = talk(server, lambda client: client.list_tools()).tools
    assert {tool.input_schema["additionalProperties"] for tool in tools} == {False}


@pytest.mark.slow
def test_the_command(tmp_path):
    file = tmp_path / "calibration.json"
    calibration_for(jevstyle.load("demo"), threshold=0.5).save(file)
    words = ["-m", "jevstyle", "mcp", "--model", "demo", "--calibration", str(file)]
    command = mcp.StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))
    asked = {"state": "My parcel is late.", "options": ["billing", "shipping"]}
    result = answer(mcp.stdio_client(command), "choice", **asked)
    assert (result["choice"], result["abstained"]) == ("shipping", False)
