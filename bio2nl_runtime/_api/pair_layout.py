"""How a classifier of your own reads a pair."""

from typing import Self

import attrs

from _pinrun.checks import StrPath, require_int
from _pinrun.files.pinned import PinnedFiles
from bio2nl_runtime._files.saved_tokenizer import SavedTokenizer, Template
from bio2nl_runtime._files.transformers_folder import require_folder
from bio2nl_runtime._pure.pairs import require_sentence
from bio2nl_runtime._pure.token_layout import TokenLayout


@attrs.frozen(kw_only=True)
class PairLayout(TokenLayout):
    """How a classifier was trained to read a pair: start, first text, separator, second text, end.

    The classifier decides at the last of these tokens. A model's folder does not record its
    layout, and a wrong one gives wrong answers without an error, so the first four fields have no
    default. If the model was trained the usual way, `from_tokenizer` fills them all in.

    Attributes:
        separator: The token between the texts, as spelt in the vocabulary, or `None`. Here and
            below, several special tokens may be written in a row.
        end: The token after the second text, or `None`.
        first_cap: The most tokens to keep of the first text.
        second_cap: The most tokens to keep of the second.
        start: The token before the first text.
        max_length: The most tokens in all. The longer text is cut first.
        truncation_side: The side of a text that is cut off, `right` or `left`.
        single: The tokens before and after a single text. Without them, only pairs are accepted.
        like_transformers: Follow transformers in three more things: a text may spell out a special
            token, the classifier decides at the last token that is not the model's padding, and
            `tokenizer_config.json` counts.
        pool_at_end: With `like_transformers`, decide at the end token even if it is the padding.

    Examples:
        >>> from bio2nl_runtime import PairLayout
        >>> PairLayout(separator="[SEP]", end=None, first_cap=255, second_cap=256).to_dict()
        {'separator': '[SEP]', 'end': None, 'first_cap': 255, 'second_cap': 256}
    """

    @classmethod
    def from_tokenizer(cls, folder: StrPath, *, max_length: int, end: str | None = None) -> Self:
        """The layout of transformers' `tokenizer(a, b, truncation=True, max_length=max_length)`.

        It also lays out a single text as `tokenizer(a, ...)` does.

        Args:
            folder: Where the tokenizer was saved.
            max_length: The one that the model was trained with, which no file records.
            end: For a model that pools at a final EOS, that token. It follows the texts, within
                `max_length`, and the classifier decides there even if it is also the padding.

        Examples:
            >>> from bio2nl_runtime import PairLayout, Study
            >>> folder = Study.from_pretrained("demo").catalog.parent
            >>> layout = PairLayout.from_tokenizer(folder, max_length=256)
            >>> layout.separator, layout.max_length
            (None, 256)
        """
        length = require_int("max_length", max_length, minimum=1)
        files = PinnedFiles(require_folder(folder), strict=False)
        saved = SavedTokenizer(files, with_settings=True)
        saved.check_settings()
        template = saved.template or Template()
        start, separator, last = (tokens or None for tokens in template.pair)
        before, after = (tokens or None for tokens in template.single)
        if end is not None:
            require_sentence("end", end)
            last, after = ((tokens or "").removesuffix(end) + end for tokens in (last, after))
        return cls(
            start=start,
            separator=separator,
            end=last,
            first_cap=length,
            second_cap=length,
            max_length=length,
            truncation_side=saved.truncation_side,
            single=(before, after),
            like_transformers=True,
            pool_at_end=end is not None,
        )
