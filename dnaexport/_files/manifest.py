"""The names of an export's files, and the manifest that pins them."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from _pinrun.errors import FormatError
from _pinrun.files.artifacts import Artifact, artifact_from
from _pinrun.strict_json import Fields, dump_json

Layout: TypeAlias = Literal["export", "drive"]

CONTROLLERS: dict[Layout, str] = {"export": "ctrl_dna.bin", "drive": "controller.bin"}
TABLE = "codons.u8"
PROMPT = "prompt.u16"
TOKENIZER = "tokenizer.json"
MANIFEST = "manifest.json"

MAX_MANIFEST_BYTES = 1 << 16

FORMAT = "dnaexport-manifest"
_VERSION = 1


def dump_manifest(artifacts: Iterable[Artifact]) -> bytes:
    files = [artifact.to_dict() for artifact in artifacts]
    text = dump_json({"format": FORMAT, "version": _VERSION, "files": files}, indent=2)
    return f"{text}\n".encode()


def parse_manifest(data: bytes, where: str) -> dict[str, Artifact]:
    """The four files of an export by name: controller, table, tokenizer and prompt."""
    fields = Fields.parse(data, where)
    fields.choice("format", FORMAT)
    fields.choice("version", _VERSION)
    fields.only(("format", "version", "files"))
    listed = []
    for entry in fields.children("files"):
        entry.only(("path", "bytes", "sha256"))
        listed.append(artifact_from(entry))
    by_name = {artifact.path: artifact for artifact in listed}
    for controller in CONTROLLERS.values():
        names = [controller, TABLE, TOKENIZER, PROMPT]
        if sorted(names) == sorted(artifact.path for artifact in listed):
            return {name: by_name[name] for name in names}
    raise FormatError(
        f"{where} must list {' or '.join(CONTROLLERS.values())}, {TABLE}, {PROMPT} and "
        f"{TOKENIZER}, once each and nothing else; export again"
    )
