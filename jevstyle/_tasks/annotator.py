"""What `annotate` knows before it has a model: which rows it reads, and which columns it adds."""

import heapq
import os
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import tee

from _pinrun.checks import fold, require_bool, require_float, require_int, short_repr
from _pinrun.errors import InputError, needs_extra
from _pinrun.rows.schema import UNPARSED, Columns, Record, Schema, require_columns
from _pinrun.rows.sources import is_pipe
from _pinrun.rows.text_files import source_name
from _pinrun.strict_json import Json
from jevstyle._pure.questions.columns import AnswerColumns
from jevstyle._pure.questions.questionnaire import as_questionnaire


class Annotator:
    """Named questions, where a table has their state, and the columns that their answers fill.

    Attributes:
        answer_columns: By the question's name.
        label_columns: Where `fit` and `evaluate`, given the same `columns`, look for its labels.
    """

    def __init__(
        self,
        questions: object,
        columns: Columns | None,
        *,
        probabilities: bool,
        max_disagreement: float | None = None,
    ) -> None:
        self.form = as_questionnaire(questions)
        require_bool("probabilities", probabilities)
        if max_disagreement is not None:
            max_disagreement = require_float("max_disagreement", max_disagreement, above=0, below=1)
        self.max_disagreement = max_disagreement
        self.answer_columns = {
            name: AnswerColumns(name, question, probabilities, max_disagreement is not None)
            for name, question in self.form.fields.items()
        }
        # The fields of `evaluate` and `fit` are allowed, so that one mapping serves all.
        mapped = require_columns(columns, ["state", "error", "id", "group", *self.form.fields])
        self.label_columns = {name: mapped.get(name, [name])[0] for name in self.form.fields}
        self.error_column, *others = mapped.get("error", ["error"])
        names = Counter(
            name for each in self.answer_columns.values() for name in each.types(may_abstain=True)
        )
        if others or self.error_column in names:
            raise InputError("columns: 'error' takes one name, for a new column of its own")
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(f"two questions need the column {short_repr(twice[0])}; rename one")
        state = {"state": mapped["state"]} if "state" in mapped else None
        self.schema = Schema(["state"], columns=state, text=["state"], carry=True, canonical=True)

    def types(self, abstaining: Collection[str] = ()) -> dict[str, type]:
        """The new columns in order, if the model may abstain on the questions of these names."""
        types: dict[str, type] = {}
        for name, columns in self.answer_columns.items():
            types |= columns.types(may_abstain=name in abstaining)
        return types | {self.error_column: str}

    def refuse_taken(self, header: Iterable[object], new: Collection[str]) -> None:
        for name in header:
            if name == self.error_column:
                raise InputError(
                    f"the table already has a column {name!r}; name another for the errors, "
                    "with --column error=NAME or columns={'error': NAME}"
                )
            if name in new:
                raise InputError(
                    f"the table already has a column {name!r}; drop it, or rename the question"
                )

    def require_state(self, records: Iterable[Record], where: str) -> None:
        """Read until the state's columns have been seen: JSON and dicts have no header."""
        wanted = set(map(fold, self.schema.wanted()))
        names: dict[str, None] = {}
        error = None
        for record in records:
            own = [name for name in record.cells if isinstance(name, str) and name != UNPARSED]
            names |= dict.fromkeys(own)
            wanted -= set(map(fold, own))
            if record.tabular or not wanted:
                return
            error = error or record.error
        if names:
            self.schema.read_header(list(names), where)
        if error:
            raise error

    def with_state(self, records: Iterable[Record], where: str) -> Iterator[Record]:
        """`require_state`, for records that can be read only once."""
        ahead, kept = tee(records)
        self.require_state(ahead, where)
        return kept


def state_of(record: Record) -> Json | InputError:
    """What the model reads of a row, or why there is nothing."""
    if record.error:
        return record.error
    state = record.fields["state"]
    is_blank = isinstance(state, str) and not state.strip()
    return InputError(f"{record.where}: the state is blank") if is_blank else state


def check_shortcut(table: object, sample: int | None, seed: int) -> None:
    """Refuse what `max_disagreement` cannot go with, before any long work."""
    require_int("seed", seed)
    if sample is not None:
        raise InputError(
            "--sample and --max-disagreement (sample= and max_disagreement=) do not go together: "
            "a sample is for labelling, and the model answers all of it"
        )
    if isinstance(table, str | os.PathLike) and is_pipe(table):
        raise InputError(
            "--max-disagreement (max_disagreement=) reads the table more than once, "
            f"which {source_name(table)} does not allow; save it as a file"
        )
    with needs_extra("shortcut"):
        import sklearn  # noqa: F401


def draw_sample(records: Iterable[Record], size: int, seed: int) -> list[Record]:
    """Rows that have a state, in the order drawn.

    So the top of a sample is a random sample too, for whoever stops labelling halfway, and a
    larger sample begins with the smaller one.
    """
    size = require_int("sample", size, minimum=1)
    lots = random.Random(require_int("seed", seed))
    usable = (record for record in records if not isinstance(state_of(record), InputError))
    return heapq.nsmallest(size, usable, key=lambda _: lots.random())
