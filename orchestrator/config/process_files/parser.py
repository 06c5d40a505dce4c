"""Parses one <Process> element, in the form of Sprockit 1.5 or 2, into a definition."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import replace
from typing import Any, NamedTuple

from orchestrator.config.default_connections import resolve_connections
from orchestrator.config.definition_validation import validate_definition
from orchestrator.config.kinds import (
    KindSpec,
    get_kind_for_object,
    get_kind_for_type,
    get_kind_spec,
    list_kind_specs,
)
from orchestrator.config.process_files import schema
from orchestrator.config.process_files.defaults import apply_defaults
from orchestrator.config.process_files.xml_reader import Element, ElementReader
from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError, SourceLocation
from orchestrator.model.kinds import (
    KindOptions,
    PackageOptions,
    PluginOptions,
    ProcedureOptions,
    PropertyOverride,
    get_kind_traits,
)
from orchestrator.model.parameters import WATERMARK
from orchestrator.model.process import (
    DataCheck,
    Definition,
    Output,
    OutputTable,
    Parameter,
    RetryOverrides,
    WaitCondition,
)

#: An element's converted attributes, by canonical name.
type _Attributes = dict[str, Any]
#: A process's child elements, by canonical tag. The tag of a kind's element is `_BODY`.
type _Children = Mapping[str, list[Element]]

_BODY = "body"
#: Where to report a diagnostic about each field of `Definition`.
_TAGS_BY_FIELD = {
    "body": _BODY,
    "options": "Package",
    "output_table": "OutputTable",
    "waits": "WaitFor",
    "checks": "Check",
}


class _Body(NamedTuple):
    kind: str
    text: str
    options: KindOptions | None = None
    #: False if an error has been reported that makes `text` or `options` incomplete.
    is_complete: bool = True
    origin: SourceLocation | None = None


class ScriptFile(NamedTuple):
    #: The path, in the form of `Project.format_path`.
    name: str
    text: str


class ParsedProcess(NamedTuple):
    definition: Definition
    #: Where the text of the body starts, if the process has an element such as <Sql>.
    script_origin: SourceLocation | None


class ProcessParser:
    """Parses the <Process> elements of one file. `read_script` reads a script file.

    The parser checks only the XML. `validate_definition` has the rules for the result.
    """

    def __init__(
        self, reader: ElementReader, project: Project, read_script: Callable[[str], ScriptFile]
    ) -> None:
        self._reader = reader
        self._project = project
        self._read_script = read_script
        specs = list_kind_specs()
        self._process_schema = schema.build_process_schema(specs)
        self._kinds_by_tag = {
            spec.element: (spec, schema.build_kind_schema(spec)) for spec in specs if spec.element
        }

    def parse_process(self, element: Element, defaults: Mapping[str, Any]) -> ParsedProcess | None:
        """Return the definition of `element`, or None if it has no valid name.

        An element with other errors still gives a definition, so that graph errors are found too.
        """
        attributes = self._reader.read_attributes(element, self._process_schema)
        children: defaultdict[str, list[Element]] = defaultdict(list)
        bodies = []
        for tag, child in self._reader.read_children(element, self._process_schema):
            if tag in self._kinds_by_tag:
                bodies.append(self._parse_body(tag, child))
                tag = _BODY
            children[tag].append(child)
        fields = self._parse_lists(children, attributes) | self._parse_parts(children)
        if (name := self._get_name(element, attributes)) is None:
            return None
        if len(bodies) + ("procedure" in attributes) > 1:
            tags = ", ".join(f"<{tag}>" for tag in self._kinds_by_tag)
            self._reader.add_diagnostic(
                element,
                f"Process '{name}' can have only one of {tags} and 'procedure'. Split it into "
                "several processes.",
            )
        body = bodies[0] if bodies else _get_implied_body(name, attributes)
        if defaults:
            attributes = apply_defaults(attributes, defaults, body.kind, body.text, self._project)
        fields |= _get_fields(attributes, schema.DEFINITION_FIELDS)
        fields.setdefault("options", _get_options(get_kind_spec(body.kind), body, attributes))
        runs_sql, infer = get_kind_traits(body.kind).runs_sql, attributes.get("infer")
        definition = Definition(
            name,
            body.kind,
            body.text,
            is_resource="Path" in attributes or not bodies,
            infer=runs_sql if infer is None else infer,
            is_supplemented=runs_sql and infer is None and bool(fields["outputs"]),
            check_reads=() if "checks" in fields and infer is not False else None,
            **fields,
        )
        definition = resolve_connections(definition, self._project)
        # A process that only has a `Type` has no text yet, and is rejected only if it is to run.
        has_body = body.is_complete and bool(bodies or not get_kind_spec(body.kind).has_text)
        for message, field, index in validate_definition(definition, self._project):
            if has_body or field != "body":
                elements = children.get(_TAGS_BY_FIELD.get(field, ""))
                self._reader.add_diagnostic(elements[index] if elements else element, message)
        # An invalid `infer` has been reported, and must not reach the analyzer.
        if infer and not runs_sql:
            definition = replace(definition, infer=False)
        return ParsedProcess(definition, body.origin)

    def _get_name(self, element: Element, attributes: _Attributes) -> str | None:
        name: str | None = attributes.get("name") or attributes.get("Path")
        if name is None and not any(key.lower() in ("name", "path") for key in element.attrib):
            self._reader.add_diagnostic(element, "<Process> needs a 'name' attribute. Add one.")
        if "name" in attributes and "Path" in attributes:
            message = f"Process '{name}' has both a name and a Path. Keep one."
            self._reader.add_diagnostic(element, message)
        return name

    def _parse_body(self, tag: str, element: Element) -> _Body:
        """Parse the element that selects a kind, such as <Sql>."""
        spec, element_schema = self._kinds_by_tag[tag]
        reader, text = self._reader, element.text or ""
        diagnostic_count = reader.diagnostic_count
        attributes = reader.read_leaf(element, element_schema)
        file, line = reader.get_location(element)
        if spec.accepts_file and "file" in attributes:
            if text.strip():
                reader.add_diagnostic(element, f"<{tag}> has both a file and text. Keep one.")
            try:
                (file, text), line = self._read_script(attributes.pop("file")), 1
            except InvalidInputError as error:
                reader.add_diagnostic(element, str(error))
        else:
            line = line and line + text.count("\n", 0, len(text) - len(text.lstrip()))
            text = spec.normalize_text(text)
        options = _build_element_options(spec, attributes)
        is_complete = reader.diagnostic_count == diagnostic_count
        return _Body(str(spec.name), text, options, is_complete, SourceLocation(file, line))

    def _parse_lists(self, children: _Children, attributes: _Attributes) -> dict[str, Any]:
        """Return the fields of `Definition` that come from the elements in `schema.LISTS`."""
        items: defaultdict[str, list[_Attributes]] = defaultdict(list)
        for tag, elements in children.items():
            for element in elements if tag in schema.LISTS else ():
                list_schema, item_schema = schema.LISTS[tag]
                self._reader.read_attributes(element, list_schema)
                items[tag] += self._reader.read_items(element, list_schema, item_schema)
        if "DefaultWatermark" in attributes:
            items["Parameters"].append({"name": WATERMARK, "value": attributes["DefaultWatermark"]})
        # In Sprockit 2's form, outputs are shared by default.
        output_defaults = {"shared": "Path" in attributes}
        inputs = [item["name"] for item in items["Inputs"]]
        inputs += [item["Path"] for item in items["Requires"]]
        outputs = [
            Output(**_get_fields(output_defaults | item, schema.OUTPUT_FIELDS))
            for item in items["Outputs"]
        ]
        outputs += [Output(item["Path"], shared=True) for item in items["Produces"]]
        parameters = [
            Parameter(**_get_fields(item, schema.PARAMETER_FIELDS)) for item in items["Parameters"]
        ]
        return {
            "inputs": tuple(inputs),
            "outputs": tuple(outputs),
            "after": tuple([item["name"] for item in items["After"]]),
            "parameters": tuple(parameters),
        }

    def _parse_parts(self, children: _Children) -> dict[str, Any]:
        """Return the `Definition` fields that the structured elements in `children` set.

        These elements are <Package>, <Retry>, <OutputTable>, <WaitFor> and <Check>.
        """
        fields: dict[str, Any] = {}
        for element in children.get("Package", ()):
            if (options := self._parse_package(element)) != PackageOptions():
                fields["options"] = options
        for element in children.get("Retry", ()):
            attributes = self._reader.read_leaf(element, schema.RETRY)
            fields["retry"] = RetryOverrides(**_get_fields(attributes, schema.RETRY_FIELDS))
        for element in children.get("OutputTable", ()):
            if "output_table" in fields:
                self._reader.add_diagnostic(element, "A process can have only one <OutputTable>.")
            fields.setdefault("output_table", self._parse_output_table(element))
        if "WaitFor" in children:
            fields["waits"] = tuple(map(self._parse_wait, children["WaitFor"]))
        if "Check" in children:
            fields["checks"] = tuple(map(self._parse_check, children["Check"]))
        return fields

    def _parse_package(self, element: Element) -> PackageOptions:
        attributes = self._reader.read_attributes(element, schema.PACKAGE)
        overrides = tuple(
            PropertyOverride(**_get_fields(item, schema.OVERRIDE_FIELDS))
            for item in self._reader.read_items(element, schema.PACKAGE, schema.OVERRIDE)
        )
        return PackageOptions(overrides=overrides, **_get_fields(attributes, schema.PACKAGE_FIELDS))

    def _parse_output_table(self, element: Element) -> OutputTable | None:
        attributes = self._reader.read_leaf(element, schema.OUTPUT_TABLE)
        # An invalid name has been reported. Keep it, so that the table's other errors
        # are also reported.
        written_name = next((text for key, text in element.items() if key.lower() == "name"), None)
        if written_name is None:
            return None
        return OutputTable(
            ignores_extra_columns=attributes.get("extraColumns") == "ignore",
            **_get_fields(
                {"connection": "", "name": written_name} | attributes, schema.OUTPUT_TABLE_FIELDS
            ),
        )

    def _parse_wait(self, element: Element) -> WaitCondition:
        attributes = self._reader.read_leaf(element, schema.WAIT_FOR)
        query = (element.text or "").strip() or None
        return WaitCondition(query=query, **_get_fields(attributes, schema.WAIT_FIELDS))

    def _parse_check(self, element: Element) -> DataCheck:
        attributes = {"name": ""} | self._reader.read_leaf(element, schema.CHECK)
        query = (element.text or "").strip()
        return DataCheck(query=query, **_get_fields(attributes, schema.CHECK_FIELDS))


def _get_fields(attributes: _Attributes, table: schema.FieldAttributes) -> dict[str, Any]:
    """Return the values of those `attributes` that are in `table`, by field name."""
    return {table[name].field: value for name, value in attributes.items() if name in table}


def _build_element_options(spec: KindSpec, attributes: _Attributes) -> KindOptions | None:
    """Return the options that the `attributes` of a kind's element set, or None if none is set."""
    if spec.options_type and (table := schema.KIND_OPTION_FIELDS.get(spec.name)):
        options = spec.options_type(**_get_fields(attributes, table))
        return None if options == spec.options_type() else options
    return PluginOptions(frozendict(attributes)) if attributes else None


def _get_implied_body(name: str, attributes: _Attributes) -> _Body:
    """Return the kind and body of a process that has no element to select its kind."""
    if "procedure" not in attributes and "Type" in attributes:
        return _Body(get_kind_for_type(attributes["Type"]), name)
    object_name = attributes.get("procedure", name)
    return _Body(get_kind_for_object(object_name), object_name)


def _get_options(spec: KindSpec, body: _Body, attributes: _Attributes) -> KindOptions | None:
    """Return the options that the kind's element or the process's own attributes set, or None."""
    if spec.options_type is not ProcedureOptions:
        return body.options
    options = ProcedureOptions(**_get_fields(attributes, schema.PROCEDURE_FIELDS))
    return None if options == ProcedureOptions() else options
