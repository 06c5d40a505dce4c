"""Stores the configured processes, and the tables that describe them for users' reports."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain
from sys import intern
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, false, insert, select, true, update

from orchestrator.graph.dag import Graph
from orchestrator.model.errors import SourceLocation
from orchestrator.model.names import is_path, normalize_name, split_name
from orchestrator.model.process import Declaration, Definition
from orchestrator.model.records import encode_record
from orchestrator.model.status import ProcessStatus
from orchestrator.store import compiled_statements
from orchestrator.store.definition_cache import get_definition
from orchestrator.store.store import execute_in_chunks, iter_chunks
from orchestrator.store.tables import dependency, process, process_definition, resource, source_file


class StoredProcess(NamedTuple):
    """A configured process, with its current definition."""

    id: int
    key: str
    version: int
    declaration: Declaration
    is_retired: bool
    #: Users can set `is_enabled` and `log_level` in the table, so they may differ from
    #: the definition.
    is_enabled: bool
    log_level: int
    average_seconds: float | None
    watermark: str | None

    @property
    def definition(self) -> Definition:
        return self.declaration.definition


_UPDATE = update(process).where(process.c.ProcessId == bindparam("id"))


def load_processes(
    connection: Connection, group: str | None = None, process_ids: Collection[int] | None = None
) -> list[StoredProcess]:
    """Return the active processes of `group`, in declaration order.

    Without `group`, return every process, including the retired ones. With
    `process_ids`, return only those processes.
    """
    query = select(
        *process.c["ProcessId", "ProcessKey", "DefinitionVersion"],
        process_definition.c.Definition,
        *process.c["SourceFile", "SourceLine", "SourcePosition"],
        *process.c["IsRetired", "IsEnabled", "LogLevel", "AvgDuration", "CurrentWatermark"],
    ).join(
        process_definition,
        (process_definition.c.ProcessId == process.c.ProcessId)
        & (process_definition.c.DefinitionVersion == process.c.DefinitionVersion),
    )
    if group is not None:
        query = query.where(process.c.ProcessGroup == group, process.c.IsRetired == false())
    queries = (
        [query]
        if process_ids is None
        else (query.where(process.c.ProcessId.in_(chunk)) for chunk in iter_chunks(process_ids))
    )
    rows = chain.from_iterable(map(connection.execute, queries))
    processes = [
        StoredProcess(
            process_id,
            key,
            version,
            Declaration(get_definition(text), SourceLocation(intern(file), line), position),
            *other_fields,
        )
        for process_id, key, version, text, file, line, position, *other_fields in rows
    ]
    processes.sort(
        key=lambda stored_process: (*stored_process.declaration.sort_key, stored_process.id)
    )
    return processes


def list_groups(connection: Connection) -> list[str]:
    """Return the groups that have an active process."""
    query = select(process.c.ProcessGroup).where(process.c.IsRetired == false()).distinct()
    return sorted(connection.scalars(query))


def list_kinds(connection: Connection) -> list[str]:
    """Return the kinds of the processes that are not retired."""
    query = select(process.c.ProcessType).where(process.c.IsRetired == false()).distinct()
    return list(connection.scalars(query))


def find_group(connection: Connection, key: str) -> str | None:
    """Return the group of the active process whose normalized name is `key`, or None."""
    conditions = process.c.ProcessKey == key, process.c.IsRetired == false()
    group: str | None = connection.scalar(select(process.c.ProcessGroup).where(*conditions))
    return group


def has_inferred_process(connection: Connection, group: str) -> bool:
    """Return whether an active process of `group` has SQL to analyze."""
    conditions = process.c.ProcessGroup == group, process.c.IsRetired == false()
    query = select(process.c.ProcessId).where(*conditions, process.c.IsInferred == true()).limit(1)
    return connection.scalar(query) is not None


def save_processes(
    connection: Connection,
    declarations: Mapping[str, Declaration],
    stored_processes: Mapping[str, StoredProcess],
    now: datetime,
) -> None:
    """Insert or update the processes in `declarations`. Both mappings are by process key.

    A changed definition is stored as a new version.
    """
    new_rows, updated_rows, versions = [], [], {}
    for key, declaration in declarations.items():
        definition, stored_process = declaration.definition, stored_processes.get(key)
        if stored_process is None:
            versions[key] = 1
            row = _build_row(declaration, 1, definition.enabled, definition.log_level)
            new_rows.append({**row, "ProcessKey": key, "Status": ProcessStatus.NOT_READY.value})
            continue
        if definition != stored_process.definition:
            versions[key] = stored_process.version + 1
        # A value set in the table stays until the file's own value changes.
        old_definition = stored_process.definition
        is_enabled = (
            stored_process.is_enabled
            if definition.enabled == old_definition.enabled
            else definition.enabled
        )
        log_level = (
            stored_process.log_level
            if definition.log_level == old_definition.log_level
            else definition.log_level
        )
        row = _build_row(
            declaration, versions.get(key, stored_process.version), is_enabled, log_level
        )
        updated_rows.append({**row, "id": stored_process.id})
    execute_in_chunks(connection, insert(process), new_rows)
    execute_in_chunks(connection, _UPDATE, updated_rows)
    rows = connection.execute(select(process.c.ProcessKey, process.c.ProcessId))
    id_by_key = {row.ProcessKey: row.ProcessId for row in rows}
    definitions = (
        {
            "ProcessId": id_by_key[key],
            "DefinitionVersion": version,
            "Definition": encode_record(declarations[key].definition),
            "CreatedDateTime": now,
        }
        for key, version in versions.items()
    )
    execute_in_chunks(connection, insert(process_definition), definitions)


def retire_processes(connection: Connection, process_ids: Iterable[int]) -> None:
    execute_in_chunks(
        connection, _UPDATE, [{"id": process_id, "IsRetired": True} for process_id in process_ids]
    )


def set_column(connection: Connection, column: str, values: Mapping[int, object]) -> None:
    """Set one column of the Process table to `values`, which is keyed by process id."""
    for chunk in iter_chunks(values.items()):
        compiled_statements.execute_many(
            connection, _UPDATE, [{"id": process_id, column: value} for process_id, value in chunk]
        )


def delete_graphs(connection: Connection, groups: Iterable[str]) -> None:
    """Delete the Resource and Dependency rows of `groups`."""
    for chunk in iter_chunks(list(groups)):
        process_ids = select(process.c.ProcessId).where(process.c.ProcessGroup.in_(chunk))
        connection.execute(delete(resource).where(resource.c.ProcessId.in_(process_ids)))
        connection.execute(delete(dependency).where(dependency.c.ProcessGroup.in_(chunk)))


def save_graph(
    connection: Connection, group: str, graph: Graph, process_ids: Sequence[int]
) -> None:
    """Store `graph` for users' queries. A batch builds its own graph from the definitions."""
    rebuild_modes = {
        (index, output.name): output.index_rebuild_mode
        for index, definition in enumerate(graph.definitions)
        for output in definition.outputs
        if output.index_rebuild_mode is not None
    }
    resources = (
        {
            "ProcessId": process_ids[index],
            "ResourceKey": graph_resource.key,
            "FqResourceName": name,
            **_build_name_columns(name, "ResourceName"),
            "IsInput": is_input,
            "IsShared": not is_input and index in graph_resource.shared_writers,
            "IndexRebuildMode": None if is_input else rebuild_modes.get((index, name)),
        }
        for graph_resource in graph.resources
        for is_input, names_by_index in (
            (True, graph_resource.readers),
            (False, graph_resource.writers),
        )
        for index, name in names_by_index.items()
    )
    execute_in_chunks(connection, insert(resource), resources)
    dependencies = (
        {
            "ProcessGroup": group,
            "BarrierNumber": number,
            "IsPredecessor": is_predecessor,
            "ProcessId": process_ids[index],
        }
        for number, barrier in enumerate(graph.barriers)
        for is_predecessor, indexes in ((True, barrier.predecessors), (False, barrier.successors))
        for index in indexes
    )
    execute_in_chunks(connection, insert(dependency), dependencies)


def load_fingerprints(connection: Connection) -> dict[str, dict[str, str]]:
    """Return the fingerprints of each process file and its scripts, by process file and path."""
    fingerprints: dict[str, dict[str, str]] = {}
    for row in connection.execute(select(source_file)):
        fingerprints.setdefault(row.ProcessFile, {})[row.FilePath] = row.Fingerprint
    return fingerprints


def replace_fingerprints(connection: Connection, files: Mapping[str, Mapping[str, str]]) -> None:
    connection.execute(delete(source_file))
    rows = [
        {"ProcessFile": process_file, "FilePath": path, "Fingerprint": fingerprint}
        for process_file, paths in files.items()
        for path, fingerprint in paths.items()
    ]
    execute_in_chunks(connection, insert(source_file), rows)


def _build_row(
    declaration: Declaration, version: int, is_enabled: bool, log_level: int
) -> dict[str, Any]:
    definition = declaration.definition
    return {
        "FqProcessName": definition.name,
        **_build_name_columns(definition.name, "ProcessName"),
        "ProcessType": str(definition.kind),
        "ProcessGroup": normalize_name(definition.group),
        "Priority": definition.priority,
        "LogLevel": log_level,
        "IsEnabled": is_enabled,
        "IsRetired": False,
        "IsInferred": definition.needs_analysis,
        "DefinitionVersion": version,
        "SourceFile": declaration.location.file,
        "SourceLine": declaration.location.line or 0,
        "SourcePosition": declaration.position_in_file,
    }


def _build_name_columns(name: str, last_column: str) -> dict[str, str | None]:
    """Split `name` into values for the columns DbName, SchemaName and `last_column`.

    `last_column` gets the remainder of `name`. A missing database or schema is None.
    """
    parts = [name] if is_path(name) else split_name(name)
    if len(parts) > 3:
        parts[2:] = [".".join(parts[2:])]
    database, schema, last = [None, None, *parts][-3:]
    return {"DbName": database, "SchemaName": schema, last_column: last}
