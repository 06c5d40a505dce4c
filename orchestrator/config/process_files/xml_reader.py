"""Reads XML elements case-insensitively against a schema, and collects every error."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lxml import etree

from orchestrator.model.errors import MAX_DISPLAYED_DIAGNOSTICS, Diagnostic, SourceLocation
from orchestrator.model.formatting import format_suggestion

Element = etree._Element

#: Converts an attribute's text to its value, or raises ValueError with a message "must be ...".
Converter = Callable[[str], Any]

_SCHEMA_INSTANCE_NAMESPACE = "{http://www.w3.org/2001/XMLSchema-instance}"


class ElementSchema:
    """The attributes, child elements and text that an element can have."""

    def __init__(
        self,
        attributes: Mapping[str, Converter] | None = None,
        children: tuple[str, ...] = (),
        *,
        required: tuple[str, ...] = (),
        has_text: bool = False,
    ) -> None:
        #: By lower-case name: the canonical name and the converter.
        self.attributes = {
            name.lower(): (name, convert) for name, convert in (attributes or {}).items()
        }
        #: By lower-case name: the canonical name.
        self.children = {name.lower(): name for name in children}
        self.required = required
        self.has_text = has_text


def create_xml_parser() -> etree.XMLParser:
    """Return a parser that resolves no entities, and omits comments and processing instructions."""
    return etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )


def list_xml_files(directory: Path) -> list[Path]:
    return [
        file
        for file in directory.rglob("*.[xX][mM][lL]")
        # Editors and macOS leave hidden copies next to the real files.
        if not any(part.startswith(".") for part in file.relative_to(directory).parts)
    ]


def get_tag(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return str(element.tag).rpartition("}")[2]


class ElementReader:
    """Reads the elements of `file`, and appends each error to `diagnostics`."""

    def __init__(self, file: str, diagnostics: list[Diagnostic]) -> None:
        self._file = file
        self._diagnostics = diagnostics

    @property
    def diagnostic_count(self) -> int:
        return len(self._diagnostics)

    def get_location(self, element: Element) -> SourceLocation:
        return SourceLocation(self._file, element.sourceline)

    def add_diagnostic(self, element: Element, message: str) -> None:
        self._diagnostics.append(Diagnostic(self.get_location(element), message))

    def read_attributes(self, element: Element, schema: ElementSchema) -> dict[str, Any]:
        """Return the converted values of the valid attributes, by canonical name."""
        values: dict[str, Any] = {}
        seen_names = set()
        for written_name, text in element.items():
            attribute = schema.attributes.get(written_name.lower())
            if attribute is None:
                if not written_name.startswith(_SCHEMA_INSTANCE_NAMESPACE):
                    names = [name for name, _ in schema.attributes.values()]
                    self._report_unknown_name(element, element, "attribute", written_name, names)
                continue
            name, convert = attribute
            if name in seen_names:
                self.add_diagnostic(element, f"Attribute '{name}' is given twice. Keep one.")
            seen_names.add(name)
            try:
                values[name] = convert(text)
            except ValueError as error:
                self.add_diagnostic(element, _format_value_error(written_name, text, error))
        for name in schema.required:
            if name not in seen_names:
                message = f"<{get_tag(element)}> needs a '{name}' attribute. Add one."
                self.add_diagnostic(element, message)
        return values

    def read_children(
        self, element: Element, schema: ElementSchema
    ) -> Iterator[tuple[str, Element]]:
        """Yield (canonical tag, child) for each child of `element` that `schema` allows.

        Add a diagnostic for each unknown child, and for text that `schema` does not allow.
        """
        stray_text = None if schema.has_text else element.text
        for child in element:
            if not stray_text or stray_text.isspace():
                stray_text = child.tail
            if tag := schema.children.get(get_tag(child).lower()):
                yield tag, child
            else:
                tags = list(schema.children.values())
                self._report_unknown_name(child, element, "element", get_tag(child), tags)
        if stray_text and not stray_text.isspace() and not schema.has_text:
            self.add_diagnostic(
                element,
                f"<{get_tag(element)}> cannot hold text, but holds {stray_text.strip()[:40]!r}. "
                "Move it into the element or attribute that it was meant for.",
            )

    def read_leaf(self, element: Element, schema: ElementSchema) -> dict[str, Any]:
        """Return the attributes of an element that must have no children."""
        if len(element) or element.text:
            list(self.read_children(element, schema))
        return self.read_attributes(element, schema)

    def read_items(
        self, element: Element, schema: ElementSchema, item_schema: ElementSchema
    ) -> Iterator[dict[str, Any]]:
        """Yield the attributes of each child of `element`, converted with `item_schema`.

        Skip a child that lacks a valid value for any attribute in `item_schema.required`.
        """
        for _, child in self.read_children(element, schema):
            values = self.read_leaf(child, item_schema)
            if all(name in values for name in item_schema.required):
                yield values

    def _report_unknown_name(
        self, element: Element, parent: Element, node_type: str, name: str, valid_names: list[str]
    ) -> None:
        # Suggestions are slow, and diagnostics beyond the limit are not displayed.
        is_displayed = self.diagnostic_count < MAX_DISPLAYED_DIAGNOSTICS
        hint = (is_displayed and format_suggestion(name, valid_names)) or (
            f" Use one of: {', '.join(valid_names)}." if valid_names else " Remove it."
        )
        self.add_diagnostic(element, f"<{get_tag(parent)}> has no {node_type} '{name}'.{hint}")


def _format_value_error(name: str, text: str, error: ValueError) -> str:
    if str(error).startswith("must "):
        return f"Attribute '{name}' {error}, not {text[:60]!r}."
    # A plugin's converter can be any function, such as `int`.
    return f"Attribute '{name}' has the invalid value {text[:60]!r}: {error}."
