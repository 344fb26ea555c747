"""A temperature and an acceptance threshold for one model, and the file that holds them."""

from typing import Self

import attrs

from _pinrun.checks import StrPath, require_bool, require_float, require_path, require_text
from _pinrun.errors import FormatError, InputError
from _pinrun.files.artifacts import read_document
from _pinrun.files.atomic import atomic_write
from _pinrun.strict_json import Fields, Json, dump_json

_FORMAT = "jevstyle-calibration"
_VERSION = 1
_MAX_BYTES = 1 << 16


@attrs.frozen(kw_only=True)
class Calibration:
    """What `calibrate` found. A model that is given it abstains under the threshold.

    Attributes:
        model_identity: The `identity` of the model that it was fitted on; others refuse it.
        order_free: Whether that model was order-free. The other setting refuses it too.
        temperature: Takes the place of every temperature of the release.
        threshold: The lowest top probability that is accepted.
        max_error: The share of accepted answers that may be wrong.
        confidence: How sure it is that the share stays within `max_error`.
        coverage: The share of the held-out answers that the threshold accepted.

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

    model_identity: str
    order_free: bool
    temperature: float
    threshold: float
    max_error: float
    confidence: float
    coverage: float

    def __attrs_post_init__(self) -> None:
        require_text("model_identity", self.model_identity)
        require_bool("order_free", self.order_free)
        require_float("temperature", self.temperature, above=0)
        require_float("threshold", self.threshold, above=0, maximum=1)
        require_float("max_error", self.max_error, above=0, below=1)
        require_float("confidence", self.confidence, above=0, below=1)
        require_float("coverage", self.coverage, minimum=0, maximum=1)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file that `save` or `jevstyle calibrate` wrote."""
        file = require_path("the calibration file", path)
        fields = Fields.parse(read_document(file, _MAX_BYTES), str(file))
        fields.choice("format", _FORMAT)
        fields.choice("version", _VERSION)
        fields.only(["format", "version", *attrs.fields_dict(cls)])
        try:
            return cls(
                model_identity=fields.text("model_identity"),
                order_free=fields.flag("order_free"),
                temperature=fields.number("temperature"),
                threshold=fields.number("threshold"),
                max_error=fields.number("max_error"),
                confidence=fields.number("confidence"),
                coverage=fields.number("coverage"),
            )
        except InputError as error:
            raise FormatError(f"{file}: {error}") from None

    def save(self, path: StrPath) -> None:
        """Write the file, whole or not at all."""
        with atomic_write(require_path("the calibration file", path)) as handle:
            handle.write(f"{dump_json(self.to_dict(), indent=2)}\n".encode())

    def to_dict(self) -> dict[str, Json]:
        """The content of the file."""
        return {"format": _FORMAT, "version": _VERSION, **attrs.asdict(self)}


def check_fit(calibration: Calibration, *, identity: str, order_free: bool) -> None:
    """Refuse a calibration whose promise was made about other probabilities than this model's."""
    if calibration.model_identity != identity:
        raise InputError(
            f"the calibration was made for other weights ({calibration.model_identity}, "
            f"not {identity}); run `jevstyle calibrate` with this model"
        )
    if calibration.order_free != order_free:
        raise InputError(
            f"the calibration was made with order_free={calibration.order_free}; use it with "
            f"that setting, or calibrate again with order_free={order_free}"
        )
