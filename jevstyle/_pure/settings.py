"""The options that a model is opened with, and that one call may override."""

from typing import Self

import attrs

from _pinrun.checks import require_bool, require_float, require_int, require_text
from _pinrun.errors import InputError
from jevstyle._pure.calibration.calibration import Calibration
from jevstyle._pure.questions.types import Question
from jevstyle._pure.readout_config import Release

STATE_CACHE_BYTES = 1_500_000_000  # the longest state of the 2B v4 takes 1.1 GB in float32


@attrs.frozen(kw_only=True)
class Settings:
    release: Release
    max_len: int
    head_max: int
    split_options: bool
    calibration: Calibration | None
    order_free: bool
    temperature: float | None = None
    category: str | None = None

    @classmethod
    def of(
        cls,
        release: Release,
        *,
        split_options: bool,
        order_free: bool,
        calibration: Calibration | None,
    ) -> Self:
        return cls(
            release=release,
            max_len=release.max_len,
            head_max=release.head_max,
            split_options=require_bool("split_options", split_options),
            order_free=require_bool("order_free", order_free),
            calibration=calibration,
        )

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
            new = attrs.evolve(new, category=category)
        if temperature is not None:
            new = attrs.evolve(new, temperature=require_float("temperature", temperature, above=0))
        if head_max is not None:
            new = attrs.evolve(new, head_max=min(require_int("head_max", head_max), self.head_max))
        if max_len is not None:
            max_len = require_int("max_len", max_len, maximum=self.release.max_len)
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
        fitted = self.release.temperatures
        return self.temperature or fitted.choose(question.qtype, len(question.names), self.category)
