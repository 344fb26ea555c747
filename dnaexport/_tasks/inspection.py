"""What a folder holds and whether it can be trusted, found without loading the model."""

from collections.abc import Iterator
from contextlib import closing

from _pinrun.errors import PinrunError
from dnaexport._files.reader import ControllerFile, TableFile
from dnaexport._files.release import DEMO, Release, folder_of, has_manifest, in_directory
from dnaexport._pure.layout import c_runtime_fault, tensor_shapes


def findings(directory: str) -> Iterator[tuple[str, str]]:
    """Each finding as it is made. A fault is raised; one of the manifest, only after the rest."""
    release, fault = None, None
    if directory == DEMO or has_manifest(folder_of(directory)):
        try:
            release = in_directory(directory)
            with release.weights():
                yield "manifest", f"{len(release.files.used)} files match"
        except PinrunError as error:
            yield "manifest", f"{'MISMATCH' if release else 'UNUSABLE'}: {error}"
            fault = error
    else:
        yield "manifest", "none"
    yield from _contents(release if release and not fault else _unverified(directory, release))
    if fault:
        raise fault


def _unverified(directory: str, listed: Release | None) -> Release:
    """The files as they are. A manifest, even one that they fail, says which controller counts."""
    return listed.unpinned() if listed else in_directory(directory, verify=False)


def _contents(release: Release) -> Iterator[tuple[str, str]]:
    controller, table, tokenizer = map(
        release.files.locate, (release.controller, release.table, release.tokenizer)
    )
    with closing(ControllerFile(controller)) as file:
        dimensions = file.dimensions
        yield "dimensions", str(dimensions)
        for key in tensor_shapes(dimensions):
            file.read(key)
    yield "controller", f"{controller.name}, {dimensions.controller_bytes:,} bytes"
    TableFile(table, dimensions).close()
    yield "table", f"{table.name}, {dimensions.table_bytes:,} bytes"
    if tokenizer.exists():
        size = len(release.codec(dimensions.vocabulary).data)
        yield "tokenizer", f"{tokenizer.name}, {size:,} bytes"
    else:  # as the original exporter leaves a folder
        yield "tokenizer", f"none; for text, copy the model's {tokenizer.name} here"
    fault = c_runtime_fault(dimensions)
    yield "C runtime", f"cannot read this shape: {fault}" if fault else "can read this shape"
