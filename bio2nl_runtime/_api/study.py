"""Running many models over the same pairs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import StrPath, require_bool, short_repr
from _pinrun.errors import InputError, InputTypeError
from _pinrun.files.artifacts import Artifact
from _pinrun.options import Device, Dtype
from _pinrun.rows.records import Frame
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._api.model import release_loader
from bio2nl_runtime._api.pair_layout import PairLayout
from bio2nl_runtime._api.progress import with_progress
from bio2nl_runtime._files.catalog_files import DEMO_SHA256, CatalogFiles
from bio2nl_runtime._files.folder_names import name_folders, per_model
from bio2nl_runtime._files.inputs import examples_in
from bio2nl_runtime._files.spool import spooled
from bio2nl_runtime._files.transformers_folder import TransformersFolder
from bio2nl_runtime._pure.catalog import ModelEntry
from bio2nl_runtime._pure.model_ids import mix_and_seeds
from bio2nl_runtime._pure.pairs import PairLike

_T = TypeVar("_T")


class Study:
    """Models that are run on the same pairs, one at a time. None is loaded before its turn.

    Attributes:
        models: Their entries, in the order of the catalog or of the folders.

    Examples:
        >>> from bio2nl_runtime import Study
        >>> [model.id for model in Study.from_pretrained("demo-EP-*").models]
        ['demo-EP-pt0', 'demo-EP-pt0-ft0', 'demo-EP-pt1', 'demo-EP-pt1-ft0']
    """

    def __init__(
        self,
        name: str,
        models: Iterable[ModelEntry],
        loaders: Mapping[str, Callable[..., PairClassifier]],
        catalog: tuple[Path, str] | None = None,
    ) -> None:
        self.models: tuple[ModelEntry, ...] = tuple(models)
        self._name = name
        self._loaders = loaders
        self._catalog = catalog

    def __repr__(self) -> str:
        return f"<Study of {len(self.models)} models of {self._name}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (release := state.get("_release")) is None:
            vars(self).update(state)
            return
        # From release a063435; see old_pickles.py.
        file, sha256, root = release.catalog_file, release.catalog.sha256, release.root
        if not isinstance(root, Path):
            arguments = {"cache_dir": root.cache_dir, "offline": root.offline}
        elif sha256 == DEMO_SHA256:
            arguments = {}
        else:
            arguments = {"catalog": file, "catalog_sha256": sha256, "artifact_root": root}
        loaders = _loaders(state["models"], arguments)
        Study.__init__(self, release.catalog.release_id, state["models"], loaders, (file, sha256))

    @property
    def catalog(self) -> Path:
        """The catalog's file. A study of folders has none."""
        return self._require_catalog()[0]

    @property
    def catalog_sha256(self) -> str:
        """The catalog's digest."""
        return self._require_catalog()[1]

    def _require_catalog(self) -> tuple[Path, str]:
        if self._catalog is None:
            raise AttributeError("a study of folders has no catalog")
        return self._catalog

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
        return cls._of(
            CatalogFiles.built_in(pattern, cache_dir=cache_dir, offline=offline), pattern
        )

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
        return cls._of(CatalogFiles.on_disk(catalog, catalog_sha256, artifact_root), pattern)

    @classmethod
    def _of(cls, release: CatalogFiles, pattern: str) -> Self:
        models, catalog = release.select(pattern), release.catalog
        loaders = _loaders(models, release.arguments)
        return cls(catalog.release_id, models, loaders, (release.catalog_file, catalog.sha256))

    @classmethod
    def from_directories(
        cls,
        folders: Iterable[StrPath] | Mapping[str, StrPath],
        *,
        layout: PairLayout | Mapping[str, PairLayout],
        tokenizer: StrPath | Mapping[str, StrPath] | None = None,
        verbatim: bool = False,
        artifacts: Mapping[str, Iterable[Artifact]] | None = None,
    ) -> Self:
        """A study of classifiers that transformers saved; see `PairClassifier.from_directory`.

        Each folder is hashed now, and one that has changed by its turn is refused.

        Args:
            folders: The folders, whose names become the models' ids, or a mapping from ids to
                folders. `evaluate` averages over the seeds in ids of the forms `MIX-ptN-ftN` and
                `MIX_seedN`. A model with any other id is listed as a mix of its own.
            layout: How pairs were laid out in training: for all models, or by id or by mix.
            tokenizer: The folder of the tokenizer, if it lies elsewhere: for all, or by id or mix.
            verbatim: As for `PairClassifier.from_directory`.
            artifacts: The pins of each model, by its id.

        Examples:
            >>> from pathlib import Path
            >>> from bio2nl_runtime import PairLayout, Study
            >>> folders = sorted(Path("runs").glob("*-pt?-ft?"))
            >>> layout = PairLayout.from_tokenizer(folders[0], max_length=256)  # doctest: +SKIP
            >>> Study.from_directories(folders, layout=layout)  # doctest: +SKIP
        """
        if not (named := name_folders(folders)):
            raise InputError("folders is empty")
        if not isinstance(artifacts, Mapping | None):
            raise InputTypeError(
                f"artifacts must map each id to its pins, not {short_repr(artifacts)}"
            )
        if artifacts is not None and (unpinned := named.keys() - artifacts.keys()):
            raise InputError(f"artifacts has no pins for {min(unpinned)}")
        layouts, tokenizers = _each("layout", layout, named), _each("tokenizer", tokenizer, named)
        models, loaders = [], {}
        for name, path in named.items():
            if (own := layouts[name]) is None:
                raise InputError(f"layout has none for {name}")
            pins = None if artifacts is None else artifacts[name]
            folder = TransformersFolder(path, pins, tokenizers[name], verbatim)
            load = partial(PairClassifier.from_directory, folder.path, layout=own, **folder.options)
            loaders[name] = partial(load, artifacts=folder.pin(own))
            mix, pt_seed, ft_seed = mix_and_seeds(name) or (name, 0, 0)
            file = folder.weights_file()
            models.append(ModelEntry(name, "source_classifier", mix, pt_seed, ft_seed, file))
        return cls("folders", models, loaders)

    def margins(
        self,
        pairs: Iterable[PairLike] | Frame | StrPath,
        *,
        both_orders: bool = False,
        sheet: str | None = None,
        encoding: str | None = None,
        device: Device = "cpu",
        dtype: Dtype = "float32",
        progress: bool = False,
    ) -> dict[str, NDArray[np.float64]]:
        """`PairClassifier.margins` of each classifier among the models, by id.

        The pairs are read once, and one model is in memory at a time.

        Examples:
            >>> from bio2nl_runtime import Study
            >>> pair = ("MKTAYIAKQRQISFVKSHFSRQ", "MKTAYIAKQRQLSFVKAHFSRQ")
            >>> margins = Study.from_pretrained("demo-EP-*").margins([pair])
            >>> {name: array.shape for name, array in margins.items()}
            {'demo-EP-pt0-ft0': (1,), 'demo-EP-pt1-ft0': (1,)}
        """
        if not self._loaders:
            raise InputError(
                f"{self.models[0].id} is a language model, and this needs a classifier; "
                "the ids of classifiers, and only those, end in -ft and a seed"
            )
        show = require_bool("progress", progress)
        named = examples_in(pairs, allow_text=self._catalog is None, sheet=sheet, encoding=encoding)
        with spooled(example for _, example in named) as again:
            return {
                name: load(device=device, dtype=dtype).margins(
                    with_progress(again(), pairs, name, progress=show), both_orders=both_orders
                )
                for name, load in self._loaders.items()
            }


def _each(
    option: str, given: _T | Mapping[str, _T], ids: Collection[str]
) -> Mapping[str, _T | None]:
    return (
        per_model(option, given, ids) if isinstance(given, Mapping) else dict.fromkeys(ids, given)
    )


def _loaders(
    models: Iterable[ModelEntry], arguments: Mapping[str, object]
) -> dict[str, Callable[..., PairClassifier]]:
    classifiers = (model for model in models if model.kind == "source_classifier")
    return {one.id: release_loader(PairClassifier, arguments, one.id) for one in classifiers}
