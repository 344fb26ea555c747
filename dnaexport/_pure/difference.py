"""Where another implementation's token is not the model's choice."""

import attrs


@attrs.frozen
class Difference:
    """One such token.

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
