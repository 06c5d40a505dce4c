"""Loads process files, and the requests that usp__ConfigureProcess has queued, into the store."""

import logging
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.definition_validation import check_runnable
from orchestrator.config.process_files.loader import (
    ProcessFiles,
)
from orchestrator.config.process_files.xml_reader import list_xml_files
from orchestrator.config.project import PROCESS_DIRECTORY, Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.model.errors import (
    Diagnostic,
    InvalidConfigurationError,
    InvalidInputError,
)
from orchestrator.model.formatting import format_names
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition, InferredResources
from orchestrator.operations.definitions.change_plan import (
    ChangePlan,
    ConfigurationChanges,
    find_cycle_diagnostics,
)
from orchestrator.operations.definitions.infer import (
    get_diagnostics,
    infer_resources,
    open_analyzer,
)
from orchestrator.operations.definitions.renames import find_renames
from orchestrator.operations.definitions.script_expansion import (
    load_process_files,
    load_process_text,
)
from orchestrator.operations.store_owner import check_store_owner
from orchestrator.store import (
    configuration_requests,
    inference_cache,
    processes,
    view_lineage,
    watermarks,
)
from orchestrator.store.configuration_requests import ConfigurationRequest
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


class ConfigureResult(NamedTuple):
    changes: ConfigurationChanges
    #: An error message for each queued request that could not be applied.
    rejections: list[str]
    warnings: list[str]


class ReinferenceResult(NamedTuple):
    warnings: list[str]
    #: The connections and targets whose catalogs were read.
    verified_catalogs: list[str]


def configure_processes(
    project: Project,
    store: Store,
    paths: Sequence[Path] = (),
    *,
    prune: bool = False,
    dry_run: bool = False,
    override_names: Collection[str] = (),
) -> ConfigureResult:
    """Load the files at `paths`, by default the project's, and any queued requests.

    The files are loaded atomically. An invalid request is rejected without affecting the rest.
    `override_names` are the parameters that the same command sets with `--param`.
    """
    project.check_schedules()
    directory = project.root / PROCESS_DIRECTORY
    if not (paths or prune or list_xml_files(directory)) and _has_pending_requests(store):
        files = ProcessFiles()
    else:
        files = load_process_files(project, paths or [directory])
    if not files.is_complete:
        raise InvalidConfigurationError(
            [*files.diagnostics, *find_cycle_diagnostics(files, build_scopes(project))]
        )
    return _apply_definitions(
        project, store, files, prune=prune, dry_run=dry_run, override_names=override_names
    )


def apply_requests(project: Project, store: Store) -> ConfigureResult | None:
    """Apply the queued requests before a batch starts. Return None if there are none."""
    return (
        _apply_definitions(project, store, ProcessFiles()) if _has_pending_requests(store) else None
    )


@retry_on_deadlock
def refresh_inference(
    project: Project, store: Store, group: str, selected_ids: Container[int] | None = None
) -> ReinferenceResult:
    """Infer the resources of `group` again before a batch, as its SQL may have been redeployed.

    Raise InvalidConfigurationError if SQL cannot be analyzed in an enabled process that is among
    `selected_ids`, which defaults to all processes.
    """
    with store.connect() as connection:
        if not processes.has_inferred_process(connection, group):
            return ReinferenceResult([], [])
        stored = {p.key: p for p in processes.load_processes(connection) if not p.is_retired}
    declarations = {
        k: p.declaration for k, p in stored.items() if normalize_name(p.definition.group) == group
    }
    with open_analyzer(project, store) as (analyzer, cache):
        analyzer.register_definitions(process.definition for process in stored.values())
        inference = infer_resources(analyzer, declarations, stored, is_unattended=True)
    runnable_keys = {
        k
        for k, p in stored.items()
        if p.is_enabled and (selected_ids is None or p.id in selected_ids)
    }
    if diagnostics := get_diagnostics(inference, runnable_keys):
        raise InvalidConfigurationError(diagnostics)
    changed = {key: new for key, new in inference.declarations.items() if new != declarations[key]}
    if changed or analyzer.summary_cache.parsed_count:
        with store.write_transaction() as (connection, now):
            inference_cache.save_summaries(connection, cache, None)
            view_lineage.save_view_sources(connection, analyzer.view_lineage.sources)
            current = processes.load_processes(connection)
            # A process that was reconfigured in the meantime already has a newer inference.
            unmodified_keys = {
                p.key
                for p in current
                if declarations.get(p.key) == p.declaration and not p.is_retired
            }
            files = ProcessFiles({key: changed[key] for key in changed.keys() & unmodified_keys})
            ChangePlan(project, current, files, build_scopes(project), False).apply_changes(
                connection, now
            )
    if names := [
        new.definition.name
        for key, new in changed.items()
        if _list_inferred_resources(new.definition)
        != _list_inferred_resources(declarations[key].definition)
    ]:
        inference.warnings.append(
            f"Inferred again, because the database has changed: {format_names(names)}."
        )
    for warning in inference.warnings:
        log.warning("%s", warning)
    return ReinferenceResult(inference.warnings, sorted(analyzer.verified_catalogs))


def _list_inferred_resources(definition: Definition) -> object:
    inferred = definition.inferred or InferredResources()
    return inferred.reads, inferred.writes, inferred.indexes, definition.check_reads


def _has_pending_requests(store: Store) -> bool:
    with store.connect() as connection:
        return bool(configuration_requests.list_pending_requests(connection))


def _apply_definitions(
    project: Project,
    store: Store,
    files: ProcessFiles,
    *,
    prune: bool = False,
    dry_run: bool = False,
    override_names: Collection[str] = (),
) -> ConfigureResult:
    with store.connect() as connection:
        check_store_owner(connection, project)
        queued = configuration_requests.list_pending_requests(connection)
    parsed_requests = {
        request: load_process_text(project, request.source, request.xml) for request in queued
    }
    # Inference can query users' databases, so it runs before the store is locked.
    warnings, cache, used_keys, view_sources = _add_inferred_resources(
        [files, *parsed_requests.values()], project, store, prune, override_names
    )

    @retry_on_deadlock
    def apply_plan() -> ConfigureResult:
        with store.write_transaction(dry_run=dry_run) as (connection, now):
            queued = [
                request
                for request in configuration_requests.list_pending_requests(connection)
                if request in parsed_requests
            ]
            plan, errors = _build_plan(
                project, connection, files, {r: parsed_requests[r] for r in queued}, prune
            )
            if not dry_run:
                plan.apply_changes(connection, now)
                if cache:
                    inference_cache.save_summaries(connection, cache, used_keys)
                view_lineage.save_view_sources(connection, view_sources)
                for request in queued:
                    configuration_requests.complete_request(
                        connection, request, errors.get(request)
                    )
        rejections = [
            f"Rejected what {request.requested_by} queued with usp__ConfigureProcess:\n{error}"
            for request, error in errors.items()
        ]
        return ConfigureResult(plan.changes, rejections, warnings)

    return apply_plan()


def _add_inferred_resources(
    sources: Sequence[ProcessFiles],
    project: Project,
    store: Store,
    prune: bool,
    override_names: Collection[str],
) -> tuple[list[str], dict[str, str], Collection[str] | None, view_lineage.ViewSourceNames]:
    """Add the inferred resources and their diagnostics to `sources`, in place.

    Return the warnings, the cache of SQL summaries, the cache keys that were used, and the sources
    of the views. The keys are None unless the SQL of all processes was analyzed.
    """
    loaded = {key: new for source in sources for key, new in source.declarations.items()}
    if not any(new.definition.needs_analysis for new in loaded.values()):
        return [], {}, None, {}
    with store.connect() as connection:
        stored = {p.key: p for p in processes.load_processes(connection) if not p.is_retired}
    renamed = find_renames(loaded, stored)
    former_keys = {process.key for process in renamed.values()}
    stored = {key: p for key, p in stored.items() if key not in former_keys} | renamed
    retained_definitions = [
        p.definition for key, p in stored.items() if key not in loaded and not prune
    ]
    warnings = []
    with open_analyzer(project, store) as (analyzer, cache):
        analyzer.register_definitions(
            [*retained_definitions, *(new.definition for new in loaded.values())]
        )
        for source in sources:
            inference = infer_resources(
                analyzer, source.declarations, stored, override_names=override_names
            )
            enabled = {key for key, new in inference.declarations.items() if new.definition.enabled}
            source.declarations = inference.declarations
            source.diagnostics += get_diagnostics(inference, enabled)
            warnings += inference.warnings
    used_keys = None if retained_definitions else analyzer.summary_cache.used_keys
    return warnings, cache, used_keys, analyzer.view_lineage.sources


def find_unrunnable_processes(project: Project, files: ProcessFiles) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each enabled process in `files` that cannot run.

    If a queued request added such a process, the process would block its group, and the user would
    have no process file to correct. Errors that are already in `files.diagnostics` are omitted.
    """
    reported = {(location.file, message) for location, message in files.diagnostics}
    for definition, location, _ in files.declarations.values():
        try:
            if definition.enabled and definition.traits.is_runnable:
                check_runnable(project, definition)
        except InvalidInputError as error:
            if (location.file, str(error)) not in reported:
                yield Diagnostic(location, str(error))


def _build_plan(
    project: Project,
    connection: Connection,
    files: ProcessFiles,
    parsed_requests: Mapping[ConfigurationRequest, ProcessFiles],
    prune: bool,
) -> tuple[ChangePlan, dict[ConfigurationRequest, str]]:
    """Return a plan for `files` and the valid requests, and an error for each other request."""
    stored, scopes = processes.load_processes(connection), build_scopes(project)
    target_owner_ids = watermarks.find_process_ids_with_target_watermarks(connection)
    for source in parsed_requests.values():
        source.diagnostics += find_unrunnable_processes(project, source)
    errors = {
        request: str(InvalidConfigurationError(source.diagnostics))
        for request, source in parsed_requests.items()
        if source.diagnostics
    }

    def build_plan_with_requests(accepted: Sequence[ConfigurationRequest]) -> ChangePlan:
        declarations = dict(files.declarations)
        for request in sorted(accepted):
            declarations.update(parsed_requests[request].declarations)
        merged_files = replace(files, declarations=declarations)
        return ChangePlan(project, stored, merged_files, scopes, prune, target_owner_ids)

    # Try them together first, because one request may be valid only with another.
    valid_requests = [request for request in parsed_requests if request not in errors]
    if valid_requests:
        with suppress(InvalidConfigurationError):
            return build_plan_with_requests(valid_requests), errors
    accepted: list[ConfigurationRequest] = []
    plan = build_plan_with_requests(accepted)
    while remaining := [request for request in valid_requests if request not in accepted]:
        for request in remaining:
            try:
                plan = build_plan_with_requests([*accepted, request])
            except InvalidConfigurationError as error:
                errors[request] = str(error)
            else:
                accepted.append(request)
                errors.pop(request, None)
        if not {*remaining} & {*accepted}:
            break
    return plan, errors
