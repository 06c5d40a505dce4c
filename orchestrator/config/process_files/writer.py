"""Writes definitions as a process file, from which the parser reads equal definitions.

What `configure` derives is not written: `inferred`, `former_names`, `output_references` and the
items of `check_reads`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from lxml import etree
from msgspec import structs

from orchestrator.config.kinds import OBJECT_TYPES, KindSpec, get_kind_for_object, get_kind_spec
from orchestrator.config.process_files import schema
from orchestrator.config.process_files.xml_reader import Element
from orchestrator.model.kinds import PackageOptions, ProcedureOptions
from orchestrator.model.process import Definition, OutputTable
from orchestrator.model.records import Record

_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x09\x0b-\x1f\ufffe\uffff]")
_NON_ASCII_PATTERN = re.compile(r"[^\x00-\x7f]")

type _Attributes = Mapping[str, object]


class ProcessEntry(NamedTuple):
    """A definition to write, with the details of its XML that are not part of the model."""

    definition: Definition
    comments: Sequence[str] = ()
    #: The file that holds `definition.body`, relative to the process file. None writes it inline.
    script_path: str | None = None
    #: The inline text, if it has includes that expand to `definition.body`.
    script_text: str | None = None


def format_process_file(entries: Iterable[ProcessEntry], comments: Iterable[str] = ()) -> str:
    """Return a <Processes> document with `comments` and then `entries`, to be encoded as UTF-8.

    The entries of one sequence must be adjacent. Raise ValueError if a definition has a character
    that XML cannot represent.
    """
    root = etree.Element("Processes")
    root.extend(map(_build_comment, comments))
    for sequence, members in groupby(entries, key=lambda entry: entry.definition.sequence):
        parent = etree.SubElement(root, "Sequence", name=sequence) if sequence else root
        parent.extend(map(_build_process, members))
    etree.indent(root)
    return _NON_ASCII_PATTERN.sub(_escape_unprintable, etree.tostring(root, encoding="unicode"))


def _escape_unprintable(match: re.Match[str]) -> str:
    """Return the matched character, or a reference if it is invisible or a control code."""
    return match[0] if match[0].isprintable() else f"&#{ord(match[0])};"


def _build_process(entry: ProcessEntry) -> Element:
    definition = entry.definition
    spec = get_kind_spec(definition.kind)
    # Sprockit 2's `Type` can select any kind, with the process's name as the body.
    is_implied = definition.is_resource and definition.body == definition.name
    has_body_element = bool(spec.element) and not (is_implied and not definition.plugin_options)
    # Only `Path` makes a process with a body element a resource, and it makes outputs shared.
    has_path = has_body_element and definition.is_resource
    attributes = {
        "Path" if has_path else "name": definition.name,
        **({} if has_body_element else _get_kind_attributes(definition)),
        **_get_attributes(definition, schema.DEFINITION_FIELDS),
        **_get_attributes(definition.get_options(ProcedureOptions), schema.PROCEDURE_FIELDS),
        **_get_infer_attribute(definition),
    }
    element = _build_element("Process", attributes)
    element.extend(map(_build_comment, entry.comments))
    element.extend(_build_lists(definition, are_outputs_shared=has_path))
    element.extend(_build_parts(definition))
    if has_body_element:
        element.append(_build_body(spec, entry))
    return element


def _get_kind_attributes(definition: Definition) -> _Attributes:
    """Return the attributes that select the kind and body of a process with no body element."""
    if definition.kind == get_kind_for_object(definition.body):
        return {} if definition.body == definition.name else {"procedure": definition.body}
    return {"Type": definition.kind if definition.traits.is_runnable else OBJECT_TYPES[0].upper()}


def _get_infer_attribute(definition: Definition) -> _Attributes:
    if not definition.traits.runs_sql:
        return {"infer": False} if definition.checks and definition.check_reads is None else {}
    is_default = definition.infer and definition.is_supplemented == bool(definition.outputs)
    return {} if is_default else {"infer": definition.infer}


def _build_lists(definition: Definition, *, are_outputs_shared: bool) -> list[Element]:
    outputs = [_get_attributes(output, schema.OUTPUT_FIELDS) for output in definition.outputs]
    if are_outputs_shared:
        outputs = [output | {"shared": output.get("shared", False)} for output in outputs]
    parameters = [_get_attributes(p, schema.PARAMETER_FIELDS) for p in definition.parameters]
    lists: list[tuple[str, str, Sequence[_Attributes]]] = [
        ("Inputs", "Resource", [{"name": name} for name in definition.inputs]),
        ("Outputs", "Resource", outputs),
        ("After", "Process", [{"name": name} for name in definition.after]),
        ("Parameters", "Parameter", parameters),
    ]
    return [_build_list(tag, {}, item_tag, items) for tag, item_tag, items in lists if items]


def _build_parts(definition: Definition) -> list[Element]:
    elements = []
    if isinstance(package := definition.options, PackageOptions):
        attributes = _get_attributes(package, schema.PACKAGE_FIELDS)
        overrides = [_get_attributes(o, schema.OVERRIDE_FIELDS) for o in package.overrides]
        elements.append(_build_list("Package", attributes, "Property", overrides))
    if definition.retry is not None:
        attributes = _get_attributes(definition.retry, schema.RETRY_FIELDS)
        elements.append(_build_element("Retry", attributes))
    if definition.output_table:
        elements.append(_build_output_table(definition.output_table))
    for wait in definition.waits:
        attributes = _get_attributes(wait, schema.WAIT_FIELDS)
        elements.append(_build_element("WaitFor", attributes, wait.query))
    for check in definition.checks:
        attributes = _get_attributes(check, schema.CHECK_FIELDS)
        elements.append(_build_element("Check", attributes, check.query))
    return elements


def _build_output_table(table: OutputTable) -> Element:
    attributes = _get_attributes(table, schema.OUTPUT_TABLE_FIELDS)
    if table.ignores_extra_columns:
        attributes["extraColumns"] = "ignore"
    return _build_element("OutputTable", attributes)


def _build_body(spec: KindSpec, entry: ProcessEntry) -> Element:
    attributes: dict[str, object] = dict(entry.definition.plugin_options)
    if options := entry.definition.options:
        attributes |= _get_attributes(options, schema.KIND_OPTION_FIELDS.get(spec.name, {}))
    if spec.accepts_file and entry.script_path:
        return _build_element(spec.element or "", attributes | {"file": entry.script_path})
    return _build_element(
        spec.element or "", attributes, entry.script_text or entry.definition.body or None
    )


def _get_attributes(record: Record, table: schema.FieldAttributes) -> dict[str, object]:
    """Return the fields of `record` in `table` that differ from their defaults, by attribute."""
    defaults = _get_field_defaults(type(record))
    values = ((name, getattr(record, attribute.field)) for name, attribute in table.items())
    return {name: value for name, value in values if value != defaults[table[name].field]}


@cache
def _get_field_defaults(record_type: type[Record]) -> dict[str, object]:
    return {field.name: field.default for field in structs.fields(record_type)}


def _build_list(
    tag: str, attributes: _Attributes, item_tag: str, items: Iterable[_Attributes]
) -> Element:
    element = _build_element(tag, attributes)
    element.extend(_build_element(item_tag, item) for item in items)
    return element


def _build_element(tag: str, attributes: _Attributes, text: str | None = None) -> Element:
    element = etree.Element(tag)
    for name, value in attributes.items():
        element.set(name, _format_value(value))
    element.text = text
    return element


def _format_value(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float():
            return repr(value).removesuffix(".0")
        case tuple():
            return ",".join(value)
        case _:
            return str(value)


def _build_comment(text: str) -> Element:
    """Return an XML comment with `text`, replacing the forbidden control characters and `--`."""
    printable_text = _CONTROL_CHARACTER_PATTERN.sub(" ", text)
    return etree.Comment(f" {re.sub(r'-(?=-)', '- ', printable_text)} ")
