"""What a folder holds and whether it can be trusted, found without torch."""

from collections.abc import Iterator
from contextlib import closing

from _pinrun.errors import PinrunError
from dnaexport._files.reader import ControllerFile, TableFile
from dnaexport._files.release import Release
from dnaexport._pure.layout import c_runtime_fault, tensor_shapes
from dnaexport._pure.text import read_codec


def findings(release: Release) -> Iterator[tuple[str, str]]:
    """Each finding as it is made. A fault is raised; a wrong digest, only after the rest."""
    mismatch = None
    try:
        with release.verified():
            yield "manifest", f"{len(release.pins)} files match" if release.pins else "none"
    except PinrunError as error:
        yield "manifest", f"MISMATCH: {error}"
        mismatch = error
    with closing(ControllerFile(release.controller)) as controller:
        dimensions = controller.dimensions
        yield "dimensions", str(dimensions)
        for key in tensor_shapes(dimensions):
            controller.read(key)
    yield "controller", f"{release.controller.name}, {dimensions.controller_bytes:,} bytes"
    TableFile(release.table, dimensions).close()
    yield "table", f"{release.table.name}, {dimensions.table_bytes:,} bytes"
    if release.pins or release.tokenizer.exists():
        tokenizer = read_codec(release.tokenizer, dimensions.vocabulary).data
        yield "tokenizer", f"{release.tokenizer.name}, {len(tokenizer):,} bytes"
    else:  # as the original exporter leaves a folder
        yield "tokenizer", f"none; for text, copy the model's {release.tokenizer.name} here"
    fault = c_runtime_fault(dimensions)
    yield "C runtime", f"cannot read this shape: {fault}" if fault else "can read this shape"
    if mismatch:
        raise mismatch
