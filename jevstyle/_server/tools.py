"""The model as MCP tools, with the names and arguments that the `jev-style` package gave its own.

An agent reads the tools' docstrings to learn how to call them.
"""

import inspect
from collections.abc import Collection
from typing import Annotated, Any, TypeAlias

import anyio
import attrs
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool, ToolAnnotations
from pydantic import SkipValidation, WithJsonSchema

from _pinrun import __version__
from _pinrun.checks import short_repr, suggestion
from _pinrun.errors import PinrunError
from _pinrun.strict_json import Json
from jevstyle._pure.questions.types import Choice
from jevstyle._server.service import Service, log_failure
from jevstyle._tasks.systemone import Refusal

_Object: TypeAlias = dict[str, Any]

# Unless an argument is declared as text alone, the SDK decodes text that looks like JSON, and the
# model would read something else than was sent. The service checks the state's type.
_ANY_STATE = {"anyOf": [{"type": "string"}, {"type": "object"}, {"type": "array", "items": {}}]}
_State: TypeAlias = Annotated[str, SkipValidation, WithJsonSchema(_ANY_STATE)]

_QUESTION_KEYS = ("type", "instructions", "criteria")

_INSTRUCTIONS = """\
These tools ask a local model about a state: any text, JSON object or JSON array. The model writes \
no text; it gives each possible answer a probability. For several questions about one state, call \
`decide` once. A state and one question may have {max_len:,} tokens together; longer input is \
refused, never cut. {abstention}"""
_CALIBRATED = (
    "Every answer has `abstained`. Act on an answer only if that is false; otherwise ask a person."
)
_UNCALIBRATED = "No error rate is certified: the model answers however unsure it is."


def create_server(service: Service) -> MCPServer:
    model, tools = service.model, _Tools(service)
    abstention = _CALIBRATED if service.is_certified else _UNCALIBRATED
    server = _StrictServer(
        "jevstyle",
        instructions=_INSTRUCTIONS.format(max_len=model.max_len, abstention=abstention),
        version=__version__,
        log_level="WARNING",  # below that, the SDK logs refusals, which quote the user's text
    )
    harmless = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    for tool in (tools.decide, tools.noul, tools.choice, tools.score, tools.model_info):
        server.add_tool(tool, description=inspect.getdoc(tool), annotations=harmless)
    return server


class _StrictServer(MCPServer):
    """The SDK drops arguments that a tool does not have. This one says so, and refuses them."""

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema["additionalProperties"] = False
        return tools

    async def call_tool(self, name: str, arguments: _Object, context: Any = None) -> Any:
        for tool in await self.list_tools():
            if tool.name == name:
                _refuse_unknown(f"the tool {name!r}", arguments, tool.input_schema["properties"])
        return await super().call_tool(name, arguments, context)


def _refuse_unknown(subject: str, given: Collection[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            hint = suggestion(key, known) if known else "it takes none"
            raise ToolError(f"invalid_request: {subject} takes no {short_repr(key)}; {hint}")


@attrs.frozen
class _Tools:
    service: Service

    async def decide(self, state: _State, questions: dict[str, _Object]) -> _Object:
        """Answer several questions on one reading of the state.

        `questions` maps an id of your choosing to one of:
        {"type": "noul", "instructions": "A yes-or-no question"}
        {"type": "choice", "instructions": "...", "criteria": {"name": "description or null"}}
        {"type": "score", "instructions": "...", "criteria": ["lowest level", "highest level"]}

        `answers` has the same ids. A noul's `noul` is the probability of yes; the other types
        have the fields of the tools of their names.
        """
        for name, question in questions.items():
            if "type" in question:  # the compact form is strict by itself
                _refuse_unknown(f"the question {short_repr(name)}", question, _QUESTION_KEYS)
        fields: dict[str, Json] = {"state": state, "questions": questions}
        try:
            query, job = await anyio.to_thread.run_sync(self.service.prepare, fields)
            return await self.service.answer(query, job)
        except Refusal as refusal:
            raise ToolError(f"{refusal.code}: {refusal}") from None
        except PinrunError as error:
            raise ToolError(f"internal_error: {error}") from None
        except Exception as error:  # which the SDK would log with its message
            raise ToolError(f"internal_error: {log_failure('a call', error)}") from None

    async def noul(
        self,
        state: _State,
        question: str,
        true_means: str | None = None,
        false_means: str | None = None,
    ) -> _Object:
        """Answer a yes-or-no question about the state, or judge whether a statement holds.

        `true_means` and `false_means` may say what counts as each. Gives `p_true`, the
        probability of yes, and `answer`, whether that is at least a half.
        """
        result = await self._ask(
            state, "noul", question, {"true": true_means, "false": false_means}
        )
        p_true = result.pop("noul")
        return {"p_true": p_true, "answer": p_true >= 0.5, **result}

    async def choice(
        self, state: _State, question: str, options: list[str] | dict[str, str | None]
    ) -> _Object:
        """Pick the option that fits the state best.

        `options` lists up to 255 names, or maps each to a description or null. Gives `choice`,
        every option's `probabilities`, and `confidence`: 0 if all are alike, 1 if one has them all.
        """
        if isinstance(options, list):
            try:
                options = Choice(question, options).options  # which refuses a repeated name
            except PinrunError as error:
                raise ToolError(f"invalid_question: {error}") from None
        return await self._ask(state, "choice", question, options)

    async def score(self, state: _State, question: str, levels: list[str | _Object]) -> _Object:
        """Place the state on a scale.

        `levels` lists 2 to 10, lowest first, each a text or {"label", "description"}. Gives
        `level`, the likeliest one's name, and `score`, the expected position counted from 0.
        `probabilities` and `legend` give each position's probability and name.
        """
        result = await self._ask(state, "score", question, levels)
        likeliest = max(result["probabilities"], key=result["probabilities"].get)
        return {"level": result["legend"][likeliest], **result}

    async def model_info(self) -> _Object:
        """The model's name, the most tokens that it reads, and whether it can abstain."""
        backend, calibrated = self.service.model.backend, self.service.is_certified
        return {"backend": backend, "calibrated": calibrated, **self.service.describe()}

    async def _ask(self, state: str, qtype: str, question: str, criteria: Json) -> _Object:
        """One answer with all its fields, so that none that a calibration adds is lost."""
        asked = {"type": qtype, "instructions": question, "criteria": criteria}
        response = await self.decide(state, {qtype: asked})
        return {
            **response["answers"][qtype],
            "model": response["model"],
            "input_tokens": response["usage"]["input_tokens"],
            "total_ms": response["timing"]["total_ms"],
        }
