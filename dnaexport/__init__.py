"""Export DNA-DiskChat checkpoints to the C runtime's DNA1 files, and run DNA1 and DCR2 models.

Examples:
    >>> from dnaexport import DnaExporter, DnaRuntime
    >>> report = DnaExporter.from_checkpoint("demo").export("out")
    >>> DnaRuntime.from_directory("out").generate("The capital of France is").text
    ' Paris.'
"""

from _pinrun import __version__ as __version__
from _pinrun.errors import (
    FileAccessError,
    FormatError,
    InputError,
    PinrunError,
    UnavailableError,
    VerificationError,
)
from _pinrun.files.artifacts import Artifact
from _pinrun.options import Device, Dtype
from _pinrun.public import publish as _publish
from _pinrun.strict_json import Json
from dnaexport._api.exporter import DnaExporter, ExportReport
from dnaexport._api.runtime import Chat, DnaRuntime
from dnaexport._pure.formats import Dimensions
from dnaexport._pure.generation import Generation
from dnaexport._pure.sampling import Sampling

__all__ = [
    "Artifact",
    "Chat",
    "Device",
    "Dimensions",
    "DnaExporter",
    "DnaRuntime",
    "Dtype",
    "ExportReport",
    "FileAccessError",
    "FormatError",
    "Generation",
    "InputError",
    "Json",
    "PinrunError",
    "Sampling",
    "UnavailableError",
    "VerificationError",
]

_publish(__name__)
