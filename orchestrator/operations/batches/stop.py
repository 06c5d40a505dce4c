"""Stops a batch, and the backfill or follow-on chain that it is part of."""

from collections.abc import Callable

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.coordinator.loop import Coordinator
from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import BatchStatus
from orchestrator.operations.batches.control import ControlResult
from orchestrator.operations.batches.user_actions import log_user_action
from orchestrator.operations.lookup import BatchSelector, check_single_group, require_batch
from orchestrator.store import batches, follow_ons
from orchestrator.store.batches import Batch
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.store import Store


@retry_on_deadlock
def request_stop(
    store: Store,
    selector: BatchSelector,
    by: str | None = None,
    check_batch: Callable[[Batch], None] = lambda _: None,
) -> Batch:
    """Ask the leader to stop the selected batch and its backfill or follow-on chain.

    Return the chain's running batch, or the selected batch if none is running. A Done batch is
    marked too, because its backfill or follow-on may be about to continue. `check_batch` is
    called with the selected batch under the write lock, and can raise to prevent the stop.
    """
    with store.write_transaction() as (connection, now):
        chain = _find_chain(connection, selector)
        check_batch(chain[0])
        for batch in chain:
            if batch.status in (BatchStatus.RUNNING, BatchStatus.DONE) and not batch.stop_status:
                batches.request_stop(connection, batch.id, BatchStatus.STOPPED)
                if batch.status is BatchStatus.RUNNING:
                    log_user_action(connection, batch, "Stopped", now, by)
        chain_ids = {batch.id for batch in chain}
        is_latest = chain[0] == batches.find_last_started_batch(connection, chain[0].group)
        for request in follow_ons.list_pending_requests(connection):
            # A request by an earlier batch of the chain would start when this batch has ended.
            parent_chain = _find_chain(connection, BatchSelector(batch_id=request.batch_id))
            if not chain_ids.isdisjoint(batch.id for batch in parent_chain) or (
                is_latest and request.group == chain[0].group
            ):
                follow_ons.cancel_request(connection, request)
        return _find_running_batch(chain)


def preview_stop(store: Store, selector: BatchSelector) -> ControlResult:
    """Return the batch that a stop would end, with the labels of its open executions."""
    with store.connect() as connection:
        batch = _find_running_batch(_find_chain(connection, selector))
        open_executions = execution_queries.load_executions(
            connection, execution_queries.list_open_execution_ids(connection, batch.id)
        )
        return ControlResult(batch, [execution.label for execution in open_executions])


def stop_batch(project: Project, store: Store, selector: BatchSelector) -> Batch:
    """Stop a batch and wait for its end. Return the batch as it was before the stop."""
    batch = request_stop(store, selector)
    if batch.status is BatchStatus.RUNNING:
        Coordinator(SettingsReloader(project), store, lambda: [batch.id], may_start=False).run()
    return batch


def _find_chain(connection: Connection, selector: BatchSelector) -> list[Batch]:
    """Return the selected batch, followed by its successors in a backfill or follow-on chain."""
    selected_batch = require_batch(connection, selector)
    check_single_group(connection, selector, selected_batch)
    chain = {selected_batch.id: selected_batch}
    if selected_batch.origin == BatchOrigin.BACKFILL:
        last_run = batches.find_last_started_batch(connection, selected_batch.group)
        if last_run and last_run.origin == BatchOrigin.BACKFILL:
            chain.setdefault(last_run.id, last_run)
    frontier = [selected_batch.id]
    while frontier:
        started_ids = {
            request.started_batch_id
            for request in follow_ons.list_batch_requests(connection, frontier)
        }
        new_ids = sorted(filter(None, started_ids - {*chain}))
        started_batches = (batches.find_batch(connection, batch_id) for batch_id in new_ids)
        # A batch of another origin, such as a schedule, can satisfy a request without continuing
        # the chain.
        successors = {
            batch.id: batch
            for batch in started_batches
            if batch and batch.origin == BatchOrigin.FOLLOW_ON
        }
        chain |= successors
        frontier = list(successors)
    return list(chain.values())


def _find_running_batch(chain: list[Batch]) -> Batch:
    return next((batch for batch in chain if batch.status is BatchStatus.RUNNING), chain[0])
