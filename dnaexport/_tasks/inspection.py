"""What a folder holds and whether it can be trusted, found without loading the model."""

from collections.abc import Iterator
from contextlib import closing

from _pinrun.errors import PinrunError
from dnaexport._files.folder import DEMO, folder_of, has_manifest, in_directory
from dnaexport._files.model_files import ModelFiles
from dnaexport._files.reader import ControllerFile, TableFile
from dnaexport._pure.formats import c_runtime_fault, tensor_shapes


def findings(directory: str) -> Iterator[tuple[str, str]]:
    """Each finding as it is made. A fault is raised; one of the manifest, only after the rest."""
    files, fault = None, None
    if directory == DEMO or has_manifest(folder_of(directory)):
        try:
            files = in_directory(directory)
            with files.weights():
                yield "manifest", f"{len(files.pinned.used)} files match"
        except PinrunError as error:
            yield "manifest", f"{'MISMATCH' if files else 'UNUSABLE'}: {error}"
            fault = error
    else:
        yield "manifest", "none"
    yield from _contents(files if files and not fault else _unverified(directory, files))
    if fault:
        raise fault


def _unverified(directory: str, listed: ModelFiles | None) -> ModelFiles:
    """The files as they are. A manifest, even one that they fail, says which controller counts."""
    return listed.unpinned() if listed else in_directory(directory, verify=False)


def _contents(files: ModelFiles) -> Iterator[tuple[str, str]]:
    controller, table, tokenizer = map(
        files.pinned.locate, (files.controller, files.table, files.tokenizer)
    )
    with closing(ControllerFile(controller)) as file:
        dimensions = file.dimensions
        yield "dimensions", str(dimensions)
        for key in tensor_shapes(dimensions):
            file.read(key)
    size = dimensions.controller_bytes
    yield "controller", f"{controller.name}, {size:,} bytes, {dimensions.format}"
    TableFile(table, dimensions).close()
    yield "table", f"{table.name}, {dimensions.table_bytes:,} bytes"
    if scale := files.load_scale():
        yield "scale", str(scale)
    if tokenizer.exists():
        size = len(files.load_tokenizer(dimensions.vocabulary).data)
        yield "tokenizer", f"{tokenizer.name}, {size:,} bytes"
    else:  # as the original exporter leaves a folder
        yield "tokenizer", f"none; for text, copy the model's {tokenizer.name} here"
    fault = c_runtime_fault(dimensions)
    yield "C runtime", f"cannot read this shape: {fault}" if fault else "can read this shape"
