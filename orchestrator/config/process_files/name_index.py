"""Lists the names in process files without validating them, for shell completion."""

from pathlib import Path
from typing import NamedTuple

from lxml import etree

from orchestrator.config.process_files.xml_reader import (
    Element,
    create_xml_parser,
    get_tag,
    list_xml_files,
)
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.model.process import DEFAULT_GROUP


class NameIndex(NamedTuple):
    processes: set[str]
    groups: set[str]
    tags: set[str]


def scan_names(directory: Path) -> NameIndex:
    """Return the names in the XML files under `directory`. A malformed file is ignored."""
    index = NameIndex(set(), set(), set())
    for path in filter(Path.is_file, list_xml_files(directory)):
        try:
            root = etree.fromstring(path.read_bytes(), create_xml_parser())
        except OSError, etree.XMLSyntaxError:
            continue
        _add_names(index, root, DEFAULT_GROUP)
    # A control character would reach the terminal.
    return NameIndex(*({name for name in names if name and name.isprintable()} for names in index))


def _add_names(index: NameIndex, element: Element, default_group: str) -> None:
    attributes = {name.lower(): collapse_whitespace(text) for name, text in element.items()}
    group = attributes.get("group", default_group)
    index.tags.update(map(str.strip, attributes.get("tags", "").split(",")))
    if get_tag(element).lower() == "process":
        index.processes.add(attributes.get("name") or attributes.get("path", ""))
        index.groups.add(group)
    else:
        for child in element.iterchildren("*"):
            _add_names(index, child, group)
