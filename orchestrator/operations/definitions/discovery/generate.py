"""Generates a process file from discovered SQL, and marks what the user must review."""

import json
from collections.abc import Iterator, Sequence
from copy import replace
from typing import NamedTuple

from orchestrator.config.process_files.writer import ProcessEntry, format_process_file
from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.dag import Graph
from orchestrator.graph.resources import Resource
from orchestrator.graph.validation import find_cycles, find_unordered_writers
from orchestrator.importer.loads import CHECK_PREFIX, ImportedLoad
from orchestrator.inference.process_analyzer import format_unresolved_statements
from orchestrator.inference.summary import SqlAction
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Output, Parameter
from orchestrator.operations.definitions.bookkeeping import is_bookkeeping_table
from orchestrator.operations.definitions.discovery.candidates import (
    Discovery,
    Omission,
    ProcessCandidate,
)
from orchestrator.operations.definitions.discovery.omissions import (
    find_definitions_directory,
    format_definitions_hint,
    format_omissions,
)
from orchestrator.operations.definitions.import_load import UniqueNames, build_sequence, list_checks
from orchestrator.operations.definitions.parameter_values import list_unset_parameters

_BOOKKEEPING_ACTIONS = frozenset({SqlAction.INSERT, SqlAction.UPDATE})


class GeneratedProcessFile(NamedTuple):
    xml: str
    process_count: int
    #: The notes that are marked CHECK in `xml`.
    checks: list[str]
    #: The suggested values of the settings of these names.
    ignore_resources: list[str]
    definitions: str | None
    omissions: Sequence[Omission]


def generate_process_file(
    project: Project, source: str, discovery: Discovery
) -> GeneratedProcessFile:
    """Return a process file for `discovery`, with review notes as CHECK comments."""
    candidates, scopes = discovery.candidates, build_scopes(project)
    notes = [*discovery.notes, *format_omissions(discovery.omissions)]
    directory = None
    if discovery.connection not in project.definition_directories and (
        directory := find_definitions_directory(discovery.omissions)
    ):
        notes.append(format_definitions_hint(discovery.connection, directory))
    if not (candidates or discovery.package_loads):
        raise InvalidInputError(
            "\n".join((f"'{source}' has no script or procedure to run.", *notes))
        )
    if bookkeeping_keys := _share_bookkeeping_tables(candidates, scopes):
        notes.append(
            "These tables look like bookkeeping. Their writers run one at a time until you put "
            "this in orchestrator.toml:\n"
            f"ignore_resources = {json.dumps(bookkeeping_keys, ensure_ascii=False)}"
        )
    graph = _build_graph(candidates, scopes)
    notes += (cycle.message for cycle in find_cycles(graph))
    for process, message in find_unordered_writers(graph):
        candidates[process].review_notes.append(f"`configure` rejects this file: {message}")
    if not all(candidate.is_deployed for candidate in candidates):
        notes.append("Procedures are run from the database. Deploy their files first.")
    comments = _format_review_notes(notes)
    entries = list(_build_entries(project, discovery, comments))
    try:
        xml = format_process_file(entries, comments)
    except ValueError:
        raise InvalidInputError(
            f"'{source}' has a control character in a name or a step, which XML cannot hold."
        ) from None
    checks = list_checks(entries, comments)
    return GeneratedProcessFile(
        xml, len(entries), checks, bookkeeping_keys, directory, discovery.omissions
    )


def _build_graph(candidates: Sequence[ProcessCandidate], scopes: DatabaseScopes) -> Graph:
    return Graph([candidate.definition for candidate in candidates], scopes)


def _share_bookkeeping_tables(
    candidates: Sequence[ProcessCandidate], scopes: DatabaseScopes
) -> list[str]:
    """Declare each bookkeeping table as a shared output, and return the tables' keys.

    The definitions of the `candidates` that write those tables are updated in place.
    """
    graph = _build_graph(candidates, scopes)
    tables = [resource for resource in graph.resources if is_bookkeeping_table(graph, resource)]
    keys = {table.key for table in tables}
    tables = [table for table in tables if _can_share_table(graph, table, keys, candidates)]
    for table in tables:
        for process, name in table.writers.items():
            definition = candidates[process].definition
            outputs = (*definition.outputs, Output(name, shared=True))
            candidates[process].definition = replace(definition, outputs=outputs)
    return [table.key for table in tables]


def _can_share_table(
    graph: Graph,
    table: Resource,
    bookkeeping_keys: set[str],
    candidates: Sequence[ProcessCandidate],
) -> bool:
    """Return whether the writers of `table` show no order among themselves.

    They must all use the same kinds of statement on it, none may delete from it or redefine it, and
    several must have an output that is not in `bookkeeping_keys`.
    """
    action_sets = {
        frozenset(
            action for action, other in candidates[process].access.write_actions if other == name
        )
        for process, name in table.writers.items()
    }
    load_count = sum(
        any(
            output.key not in bookkeeping_keys
            and output.writers[process] != graph.definitions[process].name
            for output in graph.get_outputs(process)
        )
        for process in table.writers
    )
    return load_count > 1 and len(action_sets) == 1 and action_sets.pop() <= _BOOKKEEPING_ACTIONS


def _build_entries(
    project: Project, discovery: Discovery, comments: list[str]
) -> Iterator[ProcessEntry]:
    """Yield the entries of the sequences, then the others. The sequences add to `comments`."""
    entries = [_build_entry(project, c) for c in discovery.candidates if not c.load]
    process_names, sequence_names = UniqueNames(), UniqueNames()
    for entry in entries:
        process_names.allocate_name(entry.definition.name)
    loads: list[ImportedLoad] = [
        c.load._replace(comments=[*c.load.comments, *_format_review_notes(c.review_notes)])
        for c in discovery.candidates
        if c.load
    ]
    for load in (*loads, *discovery.package_loads):
        comments += load.comments
        load = load._replace(name=sequence_names.allocate_name(load.name))
        yield from build_sequence(load, discovery.group, process_names)
    yield from entries


def _build_entry(project: Project, candidate: ProcessCandidate) -> ProcessEntry:
    """Return the process file entry for `candidate`.

    The inferred resources of an undeployed procedure are declared, if all its SQL was analyzed. For
    any other candidate, the resources are only listed in comments.
    """
    definition, access, notes = candidate.definition, candidate.access, [*candidate.review_notes]
    if access.unresolved_statements:
        definition = replace(definition, outputs=())
        statements = format_unresolved_statements(access.unresolved_statements)
        notes.append(
            f"Its SQL cannot be analyzed: {statements}. `configure` rejects the process until "
            "you declare its <Inputs> and <Outputs>."
        )
    if names := list_unset_parameters(project, definition, access.required_parameters):
        definition = replace(definition, parameters=tuple(map(Parameter, names)))
        notes.append(
            'Give each <Parameter> a value="...", or a source such as from="batch_date". '
            "`configure` rejects the process until then."
        )
    comments = _format_review_notes(notes)
    input_names = [name for name in definition.all_inputs if name != definition.body]
    outputs = {output.name: output for output in reversed(definition.all_outputs)}
    if candidate.is_deployed or access.unresolved_statements:
        for verb, names in (("Reads", input_names), ("Writes", sorted(outputs))):
            if names:
                comments.append(f"{verb} {', '.join(names)}")
    else:
        definition = replace(
            definition,
            inputs=tuple(name for name in input_names if name not in outputs),
            outputs=tuple(outputs[name] for name in sorted(outputs)),
        )
    if definition.traits.calls_procedure:
        # The process's name includes the connection, and identifies the procedure by itself.
        definition = replace(definition, body=definition.name)
    return ProcessEntry(definition, comments, candidate.script_path)


def _format_review_notes(notes: Sequence[str]) -> list[str]:
    return [CHECK_PREFIX + note for note in notes]
