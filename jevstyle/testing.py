"""A model that gives the answers that you script, for testing the code around it.

It needs no weights and does not import torch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import plain, require_float, short_repr, suggestion
from _pinrun.errors import InputError, InputTypeError
from _pinrun.files.artifacts import Artifact
from jevstyle._api.engine import DecisionEngine
from jevstyle._api.image_processor import ImageProcessor
from jevstyle._api.model import DecisionModel
from jevstyle._files.calibration import Calibration
from jevstyle._files.layout import DEMO
from jevstyle._files.report import LoadReport
from jevstyle._files.source import Source
from jevstyle._network.backend import Backend, CacheBlock, Footprint, Outputs, SequenceGroup
from jevstyle._network.scorer import Scorer
from jevstyle._pure.decision import Decision
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._pure.images.tokens import ImageTokenIds
from jevstyle._pure.job import Job, RenderedQuestion, Scores
from jevstyle._pure.protocols.jev_style import JevStyle
from jevstyle._pure.protocols.jev_style_config import Temperatures
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.questions.types import Question, Score, option_name
from jevstyle._pure.settings import Settings

__all__ = ["scripted"]

_Key = TypeVar("_Key")
_Script: TypeAlias = Mapping[_Key, object] | Callable[[str, Question], object]
_Array: TypeAlias = NDArray[np.float32]

_NAME = "scripted"
_IMPOSSIBLE = -1000.0  # a finite score whose probability is exactly 0


def scripted(
    answers: _Script[_Key], *, threshold: float | None = None, max_len: int | None = None
) -> DecisionModel:
    """A `DecisionModel` that checks its input as a real one does, and answers as it is told.

    An answer is one of these:

    - an option, a level or a `bool`, which then has probability 1;
    - a mapping from options to probabilities, of which those left out share the rest;
    - `None`, to abstain;
    - a function from the state's text to any of the above.

    Images are checked and counted, and the state's text has their markers.

    Args:
        answers: A mapping from a question, or its text, to its answer; or a function of the
            state's text and the question. Any other question raises `InputError`.
        threshold: Makes it a calibrated model, which abstains under this probability.
        max_len: Lowers the budget. Tokens are counted with the demo's tokenizer.

    Examples:
        >>> from jevstyle.testing import scripted
        >>> model = scripted({"Is this urgent?": lambda state: "now" in state})
        >>> model.decide("Call me now.", "Is this urgent?").value
        True
    """
    if not (isinstance(answers, Mapping) or callable(answers)):
        raise InputTypeError(f"answers must be a mapping or a function, not {short_repr(answers)}")
    return _Scripted(answers, threshold, max_len)


class _Scripted(DecisionModel):
    def __init__(self, answers: _Script[Any], threshold: float | None, max_len: int | None) -> None:
        self._arguments = answers, threshold, max_len
        protocol = Source(model=DEMO).open("torch").protocol
        assert isinstance(protocol, JevStyle)
        protocol.config = attrs.evolve(
            protocol.config, temperatures=Temperatures(1.0, {}, {}, None)
        )
        settings = Settings(
            protocol=protocol,
            model_name=_NAME,
            context_length=protocol.max_len,
            calibration=None if threshold is None else _calibration(threshold),
        )
        super().__init__(
            _ScriptedEngine(
                answers=answers,
                settings=settings.override(max_len=max_len),
                vocab_size=protocol.tokenizer.size,
                scorer=Scorer(_Zeros("cpu", Footprint(fixed=1, per_token=0)), 0),
                backend="torch",
                device="cpu",
                dtype="float32",
                files=_NoFiles(),
                image_processor=ImageProcessor(
                    ids=lambda: ImageTokenIds(0, 0, 0),
                    load_tower=lambda: None,
                    max_pixels=MAX_PIXELS,
                ),
            )
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _Scripted, self._arguments


@attrs.define(kw_only=True, eq=False)
class _ScriptedEngine(DecisionEngine):
    _answers: _Script[Any]

    def assemble(self, job: Job, rendered: RenderedQuestion, scores: Scores) -> Decision:
        answer = self._look_up(job.text, rendered.question)
        try:
            logs = [math.log(p) if p else _IMPOSSIBLE for p in _weights(rendered.question, answer)]
        except InputError as error:
            raise InputError(
                f"the script for {short_repr(rendered.question.instructions)}: {error}"
            ) from None
        scripted = attrs.evolve(scores, readings=(tuple(logs),) * len(scores.readings))
        decision = super().assemble(job, rendered, scripted)
        reason = "the script has no answer" if answer is None else None
        return attrs.evolve(decision, abstain_reason=reason)

    def _look_up(self, state: str, question: Question) -> object:
        if not isinstance(self._answers, Mapping):
            return self._answers(state, question)
        answers: dict[object, object] = dict(self._answers.items())
        for key in (question, question.instructions):
            if key in answers:
                return answer(state) if callable(answer := answers[key]) else answer
        known = [as_question(key).instructions for key in answers]
        hint = suggestion(question.instructions, known) if known else "the script is empty"
        if question.instructions in known:
            hint = "the script has it with other options"
        raise InputError(f"no answer is scripted for {question.instructions!r}; {hint}")


def _weights(question: Question, answer: object) -> list[float]:
    """Each option's probability."""
    if not isinstance(answer, Mapping):
        answer = {} if answer is None else {_position(question, answer): 1.0}
    else:
        answer = {_position(question, option): p for option, p in answer.items()}
    given = {i: require_float("a probability", p, minimum=0, maximum=1) for i, p in answer.items()}
    rest, others = 1 - math.fsum(given.values()), len(question.names) - len(given)
    if rest < -1e-6 or (rest > 1e-6 and not others):
        raise InputError(f"the probabilities add up to {1 - rest:g}, not to 1")
    return [given.get(i, max(rest, 0) / max(others, 1)) for i in range(len(question.names))]


def _position(question: Question, option: object) -> int:
    """An option may be written as its value or as its name."""
    values = list(question.values)
    if plain(option) in values:
        return values.index(plain(option))
    if (name := option_name(option)) in question.names:
        return question.names.index(name)
    known = question.levels if isinstance(question, Score) else question.names
    raise InputError(f"{short_repr(option)} is not among the answers; {suggestion(name, known)}")


def _calibration(threshold: float) -> Calibration:
    return Calibration(
        model_identity=_NAME,
        order_free=False,
        temperature=1.0,
        threshold=threshold,
        max_error=0.05,
        confidence=0.95,
        coverage=0.0,  # so that no share of accepted rows counts as drift
    )


class _Zeros(Backend[_Array]):
    """Scores that the script replaces. Passes, timings and closing stay those of a real model."""

    def run(self, groups: Sequence[SequenceGroup[_Array]]) -> Outputs[_Array]:
        wanted = sum(len(block.wanted) for group in groups for block in group.blocks)
        cached = tuple(
            CacheBlock[_Array](len(group.prefix.tokens), ()) if group.cache_prefix else None
            for group in groups
        )
        return Outputs(np.zeros((wanted, 1), np.float32), cached)

    def lm_head_rows(self, ids: Sequence[int]) -> _Array:
        return np.zeros((len(ids), 1), np.float32)


class _NoFiles:
    def identity(self) -> str:
        return _NAME

    def report(self) -> LoadReport:
        return LoadReport(folder=Path(), revision=None, trust={})

    def artifacts(self) -> tuple[Artifact, ...]:
        return ()
