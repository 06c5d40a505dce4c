"""Converts properties to and from the XML that Sprockit's reports read."""

import re
from collections.abc import Mapping

lazy from lxml import etree

_INVALID_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def format_property_xml(properties: Mapping[str, str]) -> str:
    """Return `properties` as XML, with U+FFFD for each character that XML cannot hold."""
    root = etree.Element("Properties")
    for pair in properties.items():
        name, value = (_INVALID_CHARACTER_PATTERN.sub("\ufffd", text) for text in pair)
        etree.SubElement(root, "Property", name=name, value=value)
    return etree.tostring(root, encoding="unicode")


def parse_property_xml(xml: str | None) -> dict[str, str]:
    if not xml:
        return {}
    root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False))
    return {entry.get("name", ""): entry.get("value", "") for entry in root.iter("Property")}
