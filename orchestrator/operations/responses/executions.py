"""Responses that describe executions, their events and their database waits."""

from datetime import datetime
from typing import TypedDict

lazy from orchestrator.operations.reports.database_activity import (
    BlockerNode,
    CurrentWait,
    PastWait,
)
lazy from orchestrator.store.queries.executions import Execution, RecordedEvent


class ExecutionResponse(TypedDict):
    id: int
    process: str
    target: str | None
    status: str
    start: datetime | None
    end: datetime | None
    error: str | None
    handler: str | None
    effect: str | None
    skip_reason: str | None
    properties: dict[str, str]


class ExecutionLogResponse(ExecutionResponse):
    output: str


class EventResponse(TypedDict):
    """`execution`, `process` and `target` are null for an event of the whole batch."""

    execution: int | None
    process: str | None
    target: str | None
    time: datetime
    message: str
    rows: int | None
    is_warning: bool


class BlockerResponse(TypedDict):
    """A database session that blocks another session."""

    session: int
    execution: int | None
    process: str | None
    login: str | None
    application: str | None
    status: str | None
    statement: str | None
    blocked_by: list[BlockerResponse]


class CurrentWaitResponse(TypedDict):
    execution: int
    process: str
    connection: str
    time: datetime
    session: int
    status: str | None
    wait_type: str | None
    wait_resource: str | None
    wait_seconds: float | None
    statement: str | None
    blocked_by: list[BlockerResponse]


class PastWaitResponse(TypedDict):
    execution: int
    process: str
    connection: str
    samples: int
    seconds: float
    wait_type: str | None
    wait_resource: str | None
    longest_wait_seconds: float | None
    statement: str | None
    blocked_by: list[BlockerResponse]


def serialize_execution(execution: Execution) -> ExecutionResponse:
    return {
        "id": execution.id,
        "process": execution.process,
        "target": execution.target,
        "status": execution.status,
        "start": execution.start,
        "end": execution.end,
        "error": execution.error,
        "handler": execution.handler,
        "effect": execution.effect,
        "skip_reason": execution.skip_reason,
        "properties": execution.properties,
    }


def serialize_execution_log(execution: Execution, output: str) -> ExecutionLogResponse:
    return {**serialize_execution(execution), "output": output}


def serialize_event(event: RecordedEvent) -> EventResponse:
    return {
        "execution": event.execution_id,
        "process": event.process,
        "target": event.target,
        "time": event.time,
        "message": event.message,
        "rows": event.row_count,
        "is_warning": event.is_warning,
    }


def serialize_current_wait(wait: CurrentWait) -> CurrentWaitResponse:
    return {
        "execution": wait.execution_id,
        "process": wait.process,
        "connection": wait.connection,
        "time": wait.sampled_at,
        "session": wait.session_id,
        "status": wait.status,
        "wait_type": wait.wait_type,
        "wait_resource": wait.wait_resource,
        "wait_seconds": wait.wait_seconds,
        "statement": wait.statement,
        "blocked_by": list(map(_serialize_blocker, wait.blockers)),
    }


def serialize_past_wait(wait: PastWait) -> PastWaitResponse:
    return {
        "execution": wait.execution_id,
        "process": wait.process,
        "connection": wait.connection,
        "samples": wait.sample_count,
        "seconds": wait.estimated_seconds,
        "wait_type": wait.wait_type,
        "wait_resource": wait.wait_resource,
        "longest_wait_seconds": wait.max_wait_seconds,
        "statement": wait.statement,
        "blocked_by": list(map(_serialize_blocker, wait.blockers)),
    }


def _serialize_blocker(blocker: BlockerNode) -> BlockerResponse:
    return {
        "session": blocker.session_id,
        "execution": blocker.execution_id,
        "process": blocker.process,
        "login": blocker.login,
        "application": blocker.application,
        "status": blocker.status,
        "statement": blocker.statement,
        "blocked_by": list(map(_serialize_blocker, blocker.blockers)),
    }
