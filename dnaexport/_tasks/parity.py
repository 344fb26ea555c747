"""Holding another implementation of the line protocol to our float32 model."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Literal

import attrs

from dnaexport._api.tokens import TokenModel
from dnaexport._pure.difference import Difference
from dnaexport._tasks.line_client import RuntimeFault, running

PROMPTS = (
    "The capital of France is",
    "",
    "One day",
    "<|user|>\nTell me a story.</s><|assistant|>\n",
    "café 東京 🙂",
    "The river ran past the old mill, and the children counted 1, 2, 3 boats. " * 6,
)


@attrs.frozen
class Outcome:
    prompt: str
    verdict: Literal["same", "rounding", "FAULT"]
    detail: str


def check_parity(
    model: TokenModel,
    program: Sequence[str],
    prompts: Sequence[str],
    *,
    limit: int,
    timeout: float,
) -> Iterator[Outcome]:
    """One outcome for each prompt. A program that has failed is started again for the next."""
    tokenizer, command = model.load_tokenizer(), [*program, *model.arguments()]
    client = None
    with ExitStack() as processes:
        for prompt in prompts:
            ids = tokenizer.encode_prompt(prompt)
            try:
                if client is None:
                    started = running(command, model.dimensions, timeout=timeout)
                    client = processes.enter_context(started)
                tokens = client.generate(client.prompt(ids), limit)
            except RuntimeFault as fault:
                yield Outcome(prompt, "FAULT", f"the runtime {fault}")
                if client is None:
                    return  # it cannot even start
                client = None
                processes.close()
            else:
                yield _judge(prompt, len(tokens), model.differences(ids, tokens))


def _judge(prompt: str, count: int, found: Sequence[Difference]) -> Outcome:
    if not found:
        return Outcome(prompt, "same", f"{count} tokens")
    fault = next((difference for difference in found if not difference.rounding), None)
    if fault is None:
        return Outcome(prompt, "rounding", str(found[0]))
    before = "" if fault is found[0] else f"{found[0]} by rounding, but then "
    return Outcome(prompt, "FAULT", f"{before}{fault}")
