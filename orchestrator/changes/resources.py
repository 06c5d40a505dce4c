"""Lists the resources on which a job's result depends, and tells which jobs must always run."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.databases.fingerprints import ObjectReference, RowFilter
from orchestrator.databases.targets import find_scope_target, get_default_target, get_process_target
from orchestrator.graph.resources import are_all_ignored, contains_table
from orchestrator.model.batch import BatchContext
from orchestrator.model.names import DatabaseScopes, is_path, normalize_name_part, split_name
from orchestrator.model.process import Definition, WriteMode
from orchestrator.model.targets import Target
from orchestrator.transfer.metadata import TARGET


class ChangeDetectionError(Exception):
    """It cannot be known whether a job is unchanged. The message is a clause that says why."""


class DatabaseLogin(NamedTuple):
    target: Target
    #: As in `Definition`.
    credentials: str | None = None


class TrackedResource(NamedTuple):
    """A database object or a file pattern that a job reads or writes."""

    name: str
    is_output: bool
    #: Both are None for a file pattern.
    login: DatabaseLogin | None = None
    reference: ObjectReference | None = None
    #: Inference found it, and so also found the tables beneath it if it is a view.
    is_inferred: bool = False
    #: If it is absent, the name may be for something that cannot be observed.
    must_exist: bool = False
    #: False if only its definition matters.
    uses_rows: bool = True
    #: The job creates the object, or its indexes.
    is_defined: bool = False
    row_filter: RowFilter | None = None
    #: It is an output table that no other job writes.
    is_exclusive: bool = False

    @property
    def uses_dependents(self) -> bool:
        """Whether `Fingerprint.dependents` can affect what the job does."""
        return self.is_output or self.is_defined

    @property
    def key(self) -> str:
        """A name that is equal for all jobs that see the same rows. It ends with the table's."""
        if not (self.login and self.reference):
            return self.name
        target, credentials = self.login
        scope = (target.name, credentials, self.row_filter and self.row_filter[1])
        return ".".join(filter(None, (*scope, *self.reference)))


def describe_hazard(definition: Definition) -> str | None:
    """Return why inference cannot tell that a second run of `definition` changes nothing.

    The result is a clause, or None if inference can tell.
    """
    traits, inferred, table = definition.traits, definition.inferred, definition.output_table
    if definition.is_incremental_transfer or definition.appends_whole_result:
        return "it adds rows to its output table"
    if traits.reads_files:
        return None
    if not traits.runs_sql:
        return 'it is not SQL, and does not have skipUnchanged="true"'
    if not (inferred and inferred.code and inferred.is_complete):
        return "its SQL has not been analyzed"
    if inferred.code.hazard:
        return inferred.code.hazard
    if (
        table
        and contains_table(inferred.reads, table.output.name, definition)
        and table.connection == definition.connection
    ):
        return "it reads its own output table"
    return None if inferred.writes or table else "it writes no table"


def find_forced_run_reason(
    project: Project, definition: Definition, target: Target | None, context: BatchContext
) -> str | None:
    """Return why a job runs whatever the state of its resources, as a clause, or None."""
    if definition.skip_unchanged is False:
        return 'it has skipUnchanged="false"'
    if not definition.skip_unchanged and (hazard := describe_hazard(definition)):
        return hazard
    if definition.infer:
        catalog_name = target.name if target else project.get_connection_name(definition)
        if catalog_name not in (context.verified_catalogs or ()):
            return "its database's catalog was not read when the batch started"
    return None


def list_tracked_resources(
    project: Project, definition: Definition, target: Target | None, scopes: DatabaseScopes
) -> list[TrackedResource]:
    """Return the resources of a job, or raise ChangeDetectionError if one cannot be located."""
    resources: dict[str, TrackedResource] = {}
    # A resource that is both read and written is an output.
    for resource in _iterate_resources(project, definition, target, scopes):
        if resource.is_output or resource.key not in resources:
            resources[resource.key] = resource
    return list(resources.values())


def _iterate_resources(
    project: Project, definition: Definition, target: Target | None, scopes: DatabaseScopes
) -> Iterator[TrackedResource]:
    inferred, inferred_names = definition.inferred, []
    if definition.traits.runs_sql:
        login = DatabaseLogin(
            get_process_target(project, definition, target), definition.credentials
        )
        if inferred:
            reads = (*inferred.reads, *(inferred.code.deployed_reads if inferred.code else ()))
            inferred_names = [*reads, *inferred.writes, *inferred.indexes]
            written_names = set(inferred.writes)
            defined_names = {*inferred.defines, *inferred.indexes}
            view_sources = set(inferred.view_sources)
            for name in inferred_names:
                is_log = (
                    name not in reads
                    and definition.skip_unchanged
                    and are_all_ignored([name], definition, scopes)
                )
                if name in written_names and _is_written_file(name):
                    yield TrackedResource(name, True, must_exist=True)
                elif not is_log:
                    yield TrackedResource(
                        name,
                        name in written_names,
                        login,
                        _parse_reference(name),
                        is_inferred=True,
                        uses_rows=name in written_names or name not in view_sources,
                        is_defined=name in defined_names,
                    )
        elif definition.traits.calls_procedure:
            name = project.get_procedure_name(definition)
            yield TrackedResource(name, False, login, _parse_reference(name), is_inferred=True)
    if table := definition.output_table:
        yield TrackedResource(
            table.name,
            True,
            DatabaseLogin(get_default_target(project, table.connection)),
            _parse_reference(table.name),
            must_exist=True,
            # Each target replaces or merges only its own rows.
            row_filter=(TARGET, target.name)
            if target and table.mode is not WriteMode.APPEND
            else None,
            is_exclusive=not (target or table.shared),
        )
    yield from (TrackedResource(path, False, must_exist=True) for path in definition.file_inputs)
    is_fully_inferred = definition.traits.reads_files or bool(
        inferred and not inferred.unresolved_statements
    )
    output_names = [output.name for output in definition.outputs]
    for name in (*definition.inputs, *output_names):
        resource = TrackedResource(name, name in output_names, must_exist=not is_fully_inferred)
        if is_path(name) or "{" in name or "*" in name or (project.root / name).is_file():
            yield resource
            continue
        if (project.root / name).is_dir():
            yield resource
            # A table may have the same name.
            resource = resource._replace(must_exist=False)
        if contains_table(inferred_names, name) and is_fully_inferred:
            continue
        if location := _locate_table(project, definition, target, scopes, name):
            yield resource._replace(login=location[0], reference=location[1])
        elif resource.must_exist:
            raise ChangeDetectionError(f"{name} is not a file, and does not name its connection")


def _is_written_file(name: str) -> bool:
    """Return whether the inferred `name` is a path. A table's name has a slash only in quotes."""
    return is_path(name) and not any(quote in name for quote in '"[')


def _parse_reference(name: str) -> ObjectReference:
    if len(parts := split_name(name)) > 3:
        raise ChangeDetectionError(f"{name} is on a linked server")
    return ObjectReference(*("", "", *parts)[-3:])


def _locate_table(
    project: Project,
    definition: Definition,
    target: Target | None,
    scopes: DatabaseScopes,
    name: str,
) -> tuple[DatabaseLogin, ObjectReference] | None:
    """Return the login and the reference for the declared resource `name`, or None."""
    parts, scope_key = split_name(name), definition.scope_key
    if not scope_key and len(parts) == 2 and normalize_name_part(parts[0]) in scopes.by_name:
        parts.insert(1, "")
    if not scope_key and len(project.connections) == 1:
        scope_key = normalize_name_part(*project.connections)
    table = scopes.locate_table(parts, scope_key)
    if table is None or table.database_key not in scopes.by_name:
        return None
    if (
        scope_target := find_scope_target(project, definition, target, scopes, table.database_key)
    ) is None:
        return None
    credentials = definition.credentials if scope_target.is_process_database else None
    return DatabaseLogin(scope_target.target, credentials), ObjectReference(
        "", table.schema, table.table
    )
