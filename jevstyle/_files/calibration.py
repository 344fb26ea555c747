"""A calibration and its file."""

from typing import Self

import attrs

from _pinrun.checks import StrPath, require_path
from _pinrun.errors import FormatError, InputError
from _pinrun.files.artifacts import read_document
from _pinrun.files.atomic import atomic_write
from _pinrun.strict_json import Fields, dump_json
from jevstyle._pure.calibration.calibration import (
    EACH_HAS_ITS_OWN,
    FORMAT,
    SUMMARY,
    CalibrationData,
)
from jevstyle._pure.calibration.fitted import FittedQuestion, as_stored

_MAX_BYTES = 1 << 30  # a head of 255 options on the 2B takes 22 MB
_VERSION_2 = ("questions", "fitted")


@attrs.frozen(kw_only=True)
class Calibration(CalibrationData):
    """What `calibrate` or `fit` found. Under a budget, a model that is given it can abstain.

    Each question has its own temperature and threshold in `fitted`, which the figures here only
    sum up. Only a pooled calibration applies these themselves. Printed, it is a report.

    Attributes:
        model_identity: The `identity` of the model that it was made for; others refuse it.
        order_free: Whether that model was order-free. The other setting refuses it too.
        temperature: That of the question with the most labels. After `fit`, 1.
        threshold: The lowest top probability that is accepted, on any question.
        max_error: The share of accepted answers that may be wrong; 1 if none was asked for.
        confidence: How sure it is that a question's bounds hold.
        coverage: The share of the held-out answers that were accepted.
        questions: The questions that `calibrate` saw, unless they were pooled.
        fitted: What was learned, by the question's name. On any other question a model abstains.

    Examples:
        >>> from jevstyle import Calibration
        >>> calibration = Calibration(
        ...     model_identity="an example", order_free=False, temperature=1.2,
        ...     threshold=0.9, max_error=0.05, confidence=0.95, coverage=0.8,
        ... )
        >>> calibration.save("calibration.json")
        >>> Calibration.load("calibration.json") == calibration
        True
    """

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file that `save`, `jevstyle calibrate` or `jevstyle fit` wrote."""
        file = require_path("the calibration file", path)
        fields = Fields.parse(read_document(file, _MAX_BYTES), str(file))
        fields.choice("format", FORMAT)
        absent = _VERSION_2 if fields.choice("version", 1, 2, 3) == 1 else ()
        fields.only(["format", "version", *(x for x in attrs.fields_dict(cls) if x not in absent)])
        listed = [] if absent else fields.children("questions")
        entries = Fields({}, str(file)) if absent else fields.child("fitted")
        try:
            fitted = {name: FittedQuestion._read(entries.child(name)) for name in entries.raw}
            identity, order_free = fields.text("model_identity"), fields.flag("order_free")
            if not fitted:
                return cls(
                    model_identity=identity,
                    order_free=order_free,
                    temperature=fields.number("temperature"),
                    threshold=fields.number("threshold"),
                    max_error=fields.number("max_error"),
                    confidence=fields.number("confidence"),
                    coverage=fields.number("coverage"),
                    questions=[as_stored(question.raw) for question in listed],
                )
            found = cls._of_fit(
                fitted,
                model_identity=identity,
                order_free=order_free,
                max_error=fields.number("max_error") if fields.has("max_error") else None,
                confidence=fields.number("confidence"),
                listed=bool(listed),
            )
            # Someone who edits the summary would expect that to change what is accepted.
            if any(fields.has(key) and fields.raw[key] != getattr(found, key) for key in SUMMARY):
                raise InputError(EACH_HAS_ITS_OWN)
            return found
        except InputError as error:
            raise FormatError(f"{file}: {error}") from None

    def save(self, path: StrPath) -> None:
        """Write the file, whole or not at all."""
        with atomic_write(require_path("the calibration file", path)) as handle:
            handle.write(f"{dump_json(self.to_dict(), indent=2)}\n".encode())


def as_calibration(value: Calibration | StrPath | None) -> Calibration | None:
    return value if value is None or isinstance(value, Calibration) else Calibration.load(value)
