"""Computes and validates the changes that loading definitions would make, before any write."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.files import is_path_present
from orchestrator.config.process_files.loader import ProcessFiles
from orchestrator.config.project import Project
from orchestrator.graph.dag import Graph
from orchestrator.graph.validation import find_cycles, find_unresolved_predecessors, validate_graph
from orchestrator.model.errors import Diagnostic, InvalidConfigurationError
from orchestrator.model.names import DatabaseScopes, normalize_name
from orchestrator.model.process import Declaration
from orchestrator.operations.definitions import renames
from orchestrator.state.averages import save_branch_weights
from orchestrator.store import configuration_requests, processes
from orchestrator.store.processes import StoredProcess


class ConfigurationChanges(NamedTuple):
    """The processes that a change plan affects, by name, and its external inputs."""

    added: list[str]
    updated: list[str]
    retired: list[str]
    unchanged_count: int
    #: No longer in the file that defined them, but kept because `--prune` was not given.
    missing: list[str]
    #: Declared inputs that no process of the same group writes.
    external_inputs: list[str]


class ChangePlan:
    """The changes that bring the `stored` processes up to date with `files`.

    The constructor raises InvalidConfigurationError if the result would be invalid.
    """

    def __init__(
        self,
        project: Project,
        stored: Sequence[StoredProcess],
        files: ProcessFiles,
        scopes: DatabaseScopes,
        prune: bool,
        target_watermark_owner_ids: Collection[int] = (),
    ) -> None:
        self._files = files
        self._prune = prune
        stored_by_key = {process.key: process for process in stored}
        self._stored = dict(stored_by_key)
        self._renames = renames.find_renames(files.declarations, self._stored)
        #: Retired processes whose names are taken by renamed ones.
        self._displaced = [self._stored[key] for key in self._renames if key in self._stored]
        for former in self._renames.values():
            self._stored.pop(former.key, None)
        self._stored |= self._renames
        current = {key: p.declaration for key, p in self._stored.items() if not p.is_retired}
        loaded = renames.add_former_names(files.declarations, self._stored)
        absent = {
            key: declaration
            for key, declaration in current.items()
            if key not in loaded
            and not declaration.location.file.startswith(configuration_requests.SOURCE_PREFIX)
        }
        self._retired = absent if prune else {}
        retired = (p for k, p in self._stored.items() if k in self._retired or p.is_retired)
        loaded = renames.add_retired_writer_names(
            loaded, (process.definition for process in retired if process.key not in loaded)
        )
        self._changed = {key: new for key, new in loaded.items() if current.get(key) != new}
        retained = {
            key: declaration for key, declaration in current.items() if key not in self._retired
        }
        previous = [current[key] for key in (*self._changed, *self._retired) if key in current]
        self._groups = {
            normalize_name(d.definition.group) for d in (*previous, *self._changed.values())
        }

        added = [new for key, new in loaded.items() if key not in current]
        updated = [
            new.definition.name
            for key, new in self._changed.items()
            if key in current and new.definition != current[key].definition
        ]
        # The files that were reloaded or deleted, and so no longer define the processes
        # in `absent`.
        outdated_files = {
            file
            for file in {declaration.location.file for declaration in absent.values()}
            if file in files.fingerprints or not is_path_present(project.root / file)
        }
        undefined = [
            self._stored[key]
            for key, d in absent.items()
            if prune or d.location.file in outdated_files
        ]
        owner_ids = {
            *target_watermark_owner_ids,
            *(p.id for p in stored if p.watermark is not None),
        }

        def is_still_defined(process: StoredProcess) -> bool:
            file = process.declaration.location.file
            is_accounted_for = prune or process.is_retired or file in files.fingerprints
            return not is_accounted_for and is_path_present(project.root / file)

        diagnostics = [
            *files.diagnostics,
            *renames.find_conflicting_renames(loaded),
            *renames.find_unusable_renames(loaded, stored_by_key, owner_ids, is_still_defined),
            *renames.find_undeclared_renames(added, undefined, owner_ids, prune),
        ]
        self._graphs = _build_valid_graphs(retained | loaded, scopes, diagnostics)
        self.changes = ConfigurationChanges(
            [new.definition.name for new in added],
            updated,
            [declaration.definition.name for declaration in self._retired.values()],
            len(loaded) - len(added) - len(updated),
            [] if prune else [process.definition.name for process in undefined],
            [name for graph in self._graphs.values() for name in _find_external_inputs(graph)],
        )

    def apply_changes(self, connection: Connection, now: datetime) -> None:
        """Write the changes, and the graphs of the affected groups, to the store."""
        # A displaced process keeps its history, under a key that no name can have.
        processes.set_column(connection, "ProcessKey", {p.id: f"\t{p.id}" for p in self._displaced})
        processes.set_column(connection, "ProcessKey", {p.id: k for k, p in self._renames.items()})
        processes.save_processes(connection, self._changed, self._stored, now)
        processes.retire_processes(connection, (self._stored[key].id for key in self._retired))
        fingerprints = {} if self._prune else processes.load_fingerprints(connection)
        processes.replace_fingerprints(connection, fingerprints | self._files.fingerprints)
        processes.delete_graphs(connection, self._groups)
        for group in self._groups & self._graphs.keys():
            graph = self._graphs[group]
            by_name = {p.definition.name: p for p in processes.load_processes(connection, group)}
            group_processes = [by_name[definition.name] for definition in graph.definitions]
            processes.save_graph(connection, group, graph, [p.id for p in group_processes])
            save_branch_weights(connection, group_processes, graph)


def _find_external_inputs(graph: Graph) -> list[str]:
    """Return the declared inputs that no process of `graph` writes."""
    # An input on a target group refers to several resources, and a writer of any one is enough.
    satisfied_reads = {use for r in graph.resources if r.writers for use in r.readers.items()}
    unwritten_resources = (
        r for r in graph.resources if not (r.writers or satisfied_reads >= r.readers.items())
    )
    # Inferred inputs cannot be misspelled, and would add every lookup table and function.
    declared_names = {name for definition in graph.definitions for name in definition.inputs}
    names = (name for resource in unwritten_resources for name in resource.readers.values())
    return list(dict.fromkeys(name for name in names if name in declared_names))


def find_cycle_diagnostics(files: ProcessFiles, scopes: DatabaseScopes) -> list[Diagnostic]:
    """Return a diagnostic for each dependency cycle in `files`.

    A cycle is an error even if `files` is incomplete because a file could not be read.
    """
    return [
        Diagnostic(declarations[process].location, message)
        for declarations, graph in build_group_graphs(files.declarations, scopes).values()
        for process, message in find_cycles(graph)
    ]


def find_graph_diagnostics(declarations: Sequence[Declaration], graph: Graph) -> list[Diagnostic]:
    """Return the errors in `graph`, each at the location of its process in `declarations`."""
    errors = [*find_unresolved_predecessors(graph), *validate_graph(graph)]
    return [Diagnostic(declarations[process].location, message) for process, message in errors]


def _build_valid_graphs(
    declarations: Mapping[str, Declaration],
    scopes: DatabaseScopes,
    diagnostics: Sequence[Diagnostic],
) -> dict[str, Graph]:
    """Return each group's graph, by normalized group name.

    Raise InvalidConfigurationError if a graph is invalid or `diagnostics` is not empty.
    """
    graphs, errors = build_group_graphs(declarations, scopes), list(diagnostics)
    for group_declarations, graph in graphs.values():
        errors += find_graph_diagnostics(group_declarations, graph)
    if errors:
        raise InvalidConfigurationError(errors)
    return {group: graph for group, (_, graph) in graphs.items()}


def build_group_graphs(
    declarations: Mapping[str, Declaration], scopes: DatabaseScopes
) -> dict[str, tuple[list[Declaration], Graph]]:
    """Return each group's declarations in order, and its graph, by normalized group name."""
    by_group: defaultdict[str, list[Declaration]] = defaultdict(list)
    for declaration in sorted(declarations.values(), key=lambda declaration: declaration.sort_key):
        by_group[normalize_name(declaration.definition.group)].append(declaration)
    return {
        group: (
            group_declarations,
            Graph([declaration.definition for declaration in group_declarations], scopes),
        )
        for group, group_declarations in by_group.items()
    }
