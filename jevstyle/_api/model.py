"""All that a loaded model does, whichever backend runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

from _pinrun.checks import require_int, require_list
from _pinrun.errors import InputError
from jevstyle._api.jobs import answer_all, prepare
from jevstyle._files.folder import BackendName, Folder
from jevstyle._files.source import LoadReport
from jevstyle._network.backend import Backend, MemoryT
from jevstyle._network.scorer import Scorer
from jevstyle._pure.budget import require_room
from jevstyle._pure.calibration import Calibration, check_fit
from jevstyle._pure.decision import Decision, require_finite
from jevstyle._pure.forms import as_question
from jevstyle._pure.job import lay_out
from jevstyle._pure.pretokenized import read_pieces
from jevstyle._pure.questions import Options, QuestionLike, QuestionType
from jevstyle._pure.render import head_length
from jevstyle._pure.settings import Settings


def refuse_images(images: object) -> None:
    if images is not None and not (isinstance(images, list | tuple) and not images):
        raise InputError(
            "pinrun reads text only, so it cannot take images; describe them in the state, "
            "or use the PyTorch runtime published with the 2B v4"
        )


class DecisionModel(ABC):
    """A loaded model: what `load` returns, and the base of the two constructors' classes.

    Any number of threads may call it; they take turns on the weights. It is a context manager.

    Examples:
        >>> import jevstyle
        >>> with jevstyle.load("demo") as model:
        ...     model.name, model.backend, model.dtype
        ('demo', 'torch', 'float32')
    """

    @abstractmethod
    def __init__(self) -> None:
        """Each backend's class has its own arguments, and ends by calling `_open`."""

    def _open(
        self,
        folder: Folder,
        settings: Settings,
        open_backend: Callable[[list[Path], Path | None], tuple[Backend[MemoryT], str]],
        *,
        backend: BackendName,
        device: str,
        state_cache_bytes: int,
    ) -> None:
        """`open_backend` gives the backend and the dtype that it settled on."""
        self._folder = folder
        self._settings = settings
        self._backend: BackendName = backend
        self._device = device
        self._renderer = folder.release.renderer(folder.tokenizer, folder.release.max_len)
        cache_bytes = require_int("state_cache_bytes", state_cache_bytes)
        if settings.calibration:
            check_fit(settings.calibration, identity=self.identity, order_free=settings.order_free)
        with folder.weights() as (files, sidecar):
            opened, self._dtype = open_backend(files, sidecar)
        self._scorer = Scorer(opened, cache_bytes)

    @property
    def name(self) -> str:
        """The release's name."""
        return self._folder.release.name

    @property
    def backend(self) -> BackendName:
        """`"torch"` or `"mlx"`."""
        return self._backend

    @property
    def device(self) -> str:
        """Where it computes."""
        return self._device

    @property
    def dtype(self) -> str:
        """The type of its activations."""
        return self._dtype

    @property
    def max_len(self) -> int:
        """The most tokens that a state and one question may have together."""
        return self._settings.max_len

    @property
    def max_options(self) -> int:
        """The most options that a choice may have, if their tokens fit."""
        return self._folder.release.max_options

    @property
    def category(self) -> str | None:
        """The category of calls that name none."""
        return self._settings.category

    @property
    def order_free(self) -> bool:
        """Whether choices are answered independently of the order of their options."""
        return self._settings.order_free

    @property
    def calibration(self) -> Calibration | None:
        """The calibration that it applies."""
        return self._settings.calibration

    @cached_property
    def identity(self) -> str:
        """A digest of the weights, config, tokenizer and render, wherever they lie.

        After an unverified load, its first use hashes the weights.
        """
        return self._folder.identity()

    @property
    def load_report(self) -> LoadReport:
        """The files that were loaded, and what vouches for each."""
        return self._folder.source.report()

    @property
    def last_timing(self) -> dict[str, float]:
        """About the latest call of any thread; empty before the first.

        The keys are `state_tokens`, `state_reused` (whether all of it was in the cache),
        `reused_tokens`, `state_ms`, `questions` and `questions_ms`.
        """
        return dict(self._scorer.last_timing)

    def decide(
        self,
        state: object,
        question: QuestionLike,
        options: Options | None = None,
        qtype: QuestionType | None = None,
        category: str | None = None,
        temperature: float | None = None,
        head_max: int | None = None,
        max_len: int | None = None,
        images: None = None,
        *,
        order_free: bool | None = None,
    ) -> Decision:
        """Answer one question about a state.

        Args:
            state: Text, or any value that JSON can hold.
            question: A `Choice`, `Score` or `Noul`; its wire form; or the question's text.
            options: With a text: the names or name-to-description mapping of a choice, the levels
                of a score, or the descriptions of a noul's `"false"` and `"true"`.
            qtype: With a text: its type. By default `"choice"` with options, else `"noul"`.
            category: Picks a fitted temperature on the 0.8B. The other releases have none.
            temperature: Takes the place of the release's.
            head_max: Lowers the 0.8B's budget for a question. The other releases have none.
            max_len: Lowers the budget for the whole input.
            images: Refused: only text is read.
            order_free: Overrides the model's setting for this call.

        Raises:
            QuestionError: The question is malformed.
            InputBudgetError: The input has too many tokens.
            NonFiniteScoreError: A score is NaN or infinite.

        Examples:
            >>> import jevstyle
            >>> model = jevstyle.load("demo")
            >>> model.decide("My parcel is late.", "Which team?", ["billing", "shipping"]).answer
            'shipping'
        """
        questions = [as_question(question, options, qtype)]
        return self.score_many(
            state,
            questions,
            category,
            temperature,
            head_max,
            max_len,
            images,
            order_free=order_free,
        )[0]

    def score_many(
        self,
        state: object,
        questions: Iterable[QuestionLike],
        category: str | None = None,
        temperature: float | None = None,
        head_max: int | None = None,
        max_len: int | None = None,
        images: None = None,
        *,
        order_free: bool | None = None,
    ) -> list[Decision]:
        """Answer several questions on one reading of a state. The options are those of `decide`.

        Every question is checked before any is scored, and none sees another.

        Examples:
            >>> import jevstyle
            >>> model = jevstyle.load("demo")
            >>> team = jevstyle.Choice("Which team?", ["billing", "shipping"])
            >>> late = jevstyle.Noul("Is this about shipping?")
            >>> [each.answer for each in model.score_many("My parcel is late.", [team, late])]
            ['shipping', 'true']
        """
        refuse_images(images)
        job = prepare(
            self,
            state,
            questions,
            category=category,
            temperature=temperature,
            head_max=head_max,
            max_len=max_len,
            order_free=order_free,
        )
        return answer_all(self, [job])[0]

    decide_many = score_many

    def score_pieces(self, pieces: Iterable[Mapping[str, object]]) -> list[list[float]]:
        """The raw scores of questions that are already tokenized and share a state.

        Args:
            pieces: For each question, the ids of the framed state (`prefix`), of the question up
                to and with `Options:` and its newline (`head`) and of each option (`opts`); the
                options' `names`; and its `qtype`.

        Examples:
            >>> import jevstyle
            >>> piece = dict(prefix=[5], head=[7], opts=[[8], [9]], names=["0", "1"], qtype="score")
            >>> [len(scores) for scores in jevstyle.load("demo").score_pieces([piece])]
            [2]
        """
        vocab_size = self._folder.architecture.vocab_size
        prefix, questions = read_pieces(require_list("pieces", pieces), vocab_size)
        layouts = [[lay_out(self._renderer, self._settings, question)] for question in questions]
        for (layout,) in layouts:
            require_room(len(prefix), max(map(head_length, layout.heads)), self.max_len)
        return [list(require_finite(row)) for (row,) in self._scorer.score(prefix, layouts)]

    def close(self) -> None:
        """Wait for the call in progress, then release the weights and the cached states."""
        self._scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} on {self.device}, {self.dtype}>"
