"""Omits the candidates that destroy objects, although they also write rows or create tables."""

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference import Catalog, analyze_object
from orchestrator.inference.catalog import ROUTINES
from orchestrator.inference.resolver import AccessResolver
from orchestrator.inference.summary import SqlAction
from orchestrator.model.formatting import format_names
from orchestrator.model.names import normalize_name, split_name
from orchestrator.operations.definitions.discovery.candidates import (
    Discovery,
    Omission,
    OmissionReason,
    ProcessCandidate,
    list_lost_objects,
)
from orchestrator.operations.definitions.discovery.script_roles import is_seeded_schema


def omit_teardowns(discovery: Discovery, catalog: Catalog) -> None:
    """Omit each teardown in `discovery`, and add a note to each other candidate that drops."""
    candidates, discovery.candidates = discovery.candidates, []
    created_keys = _get_written_keys(candidates, SqlAction.DEFINE)
    filled_keys = _get_written_keys(candidates, SqlAction.INSERT)
    for candidate in candidates:
        if _is_teardown(candidate, catalog, created_keys, filled_keys):
            name = candidate.display_path or candidate.definition.body
            discovery.omissions.append(Omission(name, OmissionReason.DROP))
            continue
        discovery.candidates.append(candidate)
        if lost_objects := list_lost_objects(candidate.access):
            candidate.review_notes.append(
                f"It drops {format_names(lost_objects)}, which it does not create."
            )


def _get_written_keys(candidates: list[ProcessCandidate], action: SqlAction) -> set[str]:
    return {normalize_name(n) for c in candidates for n in c.access.list_written_objects(action)}


def _is_teardown(
    candidate: ProcessCandidate, catalog: Catalog, created_keys: set[str], filled_keys: set[str]
) -> bool:
    """Return whether `candidate` reads no table, and drops an object that no load restores."""
    access = candidate.access
    dropped_keys = set(map(normalize_name, access.list_written_objects(SqlAction.DROP)))
    if not dropped_keys or candidate.has_includes or access.file_reads:
        return False
    if any(analyze_object(name, catalog).kind not in ROUTINES for name in access.reads):
        return False
    if not dropped_keys <= created_keys:
        # A candidate that builds a table from constants or from a file is a load.
        return not access.list_written_objects(SqlAction.DEFINE)
    is_procedure = candidate.path is None
    return is_procedure and dropped_keys.isdisjoint(filled_keys) and _is_reset(candidate, catalog)


def _is_reset(procedure: ProcessCandidate, catalog: Catalog) -> bool:
    """Return whether `procedure` only creates empty tables."""
    resolver = AccessResolver(catalog).name_resolver
    entries = resolver.find_entries(
        tuple(split_name(procedure.definition.body)),
        resolver.create_context(),
        (ObjectKind.PROCEDURE,),
    )
    return not procedure.access.unresolved_statements and any(
        is_seeded_schema(entry.definition.body) for entry in entries
    )
