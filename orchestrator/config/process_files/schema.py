"""The elements and attributes of a process file, their valid values, and the fields that they set.

The parser, the writer and the XML Schema all use these tables.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.config.files import parse_encoding
from orchestrator.config.kinds import KindSpec
from orchestrator.config.process_files.converters import ChoiceConverter, NumberConverter
from orchestrator.config.process_files.xml_reader import Converter, ElementSchema
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.model.kinds import LoadOptions, ProcessKind
from orchestrator.model.names import MAX_NAME_LENGTH, normalize_name, parse_label, split_name
from orchestrator.model.parameters import check_parameter_name, parse_boolean
from orchestrator.model.process import RunCondition, WriteMode

_YEAR_SECONDS = 365 * 86_400


class FieldAttribute(NamedTuple):
    """An XML attribute whose converted value is stored unchanged in a record's field."""

    field: str
    convert: Converter


#: By attribute name.
type FieldAttributes = Mapping[str, FieldAttribute]


def _parse_name(text: str) -> str:
    # Replace the no-break spaces of pasted text, or two names that look identical could differ.
    name = collapse_whitespace(text)
    key = normalize_name(name)
    if not key.strip("."):
        raise ValueError("must be a name")
    if max(len(key), len(name)) > MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"must be at most {MAX_NAME_LENGTH} characters, none of them invisible")
    return name


def _parse_table_name(text: str) -> str:
    parts = split_name(name := _parse_name(text))
    if len(parts) > 2 or not all(parts):
        raise ValueError("must be table or schema.table")
    return name


def _parse_source_table_name(text: str) -> str:
    parts = split_name(name := _parse_name(text))
    if len(parts) > 4 or not (parts[0] and parts[-1]):
        raise ValueError("must be the name of a table or a view, such as dbo.Orders")
    return name


def _parse_column_names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names) or len(set(map(normalize_name, names))) < len(names):
        raise ValueError("must be different column names, separated by commas")
    return names


def _parse_column_name(text: str) -> str:
    if "," in text:
        raise ValueError("must be the name of one column")
    return _parse_name(text)


def _parse_column_types(text: str) -> str:
    type_names = ("text", "integer", "decimal", "float", "boolean", "date", "time", "timestamp")
    for name, type_name in LoadOptions(column_types_text=text).column_types:
        if not name or type_name not in type_names:
            raise ValueError(
                "must be pairs of a column name and a type, such as 'zip text, price decimal'. "
                f"The types are {', '.join(type_names)}"
            )
    return text


def _parse_delimiter(text: str) -> str:
    delimiter = "\t" if text.lower() in ("tab", "\\t") else text
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError("must be tab, or one character other than a quote or a line break")
    return delimiter


def _parse_date_format(text: str) -> str:
    directives = "".join(re.findall(r"%-?(.?)", text, re.DOTALL))
    is_complete = all(set(directives) & set(part) for part in ("Yy", "mbB", "d"))
    if not is_complete or text.endswith("%") or set(directives) - set("YymbBdaAHIMSfpz"):
        raise ValueError("must be a strptime format with a year, month and day, such as %d/%m/%Y")
    return text


def _parse_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"must be a regular expression ({error})") from None
    return text


def _parse_labels(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(parse_label(part) for part in text.split(",") if part.strip()))


def _parse_optional_text(text: str) -> str | None:
    """Return `text` on one line, or None if it is blank, which overrides a default."""
    return collapse_whitespace(text) or None


def _parse_tags(text: str) -> tuple[str, ...]:
    tags = [_parse_name(part) for part in text.split(",") if part.strip()]
    if any(set(tag) & set("*?+") for tag in tags):
        raise ValueError("must be names without *, ? or +, separated by commas")
    return tuple({normalize_name(tag): tag for tag in tags}.values())


def _parse_time_of_day(text: str) -> str:
    if match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:[0-5]\d)?", text.strip()):
        return f"{int(match[1]):02}:{match[2]}{match[3] or ''}"
    raise ValueError("must be a time of day on the 24-hour clock, such as 06:30")


def _get_converters(attributes: FieldAttributes) -> dict[str, Converter]:
    return {name: attribute.convert for name, attribute in attributes.items()}


#: The attributes of <Process> that set a field of `Definition`.
DEFINITION_FIELDS = {
    "connection": FieldAttribute("connection", _parse_name),
    "group": FieldAttribute("group", _parse_name),
    "description": FieldAttribute("description", _parse_optional_text),
    "owner": FieldAttribute("owner", _parse_optional_text),
    "tags": FieldAttribute("tags", _parse_tags),
    "priority": FieldAttribute("priority", NumberConverter(int, -1_000_000, 1_000_000)),
    "estimate": FieldAttribute("estimate_seconds", NumberConverter(float, 0, _YEAR_SECONDS)),
    "timeout": FieldAttribute("timeout_seconds", NumberConverter(float, 0.001, _YEAR_SECONDS)),
    "enabled": FieldAttribute("enabled", parse_boolean),
    "when": FieldAttribute("when", check_parameter_name),
    "runOn": FieldAttribute("run_on", ChoiceConverter(*RunCondition)),
    "barrier": FieldAttribute("is_barrier", parse_boolean),
    "logLevel": FieldAttribute("log_level", NumberConverter(int, 0, 255)),
    "transaction": FieldAttribute("transaction", parse_boolean),
    "skipUnchanged": FieldAttribute("skip_unchanged", parse_boolean),
    "targetGroup": FieldAttribute("target_group", _parse_name),
    "credentials": FieldAttribute("credentials", _parse_name),
    "maxParallelism": FieldAttribute("max_parallelism", NumberConverter(int, 0, 1_000_000)),
    "queue": FieldAttribute("queue", parse_label),
    "pools": FieldAttribute("pools", _parse_labels),
    "deadline": FieldAttribute("deadline", _parse_time_of_day),
    "renamedFrom": FieldAttribute("renamed_from", _parse_name),
    "LogPropertyUpdates": FieldAttribute("log_property_updates", parse_boolean),
}
#: The attributes of <Process> that set a field of `ProcedureOptions`. Other kinds ignore them.
PROCEDURE_FIELDS = {
    "tryCatch": FieldAttribute("try_catch", parse_boolean),
    "failOnReturnCode": FieldAttribute("fail_on_return_code", parse_boolean),
}
PACKAGE_FIELDS = {
    "environment": FieldAttribute("environment", _parse_name),
    "loggingLevel": FieldAttribute("logging_level", _parse_name),
    "use32BitRuntime": FieldAttribute("use_32_bit", parse_boolean),
}
COPY_FIELDS = {
    "table": FieldAttribute("table", _parse_source_table_name),
    "cursor": FieldAttribute("cursor", _parse_column_name),
    "overlapRows": FieldAttribute("overlap_row_count", NumberConverter(int, 1, 1_000_000_000)),
}
LOAD_FIELDS = {
    "file": FieldAttribute("file", str.strip),
    "delimiter": FieldAttribute("delimiter", _parse_delimiter),
    "encoding": FieldAttribute("encoding", parse_encoding),
    "dateFormat": FieldAttribute("date_format", _parse_date_format),
    "decimal": FieldAttribute("decimal", ChoiceConverter(".", ",")),
    "format": FieldAttribute("file_format", ChoiceConverter("csv", "jsonl", "parquet")),
    "headerLine": FieldAttribute("header_line", NumberConverter(int, 1, 100_000)),
    "dataLine": FieldAttribute("data_line", NumberConverter(int, 1, 100_000)),
    "footerRows": FieldAttribute("footer_row_count", NumberConverter(int, 0, 100_000)),
    "columns": FieldAttribute("column_names", _parse_column_names),
    "columnTypes": FieldAttribute("column_types_text", _parse_column_types),
    "null": FieldAttribute("null_marker", str),
    "onChange": FieldAttribute("on_change", ChoiceConverter("fail", "replace", "append")),
}
#: By kind: the attributes of a built-in kind's element, which set the fields of its options.
KIND_OPTION_FIELDS: Mapping[str, FieldAttributes] = {
    ProcessKind.COPY: COPY_FIELDS,
    ProcessKind.LOAD: LOAD_FIELDS,
}
OVERRIDE_FIELDS = {"path": FieldAttribute("path", str.strip), "value": FieldAttribute("value", str)}
OUTPUT_FIELDS = {
    "name": FieldAttribute("name", _parse_name),
    "shared": FieldAttribute("shared", parse_boolean),
    "indexRebuildMode": FieldAttribute("index_rebuild_mode", NumberConverter(int, 0, 2)),
}
PARAMETER_FIELDS = {
    "name": FieldAttribute("name", check_parameter_name),
    "value": FieldAttribute("value", str),
    "from": FieldAttribute("source", str.strip),
}
RETRY_FIELDS = {
    "attempts": FieldAttribute("attempts", NumberConverter(int, 0, 10_000)),
    "initialInterval": FieldAttribute("initial_interval", NumberConverter(float, 0, _YEAR_SECONDS)),
    "maxInterval": FieldAttribute("max_interval", NumberConverter(float, 0, _YEAR_SECONDS)),
    "multiplier": FieldAttribute("multiplier", NumberConverter(float, 1, 1000)),
    "on": FieldAttribute("on", _parse_pattern),
}
OUTPUT_TABLE_FIELDS = {
    "connection": FieldAttribute("connection", _parse_name),
    "name": FieldAttribute("name", _parse_table_name),
    "mode": FieldAttribute("mode", ChoiceConverter(*WriteMode)),
    "key": FieldAttribute("key", _parse_column_names),
    "metadataColumns": FieldAttribute("has_metadata_columns", parse_boolean),
    "batchSize": FieldAttribute("batch_size", NumberConverter(int, 1, 1_000_000)),
    "shared": FieldAttribute("shared", parse_boolean),
}
WAIT_FIELDS = {
    "file": FieldAttribute("file", str.strip),
    "connection": FieldAttribute("connection", _parse_name),
    "every": FieldAttribute("every", NumberConverter(float, 0.01, _YEAR_SECONDS)),
    "timeout": FieldAttribute("timeout", NumberConverter(float, 0, _YEAR_SECONDS)),
}
CHECK_FIELDS = {
    "name": FieldAttribute("name", _parse_name),
    "connection": FieldAttribute("connection", _parse_name),
}

_PROCESS_ATTRIBUTES: dict[str, Converter] = {
    "name": _parse_name,
    **_get_converters(DEFINITION_FIELDS),
    "infer": parse_boolean,
    "procedure": _parse_name,
    **_get_converters(PROCEDURE_FIELDS),
    "Path": _parse_name,
    "Type": _parse_name,
    "DefaultWatermark": str,
}
#: These identify one process, so <Processes> and <Sequence> cannot give defaults for them.
_IDENTITY_ATTRIBUTES = ("name", "renamedFrom", "procedure", "Path", "Type", "DefaultWatermark")
_DEFAULT_ATTRIBUTES = {
    name: convert
    for name, convert in _PROCESS_ATTRIBUTES.items()
    if name not in _IDENTITY_ATTRIBUTES
}
PROCESSES = ElementSchema(_DEFAULT_ATTRIBUTES, ("Process", "Sequence"))
SEQUENCE = ElementSchema(
    {"name": _parse_name, **_DEFAULT_ATTRIBUTES}, ("Process",), required=("name",)
)

_NAME_ITEM = ElementSchema({"name": _parse_name}, required=("name",))
_PATH_ITEM = ElementSchema({"Path": _parse_name}, required=("Path",))
_OUTPUT_ITEM = ElementSchema(_get_converters(OUTPUT_FIELDS), required=("name",))
_PARAMETER_ITEM = ElementSchema(_get_converters(PARAMETER_FIELDS), required=("name",))
#: For each list element: its schema, and that of its items.
LISTS = {
    "Inputs": (ElementSchema(children=("Resource",)), _NAME_ITEM),
    "Outputs": (ElementSchema(children=("Resource",)), _OUTPUT_ITEM),
    "After": (ElementSchema(children=("Process",)), _NAME_ITEM),
    "Parameters": (ElementSchema(children=("Parameter",)), _PARAMETER_ITEM),
    "Requires": (ElementSchema(children=("Input",)), _PATH_ITEM),
    "Produces": (ElementSchema(children=("Output",)), _PATH_ITEM),
}
PACKAGE = ElementSchema(_get_converters(PACKAGE_FIELDS), ("Property",))
OVERRIDE = ElementSchema(_get_converters(OVERRIDE_FIELDS), required=("path", "value"))
RETRY = ElementSchema(_get_converters(RETRY_FIELDS))
OUTPUT_TABLE = ElementSchema(
    {
        **_get_converters(OUTPUT_TABLE_FIELDS),
        "extraColumns": ChoiceConverter("fail", "ignore"),
    },
    required=("name",),
)
WAIT_FOR = ElementSchema(_get_converters(WAIT_FIELDS), has_text=True)
CHECK = ElementSchema(_get_converters(CHECK_FIELDS), required=("name",), has_text=True)

#: For each child of <Process> that selects no kind: its schema, and that of any items.
PARTS: dict[str, tuple[ElementSchema, ElementSchema | None]] = {
    **LISTS,
    "Package": (PACKAGE, OVERRIDE),
    "Retry": (RETRY, None),
    "OutputTable": (OUTPUT_TABLE, None),
    "WaitFor": (WAIT_FOR, None),
    "Check": (CHECK, None),
}


def build_process_schema(specs: list[KindSpec]) -> ElementSchema:
    """Return the schema of <Process>, whose children include the element of each of `specs`."""
    tags = list(PARTS)
    for spec in specs:
        if spec.element:
            if spec.element.lower() in map(str.lower, tags):
                raise InvalidInputError(
                    f"Kind '{spec.name}' declares the element <{spec.element}>, which already has "
                    "another meaning. Repair or uninstall the package that adds the kind."
                )
            tags.append(spec.element)
    return ElementSchema(_PROCESS_ATTRIBUTES, tuple(tags))


def build_kind_schema(spec: KindSpec) -> ElementSchema:
    """Return the schema of `spec.element`. `validate_definition` checks `spec.required`."""
    file_attribute = {"file": str.strip} if spec.accepts_file else {}
    option_attributes = _get_converters(KIND_OPTION_FIELDS.get(spec.name, {}))
    return ElementSchema(
        {**spec.attributes, **option_attributes, **file_attribute},
        has_text=spec.has_text or spec.has_optional_text,
    )
