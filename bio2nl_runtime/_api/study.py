"""Running many models of one release over the same pairs."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import StrPath
from bio2nl_runtime._api.classifier import margin_array
from bio2nl_runtime._files.release import Release
from bio2nl_runtime._pure.catalog import ModelEntry
from bio2nl_runtime._pure.pairs import PairLike
from bio2nl_runtime._pure.streams import replayed, tracked

if TYPE_CHECKING:
    from _pinrun.options import Device, Dtype


class Study:
    """The models of a release that match a pattern. Only the catalog is read until they run.

    Attributes:
        models: The matching entries, in the catalog's order.
        catalog: The catalog's file.
        catalog_sha256: Its digest.

    Examples:
        >>> from bio2nl_runtime import Study
        >>> [model.id for model in Study.from_pretrained("demo-EP-*").models]
        ['demo-EP-pt0', 'demo-EP-pt0-ft0', 'demo-EP-pt1', 'demo-EP-pt1-ft0']
    """

    def __init__(self, release: Release, pattern: str) -> None:
        self.models: tuple[ModelEntry, ...] = release.select(pattern)
        self.catalog: Path = release.catalog_file
        self.catalog_sha256: str = release.catalog.sha256
        self._release = release
        self._pattern = pattern

    def __repr__(self) -> str:
        return f"<Study of {len(self.models)} models of {self._release.catalog.release_id}>"

    @classmethod
    def from_pretrained(
        cls, pattern: str = "*", *, cache_dir: StrPath | None = None, offline: bool = False
    ) -> Self:
        """Select from the published release, or from the demo if the pattern begins with `demo`.

        Args:
            pattern: An id or a shell pattern, such as `EP-*`. `demo` is all of the demo.
            cache_dir: The Hugging Face cache, if not the usual one.
            offline: Use the cache only. Otherwise each model is downloaded when it first runs.

        Examples:
            >>> from bio2nl_runtime import Study
            >>> Study.from_pretrained("demo")
            <Study of 8 models of bio2nl-demo-v1>
        """
        return cls(Release.holding(pattern, cache_dir=cache_dir, offline=offline), pattern)

    @classmethod
    def from_catalog(
        cls, catalog: StrPath, *, catalog_sha256: str, artifact_root: StrPath, pattern: str = "*"
    ) -> Self:
        """Select from any release on disk; see `PairClassifier.from_catalog`.

        Examples:
            >>> from bio2nl_runtime import Study
            >>> demo = Study.from_pretrained("demo")
            >>> Study.from_catalog(
            ...     demo.catalog,
            ...     catalog_sha256=demo.catalog_sha256,
            ...     artifact_root=demo.catalog.parent,
            ...     pattern="*-pt1-ft0",
            ... )
            <Study of 2 models of bio2nl-demo-v1>
        """
        return cls(Release.on_disk(catalog, catalog_sha256, artifact_root), pattern)

    def margins(
        self,
        pairs: Iterable[PairLike],
        *,
        both_orders: bool = False,
        device: Device = "cpu",
        dtype: Dtype = "float32",
        progress: bool = False,
    ) -> dict[str, NDArray[np.float64]]:
        """`PairClassifier.margins` of each classifier among the models, by id.

        The pairs are tokenized once, and one model is in memory at a time.

        Examples:
            >>> from bio2nl_runtime import Study
            >>> pair = ("MKTAYIAKQRQISFVKSHFSRQ", "MKTAYIAKQRQLSFVKAHFSRQ")
            >>> margins = Study.from_pretrained("demo-EP-*").margins([pair])
            >>> {name: array.shape for name, array in margins.items()}
            {'demo-EP-pt0-ft0': (1,), 'demo-EP-pt1-ft0': (1,)}
        """
        from bio2nl_runtime._network.heads import Network

        release = self._release
        models = release.select(self._pattern, "source_classifier")
        encoded = release.encoder().pairs(pairs, both_orders=both_orders)
        margins = {}
        for model, again in zip(models, replayed(encoded, len(models)), strict=True):
            predictions = Network(partial(release.weights, model), device, dtype).classify(again)
            margins[model.id] = margin_array(
                tracked(predictions, pairs, model.id, progress=progress)
            )
        return margins
