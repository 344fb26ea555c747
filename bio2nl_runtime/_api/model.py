"""What classifiers and language models have in common: verified loading, and embeddings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import StrPath, require_bool, require_choice, require_path
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact
from _pinrun.options import Device, Dtype
from bio2nl_runtime._api.progress import with_progress
from bio2nl_runtime._files.catalog_files import CatalogFiles
from bio2nl_runtime._files.inputs import named_texts, require_a_file
from bio2nl_runtime._pure.encoding import Encoder, Ids, InputWarnings

if TYPE_CHECKING:
    from bio2nl_runtime._network.heads import Network
else:
    Network = object  # for `typing.get_type_hints`, which must not need torch


class Model:
    """A GPT-2 and its tokenizer. Build one with a `from_` method; threads may share it.

    A pickle holds no weights, only where they lie and their digests. Unpickling loads them again.

    Attributes:
        model_id: Its id in its catalog, or the name of its folder.
        artifacts: The size and digest of each file that it was loaded from.
        device: Where it runs, such as `cpu`.
        dtype: `float32`, `bfloat16` or `int8`.
    """

    _KIND: ClassVar[str]

    def __init__(
        self,
        model_id: str,
        network: Network,
        encoder: Encoder,
        artifacts: tuple[Artifact, ...],
        load_again: Callable[..., Self],
    ) -> None:
        self.model_id: str = model_id
        self.artifacts: tuple[Artifact, ...] = artifacts
        self.device: str = str(network.device)
        self.dtype: str = network.precision
        self._network = network
        self._encoder = encoder
        self._load_again = load_again

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        return partial(self._load_again, device=self.device, dtype=self.dtype), ()

    def __copy__(self) -> Self:
        """Shares the weights, where the default would load them again."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.model_id} on {self.device} in {self.dtype}>"

    @classmethod
    def from_pretrained(
        cls,
        model_id: str,
        *,
        device: Device = "cpu",
        dtype: Dtype = "float32",
        cache_dir: StrPath | None = None,
        offline: bool = False,
    ) -> Self:
        """Load a model of the published release, whose revision and digests are built in.

        Args:
            model_id: An id such as `EP-pt0-ft0`, or `demo` for the toy that ships with pinrun.
            device: Any device of torch.
            dtype: `float32` is exact. `bfloat16` and `int8` trade a little of that for speed.
                `auto` is `bfloat16` where the hardware has it.
            cache_dir: The Hugging Face cache, if not the usual one.
            offline: Use the cache only.

        Examples:
            >>> from bio2nl_runtime import PairClassifier
            >>> PairClassifier.from_pretrained("demo")
            <PairClassifier demo-EP-pt0-ft0 on cpu in float32>
        """
        release = CatalogFiles.built_in(model_id, cache_dir=cache_dir, offline=offline)
        return cls._from_release(release, model_id, None, device, dtype)

    @classmethod
    def from_catalog(
        cls,
        catalog: StrPath,
        *,
        catalog_sha256: str,
        artifact_root: StrPath,
        model_id: str,
        checkpoint: StrPath | None = None,
        device: Device = "cpu",
        dtype: Dtype = "float32",
    ) -> Self:
        """Load a model of any release in the bio2nl format, from disk.

        Args:
            catalog: The release's `model_catalog.json`.
            catalog_sha256: Its digest, from a source that you trust. It vouches for all else.
            artifact_root: The folder under which the catalog's paths lie.
            model_id: The model's id in the catalog.
            checkpoint: The model's file, if it lies elsewhere. It is verified all the same.
            device: As for `from_pretrained`.
            dtype: As for `from_pretrained`.

        Examples:
            >>> from bio2nl_runtime import PairClassifier, Study
            >>> demo = Study.from_pretrained("demo")
            >>> PairClassifier.from_catalog(
            ...     demo.catalog,
            ...     catalog_sha256=demo.catalog_sha256,
            ...     artifact_root=demo.catalog.parent,
            ...     model_id="demo-EE-pt1-ft0",
            ... )
            <PairClassifier demo-EE-pt1-ft0 on cpu in float32>
        """
        release = CatalogFiles.on_disk(catalog, catalog_sha256, artifact_root)
        return cls._from_release(release, model_id, checkpoint, device, dtype)

    @classmethod
    def _from_release(
        cls,
        release: CatalogFiles,
        model_id: str,
        file: StrPath | None,
        device: Device,
        dtype: Dtype,
    ) -> Self:
        from bio2nl_runtime._network.heads import Network

        model = release.select_one(model_id, cls._KIND)
        encoder = release.encoder()
        again, path = release_loader(cls, release.arguments, model.id), None
        if file is not None:
            path = require_path("checkpoint", file)
            again = partial(again, checkpoint=path.absolute())
        network = Network(partial(release.weights, model, path), device, dtype)
        return cls(model.id, network, encoder, (release.catalog.tokenizer, model.checkpoint), again)

    def embed(
        self,
        texts: StrPath | Mapping[str, str] | Iterable[str] | Iterable[tuple[str, str]],
        *,
        pooling: Literal["mean", "last"] = "mean",
        truncate: bool = False,
        encoding: str | None = None,
        progress: bool = False,
    ) -> NDArray[np.float32]:
        """One row for each text: the final states of its tokens, pooled. No token is added.

        Args:
            texts: A FASTA file, a mapping from ids to texts, or a list of texts, of ids with
                texts, or of Biopython records.
            pooling: The mean over the tokens, or the state of the last one.
            truncate: Cut a text that is longer than the model's positions, with a warning.
                Otherwise it is an error.
            encoding: That of the file, if not UTF-8.
            progress: Show a progress bar on standard error.

        Examples:
            >>> from bio2nl_runtime import LanguageModel
            >>> LanguageModel.from_pretrained("demo").embed(["MKTAYIAKQRQ", "The cat"]).shape
            (2, 32)
        """
        last_only = require_choice("pooling", pooling, ("mean", "last")) == "last"
        encoded = self._encode_texts(texts, self._network.config.positions, truncate, encoding)
        rows = self._network.embed(encoded, last_only=last_only)
        row_type = np.dtype((np.float32, (self._network.config.width,)))
        return np.fromiter(with_progress(rows, encoded, self.model_id, progress=progress), row_type)

    def _encode_texts(
        self, texts: object, room: int, truncate: bool, encoding: str | None
    ) -> list[Ids]:
        require_bool("truncate", truncate)
        require_a_file(encoding, texts)
        encoded, warnings = [], InputWarnings()
        for text_id, written in named_texts("texts", texts, encoding):
            name = f"texts[{text_id!r}]"
            text, ids = self._encoder.read(name, written)
            if len(ids) > room and not truncate:
                raise InputError(
                    f"{name} has {len(ids):,} tokens, and the model has room for {room:,}; "
                    "split it, or pass truncate=True"
                )
            rewritten = self._encoder.was_rewritten(written, text)
            warnings.count(truncated=len(ids) > room, rewritten=rewritten)
            encoded.append(ids[:room])
        warnings.warn(f" to {room:,} tokens")
        return encoded


_Model = TypeVar("_Model", bound=Model)


def release_loader(
    cls: type[_Model], arguments: Mapping[str, object], model_id: str
) -> Callable[..., _Model]:
    """What loads a model of a release, given its `arguments`. Its pickle has only public names."""
    load: Callable[..., _Model] = (
        cls.from_catalog if "catalog" in arguments else cls.from_pretrained
    )
    return partial(load, model_id=model_id, **arguments)
