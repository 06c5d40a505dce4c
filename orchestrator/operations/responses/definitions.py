"""Responses that describe process definitions, targets and watermarks."""

from collections.abc import Sequence
from typing import TypedDict

lazy from orchestrator.model.errors import InvalidConfigurationError
lazy from orchestrator.model.targets import Target
lazy from orchestrator.operations.admin.watermarks import Watermark
lazy from orchestrator.operations.definitions.configure import ConfigureResult
lazy from orchestrator.operations.definitions.discovery.generate import GeneratedProcessFile
lazy from orchestrator.operations.definitions.import_load import ImportResult
lazy from orchestrator.operations.definitions.validate import ValidationResult
lazy from orchestrator.store.queries.processes import ListedProcess


class ConfigureResponse(TypedDict):
    added: Sequence[str]
    updated: Sequence[str]
    retired: Sequence[str]
    unchanged: int
    missing: Sequence[str]
    external_inputs: Sequence[str]
    rejected: Sequence[str]
    warnings: Sequence[str]
    dry_run: bool


class ProcessFileResponse(TypedDict):
    xml: str
    process_count: int
    checks: Sequence[str]
    ignore_resources: Sequence[str]


class ImportResponse(ProcessFileResponse):
    depth: int
    limits: Sequence[str]


class OmissionResponse(TypedDict):
    name: str
    reason: str
    cause: str | None


class DiscoveryResponse(ProcessFileResponse):
    definitions: str | None
    omitted: list[OmissionResponse]


class DiagnosticResponse(TypedDict):
    file: str
    line: int | None
    message: str


class ValidationResponse(TypedDict):
    ok: bool
    processes: int
    errors: list[DiagnosticResponse]
    warnings: Sequence[str]
    notes: Sequence[str]


class ListedProcessResponse(TypedDict):
    id: int
    name: str
    group: str
    kind: str
    status: str
    is_enabled: bool
    is_retired: bool
    average_seconds: float | None
    file: str
    line: int
    description: str | None
    owner: str | None
    tags: Sequence[str]


class TargetResponse(TypedDict):
    name: str
    connection: str
    database: str | None


class WatermarkResponse(TypedDict):
    process: str
    target: str | None
    value: str | None
    default: str | None


def serialize_configure_result(result: ConfigureResult, *, dry_run: bool) -> ConfigureResponse:
    changes = result.changes
    return {
        "added": changes.added,
        "updated": changes.updated,
        "retired": changes.retired,
        "unchanged": changes.unchanged_count,
        "missing": changes.missing,
        "external_inputs": changes.external_inputs,
        "rejected": result.rejections,
        "warnings": result.warnings,
        "dry_run": dry_run,
    }


def serialize_discovery(result: GeneratedProcessFile) -> DiscoveryResponse:
    return {
        "xml": result.xml,
        "process_count": result.process_count,
        "checks": result.checks,
        "ignore_resources": result.ignore_resources,
        "definitions": result.definitions,
        "omitted": [
            {"name": name, "reason": reason, "cause": cause}
            for name, reason, cause in result.omissions
        ],
    }


def serialize_import(result: ImportResult) -> ImportResponse:
    return {
        "xml": result.xml,
        "process_count": result.process_count,
        "checks": result.checks,
        "ignore_resources": result.parallelism.ignore_resources,
        "depth": result.parallelism.depth,
        "limits": result.parallelism.limits,
    }


def serialize_validation(result: ValidationResult) -> ValidationResponse:
    # The exception sorts the diagnostics and removes duplicates, as for the text output.
    diagnostics = InvalidConfigurationError(result.errors).diagnostics
    return {
        "ok": result.is_valid,
        "processes": result.process_count,
        "errors": [
            {"file": error.location.file, "line": error.location.line, "message": error.message}
            for error in diagnostics
        ],
        "warnings": result.warnings,
        "notes": result.notes,
    }


def serialize_listed_process(process: ListedProcess) -> ListedProcessResponse:
    return {
        "id": process.id,
        "name": process.name,
        "group": process.group,
        "kind": process.kind,
        "status": process.status,
        "is_enabled": process.is_enabled,
        "is_retired": process.is_retired,
        "average_seconds": process.average_seconds,
        "file": process.file,
        "line": process.line,
        "description": process.description,
        "owner": process.owner,
        "tags": process.tags,
    }


def serialize_target(target: Target) -> TargetResponse:
    return {"name": target.name, "connection": target.connection, "database": target.database}


def serialize_watermark(watermark: Watermark) -> WatermarkResponse:
    return {
        "process": watermark.process,
        "target": watermark.target,
        "value": watermark.value,
        "default": watermark.default,
    }
