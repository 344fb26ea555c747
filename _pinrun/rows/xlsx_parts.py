"""The XML parts of a workbook, as trees that are written back with nothing else changed.

Prefixes such as `x14ac:` stay in the names. ElementTree's own parser would rename them, and Excel
refuses the result, because some attributes' values refer to them.
"""

import posixpath
from collections.abc import Callable, Collection
from typing import NoReturn
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder, tostring
from xml.parsers import expat
from zipfile import ZipFile

DECLARATION = b'<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'


def parse(
    archive: ZipFile, part: str, take_row: Callable[[Element], None] | None = None
) -> Element:
    """A sheet's rows go to `take_row` and not into the tree, so that any number of them fit."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    ancestors: list[Element] = []

    def end(tag: str) -> None:
        builder.end(tag)
        element = ancestors.pop()
        if take_row and len(ancestors) == 2 and name_of(ancestors[1]) == "sheetData":
            take_row(element)
            ancestors[1].remove(element)

    def refuse_entities(*_: object) -> NoReturn:
        raise ValueError(f"{part} declares a document type")

    parser.StartElementHandler = lambda tag, values: ancestors.append(builder.start(tag, values))
    parser.EndElementHandler = end
    parser.CharacterDataHandler = builder.data
    parser.StartDoctypeDeclHandler = refuse_entities
    with archive.open(part) as file:
        parser.ParseFile(file)
    return builder.close()


def serialize(element: Element) -> bytes:
    # A parser would read a bare carriage return as a line feed.
    return tostring(element, "unicode").replace("\r", "&#13;").encode()


def related(archive: ZipFile, part: str, kind: str) -> dict[str, str]:
    """The parts of one kind, such as `worksheet`, that a part refers to, by relationship id."""
    folder, name = posixpath.split(part)
    if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in archive.namelist():
        return {}
    return {
        each.attrib["Id"]: _resolve(folder, each.attrib["Target"])
        for each in parse(archive, listing)
        if each.attrib["Type"].endswith(f"/{kind}")
    }


def _resolve(folder: str, target: str) -> str:
    return posixpath.normpath(posixpath.join("/", folder, unquote(target))).lstrip("/")


def name_of(element: Element) -> str:
    return element.tag.rpartition(":")[2]


def find_all(parent: Element, *path: str) -> list[Element]:
    found = [parent]
    for name in path:
        found = [child for each in found for child in each if name_of(child) == name]
    return found


def add(parent: Element, tag: str, at: int | None = None, /, **values: object) -> Element:
    """A new child in its parent's namespace, last unless `at` is its place."""
    prefix = parent.tag.removesuffix(name_of(parent))
    child = Element(prefix + tag, {key: str(value) for key, value in values.items()})
    parent.insert(len(parent) if at is None else at, child)
    return child


def after(parent: Element, names: Collection[str]) -> int:
    """The place behind the last child with one of these names. Excel insists on their order."""
    return max((i + 1 for i, child in enumerate(parent) if name_of(child) in names), default=0)
