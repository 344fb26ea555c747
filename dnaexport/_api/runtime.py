"""Text from a DNA1 or DCR2 model."""

from collections.abc import Iterator, Mapping
from typing import Literal, Self, TypedDict

import attrs

from _pinrun.checks import (
    StrPath,
    require_choice,
    require_int,
    require_path,
    require_pickle_version,
)
from _pinrun.errors import InputError
from _pinrun.files.artifacts import read_document
from _pinrun.files.atomic import atomic_write
from _pinrun.files.pinned import PinnedFiles
from _pinrun.options import Device, Dtype
from _pinrun.strict_json import Json
from dnaexport._api.tokens import TokenModel
from dnaexport._files.folder import DEMO, in_directory
from dnaexport._files.model_files import ModelFiles
from dnaexport._files.published import PUBLISHED, on_hub
from dnaexport._files.saved_chat import dump_chat, parse_chat, writing_chat
from dnaexport._pure.formats import END_TOKEN, Dimensions
from dnaexport._pure.generation import Generation, generation_of
from dnaexport._pure.sampling import CONVERSATIONAL, GREEDY, Sampling

DEFAULT_TOKENS = 32
DEFAULT_REPLY_TOKENS = 256


class _Pickled(TypedDict):
    version: int
    files: dict[str, Json]
    paths: tuple[str, str, str, str | None]  # the last is absent from older pickles
    device: str
    dtype: str
    attributes: dict[str, object]


class DnaRuntime:
    """A model with its controller in memory and its table on disk.

    Build one with `from_directory` or `from_pretrained`. Threads can share it. It keeps the
    table open until `close` or the end of a `with` block. Its pickle holds no weights, but the
    place and the digests of its files, which are verified and loaded again.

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

    def __init__(self, files: ModelFiles, device: Device, dtype: str) -> None:
        self._model = TokenModel(files, device, dtype)
        try:
            self._tokenizer = self._model.load_tokenizer()
        except BaseException:
            self.close()
            raise
        self.dimensions: Dimensions = self._model.dimensions
        self.device: str = self._model.device
        self.dtype: str = self._model.dtype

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
        """Load a DNA1 or DCR2 model, after checking every file against its manifest.

        DCR2 is published without a manifest, so where it has none it loads with a warning.

        Args:
            directory: An export, the `model` folder of the MONKE app, or `"demo"`.
            verify: Turn off for files without a manifest, such as a download. Their sizes are
                still checked against the header, and the weights for NaN.
            manifest_sha256: The digest that the manifest must have. Without it, a manifest
                reveals damage, but not someone who replaced both a file and its entry.
            device: A device that torch knows.
            dtype: The precision of the layers' weights. `"int8"` decodes fastest; `"auto"` is
                bfloat16 where the hardware has it, else float32.

        Examples:
            >>> DnaRuntime.from_directory("demo", dtype="int8").dtype
            'int8'
        """
        files = in_directory(directory, verify=verify, manifest_sha256=manifest_sha256)
        return cls(files, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        name: Literal["chat", "base", "0.5b-v2", "demo"],
        *,
        sha256: Mapping[str, str] | None = None,
        allow_unverified: bool = False,
        revision: str = "main",
        cache_dir: StrPath | None = None,
        offline: bool = False,
        device: Device = "cpu",
        dtype: Dtype = "float32",
    ) -> Self:
        """Load a published model from Hugging Face, or the demo.

        The publisher gives no digests, so either `sha256` or `allow_unverified` is required.

        Args:
            name: DNA-DiskChat-2B's chat or base model, the DCR2 model of the MONKE app, or the
                toy that comes with the package.
            sha256: The digest of each of the model's files, by its name without a folder.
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
        require_choice("name", name, [*PUBLISHED, DEMO])
        if name == DEMO:
            if sha256 is not None or revision != "main":
                raise InputError("the demo is pinned by the package; drop sha256= and revision=")
            return cls(in_directory(name), device, dtype)
        files = on_hub(
            name,
            sha256=sha256,
            allow_unverified=allow_unverified,
            revision=revision,
            cache_dir=cache_dir,
            offline=offline,
        )
        return cls(files, device, dtype)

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
        tokens = self._continuation(prompt, max_tokens, sampling)
        return generation_of(tokens, self._tokenizer)

    def stream(
        self, prompt: str, *, max_tokens: int = DEFAULT_TOKENS, sampling: Sampling = GREEDY
    ) -> Iterator[str]:
        """The text of `generate`, piece by piece as it is written, in whole characters.

        Examples:
            >>> list(DnaRuntime.from_pretrained("demo").stream("The capital of Peru is"))
            [' Lima', '.']
        """
        tokens = self._continuation(prompt, max_tokens, sampling)
        return self._tokenizer.stream(token for token in tokens if token != END_TOKEN)

    def chat(self, *, sampling: Sampling = CONVERSATIONAL) -> "Chat":
        """Start a conversation.

        Greedy replies of the published model loop, so the default is temperature 0.7, top-k 40,
        top-p 0.95 and a repetition penalty of 1.1.

        Examples:
            >>> from dnaexport import Sampling
            >>> chat = DnaRuntime.from_pretrained("demo").chat(sampling=Sampling())
            >>> chat.send("What is the capital of Italy?").text
            'The capital of Italy is Rome.'
        """
        return Chat(self, sampling)

    def resume(self, path: StrPath, *, sampling: Sampling | None = None) -> "Chat":
        """Go on with a conversation that `Chat.save` wrote, in any dtype and on any device.

        Args:
            path: The saved chat.
            sampling: Takes the place of the saved one. If its seed is the same, the draws go on
                from where they were.

        Raises:
            InputError: The chat was held with another model.
            FormatError: The file is damaged, or is not a saved chat.

        Examples:
            >>> from dnaexport import Sampling
            >>> chat = DnaRuntime.from_pretrained("demo").chat(sampling=Sampling())
            >>> chat.send("My name is Anna.").text
            'Hello, Anna.'
            >>> chat.save("anna.json")
            >>> DnaRuntime.from_pretrained("demo").resume("anna.json").send("What is my name?").text
            'Your name is Anna.'
        """
        file = require_path("path", path)
        chat = Chat(self, GREEDY)
        chat._restore(read_document(file), str(file), sampling)
        return chat

    def close(self) -> None:
        """Close the table, so that its drive can be removed."""
        self._model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> _Pickled:
        files = self._model.files
        loaded = ("_model", "_tokenizer", "dimensions", "device", "dtype")
        return {
            "version": 1,
            "files": files.pinned.description(),
            "paths": (files.controller, files.table, files.tokenizer, files.scale),
            "device": self.device,
            "dtype": self.dtype,
            "attributes": {key: value for key, value in vars(self).items() if key not in loaded},
        }

    def __setstate__(self, state: _Pickled) -> None:
        require_pickle_version(state["version"])
        files = ModelFiles(PinnedFiles.from_description(state["files"]), *state["paths"])
        DnaRuntime.__init__(self, files, state["device"], state["dtype"])
        vars(self).update(state["attributes"])

    def __copy__(self) -> Self:
        """Shares the weights, where the default would load them again."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _continuation(self, prompt: str, max_tokens: int, sampling: Sampling) -> Iterator[int]:
        return self._model.decoder(sampling).tokens(
            self._tokenizer.encode_prompt(prompt), _limit(max_tokens)
        )


class Chat:
    """A conversation on a kept state, so a turn costs the same however many came before it.

    Get one from `DnaRuntime.chat` or `DnaRuntime.resume`. It takes one turn at a time. What the
    user types never becomes a control token. `copy.copy` branches it, and it can be pickled.

    Examples:
        >>> from dnaexport import DnaRuntime, Sampling
        >>> chat = DnaRuntime.from_pretrained("demo").chat(sampling=Sampling())
        >>> chat.send("My name is Anna.").text
        'Hello, Anna.'
        >>> "".join(chat.stream("What is my name?"))
        'Your name is Anna.'
    """

    def __init__(self, runtime: DnaRuntime, sampling: Sampling) -> None:
        self._runtime = runtime
        self._tokenizer = runtime._tokenizer
        self._decoder = runtime._model.decoder(sampling)

    def send(self, message: str, *, max_tokens: int = DEFAULT_REPLY_TOKENS) -> Generation:
        """Take a turn, and return the reply."""
        tokens = self._decoder.tokens(self._tokenizer.encode_turn(message), _limit(max_tokens))
        return generation_of(tokens, self._tokenizer)

    def stream(self, message: str, *, max_tokens: int = DEFAULT_REPLY_TOKENS) -> Iterator[str]:
        """Take a turn, and yield the reply in pieces. A turn not read to its end is forgotten."""
        tokens = self._decoder.tokens(self._tokenizer.encode_turn(message), _limit(max_tokens))
        return self._tokenizer.stream(token for token in tokens if token != END_TOKEN)

    def reset(self) -> None:
        """Forget the conversation, and start the seed's draws again."""
        self._decoder.reset()

    def save(self, path: StrPath) -> None:
        """Write the conversation to a file, for `DnaRuntime.resume`.

        The file holds the model's state and not the text, so its size does not grow with the
        turns. It replaces an earlier saved chat as a whole, and no file of any other kind.
        """
        file = require_path("path", path)
        with writing_chat(file), atomic_write(file) as handle:
            handle.write(self._saved())

    def __getstate__(self) -> tuple[DnaRuntime, bytes]:
        return self._runtime, self._saved()

    def __setstate__(self, state: tuple[DnaRuntime, bytes]) -> None:
        runtime, saved = state
        Chat.__init__(self, runtime, GREEDY)
        self._restore(saved, "the pickled chat", None)

    def _saved(self) -> bytes:
        identity = self._runtime._model.identity
        return dump_chat(self._decoder.snapshot(), self._decoder.sampling, identity)

    def _restore(self, data: bytes, where: str, sampling: Sampling | None) -> None:
        model = self._runtime._model
        snapshot, saved = parse_chat(data, where, model.dimensions, model.identity)
        self._decoder = model.decoder(saved if sampling is None else sampling)
        if self._decoder.sampling.seed != saved.seed:
            snapshot = attrs.evolve(snapshot, rng_state=None)
        self._decoder.restore(snapshot)


def _limit(max_tokens: int) -> int:
    return require_int("max_tokens", max_tokens, minimum=1)
