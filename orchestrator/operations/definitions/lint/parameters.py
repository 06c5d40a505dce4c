"""Finds the parameters that a process uses and that have no value."""

from collections.abc import Iterator, Sequence

from orchestrator.config.project import Project
from orchestrator.databases.script import Statement
from orchestrator.model.file_patterns import get_placeholder_names
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.parameters import get_parameter_key
from orchestrator.model.process import Definition
from orchestrator.operations.definitions.lint.findings import Finding, SqlUnit
from orchestrator.operations.definitions.parameter_values import PARAMETER_HINT, get_supplied_keys


def check_parameters(
    project: Project, definition: Definition, units: Sequence[SqlUnit]
) -> Iterator[Finding]:
    supplied_keys = get_supplied_keys(project, definition)
    for name, use in dict.fromkeys(_list_parameter_uses(definition, units)):
        if get_parameter_key(name) not in supplied_keys:
            suggestion = format_suggestion(name, supplied_keys)
            message = f"{use}, which has no value.{suggestion} {PARAMETER_HINT}"
            yield Finding(definition.name, message)


def _list_parameter_uses(
    definition: Definition, units: Sequence[SqlUnit]
) -> Iterator[tuple[str, str]]:
    """Yield the name of each parameter that `definition` uses, with a clause that says where."""
    for unit in units:
        for statement in unit.statements:
            yield from ((name, f"{unit.subject} uses :{name}") for name in _list_names(statement))
    subject = f"'{definition.name}'"
    for pattern in (definition.file_pattern, *(wait.file or "" for wait in definition.waits)):
        for name in get_placeholder_names(pattern):
            yield name, f"A file pattern of {subject} uses {{{name}}}"
    for parameter in definition.parameters:
        if source := parameter.source:
            yield source, f"Parameter '{parameter.name}' of {subject} copies '{source}'"
    if definition.when:
        yield definition.when, f"The 'when' of {subject} names '{definition.when}'"


def _list_names(statement: Statement) -> Iterator[str]:
    """Yield the placeholder names, except in `a[:n]` and `'key':value`, which are valid SQL."""
    for token in statement.placeholders:
        preceding_text = statement.text[max(token.start - 6, 0) : token.start].upper()
        if preceding_text == "ARRAY[" or not preceding_text.endswith(("[", "'")):
            yield token.text[1:]
