"""Loads process files, and replaces each <Sql> script with its expansion for the store."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.files import compute_fingerprint
from orchestrator.config.process_files.loader import (
    ProcessFiles,
    read_process_files,
    read_process_text,
)
from orchestrator.config.project import Project
from orchestrator.databases.base import Database
from orchestrator.databases.client_scripts import expand_script
from orchestrator.databases.script_reader import Expansion
from orchestrator.databases.targets import describe_connection
from orchestrator.model.errors import Diagnostic, InvalidConfigurationError, InvalidInputError
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.process import Declaration, Definition


def load_process_files(project: Project, paths: Sequence[Path]) -> ProcessFiles:
    """Return the result of `read_process_files`, with the client commands in scripts expanded."""
    return _expand_scripts(project, read_process_files(project, paths), allows_files=True)


def load_process_text(project: Project, name: str, text: str) -> ProcessFiles:
    """Return the expanded result of `read_process_text`. Its scripts cannot use files."""
    return _expand_scripts(project, read_process_text(project, name, text), allows_files=False)


def _expand_scripts(project: Project, files: ProcessFiles, *, allows_files: bool) -> ProcessFiles:
    for key, declaration in files.declarations.items():
        definition = declaration.definition
        if definition.kind != ProcessKind.SQL or not definition.body:
            continue
        try:
            connection = project.get_representative_connection(definition) or ""
            database = describe_connection(project, connection).database
        except InvalidInputError:
            # The parser has reported the connection.
            continue
        try:
            body = _expand_body(project, files, key, database, allows_files=allows_files)
            definition = definition._replace(body=body)
            if cause := _find_unrunnable_cause(definition, database, allows_files=allows_files):
                message = f"The script of process '{definition.name}' {cause}"
                files.diagnostics.append(Diagnostic(declaration.location, message))
        except InvalidConfigurationError as error:
            files.diagnostics += error.diagnostics
            # Inference would report the same command again, as an unresolved statement.
            definition = definition._replace(infer=False)
        files.declarations[key] = Declaration(definition, *declaration[1:])
    return files


def _expand_body(
    project: Project, files: ProcessFiles, key: str, database: Database, *, allows_files: bool
) -> str:
    """Return the expanded script of the process `key`, and add its includes to `files`."""
    declaration, origin = files.declarations[key], files.script_origins[key]
    expansion = Expansion(
        project.sql_encoding, project.format_path if allows_files else str, allows_files
    )
    path = project.root / origin.file if allows_files else Path(origin.file)
    body = expand_script(
        expansion, declaration.definition.body, path, origin.line or 1, database.sql_dialect
    )
    process_file = declaration.location.file
    files.count_bytes(process_file, expansion.added_bytes)
    for included_path in dict.fromkeys(expansion.included_paths):
        fingerprint = compute_fingerprint(included_path.read_bytes())
        files.fingerprints[process_file][project.format_path(included_path)] = fingerprint
    return body


def _find_unrunnable_cause(
    definition: Definition, database: Database, *, allows_files: bool
) -> str | None:
    if not definition.body.strip():
        return "has client commands, but no SQL. Add a statement, or remove the process."
    for statement in database.list_client_copies(definition.body):
        if not database.supports_client_copy:
            return (
                "has \\copy or COPY ... FROM STDIN, which ODBC cannot run. Use a postgresql:// URL."
            )
        if (file := statement.copy_file) and not allows_files:
            return f"uses the file {file.path}. Only a script in a process file can use a file."
        if file and not file.is_input and definition.target_group:
            return f"would overwrite {file.path} for each target. Use an <OutputTable>."
    return None
