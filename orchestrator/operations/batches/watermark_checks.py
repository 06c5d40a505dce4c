"""Rejects a run that could overwrite staged rows whose watermark has advanced.

An incremental transfer that has committed rows counts as an extract whose watermark has advanced.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import inf

from sqlalchemy import Connection

from orchestrator.graph.dag import Graph
from orchestrator.graph.staging import (
    find_overwriters,
    find_staging_consumers,
    may_tag_rows,
    uses_batch_identity,
)
from orchestrator.model.errors import PreconditionError
from orchestrator.model.formatting import format_names
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import BatchStatus, ProcessStatus
from orchestrator.operations.batches.parameters import ParameterUsage
from orchestrator.operations.batches.skipped_readers import (
    SkippedReaderFinder,
    list_later_successes,
)
from orchestrator.operations.batches.transferred_rows import (
    describe_unconsumed_rows,
    find_transfer_consumers,
)
from orchestrator.operations.batches.watermark_advances import WatermarkAdvance
from orchestrator.store import batch_jobs, batches
from orchestrator.store.batch_jobs import ProcessRun
from orchestrator.store.batches import Batch
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.processes import StoredProcess


def prefetch_parameters(
    advances: Sequence[WatermarkAdvance],
    current: Sequence[StoredProcess],
    scopes: DatabaseScopes,
    usage: ParameterUsage,
) -> None:
    """Load into `usage` the parameters of the extracts in `advances` and their consumers.

    `check_staged_rows_are_loaded` needs them while the store is locked.
    """
    if not advances:
        return
    graph = get_graph([process.definition for process in current], scopes)
    indexes = {process.id: index for index, process in enumerate(current)}
    for process_id in {advance.process_id for advance in advances}:
        if (index := indexes.get(process_id)) is not None:
            for other in (index, *_find_consumers(graph, index, usage)):
                usage.get_parameter_names(current[other].definition)


def has_unloaded_rows(
    connection: Connection,
    advance: WatermarkAdvance,
    current: Sequence[StoredProcess],
    scopes: DatabaseScopes,
    usage: ParameterUsage,
) -> bool:
    """Return whether `advance` would block its extract if every unfinished run were skipped."""
    try:
        check_staged_rows_are_loaded(
            connection, {advance: {advance.process_id}}, current, scopes, usage, assume_skips=True
        )
    except PreconditionError:
        return True
    return False


def check_staged_rows_are_loaded(
    connection: Connection,
    process_ids_by_advance: Mapping[WatermarkAdvance, Collection[int]],
    current: Sequence[StoredProcess],
    scopes: DatabaseScopes,
    usage: ParameterUsage,
    *,
    assume_skips: bool = False,
) -> None:
    """Raise PreconditionError if an advance's processes could overwrite its unloaded staged rows.

    `process_ids_by_advance` has the processes to check against each advance. An extract whose
    watermark has advanced does not return the same rows again, so its output is their only copy.
    With `assume_skips`, a run that is not Done counts as skipped.
    """
    if not process_ids_by_advance:
        return
    graph = get_graph([process.definition for process in current], scopes)
    indexes = {process.id: index for index, process in enumerate(current)}
    for (batch, process_id), process_ids in process_ids_by_advance.items():
        index = indexes.get(process_id)
        if index is None or not any(
            current[other].id in process_ids for other in find_overwriters(graph, index)
        ):
            continue
        extract, consumers = current[index], _find_consumers(graph, index, usage)
        is_transfer = extract.definition.is_incremental_transfer
        others = batches.list_concurrent_batches(connection, batch)
        runs = batch_jobs.load_runs(
            connection,
            [batch.id, *(other.id for other in others if other.origin != BatchOrigin.BACKFILL)],
            {current[p].id for c in consumers for p in (c, *graph.get_predecessors(c))}
            | {process_id},
        )
        if assume_skips:
            for process_runs in runs.values():
                process_runs[:] = (
                    run if run.status is ProcessStatus.DONE else run._replace(is_skipped=True)
                    for run in process_runs
                )
        extract_run = next(run for run in runs[process_id] if run.batch_id == batch.id)
        if list_later_successes(runs[process_id], extract_run):
            continue
        has_run_consumer = any(
            run.batch_id == batch.id and not run.is_skipped
            for consumer in consumers
            for run in runs[current[consumer].id]
        )
        if is_transfer and not (has_run_consumer or _may_miss_rows(graph, index, consumers, usage)):
            continue
        if batch.is_full_and_done:
            _check_loaders_have_run(
                graph, current, index, consumers, runs, batch, extract_run, usage
            )
            continue
        may_filter = dict(
            _find_pending_consumers(graph, current, index, consumers, runs, extract_run, usage)
        )
        waiting = list(may_filter)
        # It has been rewound. One target's failure does not affect the rows that the others loaded,
        # and a rewind does not remove the rows of a transfer.
        if extract_run.status is not ProcessStatus.DONE and not (
            extract.definition.target_group or is_transfer
        ):
            waiting.insert(0, extract.definition.name)
        if waiting:
            describe = describe_unconsumed_rows if is_transfer else _describe_unloaded_rows
            message = describe(
                batch, extract.definition.name, waiting, is_tagged=any(may_filter.values())
            )
            never_run = {
                p.definition.name for p in current if p.average_seconds is None and not runs[p.id]
            }
            if new_names := [name for name in waiting if name in never_run]:
                message += (
                    f" {format_names(new_names)} has never run. If it has only been renamed, or "
                    "needs none of those rows, use --abandon."
                )
            raise PreconditionError(message)
        _check_loaders_have_run(graph, current, index, consumers, runs, batch, extract_run, usage)


def _may_miss_rows(
    graph: Graph, transfer: int, consumers: Collection[int], usage: ParameterUsage
) -> bool:
    """Return whether `consumers` could miss the rows of `transfer` by running in a later batch."""
    definitions = graph.definitions
    return not all(
        definitions[writer].keeps_existing_rows for writer in find_overwriters(graph, transfer)
    ) or any(
        uses_batch_identity(definitions[c], usage.is_possible_parameter_user) for c in consumers
    )


def _find_consumers(graph: Graph, extract: int, usage: ParameterUsage) -> set[int]:
    """Return the descendants that must consume the rows of `extract` before it runs again."""
    if graph.definitions[extract].is_incremental_transfer:
        return find_transfer_consumers(graph, extract, usage.is_possible_parameter_user)
    return find_staging_consumers(graph, extract, usage.is_possible_parameter_user)


def _check_loaders_have_run(
    graph: Graph,
    current: Sequence[StoredProcess],
    extract: int,
    consumers: Collection[int],
    runs: Mapping[int, Sequence[ProcessRun]],
    batch: Batch,
    extract_run: ProcessRun,
    usage: ParameterUsage,
) -> None:
    """Raise PreconditionError if staged rows are unloaded because a reader was skipped.

    `extract` is the index in `current` of the process that extracted the rows, and `extract_run`
    is the run of `batch` that advanced its watermark. A skipped reader, such as a weekly export,
    is not an error if another reader has loaded the rows.
    """
    runs_by_index = {index: runs[current[index].id] for index in consumers}
    finder = SkippedReaderFinder(graph, consumers, runs_by_index, usage.is_possible_parameter_user)
    for output in graph.get_outputs(extract):
        if may_filter := finder.find_skipped_readers(extract, extract_run, output):
            definition, is_tagged = current[extract].definition, any(may_filter.values())
            names = [current[index].definition.name for index in may_filter]
            if definition.is_incremental_transfer:
                raise PreconditionError(
                    describe_unconsumed_rows(batch, definition.name, names, is_tagged=is_tagged)
                )
            describe = _describe_tagged_rows if is_tagged else _describe_skipped_readers
            raise PreconditionError(describe(batch.id, definition.name, names))


def _find_pending_consumers(
    graph: Graph,
    current: Sequence[StoredProcess],
    extract: int,
    consumers: Collection[int],
    runs: Mapping[int, Sequence[ProcessRun]],
    extract_run: ProcessRun,
    usage: ParameterUsage,
) -> Iterator[tuple[str, bool]]:
    """Yield (name, may_filter) for each of `consumers` yet to load the rows of `extract`.

    Such a consumer has not succeeded since the rows reached its inputs. `may_filter` is
    whether it may select the rows by the id of the batch that wrote them.
    """
    consumed_at: dict[int, float] = {}

    #: By process, the batches whose `batch_id` its rows may be tagged with, if any is.
    tag_ids: dict[int, set[int]] = {}
    if may_tag_rows(current[extract].definition, usage.is_possible_parameter_user):
        tag_ids[extract] = {extract_run.batch_id}
    for index in filter(consumers.__contains__, graph.topological_order):
        consumer = current[index]
        inputs_at = max(
            consumed_at.get(p) or _find_input_ready_execution_id(runs[current[p].id], extract_run)
            for p in graph.get_predecessors(index)
        )
        effective_runs = runs[consumer.id]
        if input_tags := [tag_ids[p] for p in graph.get_predecessors(index) if p in tag_ids]:
            tag_ids[index] = set.intersection(*input_tags)
        may_filter = bool(input_tags) and uses_batch_identity(
            consumer.definition, usage.is_possible_parameter_user
        )
        if may_filter:
            effective_runs = [run for run in effective_runs if run.batch_id in tag_ids[index]]
        if (
            may_tag_rows(consumer.definition, usage.is_possible_parameter_user)
            and consumer.is_enabled
        ):
            tag_ids[index] = {r.batch_id for r in effective_runs if r.status is ProcessStatus.DONE}
        same_batch = [run for run in runs[consumer.id] if run.batch_id == extract_run.batch_id]
        if not consumer.is_enabled or not consumer.definition.traits.is_runnable:
            consumed_at[index] = inputs_at
        elif same_batch and same_batch[0].status is ProcessStatus.DONE:
            consumed_at[index] = same_batch[0].execution_id or 0
        else:
            consumed_at[index] = _find_next_success_id(effective_runs, inputs_at)
            if consumed_at[index] == inf:
                yield consumer.definition.name, may_filter


def _find_input_ready_execution_id(runs: Sequence[ProcessRun], extract_run: ProcessRun) -> float:
    """Return the id of the execution after which a consumer's other input was ready.

    `runs` are the runs of that input's producer. The result is the execution id of `extract_run`,
    unless the producer did not succeed in the batch of `extract_run`. It is then the id of the
    producer's next success. It is infinity if that execution does not exist.
    """
    extracted_at = extract_run.execution_id or inf
    has_failed = any(
        r.batch_id == extract_run.batch_id and r.status is not ProcessStatus.DONE for r in runs
    )
    return _find_next_success_id(runs, extracted_at) if has_failed else extracted_at


def _find_next_success_id(runs: Sequence[ProcessRun], after_execution_id: float) -> float:
    """Return the execution id of the first success in `runs` after `after_execution_id`.

    Return infinity if there is none.
    """
    ids = (run.execution_id or 0 for run in runs if run.status is ProcessStatus.DONE)
    return min(
        (execution_id for execution_id in ids if execution_id > after_execution_id), default=inf
    )


def _describe_unloaded_rows(
    batch: Batch, extract: str, waiting: Sequence[str], *, is_tagged: bool
) -> str:
    prefix = f"Batch {batch.id} moved the watermark of {extract}"
    if batch.status is BatchStatus.DONE and is_tagged:
        return _describe_tagged_rows(batch.id, extract, waiting)
    if batch.status is BatchStatus.DONE:
        return (
            f"{prefix}, and {format_names(waiting)} has not run since. This batch could overwrite "
            "rows that were never loaded. Run that first with --select, or use "
            "`orchestrator submit-batch --abandon`."
        )
    return (
        f"{prefix}, but did not finish {format_names(waiting)}. Another batch could overwrite rows "
        f"that were never loaded. Finish it with `orchestrator restart --batch {batch.id}`, or "
        "discard those rows with `orchestrator submit-batch --abandon`."
    )


def _describe_tagged_rows(batch_id: int, extract: str, consumer_names: Sequence[str]) -> str:
    return (
        f"Batch {batch_id} moved the watermark of {extract}, but did not run "
        f"{format_names(consumer_names)}, which may select its input rows by batch_id or "
        "batch_start. This batch could overwrite rows that were never loaded. Load the rows of "
        f"batch {batch_id} manually, or extract them again with `watermark set`. Then use "
        "`orchestrator submit-batch --abandon`."
    )


def _describe_skipped_readers(batch_id: int, extract: str, reader_names: Sequence[str]) -> str:
    return (
        f"Batch {batch_id} moved the watermark of {extract}, and skipped "
        f"{format_names(reader_names)}. This batch could overwrite rows that were never loaded. "
        "Enable that process or pass its `when` parameter, and run it with `--select NAME+`. If "
        "another process has loaded the rows, add the table to that process's <Inputs>. To discard "
        "the rows, use `orchestrator submit-batch --abandon`."
    )
