"""Labels, in the codings that people use. One that could mean two things is named, not guessed."""

from collections.abc import Iterable, Mapping

from _pinrun.checks import short_repr, suggestion
from _pinrun.errors import InputError
from _pinrun.rows.cells import ClassName, is_missing, number_in, plain, unescape_formula

# How GLUE and Hugging Face's data sets say that a test row's label is withheld.
_WITHHELD = -1
_TRUTH = dict.fromkeys(["0", "false", "no", "n", "f"], 0) | dict.fromkeys(
    ["1", "true", "yes", "y", "t"], 1
)


def option_label(label: object, positions: Mapping[str, int]) -> int | None:
    """The position of the option that a label spells, or `None` for a row without a label.

    An option's own spelling comes first, so one that is called `none` or `-1` can be a label.
    """
    label = plain(label)
    if label is None:
        return None
    if isinstance(label, ClassName) and _is_only_coded(label, positions):
        return positions[str(label.code)]
    number = number_in(label)
    for spelling in (str(label), unescape_formula(str(label if number is None else number))):
        if spelling in positions:
            return positions[spelling]
    folded = str(label).strip().casefold()
    alike = {position for name, position in positions.items() if name.casefold() == folded}
    if len(alike) == 1:
        return alike.pop()
    if is_missing(label) or number == _WITHHELD:
        return None
    raise InputError(
        f"the label {short_repr(label)} is unknown; {suggestion(str(label), positions)}"
    )


def _is_only_coded(label: ClassName, positions: Mapping[str, int]) -> bool:
    """Whether none of its column's names is an option and every code is, as in MRPC."""
    codes = map(str, range(len(label.names)))
    options = set(map(str.casefold, positions))
    return options.issuperset(codes) and options.isdisjoint(map(str.casefold, label.names))


def binary_label(label: object) -> int | None:
    """0 or 1, or `None` for a row without a label."""
    try:
        return option_label(label, _TRUTH)
    except InputError:
        number = number_in(plain(label))
        advice = "; round a probability yourself" if number and 0 < number < 1 else ""
        raise InputError(
            f"label must be 0 or 1, true or false, or yes or no, not {short_repr(label)}{advice}"
        ) from None


def check_coding(name: str, labels: Iterable[object], count: int = 2) -> None:
    """Refuse a column of positions, 0 to `count - 1`, that as a whole looks coded another way.

    Read one by one, such labels would be valid or missing, and the accuracy silently wrong.
    """
    # A column that says `false` somewhere has its 0.
    words = _TRUTH if count == 2 else {}
    numbers = {words.get(str(label).strip().lower(), number_in(plain(label))) for label in labels}
    if 0 in numbers:
        return
    if count == 2 and {1, _WITHHELD} <= numbers:
        raise InputError(
            f"{name} has the labels 1 and -1 and no 0, so -1 could mean no or unknown; "
            "write 0 for no, and leave an unknown label empty"
        )
    if count in numbers and not numbers.isdisjoint(range(1, count)):
        raise InputError(
            f"{name} has labels up to {count} and no 0, so they may count from 1; "
            f"write them as 0 to {count - 1}"
        )
