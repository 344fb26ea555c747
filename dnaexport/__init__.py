"""Export DNA-DiskChat checkpoints to the DNA1 files of the C runtime, and run those files.

Examples:
    >>> from dnaexport import DnaExporter, DnaRuntime
    >>> report = DnaExporter.from_checkpoint("demo").export("out")
    >>> DnaRuntime.from_directory("out").generate("The capital of France is").text
    ' Paris.'
"""

from _pinrun.artifacts import Artifact
from _pinrun.errors import (
    FileAccessError,
    FormatError,
    InputError,
    PinrunError,
    UnavailableError,
    VerificationError,
)
from dnaexport._exporter import DnaExporter, ExportReport
from dnaexport._generation import Generation
from dnaexport._layout import Dimensions
from dnaexport._runtime import Chat, DnaRuntime
from dnaexport._sampling import Sampling

__all__ = [
    "Artifact",
    "Chat",
    "Dimensions",
    "DnaExporter",
    "DnaRuntime",
    "ExportReport",
    "FileAccessError",
    "FormatError",
    "Generation",
    "InputError",
    "PinrunError",
    "Sampling",
    "UnavailableError",
    "VerificationError",
]
