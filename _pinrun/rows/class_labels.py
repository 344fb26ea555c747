"""Labels that Hugging Face's `datasets` stores as codes, with their names in the Arrow schema."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from _pinrun.rows.cells import ClassName, plain

Names = Mapping[str, Sequence[ClassName]]


def class_names(schema: Any) -> Names:
    """The names for each column of `ClassLabel`s, or of lists of them."""
    found = {}
    with suppress(AttributeError, LookupError, TypeError, ValueError):  # no such metadata
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for column, feature in features.items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel":
                names = list(map(str, item["names"]))
                found[column] = [ClassName.of(code, names) for code in range(len(names))]
    return found


def with_names(row: Mapping[str, object], names: Names) -> dict[str, object]:
    return {key: _named(cell, names[key]) if key in names else cell for key, cell in row.items()}


def _named(cell: object, names: Sequence[ClassName]) -> object:
    if isinstance(cell := plain(cell), list):
        return [_named(each, names) for each in cell]
    # -1 marks a label that is withheld.
    return names[cell] if type(cell) is int and 0 <= cell < len(names) else cell
