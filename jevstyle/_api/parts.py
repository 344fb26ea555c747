"""The one value that a `DecisionModel` is built from."""

from typing import Any, Protocol

import attrs

from _pinrun.files.artifacts import Artifact
from _pinrun.tokenizer import Tokenizer
from jevstyle._api.image_processor import ImageProcessor
from jevstyle._files.layout import BackendName
from jevstyle._files.report import LoadReport
from jevstyle._network.scorer import Scorer
from jevstyle._pure.settings import Settings


class Provenance(Protocol):
    """What a model can say about the files that it was loaded from."""

    def identity(self) -> str: ...

    def report(self) -> LoadReport: ...

    def artifacts(self) -> tuple[Artifact, ...]: ...


@attrs.frozen(kw_only=True, eq=False)
class Parts:
    settings: Settings
    tokenizer: Tokenizer
    vocab_size: int
    scorer: Scorer[Any]
    backend: BackendName
    device: str
    dtype: str
    files: Provenance
    image_processor: ImageProcessor | None = None
