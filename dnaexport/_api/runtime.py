"""Text from an exported model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

from _pinrun.checks import StrPath, brief, require_choice, require_int
from _pinrun.errors import InputError, InputTypeError
from dnaexport._files import release as _release
from dnaexport._network.decoding import Decoder
from dnaexport._pure.generation import Generation, generation_of
from dnaexport._pure.layout import END_TOKEN, Dimensions
from dnaexport._pure.sampling import CONVERSATIONAL, GREEDY, Sampling
from dnaexport._pure.text import Codec

if TYPE_CHECKING:
    from _pinrun.options import Device
    from dnaexport._network.loading import Placement

Dtype: TypeAlias = Literal["float32", "bfloat16", "int8", "auto"]

DEFAULT_TOKENS = 32
DEFAULT_REPLY_TOKENS = 256


class DnaRuntime:
    """A model with its controller in memory and its codon table on disk.

    Build one with `from_directory` or `from_pretrained`. Threads can share it. It keeps the
    table open until `close` or the end of a `with` block.

    Attributes:
        dimensions: The model's dimensions.
        device: Where the controller is.
        dtype: The precision of the layers' weights, with `"auto"` resolved.

    Examples:
        >>> from dnaexport import DnaRuntime
        >>> with DnaRuntime.from_pretrained("demo") as runtime:
        ...     runtime.generate("The capital of France is").text
        ' Paris.'
    """

    def __init__(self, release: _release.Release, placement: Placement) -> None:
        from dnaexport._network.loading import load_release

        self._model, self._table, self._codec = load_release(release, placement)
        self.dimensions: Dimensions = self._model.dimensions
        self.device: str = str(placement.device)
        self.dtype: str = placement.dtype

    @classmethod
    def from_directory(
        cls,
        directory: StrPath,
        *,
        verify: bool = True,
        manifest_sha256: str | None = None,
        device: Device = "cpu",
        dtype: Dtype = "float32",
    ) -> Self:
        """Load an export, in either layout, after checking every file against its manifest.

        Args:
            directory: The export's folder, or `"demo"`.
            verify: Turn off for files without a manifest, such as the original exporter's once
                `tokenizer.json` is copied beside them.
                Their sizes are still checked against the header, and the weights for NaN.
            manifest_sha256: The digest that the manifest must have. Without it, a manifest
                reveals damage, but not someone who replaced both a file and its entry.
            device: A device that torch knows.
            dtype: The precision of the layers' weights. `"int8"` decodes fastest; `"auto"` is
                bfloat16 where the hardware has it, else float32.

        Examples:
            >>> DnaRuntime.from_directory("demo", dtype="int8").dtype
            'int8'
        """
        from dnaexport._network.loading import place

        release = _release.in_directory(directory, verify=verify, manifest_sha256=manifest_sha256)
        return cls(release, place(device, dtype))

    @classmethod
    def from_pretrained(
        cls,
        name: Literal["chat", "base", "demo"],
        *,
        sha256: Mapping[str, str] | None = None,
        allow_unverified: bool = False,
        revision: str = "main",
        cache_dir: StrPath | None = None,
        offline: bool = False,
        device: Device = "cpu",
        dtype: Dtype = "float32",
    ) -> Self:
        """Load a published DNA-DiskChat-2B model from Hugging Face, or the demo.

        The publisher gives no digests, so either `sha256` or `allow_unverified` is required.

        Args:
            name: The chat model, the base model, or the toy that comes with the package.
            sha256: The digests of `controller.bin` (for the base model, `controller_base.bin`),
                `codons.u8` and `tokenizer.json`, by those names.
            allow_unverified: Trust the download. A warning gives the digests to pin next time.
            revision: A branch, tag or commit of the repository.
            cache_dir: The download cache, if not Hugging Face's own.
            offline: Use only files that are in the cache.
            device: As in `from_directory`.
            dtype: As in `from_directory`.

        Examples:
            >>> DnaRuntime.from_pretrained("demo").dimensions.layers
            3
        """
        from dnaexport._network.loading import place

        require_choice("name", name, [*_release.PUBLISHED_CONTROLLERS, _release.DEMO])
        placement = place(device, dtype)
        if name == _release.DEMO:
            if sha256 is not None:
                raise InputError("the demo is pinned by the package; drop sha256=")
            return cls(_release.in_directory(name), placement)
        release = _release.on_hub(
            name,
            sha256=sha256,
            allow_unverified=allow_unverified,
            revision=revision,
            cache_dir=cache_dir,
            offline=offline,
        )
        return cls(release, placement)

    def generate(
        self, prompt: str, *, max_tokens: int = DEFAULT_TOKENS, sampling: Sampling = GREEDY
    ) -> Generation:
        """Continue a prompt from a blank state.

        Control tokens typed in the prompt, such as `</s>`, become their ids. Give text from
        other people to `chat`, where they do not.

        Examples:
            >>> runtime = DnaRuntime.from_pretrained("demo")
            >>> runtime.generate("The capital of Peru is", max_tokens=1).text
            ' Lima'
        """
        tokens = self._decoder(sampling).tokens(self._codec.prompt(prompt), _limit(max_tokens))
        return generation_of(tokens, self._codec)

    def stream(
        self, prompt: str, *, max_tokens: int = DEFAULT_TOKENS, sampling: Sampling = GREEDY
    ) -> Iterator[str]:
        """The text of `generate`, piece by piece as it is written, in whole characters.

        Examples:
            >>> list(DnaRuntime.from_pretrained("demo").stream("The capital of Peru is"))
            [' Lima', '.']
        """
        tokens = self._decoder(sampling).tokens(self._codec.prompt(prompt), _limit(max_tokens))
        return self._codec.stream(token for token in tokens if token != END_TOKEN)

    def chat(self, *, sampling: Sampling = CONVERSATIONAL) -> Chat:
        """Start a conversation.

        Greedy replies of the published model loop, so the default is temperature 0.7, top-k 40,
        top-p 0.95 and a repetition penalty of 1.1.

        Examples:
            >>> from dnaexport import Sampling
            >>> chat = DnaRuntime.from_pretrained("demo").chat(sampling=Sampling())
            >>> chat.send("What is the capital of Italy?").text
            'The capital of Italy is Rome.'
        """
        return Chat(self._decoder(sampling), self._codec)

    def close(self) -> None:
        """Close the codon table, so that its drive can be removed."""
        self._table.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _decoder(self, sampling: Sampling) -> Decoder:
        if not isinstance(sampling, Sampling):
            raise InputTypeError(f"sampling must be a Sampling, not {brief(sampling)}")
        return Decoder(self._model, sampling)


class Chat:
    """A conversation on a kept state, so a turn costs the same however many came before it.

    Get one from `DnaRuntime.chat`. It takes one turn at a time. What the user types never becomes
    a control token.

    Examples:
        >>> from dnaexport import DnaRuntime, Sampling
        >>> chat = DnaRuntime.from_pretrained("demo").chat(sampling=Sampling())
        >>> chat.send("My name is Anna.").text
        'Hello, Anna.'
        >>> "".join(chat.stream("What is my name?"))
        'Your name is Anna.'
    """

    def __init__(self, decoder: Decoder, codec: Codec) -> None:
        self._decoder = decoder
        self._codec = codec

    def send(self, message: str, *, max_tokens: int = DEFAULT_REPLY_TOKENS) -> Generation:
        """Take a turn, and return the reply."""
        tokens = self._decoder.tokens(self._codec.turn(message), _limit(max_tokens))
        return generation_of(tokens, self._codec)

    def stream(self, message: str, *, max_tokens: int = DEFAULT_REPLY_TOKENS) -> Iterator[str]:
        """Take a turn, and yield the reply in pieces. A turn not read to its end is forgotten."""
        tokens = self._decoder.tokens(self._codec.turn(message), _limit(max_tokens))
        return self._codec.stream(token for token in tokens if token != END_TOKEN)

    def reset(self) -> None:
        """Forget the conversation, and start the seed's draws again."""
        self._decoder.reset()


def _limit(max_tokens: int) -> int:
    return require_int("max_tokens", max_tokens, minimum=1)
