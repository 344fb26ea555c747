"""What a protocol is: the prompt that a model was trained on, and where its answer is read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal, Protocol, TypeAlias

import attrs

from _pinrun.strict_json import Fields, Json
from _pinrun.tokenizer import Tokenizer
from jevstyle._pure.budget import refuse_if_hopeless, require_short
from jevstyle._pure.images.markers import MultimodalState
from jevstyle._pure.prompts import Rendering
from jevstyle._pure.questions.types import Question

ProtocolName: TypeAlias = Literal["jev-style", "chat", "decider", "onejev", "d3", "h2o"]


class ModelFiles(Protocol):
    """A model's files by name, verified. Those that a protocol reads are part of its identity."""

    def has(self, path: str) -> bool: ...

    def read(self, path: str) -> bytes: ...

    def fields(self, path: str) -> Fields: ...

    def name_of(self, path: str) -> str:
        """What a message calls the file."""


@attrs.frozen
class State:
    """What a question is about.

    Attributes:
        value: As it was given, checked to be JSON.
        text: A string as it is, anything else as JSON.
        images: The same with its images. Only a protocol that `reads_images` gets any.
    """

    value: Json
    text: str
    images: MultimodalState | None = None


@attrs.frozen
class RenderOptions:
    """Of the Jev-Style 0.8B: the most tokens of a question, and whether to split a longer one."""

    head_max: int | None = None
    split_options: bool = True


class DecisionProtocol(ABC):
    """One model's way from a state and a question to prompts, and from hidden states to scores.

    Attributes:
        causal: If not, each token sees its whole block, and all earlier blocks.
        max_len: The most tokens of a prompt; the architecture's context may lower it.
        max_options: The most options of a choice.
        version: Part of a model's identity. Raise it with any change to the scores, so that
            calibrations of the old scores are refused.
        repositories: Models that are known to follow it, whatever their files say; in lower case.
    """

    name: ClassVar[ProtocolName]
    version: ClassVar[int] = 1
    reads_images: ClassVar[bool] = False
    repositories: ClassVar[tuple[str, ...]] = ()

    tokenizer: Tokenizer
    causal: bool
    max_len: int
    max_options: int = 255

    @abstractmethod
    def __init__(self, files: ModelFiles) -> None:
        """Read what it needs of the model's small files, and refuse what it cannot follow."""

    @staticmethod
    def recognises(files: ModelFiles) -> bool:
        """Whether the files say that the model was trained on this protocol."""
        return False

    @abstractmethod
    def render(
        self, state: State, questions: Iterable[Question], options: RenderOptions
    ) -> Iterator[Rendering]:
        """Each question about the state, one at a time. The caller holds them to the budget."""

    def temperature(self, question: Question, category: str | None) -> float:
        """What the scores are divided by, without a calibration."""
        return 1.0

    def check_category(self, category: str) -> None:  # noqa: B027
        """Refuse a misspelt category, if categories have any effect."""

    def check_size(self, question: Question) -> None:
        """Refuse a question that is far too long, without tokenizing all of it."""
        texts = [question.instructions, *question.texts]
        require_short("the question", texts)
        refuse_if_hopeless("the question", "\n".join(texts), self.tokenizer, self.max_len)

    @property
    def identity(self) -> str:
        """What this code adds to a model's identity, beside the digests of its files."""
        return f"{self.name}/{self.version}"
