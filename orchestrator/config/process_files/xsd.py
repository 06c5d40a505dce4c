"""Generates the XML Schema of process files from the parser's tables, for editors."""

from lxml import etree

from orchestrator.config.kinds import KindSpec, list_kind_specs
from orchestrator.config.process_files import schema
from orchestrator.config.process_files.converters import ChoiceConverter, NumberConverter
from orchestrator.config.process_files.descriptions import (
    ATTRIBUTE_DESCRIPTIONS,
    ELEMENT_DESCRIPTIONS,
)
from orchestrator.config.process_files.xml_reader import Converter, Element, ElementSchema
from orchestrator.model.parameters import parse_boolean

XSD_FILE = "orchestrator.xsd"

_NAMESPACE = "http://www.w3.org/2001/XMLSchema"
_TYPES_BY_CONVERTER = ((parse_boolean, "xs:boolean"), (int, "xs:integer"), (float, "xs:double"))


def generate_xsd() -> str:
    """Return the XML Schema, with the elements of the installed plugins."""
    root = etree.Element(f"{{{_NAMESPACE}}}schema", nsmap={"xs": _NAMESPACE})
    _add_description(root, f"To regenerate this file: orchestrator xml-schema > {XSD_FILE}")
    _add_type(_add_element(root, "Processes"), "Processes", schema.PROCESSES)
    _add_type(_add_element(root, "Sequence"), "Sequence", schema.SEQUENCE)

    specs = list_kind_specs()
    parts = schema.PARTS | {spec.element: _build_kind_part(spec) for spec in specs if spec.element}
    process_schema = schema.build_process_schema(specs)
    process_type = _add_node(_add_element(root, "Process"), "complexType")
    choice = _add_choice(process_type)
    for tag in process_schema.children.values():
        _add_type(_add_element(choice, tag), tag, *parts[tag])
    _add_attributes(process_type, "Process", process_schema)

    etree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{etree.tostring(root, encoding="unicode")}'


def _build_kind_part(spec: KindSpec) -> tuple[ElementSchema, None]:
    element_schema = schema.build_kind_schema(spec)
    element_schema.required = spec.required
    return element_schema, None


def _add_node(parent: Element, tag: str, /, **attributes: str) -> Element:
    return etree.SubElement(parent, f"{{{_NAMESPACE}}}{tag}", attributes)


def _add_description(node: Element, text: str | None) -> None:
    if text:
        _add_node(_add_node(node, "annotation"), "documentation").text = text


def _add_element(parent: Element, tag: str) -> Element:
    element = _add_node(parent, "element", name=tag)
    _add_description(element, ELEMENT_DESCRIPTIONS.get(tag))
    return element


def _add_choice(complex_type: Element) -> Element:
    return _add_node(complex_type, "choice", minOccurs="0", maxOccurs="unbounded")


def _add_type(
    element: Element,
    tag: str,
    element_schema: ElementSchema,
    item_schema: ElementSchema | None = None,
) -> None:
    """Add the type of `element`. Without `item_schema`, its children are top-level elements."""
    complex_type = _add_node(element, "complexType")
    if element_schema.has_text:
        complex_type.set("mixed", "true")
    elif not element_schema.children:
        # An element with no content model could not contain whitespace between its tags.
        _add_node(_add_node(complex_type, "sequence"), "sequence")
    if element_schema.children:
        choice = _add_choice(complex_type)
        for child_tag in element_schema.children.values():
            if item_schema:
                _add_type(_add_element(choice, child_tag), child_tag, item_schema)
            else:
                _add_node(choice, "element", ref=child_tag)
    _add_attributes(complex_type, tag, element_schema)


def _add_attributes(complex_type: Element, tag: str, element_schema: ElementSchema) -> None:
    for name, convert in element_schema.attributes.values():
        attribute = _add_node(complex_type, "attribute", name=name)
        if name in element_schema.required:
            attribute.set("use", "required")
        _add_description(attribute, ATTRIBUTE_DESCRIPTIONS.get(tag, {}).get(name))
        _add_value_type(attribute, convert)


def _add_value_type(attribute: Element, convert: Converter) -> None:
    if isinstance(convert, ChoiceConverter):
        base, facets = "xs:token", [("enumeration", choice) for choice in convert.choices]
    elif isinstance(convert, NumberConverter):
        base = _get_type_name(convert.number_type)
        facets = [("minInclusive", str(convert.minimum)), ("maxInclusive", str(convert.maximum))]
    else:
        attribute.set("type", _get_type_name(convert))
        return
    restriction = _add_node(_add_node(attribute, "simpleType"), "restriction", base=base)
    for facet, value in facets:
        _add_node(restriction, facet, value=value)


def _get_type_name(convert: Converter) -> str:
    return next((name for known, name in _TYPES_BY_CONVERTER if known is convert), "xs:string")
