"""How likely a text is under a pretrained language model."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Self

import attrs

from _pinrun.checks import StrPath, require_bool, require_int
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact
from _pinrun.options import Device, Dtype
from _pinrun.strict_json import Json
from bio2nl_runtime._api.model import Model
from bio2nl_runtime._api.progress import with_progress
from bio2nl_runtime._files.folder_names import folder_name
from bio2nl_runtime._files.transformers_folder import TransformersFolder


@attrs.frozen
class TextScore:
    """A language model's view of one text.

    Attributes:
        ids: The text's tokens.
        log_probabilities: The natural logarithm of each token's probability, given those before
            it. The first token has none unless the text was scored after an end token.
    """

    ids: tuple[int, ...]
    log_probabilities: tuple[float, ...]

    def __attrs_post_init__(self) -> None:
        count, scored = len(self.ids), len(self.log_probabilities)
        require_int("the number of log-probabilities", scored, minimum=count - 1, maximum=count)

    @property
    def log_likelihood(self) -> float:
        """The sum of the log-probabilities. It ranks variants whose token counts differ."""
        return math.fsum(self.log_probabilities)

    @property
    def perplexity(self) -> float | None:
        """Per token, or `None` if no token was scored."""
        scores = self.log_probabilities
        if not scores:
            return None
        try:
            return math.exp(-self.log_likelihood / len(scores))
        except OverflowError:
            return math.inf

    def to_dict(self) -> dict[str, Json]:
        """The fields, the perplexity and the log-likelihood, ready for JSON."""
        return {
            "ids": list(self.ids),
            "log_probabilities": list(self.log_probabilities),
            "perplexity": self.perplexity,
            "log_likelihood": self.log_likelihood,
        }


class LanguageModel(Model):
    """A GPT-2 that predicts the next token: one of a release, such as `EP-pt0`, or your own.

    Examples:
        >>> from bio2nl_runtime import LanguageModel
        >>> LanguageModel.from_pretrained("demo")
        <LanguageModel demo-EP-pt0 on cpu in float32>
    """

    _KIND = "causal_lm"

    @classmethod
    def from_directory(
        cls,
        folder: StrPath,
        *,
        tokenizer: StrPath | None = None,
        verbatim: bool = False,
        artifacts: Iterable[Artifact] | None = None,
        device: Device = "cpu",
        dtype: Dtype = "float32",
    ) -> Self:
        """Load a `GPT2LMHeadModel` or a `GPT2Model` that transformers saved, with its tokenizer.

        The options are those of `PairClassifier.from_directory`.

        Examples:
            >>> from bio2nl_runtime import LanguageModel
            >>> LanguageModel.from_directory("gpt2")  # doctest: +SKIP
        """
        from bio2nl_runtime._network.heads import Network

        files = TransformersFolder(folder, artifacts, tokenizer, verbatim)
        encoder = files.text_encoder()
        network = Network(files.language_weights, device, dtype)
        pins = files.artifacts()
        again = partial(cls.from_directory, files.path, artifacts=pins, **files.options)
        return cls(folder_name(files.path), network, encoder, pins, again)

    def score(
        self,
        texts: StrPath | Mapping[str, str] | Iterable[str] | Iterable[tuple[str, str]],
        *,
        after_end: bool = True,
        truncate: bool = False,
        encoding: str | None = None,
        progress: bool = False,
    ) -> list[TextScore]:
        """Each text's token log-probabilities, with their sum and the perplexity.

        Args:
            texts: As for `embed`: a FASTA file, a mapping or a list.
            after_end: Put the end token in front, as the previous record did in pretraining, so
                that the first token is scored too.
            truncate: As for `embed`.
            encoding: As for `embed`.
            progress: Show a progress bar on standard error.

        Examples:
            >>> from bio2nl_runtime import LanguageModel
            >>> model = LanguageModel.from_pretrained("demo")
            >>> plain, jumbled = model.score(["The cat sees the dog.", "dog the The. sees cat"])
            >>> plain.perplexity < jumbled.perplexity
            True
        """
        start = self._encoder.end if require_bool("after_end", after_end) else ()
        if after_end and not start:
            raise InputError(
                f"the eos_token_id in the config of {self.model_id} is no special token of its "
                "tokenizer; correct it, or pass after_end=False"
            )
        room = self._network.config.positions - len(start)
        encoded = self._encode_texts(texts, room, truncate, encoding)
        scores = self._network.score_tokens(
            [start + ids for ids in encoded if len(start + ids) > 1]
        )
        results = (
            TextScore(ids, tuple(next(scores).tolist()) if len(start + ids) > 1 else ())
            for ids in encoded
        )
        return list(with_progress(results, encoded, self.model_id, progress=progress))
