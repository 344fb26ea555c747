"""Checking greedy tokens from elsewhere against a model, and telling rounding from a fault."""

from collections.abc import Sequence

import attrs
import torch
from torch import Tensor

from dnaexport._network.diskchat import Model
from dnaexport._pure.routing import near_routes, route, routing_margin
from dnaexport._pure.sampling import Scores

# Two correct float32 programs add in different orders. Builds of the C runtime differ by about
# three millionths of the largest logit; this leaves them a factor of thirty.
ROUNDING = 1e-4


@attrs.frozen
class Difference:
    """A place where the other side's token is not the model's choice.

    `logit_margin` is how far their token's logit is below ours. `routing_margin` is how close
    the model came to reading other rows of the table, which would change every logit.
    """

    position: int
    ours: int
    theirs: int
    logit_margin: float
    routing_margin: float
    rounding: bool

    def __str__(self) -> str:
        return (
            f"token {self.position + 1} is {self.theirs}, not {self.ours} (logit margin "
            f"{self.logit_margin:.2g}, routing margin {self.routing_margin:.2g})"
        )


@torch.inference_mode()
def differences(model: Model, prompt: Sequence[int], tokens: Sequence[int]) -> list[Difference]:
    """Every token that the model would not have chosen after the ones before it.

    The model follows their tokens rather than its own. That takes one pass, and a fault is still
    found after a near tie has sent the two sides different ways.
    """
    _, outputs = model.feed(model.blank, [*prompt, *tokens[:-1]], last=len(tokens))
    rows = torch.split(outputs, 1)
    scores = [model.key_scores(x) for x in rows]
    features = [model.recall(x, route(*halves)) for x, halves in zip(rows, scores, strict=True)]
    found = []
    for position, logits in enumerate(model.head.logits(torch.cat(features))):
        ours, theirs = int(logits.argmax()), tokens[position]
        if ours != theirs:
            margins = float(logits[ours] - logits[theirs]), routing_margin(*scores[position])
            rounding = _nearly_best(logits, theirs) or _rerouted(model, rows[position], theirs)
            found.append(Difference(position, ours, theirs, *margins, rounding))
    return found


def _nearly_best(logits: Scores, token: int) -> bool:
    return bool(logits.max() - logits[token] <= ROUNDING * abs(logits).max())


def _rerouted(model: Model, x: Tensor, token: int) -> bool:
    """Whether rounding could have chosen other rows of the table, from which `token` follows."""
    alpha, beta = model.key_scores(x)
    slack = ROUNDING * float(max(abs(alpha).max(), abs(beta).max()))
    if routing_margin(alpha, beta) > slack:
        return False
    features = [model.recall(x, other) for other in near_routes(alpha, beta, slack)]
    return any(_nearly_best(logits, token) for logits in model.head.logits(torch.cat(features)))
