"""Starts the follow-on batches that processes request with SprockitFollowOn."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from datetime import date
from functools import partial

from sqlalchemy import Connection

from orchestrator.alerts.messages import format_group_owners, format_submit_hint, raise_alert
from orchestrator.alerts.pages import format_batch_path
from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.model.errors import (
    ChainStoppedError,
    InvalidInputError,
    OrchestratorError,
    PreconditionError,
    StoreUnavailableError,
)
from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import BatchStatus
from orchestrator.operations.batches.abandoned import GroupBusyError
from orchestrator.operations.batches.rejection_alerts import send_pending_alerts
from orchestrator.operations.batches.request import BatchRequest, BatchTrigger
from orchestrator.operations.batches.submit import TriggerConsumedError, start_batch
from orchestrator.store import batches, follow_ons
from orchestrator.store.alerts import Alert
from orchestrator.store.batches import Batch
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.follow_ons import FollowOnRequest
from orchestrator.store.retry import retry_while_unavailable
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.2
_WAIT_WARNING_SECONDS = 1


class FollowOnChain:
    """Starts the transitive follow-ons of a batch, one at a time, in request order."""

    def __init__(self, store: Store, first_batch: Batch) -> None:
        self.first_batch = first_batch
        #: None while the next follow-on waits for its group, and once the chain is finished.
        self.batch: Batch | None = first_batch
        self._store = store
        self._requests: deque[FollowOnRequest] = deque()
        self._batch_ids = {first_batch.id}
        self._rejections: list[str] = []
        #: The monotonic time at which the first of `_requests` causes a warning that it is waiting.
        self._warning_at: float | None = None

    @property
    def is_finished(self) -> bool:
        return self.batch is None and not self._requests

    def start_next_batch(self, project: Project) -> Batch | None:
        """Start and return the next follow-on batch if `self.batch` has ended, without waiting.

        Return None if no batch was started. Raise ChainStoppedError if `stop` has cancelled a
        request. At the end of the chain, raise PreconditionError if any request was rejected. The
        call can be repeated after a store outage.
        """
        if self.batch and not self._collect_requests(self.batch.id):
            return None
        while self._requests and self.batch is None:
            request = self._requests[0] = self._start_request(project, self._requests[0])
            if request.status == "Pending":
                self._warn_if_delayed(request)
                return None
            self._handle_completed_request(request)
            self._requests.popleft()
            self._warning_at = None
        if self.batch is None and self._rejections:
            raise PreconditionError("\n".join(self._rejections))
        return self.batch

    def _collect_requests(self, batch_id: int) -> bool:
        """Queue the follow-on requests of batch `batch_id`, and return True.

        Return False instead if the batch is running, was stopped or no longer exists.
        """
        with self._store.connect() as connection:
            batch = batches.find_batch(connection, batch_id)
            requests = follow_ons.list_batch_requests(connection, [batch_id])
        if batch and batch.status is BatchStatus.RUNNING:
            return False
        self.batch = None
        if batch is None or batch.status is BatchStatus.STOPPED:
            self._requests.clear()
            return False
        self._requests += requests
        return True

    def _start_request(self, project: Project, request: FollowOnRequest) -> FollowOnRequest:
        """Try to start the batch of a pending `request`. Return the request's current state."""
        if request.status != "Pending":
            return request
        start_follow_on(project, self._store, request)
        with self._store.connect() as connection:
            requests = follow_ons.list_batch_requests(connection, [request.batch_id])
        return next(other for other in requests if other.execution_id == request.execution_id)

    def _handle_completed_request(self, request: FollowOnRequest) -> None:
        if request.status == "Stopped":
            raise ChainStoppedError(
                f"The follow-on batch of '{request.group}' was not started, because of `stop`."
            )
        if request.started_batch_id is None:
            self._rejections.append(
                f"A follow-on batch of '{request.group}' was rejected. {request.error}"
            )
        elif request.started_batch_id not in self._batch_ids:
            with self._store.connect() as connection:
                self.batch = batches.find_batch(connection, request.started_batch_id)
            self._batch_ids.add(request.started_batch_id)

    def _warn_if_delayed(self, request: FollowOnRequest) -> None:
        if self._warning_at is None:
            self._warning_at = time.monotonic() + _WAIT_WARNING_SECONDS
        elif time.monotonic() >= self._warning_at:
            log.warning("Waiting for the running batch of '%s' to end.", request.group)
            self._warning_at = float("inf")


def iterate_follow_on_chain(project: Project, store: Store, first_batch: Batch) -> Iterator[Batch]:
    """Yield `first_batch`, and then start and yield each of its transitive follow-ons.

    Each follow-on waits until its group has no running batch. The iteration ends if the caller
    advances the iterator while the previous batch is still running.
    """
    yield first_batch
    chain = FollowOnChain(store, first_batch)
    start_next_batch = partial(chain.start_next_batch, project)
    while True:
        if batch := retry_while_unavailable(start_next_batch, rejection_timeout_seconds=0):
            yield batch
        elif chain.batch or chain.is_finished:
            return
        else:
            time.sleep(_POLL_INTERVAL_SECONDS)


def start_follow_on(project: Project, store: Store, request: FollowOnRequest) -> None:
    """Start the follow-on batch of `request`, or reject the request.

    The request stays pending if its group has a running batch.
    """
    with store.connect() as connection:
        parent_batch = batches.find_batch(connection, request.batch_id)
        parent_context = batches.load_context(connection, request.batch_id)

    def complete_request(connection: Connection, batch_id: int) -> None:
        if not follow_ons.complete_request(connection, request, batch_id):
            raise TriggerConsumedError

    is_same_group = parent_batch and parent_batch.group == request.group
    selection = parent_context.selection if is_same_group else ()
    exclusion = parent_context.exclusion if is_same_group else ()
    batch_date = date.fromisoformat(parent_context.parameters.built_in["batch_date"])
    batch_request = BatchRequest(
        request.group, selection, batch_date=batch_date, exclusion=exclusion
    )
    trigger = BatchTrigger(
        BatchOrigin.FOLLOW_ON,
        f"batch {request.batch_id}",
        complete_request,
        parent_context=parent_context,
    )
    try:
        project.check_environment(parent_context.environment)
        if parent_context.follow_on_depth >= project.max_follow_ons:
            raise InvalidInputError(
                f"The follow-on chain reached max_follow_ons={project.max_follow_ons}. "
                "Raise the setting, or stop logging SprockitFollowOn."
            )
        start_batch(project, store, batch_request, trigger=trigger)
    except TriggerConsumedError, GroupBusyError:
        pass
    except StoreUnavailableError:
        raise
    except OrchestratorError as error:
        override_names = parent_context.parameters.qualified_overrides
        hint = format_submit_hint(
            request.group, selection, batch_date, override_names, exclude=exclusion
        )
        _reject_request(project, store, request, error, hint)


@retry_on_deadlock
def _reject_request(
    project: Project, store: Store, request: FollowOnRequest, error: OrchestratorError, hint: str
) -> None:
    with store.connect() as connection:
        owners = format_group_owners(connection, request.group)
    alert = Alert(
        f"follow-on {request.execution_id}",
        request.batch_id,
        f"Batch {request.batch_id}'s follow-on batch of group '{request.group}' was rejected"
        + owners,
        str(error),
        hint,
        format_batch_path(request.batch_id),
    )
    masked_message = SecretMasker(project).mask(str(error))
    with store.write_transaction() as (connection, now):
        if follow_ons.complete_request(connection, request, None, masked_message):
            raise_alert(connection, project, alert, now)
    send_pending_alerts(project, store)
