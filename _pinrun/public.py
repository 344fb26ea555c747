"""Giving public names their public module, and keeping the pickles of earlier releases loading."""

import importlib
import sys
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType

import attrs

# Release a063435 pickled by private module. For each: where its classes and functions are now.
_MOVED = {
    "_pinrun.artifacts": ("_pinrun.files.artifacts", "Artifact"),
    "_pinrun.metrics": ("_pinrun.stats.metrics", "Estimate"),
    "bio2nl_runtime._catalog": ("bio2nl_runtime._api.old_pickles", "Catalog Claims ModelEntry"),
    "bio2nl_runtime._config": ("bio2nl_runtime._api.old_pickles", "Gpt2Config"),
    "bio2nl_runtime._release": ("bio2nl_runtime._api.old_pickles", "Download Release"),
    "bio2nl_runtime._classifier": ("bio2nl_runtime", "PairClassifier"),
    "bio2nl_runtime._evaluation": ("bio2nl_runtime", "Evaluation MixSummary Scores evaluate"),
    "bio2nl_runtime._language_model": ("bio2nl_runtime", "LanguageModel TextScore"),
    "bio2nl_runtime._pairs": ("bio2nl_runtime", "Pair PairLayout PairPrediction"),
    "bio2nl_runtime._sources": ("bio2nl_runtime", "fasta_pairs read_fasta read_pairs"),
    "bio2nl_runtime._study": ("bio2nl_runtime", "Study"),
    "dnaexport._checkpoint": ("dnaexport._files.checkpoint", "Checkpoint"),
    "dnaexport._exporter": ("dnaexport", "DnaExporter ExportReport"),
    "dnaexport._generation": ("dnaexport", "Generation"),
    "dnaexport._layout": ("dnaexport", "Dimensions"),
    "dnaexport._runtime": ("dnaexport", "Chat DnaRuntime"),
    "dnaexport._sampling": ("dnaexport", "Sampling"),
    "jevstyle._calibrate": ("jevstyle", "calibrate"),
    "jevstyle._calibration": ("jevstyle", "Calibration"),
    "jevstyle._decision": ("jevstyle", "Decision"),
    "jevstyle._errors": ("jevstyle", "InputBudgetError NonFiniteScoreError QuestionError"),
    "jevstyle._evaluate": ("jevstyle", "Evaluation Metrics evaluate"),
    "jevstyle._load": ("jevstyle", "load"),
    "jevstyle._model": ("jevstyle", "DecisionModel"),
    "jevstyle._questions": ("jevstyle", "Choice Noul Score"),
    "jevstyle._runtimes": ("jevstyle", "JevStyleDecision JevStyleDecisionMLX"),
    "jevstyle._source": ("jevstyle", "LoadReport"),
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        home, names = _MOVED[self.__name__]
        if name not in names.split():
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(home), name)


def answer_to_old_names() -> None:
    sys.modules.update({name: _MovedModule(name) for name in _MOVED})


def publish(package: str) -> None:
    """Make pickles and tracebacks name `package` for all that is in its `__all__`.

    A class that the packages share takes the name of the first one to be imported. They are
    installed together, so its pickles load whichever that was.
    """
    module = sys.modules[package]
    for name in module.__all__:
        item = getattr(module, name)
        if isinstance(item, type | FunctionType) and "._" in f".{item.__module__}":
            item.__module__ = package
            if isinstance(item, type) and attrs.has(item) and "__setstate__" in vars(item):
                setattr(item, "__setstate__", _with_defaults(item))  # noqa: B010


def _with_defaults(cls: type[attrs.AttrsInstance]) -> Callable[[object, object], None]:
    """A `__setstate__` under which a field that is newer than the pickle takes its default."""
    restore = vars(cls)["__setstate__"]

    def __setstate__(self: object, state: object) -> None:
        restore(self, state)
        for field in attrs.fields(cls):
            default = field.default
            if isinstance(state, Mapping) and field.name not in state:
                if hasattr(default, "factory"):
                    default = default.factory(self) if default.takes_self else default.factory()
                if default is not attrs.NOTHING:
                    object.__setattr__(self, field.name, default)

    return __setstate__
