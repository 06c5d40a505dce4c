"""Finds the processes whose code or parameters differ from those of their last success."""

from collections.abc import Sequence

from orchestrator.changes.signature import compute_code_digest, compute_parameter_digests
from orchestrator.config.project import Project
from orchestrator.model.parameters import (
    BUILT_IN_PARAMETERS,
    WATERMARK,
    BatchParameters,
    get_parameter_key,
)
from orchestrator.model.process import Definition
from orchestrator.operations.definitions.infer import infer_resources, open_analyzer
from orchestrator.store import lease
from orchestrator.store.processes import StoredProcess, load_processes
from orchestrator.store.queries.run_records import load_success_records
from orchestrator.store.store import Store

#: These change between batches without any edit.
_IGNORED_PARAMETER_KEYS = frozenset({*BUILT_IN_PARAMETERS, get_parameter_key(WATERMARK)})


def find_modified_process_ids(
    project: Project, store: Store, processes: Sequence[StoredProcess], parameters: BatchParameters
) -> set[int]:
    """Return the ids of the modified `processes`. One with no recorded success is modified."""
    definitions, _ = infer_current_definitions(project, store, processes)
    with store.connect() as connection:
        records, salt = load_success_records(connection), lease.get_installation_id(connection)

    def is_modified(process_id: int, definition: Definition) -> bool:
        record = records.get(process_id)
        if record is None or record.code_digest != compute_code_digest(project, definition):
            return True
        keys = record.parameter_digests.keys() - _IGNORED_PARAMETER_KEYS
        digests = compute_parameter_digests(keys, definition, parameters, None, salt)
        return any(digest != record.parameter_digests[key] for key, digest in digests.items())

    return {
        process_id
        for process_id, definition in definitions.items()
        if _does_work(definition) and is_modified(process_id, definition)
    }


def infer_current_definitions(
    project: Project, store: Store, processes: Sequence[StoredProcess]
) -> tuple[dict[int, Definition], set[str]]:
    """Return the definitions of `processes` by id, as a batch would infer them now.

    Also return the names of the catalogs that were read. The store is not changed.
    """
    with store.connect() as connection:
        stored = {p.key: p for p in load_processes(connection) if not p.is_retired}
    with open_analyzer(project, store) as (analyzer, _):
        analyzer.register_definitions(process.definition for process in stored.values())
        declarations = {process.key: process.declaration for process in processes}
        inference = infer_resources(analyzer, declarations, stored, is_unattended=True)
    definitions = {p.id: inference.declarations[p.key].definition for p in processes}
    return definitions, analyzer.verified_catalogs


def _does_work(definition: Definition) -> bool:
    """Return False for a view or another object, whose readers are modified when it is."""
    is_passive = definition.inferred is not None and definition.inferred.is_passive
    return definition.traits.is_runnable and not is_passive
