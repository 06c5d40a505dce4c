"""The rules for a valid definition, whether it was parsed from XML or built by a program.

The range of each single value is part of the XML schema, in `process_files.schema`.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.config.kinds import KindSpec, get_kind_spec, get_runner_entry_points
from orchestrator.config.project import SETTINGS_FILE, Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.file_patterns import find_pattern_errors
from orchestrator.model.kinds import CopyOptions, PackageOptions
from orchestrator.model.names import normalize_name, split_name
from orchestrator.model.parameters import get_parameter_key
from orchestrator.model.process import Definition, OutputTable, WriteMode


class DefinitionDiagnostic(NamedTuple):
    """A rule that a definition breaks, and the part of the definition that breaks it."""

    message: str
    #: The name of a field of `Definition`, or "" for the process as a whole.
    field: str = ""
    #: The index of the item, if the field is a tuple.
    item_index: int = 0


type _Diagnostics = Iterator[DefinitionDiagnostic]


def validate_definition(definition: Definition, project: Project) -> list[DefinitionDiagnostic]:
    """Return a diagnostic for each rule that `definition` breaks under the settings `project`.

    Call `default_connections.resolve_connections` first if `definition` omits any connection.
    """
    spec = get_kind_spec(definition.kind)
    return [
        *_validate_body(definition, spec),
        *_validate_options(definition, spec),
        *_validate_parameters(definition),
        *(
            DefinitionDiagnostic(f"Process '{definition.name}' {predicate}")
            for predicate in (*_validate_attributes(definition), *_validate_targeting(definition))
        ),
        *_validate_output_table(definition),
        *_validate_waits(definition),
        *_validate_file_patterns(definition),
        *_validate_checks(definition),
        *_find_missing_connections(definition, project),
        *_find_unknown_names(definition, project),
    ]


def check_runnable(project: Project, definition: Definition) -> None:
    """Raise InvalidInputError if `definition` has no runner, or uses a name that `project` lacks.

    A stored definition needs this check, since packages and settings can change after `configure`.
    """
    if definition.kind.casefold() not in get_runner_entry_points():
        raise InvalidInputError(
            f"No runner is installed for processes of kind '{definition.kind}'. Give each a <Sql>, "
            "<Python> or <Command>, or install a package that adds the kind."
        )
    project.get_connection_name(definition)
    for diagnostic in _find_unknown_names(definition, project):
        raise InvalidInputError(diagnostic.message)


def _validate_body(definition: Definition, spec: KindSpec) -> _Diagnostics:
    """Return a diagnostic for each rule of the kind's XML element that `definition` breaks.

    `spec.validate` runs only if no other rule is broken.
    """
    options = definition.plugin_options
    messages = [
        f"<{spec.element}> needs a '{name}' attribute. Add one."
        for name in spec.required
        if name not in options
    ]
    for name, value in options.items():
        is_finite = not isinstance(value, float) or math.isfinite(value)
        if name not in spec.attributes:
            messages.append(f"Kind '{spec.name}' has no option '{name}'.")
        elif not (isinstance(value, str | int | float) and is_finite):
            messages.append(
                f"Option '{name}' must be a string, a finite number or a Boolean, not {value!r}."
            )
    if spec.has_text and not definition.body.strip():
        messages.append(f"<{spec.element}> is empty. Write what it should run inside it.")
    if spec.validate and not messages:
        messages += spec.validate(definition)
    return (DefinitionDiagnostic(message, "body") for message in messages)


def _validate_options(definition: Definition, spec: KindSpec) -> _Diagnostics:
    options = definition.options
    if options is not None and type(options) is not spec.options_type:
        predicate = (
            "has a <Package>, but is not named as one: folder.project.package.dtsx"
            if isinstance(options, PackageOptions)
            else f"is of kind '{spec.name}', which does not take {type(options).__name__}"
        )
        yield DefinitionDiagnostic(f"Process '{definition.name}' {predicate}.")
    if isinstance(options, PackageOptions):
        paths = [override.path.lower() for override in options.overrides]
        if len(set(paths)) < len(paths):
            yield DefinitionDiagnostic("<Package> sets one property twice. Keep one.", "options")


def _validate_parameters(definition: Definition) -> _Diagnostics:
    seen_keys = set()
    for parameter in definition.parameters:
        subject, key = f"Parameter '{parameter.name}'", get_parameter_key(parameter.name)
        if (parameter.value is None) == (parameter.source is None):
            yield DefinitionDiagnostic(f"{subject} needs either a 'value' or a 'from'. Set one.")
        if key in seen_keys:
            yield DefinitionDiagnostic(f"{subject} is given twice. Keep one.")
        seen_keys.add(key)


def _validate_attributes(definition: Definition) -> Iterator[str]:
    """Yield an error for each attribute that is invalid for the kind of `definition`.

    Each error is a message suffix, which omits the process name.
    """
    traits = definition.traits
    if traits.is_transfer and definition.transaction is not None:
        yield "has 'transaction', but a transfer is always one transaction. Remove the attribute."
    elif definition.transaction and not traits.runs_sql:
        yield "asks for a transaction, but only SQL can run in one. Remove the attribute."
    if definition.infer and not traits.runs_sql:
        yield "has no SQL to infer from. Remove 'infer'."
    if definition.credentials and (traits.runs_project_code or traits.reads_files):
        yield "has 'credentials', but no database to log in to. Remove the attribute."


def _validate_targeting(definition: Definition) -> Iterator[str]:
    """Yield an error if the target group attributes of `definition` are invalid.

    The error is a message suffix, which omits the process name.
    """
    if not definition.target_group:
        if definition.max_parallelism:
            yield "has a maxParallelism, but no targetGroup. Add one, or use a pool."
    elif definition.connection:
        yield "has both a connection and a targetGroup. Keep one."
    elif not definition.traits.runs_sql:
        yield "has a targetGroup, which only <Sql>, <Copy> or a procedure can run on."
    elif definition.traits.calls_procedure:
        parts = split_name(definition.body)
        if len(parts) > 2 and normalize_name(parts[0]) != normalize_name(definition.target_group):
            yield "names a database, so every target would run the same one. Write schema.name."


def _validate_output_table(definition: Definition) -> _Diagnostics:
    if table := definition.output_table:
        for message in _find_output_table_errors(definition, table):
            yield DefinitionDiagnostic(message, "output_table")
    elif definition.traits.is_transfer:
        message = f"<{definition.kind}> needs an <OutputTable> beside it, to store the rows in."
        yield DefinitionDiagnostic(message, "body")


def _find_output_table_errors(definition: Definition, table: OutputTable) -> Iterator[str]:
    has_cursor = definition.get_options(CopyOptions).cursor is not None
    if not (definition.traits.runs_sql or definition.traits.is_transfer):
        yield (
            "A process can have an <OutputTable> only if it is <Sql>, <Copy>, <Load> or "
            "a procedure."
        )
    if table.replaces and table.shared and not definition.target_group:
        yield "A table that is replaced cannot be shared: only the last writer's rows are kept."
    if table.replaces and has_cursor:
        yield (
            "A <Copy> with a 'cursor' reads only new rows, so it cannot replace the table. "
            'Use mode="append" or mode="merge".'
        )
    if table.mode is WriteMode.MERGE and not table.key:
        yield "mode=\"merge\" needs a 'key': the columns that identify a row, separated by commas."
    if table.key and not (table.mode is WriteMode.MERGE or has_cursor):
        yield (
            "'key' has no effect without mode=\"merge\" or a <Copy> with a 'cursor'. "
            "Add one, or remove the key."
        )
    has_several_sources = definition.target_group or (table.shared and has_cursor)
    needs_row_source = table.mode is not WriteMode.APPEND or has_cursor
    if has_several_sources and needs_row_source and not table.has_metadata_columns:
        yield (
            "The table has several sources, which only its metadata columns tell apart. "
            'Remove metadataColumns="false".'
        )


def _validate_waits(definition: Definition) -> _Diagnostics:
    for index, wait in enumerate(definition.waits):
        if bool(wait.query) == bool(wait.file) or (wait.connection and not wait.query):
            message = "<WaitFor> needs either a 'file', or a query as its text. Give it one."
            yield DefinitionDiagnostic(message, "waits", index)
        if not definition.traits.is_runnable:
            yield DefinitionDiagnostic(_format_never_run_message("WaitFor"), "waits", index)


def _validate_file_patterns(definition: Definition) -> _Diagnostics:
    for message in find_pattern_errors(definition.file_pattern):
        yield DefinitionDiagnostic(f"<Load> {message}", "body")
    for index, wait in enumerate(definition.waits):
        for message in find_pattern_errors(wait.file or ""):
            yield DefinitionDiagnostic(f"<WaitFor> {message}", "waits", index)


def _validate_checks(definition: Definition) -> _Diagnostics:
    for index, check in enumerate(definition.checks):
        if not check.query:
            message = "<Check> is empty. Write a query that returns the invalid rows."
            yield DefinitionDiagnostic(message, "checks", index)
        if not definition.traits.is_runnable:
            yield DefinitionDiagnostic(_format_never_run_message("Check"), "checks", index)


def _format_never_run_message(tag: str) -> str:
    return f"<{tag}> has no effect here, since a table, view or file is never run. Move it."


def _find_missing_connections(definition: Definition, project: Project) -> _Diagnostics:
    def build_diagnostic(subject: str, field: str = "", index: int = 0) -> DefinitionDiagnostic:
        hint = (
            f"Add a 'connection' attribute naming one of: {', '.join(project.connections)}."
            if project.connections
            else f"Add [connections.NAME] with a url to {SETTINGS_FILE}."
        )
        return DefinitionDiagnostic(f"{subject} needs a connection. {hint}", field, index)

    if definition.traits.is_sql_script and not (definition.connection or definition.target_group):
        yield build_diagnostic(f"A <{definition.kind}> process")
    if definition.output_table and not definition.output_table.connection:
        yield build_diagnostic("<OutputTable>", "output_table")
    if not definition.traits.runs_sql:
        for index, wait in enumerate(definition.waits):
            if wait.query and not wait.connection:
                yield build_diagnostic("<WaitFor>", "waits", index)
        for index, check in enumerate(definition.checks):
            if not check.connection:
                yield build_diagnostic("<Check>", "checks", index)


def _find_unknown_names(definition: Definition, project: Project) -> _Diagnostics:
    """Yield a diagnostic for each connection, target group and pool that `project` lacks."""
    resolve_connection, table = project.resolve_connection_name, definition.output_table
    references: list[tuple[Callable[[str], str], str | None, str, int]] = [
        (resolve_connection, definition.connection, "", 0),
        (project.resolve_target_group_name, definition.target_group, "", 0),
        (resolve_connection, definition.credentials, "", 0),
        (resolve_connection, table.connection if table else None, "output_table", 0),
    ]
    for index, wait in enumerate(definition.waits):
        references.append((resolve_connection, wait.connection, "waits", index))
    for index, check in enumerate(definition.checks):
        references.append((resolve_connection, check.connection, "checks", index))
    for pool in definition.pools:
        references.append((project.resolve_pool_name, pool, "", 0))
    for resolve_name, name, field, index in references:
        if name:
            try:
                resolve_name(name)
            except InvalidInputError as error:
                yield DefinitionDiagnostic(str(error), field, index)
