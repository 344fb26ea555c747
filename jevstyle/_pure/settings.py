"""The options that a model is opened with, and that one call may override."""

from typing import Self

import attrs

from _pinrun.checks import require_bool, require_float, require_int, require_text
from _pinrun.errors import InputError
from jevstyle._pure.calibration.calibration import CalibrationData
from jevstyle._pure.protocols.base import DecisionProtocol, RenderOptions
from jevstyle._pure.questions.types import Question

STATE_CACHE_BYTES = 1_500_000_000  # the longest state of the 2B v4 takes 1.1 GB in float32


@attrs.frozen(kw_only=True)
class Settings:
    """How questions are rendered and scored.

    Attributes:
        context_length: The most tokens that the model can read.
        max_len: That, or the user's lower budget.
    """

    protocol: DecisionProtocol
    model_name: str
    context_length: int
    max_len: int = attrs.Factory(lambda self: self.context_length, takes_self=True)
    render_options: RenderOptions = attrs.Factory(RenderOptions)
    calibration: CalibrationData | None = None
    order_free: bool = False
    temperature: float | None = None
    category: str | None = None

    def override(
        self,
        *,
        category: str | None = None,
        temperature: float | None = None,
        head_max: int | None = None,
        max_len: int | None = None,
        order_free: bool | None = None,
    ) -> Self:
        """Apply the options that are not `None`. A budget can only be lowered."""
        new = self
        if category is not None and require_text("category", category):
            self.protocol.check_category(category)
            new = attrs.evolve(new, category=category)
        if temperature is not None:
            new = attrs.evolve(new, temperature=require_float("temperature", temperature, above=0))
        if head_max is not None:
            limits = require_int("head_max", head_max), self.render_options.head_max
            lowest = min(limit for limit in limits if limit is not None)
            new = attrs.evolve(
                new, render_options=attrs.evolve(self.render_options, head_max=lowest)
            )
        if max_len is not None:
            max_len = require_int("max_len", max_len, maximum=self.context_length)
            new = attrs.evolve(new, max_len=min(max_len, self.max_len))
        if order_free is not None:
            new = attrs.evolve(new, order_free=require_bool("order_free", order_free))
        if self.calibration and (new.temperature is not None or new.order_free != self.order_free):
            raise InputError(
                "a calibration's threshold holds only for its own temperature and order_free "
                "setting; drop the option, or the calibration"
            )
        return new

    def temperature_for(self, question: Question) -> float:
        """The temperature before any calibration."""
        return self.temperature or self.protocol.temperature(question, self.category)
