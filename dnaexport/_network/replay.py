"""Checking greedy tokens from elsewhere against a model, and telling rounding from a fault."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dnaexport._network.diskchat import DiskChat
from dnaexport._pure.difference import Difference
from dnaexport._pure.routing import near_routes, route, routing_margin
from dnaexport._pure.sampling import Scores

# Two correct float32 programs add in different orders. Builds of the C runtime differ by about
# three millionths of the largest logit; this leaves them a factor of thirty.
ROUNDING = 1e-4


def differences(model: DiskChat, prompt: Sequence[int], tokens: Sequence[int]) -> list[Difference]:
    """Every token that the model would not have chosen after the ones before it.

    The model follows their tokens rather than its own. That takes one pass, and a fault is still
    found after a near tie has sent the two sides different ways.
    """
    with model.engine.running():
        return list(_differences(model, prompt, tokens))


def _differences(
    model: DiskChat, prompt: Sequence[int], tokens: Sequence[int]
) -> Iterator[Difference]:
    _, outputs = model.forward(model.initial_state, [*prompt, *tokens[:-1]], last=len(tokens))
    rows = torch.split(outputs, 1)
    scores = [model.key_scores(x) for x in rows]
    features = [
        model.read_memory(x, route(*halves)) for x, halves in zip(rows, scores, strict=True)
    ]
    for position, logits in enumerate(model.lm_head.logits(torch.cat(features))):
        ours, theirs = int(logits.argmax()), tokens[position]
        if ours != theirs:
            margins = float(logits[ours] - logits[theirs]), routing_margin(*scores[position])
            rounding = _nearly_best(logits, theirs) or _rerouted(model, rows[position], theirs)
            yield Difference(position, ours, theirs, *margins, rounding)


def _nearly_best(logits: Scores, token: int) -> bool:
    return bool(logits.max() - logits[token] <= ROUNDING * abs(logits).max())


def _rerouted(model: DiskChat, x: Tensor, token: int) -> bool:
    """Whether rounding could have chosen other rows of the table, from which `token` follows."""
    alpha, beta = model.key_scores(x)
    slack = ROUNDING * float(max(abs(alpha).max(), abs(beta).max()))
    if routing_margin(alpha, beta) > slack:
        return False
    features = [model.read_memory(x, other) for other in near_routes(alpha, beta, slack)]
    return any(_nearly_best(logits, token) for logits in model.lm_head.logits(torch.cat(features)))
