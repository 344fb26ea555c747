"""Whether classifiers beat chance, and plain sequence overlap, on labelled pairs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress

import attrs
import numpy as np
from numpy.typing import ArrayLike

from _pinrun.checks import StrPath, require_float, require_list, require_text, short_repr, warn
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.cells import is_missing
from _pinrun.rows.records import Frame
from _pinrun.stats.metrics import Floats, Integers, auroc
from bio2nl_runtime._files.inputs import examples_in
from bio2nl_runtime._pure.pairs import Example, Pair, Text, texts_of
from bio2nl_runtime._pure.predictions import is_log_odds
from bio2nl_runtime._pure.sequences import cleaned
from bio2nl_runtime._tasks.baselines import cross_fitted_predictions, majority_predictions, overlap
from bio2nl_runtime._tasks.evaluation import Evaluation, summarize
from bio2nl_runtime._tasks.scores import Sample, scores_of

# A bootstrap over fewer groups than this gives intervals that are far too narrow.
_FEWEST_GROUPS = 20
BASELINES = _MAJORITY, _OVERLAP = "majority class", "3-mer overlap"


def evaluate(
    pairs: Iterable[Pair] | Iterable[Text] | Frame | StrPath,
    margins: Mapping[str, ArrayLike],
    *,
    validation: tuple[Iterable[Pair] | Iterable[Text] | Frame | StrPath, Mapping[str, ArrayLike]]
    | None = None,
    threshold: float | None = None,
    groups: Iterable[Hashable] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Evaluation:
    """Score models against the pairs' labels, beside the majority class and 3-mer overlap.

    Args:
        pairs: Pairs or single texts with labels, of both kinds, or a data frame or file that
            `read_pairs` can read.
        margins: For each model's name, a score for each pair; above 0 predicts label 1.
        validation: Other labelled pairs, and the models' margins on them. A model that gets more
            than half of those wrong has its labels swapped in the result's `oriented`.
        threshold: The score above which label 1 is predicted, such as 0.5 for probabilities.
            Scores that do not look like log-odds are refused until it is given.
        groups: For each pair, the group with which it is resampled, such as its protein family.
            By default pairs that share their first text are one, if that makes at least 20 groups.
        confidence: The level of the bootstrap intervals.
        seed: The seed of the resampling.
        sheet: As for `read_pairs`, for `pairs`.
        encoding: The same.

    Examples:
        >>> from bio2nl_runtime import Pair, evaluate
        >>> pairs = [Pair("MKVLA", "MKVLG", label=1), Pair("MKVLA", "MGDEW", label=0)] * 5
        >>> report = evaluate(pairs, {"mine": [2.0, -1.0] * 4 + [0.5, 1.0]})
        >>> report.models["mine"].accuracy.value, report.baselines["3-mer overlap"].auroc.value
        (0.9, 1.0)
    """
    texts, labels = _labelled(pairs, sheet, encoding)
    answers = _answers(margins, labels, threshold)
    baselines = {_MAJORITY: (np.zeros(len(labels)), majority_predictions(labels))}
    if all(len(both) == 2 for both in texts):
        shared = np.array([overlap(*both) for both in texts])
        baselines[_OVERLAP] = shared, cross_fitted_predictions(shared, labels)
    if taken := answers.keys() & baselines.keys():
        raise InputError(f"{min(taken)!r} is the name of a baseline; call the model otherwise")
    directions = None if validation is None else _directions(validation, texts, answers, threshold)
    sample = Sample(
        labels=labels, groups=_groups(texts, groups), seed=seed, answers=baselines | answers
    )
    raw = _evaluation(sample, answers, confidence)
    if directions is None:
        return raw
    swapped = {name: (-r, 1 - p) for name, (r, p) in answers.items() if directions[name] < 0}
    oriented = _evaluation({**sample, "answers": sample["answers"] | swapped}, answers, confidence)
    return attrs.evolve(raw, directions=directions, oriented=oriented)


def _evaluation(sample: Sample, names: Iterable[str], confidence: float) -> Evaluation:
    baselines = scores_of(sample, confidence)
    models = {name: baselines.pop(name) for name in names}
    return Evaluation(
        len(sample["labels"]), confidence, models, baselines, summarize(models), sample
    )


def _labelled(
    pairs: object, sheet: str | None = None, encoding: str | None = None
) -> tuple[list[tuple[str, ...]], Integers]:
    """Each pair's texts, with residues as models read them, and the labels."""
    named = examples_in(pairs, allow_text=False, labelled=True, sheet=sheet, encoding=encoding)
    examples = [example for _, example in named]
    return [tuple(map(_residues, texts_of(one).values())) for one in examples], labels_of(examples)


def _residues(text: str) -> str:
    with suppress(InputError):  # a model that was loaded `verbatim` may have read it
        return cleaned(text)
    return text


def _directions(
    validation: object,
    tested: Sequence[tuple[str, ...]],
    names: Iterable[str],
    threshold: float | None,
) -> dict[str, int]:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise InputTypeError(
            f"validation must be a tuple of pairs and their margins, not {short_repr(validation)}"
        )
    try:
        texts, labels = _labelled(validation[0])
        answers = _answers(validation[1], labels, threshold)
    except InputError as error:
        raise type(error)(f"validation: {error}") from None
    if absent := [name for name in names if name not in answers]:
        raise InputError(f"validation has no margins for {absent[0]}")
    if (shared := sum(map(set(texts).__contains__, tested))) > len(tested) / 2:
        raise InputError(
            f"{shared:,} of the {len(tested):,} pairs are validation pairs too. A direction that "
            "is chosen on the pairs that test it lifts chance above one half; keep the two apart"
        )
    return {name: 1 if np.mean(answers[name][1] == labels) >= 0.5 else -1 for name in names}


def _groups(pairs: Sequence[tuple[str, ...]], groups: object) -> Integers:
    """The number of each pair's group."""
    if groups is None:
        numbers = _numbered(texts[0] for texts in pairs)
        return numbers if numbers.max() + 1 >= _FEWEST_GROUPS else np.arange(len(pairs))
    names = require_list("groups", groups)
    if len(names) != len(pairs):
        raise InputError(f"groups has {len(names):,} members, and there are {len(pairs):,} pairs")
    for index, name in enumerate(names):
        if is_missing(name) or not isinstance(name, Hashable):
            raise InputError(f"groups[{index}] is {short_repr(name)}, and each pair needs a group")
    numbers = _numbered(names)
    if (count := numbers.max() + 1) < 2:
        raise InputError("all pairs are in one group, which leaves nothing to resample")
    if count < _FEWEST_GROUPS:
        warn(
            f"there are {count} groups; with fewer than {_FEWEST_GROUPS}, intervals are too narrow"
        )
    return numbers


def _numbered(names: Iterable[object]) -> Integers:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def labels_of(pairs: Sequence[Example]) -> Integers:
    labels = [pair.label for pair in pairs]
    if None in labels:
        raise InputError(
            f"pairs[{labels.index(None)}] has no label, and an evaluation needs one. "
            "In a table -1 is no label, unless read_pairs is told labels={-1: 0, 1: 1}"
        )
    if missing := {0, 1}.difference(labels):
        raise InputError(f"an evaluation needs both labels, but no pair has label {min(missing)}")
    return np.array(labels, np.int64)


def _answers(
    margins: object, labels: Integers, threshold: float | None
) -> dict[str, tuple[Floats, Integers]]:
    """Each model's ranking and predicted labels."""
    if not isinstance(margins, Mapping):
        raise InputTypeError(
            f"margins must map each model's name to an array, not {short_repr(margins)}"
        )
    above, answers = 0 if threshold is None else require_float("threshold", threshold), {}
    for name, values in margins.items():
        array = _finite_array(f"margins[{require_text('a name', name)!r}]", values, len(labels))
        known = is_log_odds(values)
        if threshold is None and (
            _has_another_scale(array, labels) if known is None else not known
        ):
            raise InputError(
                f"margins[{name!r}] run from {array.min():.3g} to {array.max():.3g}, and may not "
                "be log-odds. Say above which score label 1 is predicted: threshold=0.5 for "
                "probabilities, or threshold=0 for log-odds"
            )
        answers[name] = array, (array > above).astype(np.int64)
    return answers


def _has_another_scale(scores: Floats, labels: Integers) -> bool:
    """Probabilities; or a good ranking that never crosses 0, as percentages or logarithms give."""
    low, high = scores.min(), scores.max()
    if low == high or np.isin(scores, (0, 1)).all():  # predicted labels mean the same either way
        return False
    is_one_sided = low >= 0 or high <= 0
    return bool(low >= 0 and high <= 1) or (
        is_one_sided and len(scores) >= 20 and auroc(labels, scores) > 0.7
    )


def _finite_array(name: str, values: ArrayLike, count: int) -> Floats:
    problem = InputError(f"{name} must be {count:,} finite numbers, one for each pair")
    try:
        array = np.asarray(values)
    except ValueError:
        raise problem from None
    if array.shape != (count,) or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise problem
    return array.astype(np.float64)
