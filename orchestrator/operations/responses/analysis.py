"""Responses of `graph`, `plan`, `why`, `lineage` and `report`."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypedDict

from orchestrator.operations.responses.executions import ExecutionResponse, serialize_execution
lazy from orchestrator.operations.reports.capacity_plan import CapacityPlan
lazy from orchestrator.operations.reports.graph import ProcessNode, SequencePosition
lazy from orchestrator.operations.reports.lineage import Lineage, LineageNode
lazy from orchestrator.operations.reports.timing import ProcessTiming, TimingReport
lazy from orchestrator.operations.reports.wait_reasons import WaitExplanation


class TransferResponse(TypedDict):
    mode: str
    key: list[str]
    cursor: str | None
    file: str | None


class DependencyResponse(TypedDict):
    process: str
    resource: str | None
    reason: str | None


class SequenceResponse(TypedDict):
    name: str
    barrier: str | None
    follows: list[DependencyResponse]


class GraphProcessResponse(TypedDict):
    name: str
    group: str
    kind: str
    enabled: bool
    priority: int
    inputs: list[str]
    outputs: list[str]
    needs: list[str]
    avg_duration: float
    branch_weight: float
    transfer: TransferResponse | None
    sequence: SequenceResponse | None
    run_on: str
    description: str | None
    owner: str | None
    tags: list[str]


class GraphResponse(TypedDict):
    processes: list[GraphProcessResponse]


class HandlerCountResponse(TypedDict):
    handlers: int
    seconds: float


class PlannedProcessResponse(TypedDict):
    """`start` and `end` are in seconds from the start of the batch."""

    name: str
    start: float
    end: float


class RunReasonResponse(TypedDict):
    name: str
    reason: str


class PlanResponse(TypedDict):
    group: str
    handlers: int
    seconds: float
    overhead_seconds: float
    lower_bound_seconds: float
    critical_path: list[str]
    recommended_handlers: int
    without_history: list[str]
    by_handlers: list[HandlerCountResponse]
    processes: list[PlannedProcessResponse]
    would_run: list[RunReasonResponse]
    unchanged: list[str]


class WaitChainLinkResponse(TypedDict):
    process: str
    status: str
    resource: str | None
    reason: str | None


class WaitExplanationResponse(TypedDict):
    batch: int
    process: str
    status: str
    waiting_for: str | None
    chain: list[WaitChainLinkResponse]
    cause: str | None


class LineageNodeResponse(TypedDict):
    distance: int
    kind: str
    name: str


class PartialWriteResponse(TypedDict):
    process: str
    target: str | None
    batch: int
    execution: int
    end: datetime


class LineageResponse(TypedDict):
    name: str
    kind: str
    upstream: list[LineageNodeResponse]
    downstream: list[LineageNodeResponse]
    last_write: ExecutionResponse | None
    last_verified: datetime | None
    partial_write: PartialWriteResponse | None
    target: str | None


class PathSegmentResponse(TypedDict):
    process: str
    waited_seconds: float
    seconds: float
    run: int


class ProcessTimingResponse(TypedDict):
    process: str
    seconds: float
    usual_seconds: float | None


class TimingReportResponse(TypedDict):
    batch: int
    status: str
    seconds: float
    work_seconds: float
    failed_seconds: float
    most_at_once: int
    critical_path: list[PathSegmentResponse]
    longest: list[ProcessTimingResponse]
    slower_than_usual: list[ProcessTimingResponse]


def serialize_graph(nodes: Iterable[ProcessNode]) -> GraphResponse:
    return {"processes": list(map(_serialize_process_node, nodes))}


def _serialize_process_node(node: ProcessNode) -> GraphProcessResponse:
    return {
        "name": node.name,
        "group": node.group,
        "kind": node.kind,
        "enabled": node.is_enabled,
        "priority": node.priority,
        "inputs": node.inputs,
        "outputs": node.outputs,
        "needs": node.predecessors,
        "avg_duration": node.expected_seconds,
        "branch_weight": node.branch_weight,
        "transfer": None
        if node.transfer is None
        else TransferResponse(
            mode=node.transfer.mode,
            key=node.transfer.key,
            cursor=node.transfer.cursor,
            file=node.transfer.file,
        ),
        "sequence": _serialize_sequence_position(node.sequence) if node.sequence else None,
        "run_on": node.run_on,
        "description": node.description,
        "owner": node.owner,
        "tags": list(node.tags),
    }


def _serialize_sequence_position(position: SequencePosition) -> SequenceResponse:
    return {
        "name": position.name,
        "barrier": position.barrier_reason,
        "follows": [
            {"process": name, "resource": reason.resource, "reason": reason.predicate}
            for name, reason in position.dependencies.items()
        ],
    }


def serialize_capacity_plan(plan: CapacityPlan) -> PlanResponse:
    return {
        "group": plan.group,
        "handlers": plan.handler_count,
        "seconds": plan.seconds,
        "overhead_seconds": plan.overhead_seconds,
        "lower_bound_seconds": plan.lower_bound_seconds,
        "critical_path": plan.critical_path,
        "recommended_handlers": plan.recommended_handler_count,
        "would_run": [
            {"name": name, "reason": reason} for name, reason in plan.run_reasons.items()
        ],
        "unchanged": plan.unchanged_processes,
        "without_history": plan.estimated_processes,
        "by_handlers": [
            {"handlers": handler_count, "seconds": seconds}
            for handler_count, seconds in plan.seconds_by_handler_count.items()
        ],
        "processes": [
            {"name": name, "start": start, "end": end}
            for name, (start, end) in plan.intervals_by_process.items()
        ],
    }


def serialize_wait_explanation(explanation: WaitExplanation) -> WaitExplanationResponse:
    return {
        "batch": explanation.batch_id,
        "process": explanation.process,
        "status": explanation.status,
        "waiting_for": explanation.waiting_for,
        "chain": [
            {
                "process": link.process,
                "status": link.status,
                "resource": link.resource,
                "reason": link.reason,
            }
            for link in explanation.chain
        ],
        "cause": explanation.cause,
    }


def serialize_lineage(lineage: Lineage) -> LineageResponse:
    partial_write = lineage.partial_write
    return {
        "name": lineage.name,
        "kind": lineage.kind,
        "upstream": list(map(_serialize_lineage_node, lineage.upstream)),
        "downstream": list(map(_serialize_lineage_node, lineage.downstream)),
        "last_write": serialize_execution(lineage.last_write) if lineage.last_write else None,
        "last_verified": lineage.last_verified,
        "partial_write": None
        if partial_write is None
        else PartialWriteResponse(
            process=partial_write.process,
            target=partial_write.target,
            batch=partial_write.batch_id,
            execution=partial_write.execution_id,
            end=partial_write.end,
        ),
        "target": lineage.target,
    }


def _serialize_lineage_node(node: LineageNode) -> LineageNodeResponse:
    return {"distance": node.distance, "kind": node.kind, "name": node.name}


def serialize_timing_report(report: TimingReport) -> TimingReportResponse:
    return {
        "batch": report.batch_id,
        "status": report.status,
        "seconds": report.elapsed_seconds,
        "work_seconds": report.work_seconds,
        "failed_seconds": report.failed_seconds,
        "most_at_once": report.peak_concurrency,
        "critical_path": [
            {
                "process": segment.process,
                "waited_seconds": segment.wait_seconds,
                "seconds": segment.run_seconds,
                "run": segment.run_number,
            }
            for segment in report.critical_path
        ],
        "longest": list(map(_serialize_process_timing, report.longest_processes)),
        "slower_than_usual": list(map(_serialize_process_timing, report.regressed_processes)),
    }


def _serialize_process_timing(timing: ProcessTiming) -> ProcessTimingResponse:
    return {
        "process": timing.process,
        "seconds": timing.seconds,
        "usual_seconds": timing.median_seconds,
    }
