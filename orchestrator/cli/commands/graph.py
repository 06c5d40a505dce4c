"""Commands that analyze the configured graph: `graph`, `plan` and `lineage`."""

from collections.abc import Sequence
from datetime import tzinfo
from enum import StrEnum
from itertools import chain, groupby
from typing import Annotated

import typer

from orchestrator.cli.options import (
    ExcludeOption,
    GroupOption,
    JsonOption,
    ParamOption,
    SelectOption,
    SkipUnchangedOption,
    open_project,
)
from orchestrator.cli.output import print_error, print_json, print_table, write_line
from orchestrator.model.formatting import format_duration, format_local_time, format_names
from orchestrator.model.targets import format_job_label
lazy from orchestrator.cli.graph_formats import format_dot, format_mermaid
lazy from orchestrator.operations.batches.request import BatchRequest, parse_overrides
lazy from orchestrator.operations.reports.capacity_plan import CapacityPlan, build_capacity_plan
lazy from orchestrator.operations.reports.graph import ProcessNode, TransferSummary, describe_graph
lazy from orchestrator.operations.reports.lineage import Lineage, trace_lineage
lazy from orchestrator.operations.responses.analysis import (
    serialize_capacity_plan,
    serialize_graph,
    serialize_lineage,
)

app = typer.Typer()

_MAX_PATH_NAME_COUNT = 20
_MAX_ESTIMATED_NAME_COUNT = 5


class GraphFormat(StrEnum):
    TEXT = "text"
    MERMAID = "mermaid"
    DOT = "dot"


@app.command("graph")
def show_graph(
    group: GroupOption = None,
    selectors: SelectOption = None,
    exclusions: ExcludeOption = None,
    graph_format: Annotated[
        GraphFormat,
        typer.Option(
            "--format", case_sensitive=False, help="A table, or a Mermaid or Graphviz diagram."
        ),
    ] = GraphFormat.TEXT,
    as_json: JsonOption = False,
) -> None:
    """Show each process's predecessors and branch weight.

    For a process with an output table, the table also shows the mode, key, cursor and file pattern.
    For each sequence, the lines below the table say which resource orders two processes, and why a
    process is a barrier.

    Without --group, the output covers all groups. With --select, a dependency through unselected
    processes is shown as a direct dependency.
    """
    with open_project() as (project, store):
        nodes = describe_graph(project, store, group, selectors or (), exclusions or ())
    if not (nodes or selectors or exclusions):
        print_error("No process is configured. Load some with `orchestrator configure`.")
    elif not nodes:
        print_error("The selectors leave no process.")
    if as_json:
        print_json(serialize_graph(nodes))
    elif graph_format is GraphFormat.TEXT:
        _print_graph_table(nodes)
    elif graph_format is GraphFormat.MERMAID:
        write_line(format_mermaid(nodes))
    else:
        write_line(format_dot(nodes))


def _print_graph_table(nodes: Sequence[ProcessNode]) -> None:
    if not nodes:
        return
    has_transfers = any(node.transfer for node in nodes)
    rows = (
        (
            node.name,
            node.group,
            format_duration(node.expected_seconds),
            format_duration(node.branch_weight),
            *([_format_transfer(node.transfer)] if has_transfers else []),
            format_names(node.predecessors),
        )
        for node in nodes
    )
    transfer_headers = ["Transfer"] if has_transfers else []
    print_table(
        ("Process", "Group", "Average", "Branch weight", *transfer_headers, "Predecessors"), rows
    )
    for name, members in groupby(nodes, key=lambda node: node.sequence and node.sequence.name):
        if name and (lines := list(chain.from_iterable(map(_describe_sequence_order, members)))):
            write_line(f"\nSequence {name}:")
            for line in lines:
                write_line(f"  {line}")


def _describe_sequence_order(node: ProcessNode) -> list[str]:
    assert node.sequence
    if reason := node.sequence.barrier_reason:
        return [f"{node.name} is a barrier: it {reason}."]
    return [
        f"{node.name} follows {name}, which {dependency.predicate}."
        for name, dependency in node.sequence.dependencies.items()
        if dependency.resource
    ]


def _format_transfer(transfer: TransferSummary | None) -> str:
    if transfer is None:
        return ""
    options = {"key": ",".join(transfer.key), "cursor": transfer.cursor, "file": transfer.file}
    return " ".join([transfer.mode, *(f"{name}={text}" for name, text in options.items() if text)])


@app.command("plan")
def show_plan(
    handler_count: Annotated[
        int | None,
        typer.Option(
            "--handlers",
            min=1,
            metavar="N",
            help="The number of handlers to simulate. Default: MaxConcurrentHandlers.",
        ),
    ] = None,
    group: GroupOption = None,
    selectors: SelectOption = None,
    exclusions: ExcludeOption = None,
    override_texts: ParamOption = None,
    skip_unchanged: SkipUnchangedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Simulate a batch with the recorded durations, and recommend a number of handlers.

    The output has the expected duration, the critical path and a lower bound. The recommendation
    is the lowest number of handlers that comes within 5% of the shortest duration.

    If the batch would skip unchanged processes, the command compares them with their last success,
    and lists those that would run.
    """
    request = BatchRequest(
        group,
        selectors or (),
        parse_overrides(override_texts or ()),
        skip_unchanged=skip_unchanged,
        exclusion=exclusions or (),
    )
    with open_project() as (project, store):
        plan = build_capacity_plan(project, store, request, handler_count)
    if as_json:
        print_json(serialize_capacity_plan(plan))
    else:
        _print_plan(plan)


def _print_plan(plan: CapacityPlan) -> None:
    if plan.run_reasons or plan.unchanged_processes:
        if plan.run_reasons:
            print_table(("Would run", "Because"), plan.run_reasons.items())
        write_line(f"Unchanged, and so skipped: {len(plan.unchanged_processes):,}\n")
    if not plan.intervals_by_process:
        write_line("No process would run.")
        return
    write_line(
        f"Expected duration with MaxConcurrentHandlers at {plan.handler_count}: "
        f"{format_duration(plan.seconds)}"
    )
    write_line(f"Lower bound: {format_duration(plan.lower_bound_seconds)}")
    write_line(f"Critical path: {format_names(plan.critical_path, _MAX_PATH_NAME_COUNT)}\n")
    recommended_count = plan.recommended_handler_count
    rows = (
        (count, format_duration(seconds), "recommended" if count == recommended_count else "")
        for count, seconds in plan.seconds_by_handler_count.items()
    )
    print_table(("Handlers", "Duration", ""), rows)
    if recommended_count != plan.handler_count:
        is_reduction = recommended_count < plan.handler_count
        reason = "Fewer handlers suffice" if is_reduction else "If your servers have the capacity"
        command = f"orchestrator property set MaxConcurrentHandlers {recommended_count}"
        write_line(f"\n{reason}: {command}")
    if plan.estimated_processes:
        names = format_names(plan.estimated_processes, _MAX_ESTIMATED_NAME_COUNT)
        write_line(f"\nEstimated, because they have no history: {names}")


@app.command("lineage")
def show_lineage(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A resource or a process.")],
    as_json: JsonOption = False,
) -> None:
    """Show everything upstream and downstream of a resource or a process.

    The lineage covers all groups. The output also names the execution that last wrote the resource.
    """
    with open_project() as (project, store):
        lineage = trace_lineage(project, store, name)
    if as_json:
        print_json(serialize_lineage(lineage))
    else:
        _print_lineage(lineage, project.tzinfo)


def _print_lineage(lineage: Lineage, timezone: tzinfo) -> None:
    write_line(f"{lineage.name} ({lineage.kind})")
    if partial_write := lineage.partial_write:
        write_line(
            f"Its last load failed part-way: execution {partial_write.execution_id}, of "
            f"{format_job_label(partial_write.process, partial_write.target)}, "
            f"in batch {partial_write.batch_id}."
        )
    if execution := lineage.last_write:
        write_line(
            f"Last written by execution {execution.id}, of {execution.label}, "
            f"at {format_local_time(execution.end, timezone)} ({timezone})."
        )
        if lineage.last_verified != execution.end:
            verified_at = format_local_time(lineage.last_verified, timezone)
            write_line(f"Last verified as up to date at {verified_at}.")
    else:
        suffix = f" on {lineage.target}" if lineage.target else ""
        write_line(f"No successful write is recorded{suffix}.")
    for title, nodes in (("Upstream", lineage.upstream), ("Downstream", lineage.downstream)):
        write_line(f"\n{title}:{'' if nodes else ' nothing'}")
        if nodes:
            rows = ((node.distance, node.kind, node.name) for node in nodes)
            print_table(("Distance", "Kind", "Name"), rows)
