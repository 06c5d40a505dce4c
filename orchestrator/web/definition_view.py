"""Formats the settings of a definition for the process page, with secrets masked."""

from collections.abc import Callable, Iterator
from copy import replace
from typing import NamedTuple

from msgspec import Struct, structs

from orchestrator.config.credential_patterns import MASK
from orchestrator.config.project import Project
from orchestrator.config.secrets import (
    SecretMasker,
    find_literal_secrets,
    is_sensitive_override,
    mask_parameter,
)
from orchestrator.model.kinds import (
    CopyOptions,
    LoadOptions,
    PackageOptions,
    PluginOptions,
    ProcedureOptions,
)
from orchestrator.model.process import Definition, OutputTable, Parameter, RetryOverrides

#: The page shows these fields in other sections.
_EXCLUDED_FIELDS = {"name", "kind", "body", "group", "inputs", "outputs", "after", "inferred"}
_EXCLUDED_FIELDS |= {"description", "owner", "tags"}
_DEFAULT_DEFINITION = Definition("", "")


def describe_definition(definition: Definition, mask: Callable[[str], str]) -> dict[str, list[str]]:
    """Return the text lines of each non-default field of `definition`, by field label.

    `mask` is applied to each line.
    """
    fields = _get_changed_fields(definition, _DEFAULT_DEFINITION)
    if isinstance(options := definition.options, ProcedureOptions | CopyOptions | LoadOptions):
        del fields["options"]
        fields |= _get_changed_fields(options, type(options)())
    elif isinstance(definition.options, PackageOptions):
        fields["package"] = fields.pop("options")
    return {
        name.replace("_", " ").capitalize(): [mask(line) for line in _format_lines(value)]
        for name, value in fields.items()
        if name not in _EXCLUDED_FIELDS
    }


def _get_changed_fields(record: Struct, defaults: Struct) -> dict[str, object]:
    fields = structs.asdict(record).items()
    return {name: value for name, value in fields if value != getattr(defaults, name)}


def _format_lines(value: object) -> Iterator[str]:
    match value:
        case Parameter(name=name, value=text, source=source):
            yield f"{name} from {source}" if source else _format_assignment(name, text)
        case PackageOptions(overrides=overrides) if overrides:
            yield from _format_lines(replace(value, overrides=()))
            for override in overrides:
                is_sensitive = is_sensitive_override(override.path, override.value)
                yield _format_assignment(override.path, MASK if is_sensitive else override.value)
        case PluginOptions(values=values):
            yield from (_format_assignment(*field) for field in values.items())
        case RetryOverrides():
            fields = _get_changed_fields(value, RetryOverrides()).items()
            yield from [_format_assignment(*field) for field in fields] or ["the defaults"]
        case OutputTable(connection=connection, name=name, mode=mode):
            yield f"{name} on {connection}"
            fields = (
                {"mode": mode} | _get_changed_fields(value, OutputTable(connection, name))
            ).items()
            yield from (f"{label} = {', '.join(_format_lines(field))}" for label, field in fields)
        case Struct():
            fields = structs.asdict(value).items()
            yield ", ".join(_format_assignment(name, field) for name, field in fields if field)
        case ():
            yield "none"
        case tuple():
            for element in value:
                yield from _format_lines(element)
        case bool():
            yield str(value).lower()
        case _:
            yield f"{value:g}" if isinstance(value, float) else str(value)


def _format_assignment(name: str, value: object) -> str:
    return f"{name} = {mask_parameter(name, str(value))}"


class DefinitionView(NamedTuple):
    """All that a page shows of one version of a definition, with secrets masked."""

    kind: str
    group: str
    reads: list[str]
    writes: list[str]
    after: tuple[str, ...]
    settings: dict[str, list[str]]
    body: str


def build_definition_view(project: Project, definition: Definition) -> DefinitionView:
    parameters = ((parameter.name, parameter.value or "") for parameter in definition.parameters)
    mask = SecretMasker(project, find_literal_secrets(parameters)).mask
    return DefinitionView(
        definition.kind,
        definition.group,
        list(dict.fromkeys((*definition.all_inputs, *definition.file_inputs))),
        list(dict.fromkeys(output.name for output in definition.all_outputs)),
        definition.after,
        describe_definition(definition, mask),
        mask(definition.body),
    )
