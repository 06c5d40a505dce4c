"""Parses the XML files of an SSIS project, and reads their elements."""

from pathlib import Path

from lxml import etree

from orchestrator.config.process_files.xml_reader import Element, create_xml_parser, get_tag
from orchestrator.importer.loads import build_source_error, check_source_size
from orchestrator.model.errors import SourceLocation

DTS = "{www.microsoft.com/SqlServer/Dts}"
_ENCRYPTED_TAG = "EncryptedData"


def read_document(path: Path) -> Element:
    """Return the root of the XML file `path`. Errors quote nothing, such as a password."""
    location = SourceLocation(str(path))
    check_source_size(path)
    if path.exists() and not path.is_file():
        raise build_source_error(location, "The path is not a regular file.")
    try:
        root = etree.fromstring(path.read_bytes(), parser := create_xml_parser())
    except OSError as error:
        raise build_source_error(location, f"The file cannot be read: {error.strerror}.") from None
    except etree.XMLSyntaxError as error:
        error_type = next((entry.type_name for entry in parser.error_log), "ERR_DOCUMENT_EMPTY")
        cause = error_type.partition("ERR_")[2].replace("_", " ").lower() or "syntax error"
        raise build_source_error(
            location._replace(line=error.lineno or 1),
            f"The XML is malformed at column {error.position[1]}: {cause}.",
        ) from None
    if root.getroottree().docinfo.doctype:
        cause = "The file has a DOCTYPE. Entities are never resolved, so remove it."
        raise build_source_error(location._replace(line=1), cause)
    for element in (root, *root):
        if get_tag(element) == _ENCRYPTED_TAG:
            raise build_source_error(
                location._replace(line=element.sourceline),
                "The file is encrypted. Save a copy with the ProtectionLevel DontSaveSensitive.",
            )
    return root


def get_property(element: Element, name: str, default: str = "") -> str:
    """Return the attribute `name` of `element`, in any namespace."""
    return next((v for key, v in element.items() if key.rpartition("}")[2] == name), default)


def is_property_true(element: Element, name: str) -> bool:
    return get_property(element, name).lower() in ("true", "-1", "1")


def list_expression_targets(element: Element) -> list[str]:
    """Return the names of the properties of `element` that an expression sets at run time."""
    return [get_property(child, "Name") for child in element.iterfind(f"{DTS}PropertyExpression")]
