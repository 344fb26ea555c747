"""The names of a model's files, and the manifest that pins them."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from _pinrun.errors import FormatError
from _pinrun.files.artifacts import Artifact, artifact_from
from _pinrun.strict_json import Fields, dump_json

Layout: TypeAlias = Literal["export", "drive"]

CONTROLLERS: dict[Layout, str] = {"export": "ctrl_dna.bin", "drive": "controller.bin"}
BASE_CONTROLLER = "controller_base.bin"
CODON_TABLE = "codons.u8"
INT8_TABLE = "mem.i8"
SCALE = "scale.txt"
PROMPT = "prompt.u16"
TOKENIZER = "tokenizer.json"
MANIFEST = "manifest.json"

# What a manifest may list. Each begins with the controller, the table and the tokenizer.
_DCR2_FILES = (CONTROLLERS["drive"], INT8_TABLE, TOKENIZER, SCALE)
_FILE_SETS = (
    *((name, CODON_TABLE, TOKENIZER, PROMPT) for name in CONTROLLERS.values()),
    _DCR2_FILES,
)

MAX_MANIFEST_BYTES = 1 << 16

_FORMAT = "dnaexport-manifest"
_VERSION = 1


def dump_manifest(artifacts: Iterable[Artifact]) -> bytes:
    files = [artifact.to_dict() for artifact in artifacts]
    text = dump_json({"format": _FORMAT, "version": _VERSION, "files": files}, indent=2)
    return f"{text}\n".encode()


def parse_manifest(data: bytes, where: str) -> dict[str, Artifact]:
    """The four files by name: controller, table, tokenizer, and the prompt or the scale."""
    fields = Fields.parse(data, where)
    fields.choice("format", _FORMAT)
    fields.choice("version", _VERSION)
    fields.only(("format", "version", "files"))
    listed = []
    for entry in fields.children("files"):
        entry.only(("path", "bytes", "sha256"))
        listed.append(artifact_from(entry))
    by_name = {artifact.path: artifact for artifact in listed}
    for names in _FILE_SETS:
        if sorted(names) == sorted(artifact.path for artifact in listed):
            return {name: by_name[name] for name in names}
    raise FormatError(
        f"{where} must list {' or '.join(CONTROLLERS.values())}, {CODON_TABLE}, {PROMPT} and "
        f"{TOKENIZER}, once each and nothing else; or for DCR2, {', '.join(_DCR2_FILES)}"
    )
