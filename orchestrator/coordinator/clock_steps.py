"""Keeps the timeouts and delays of running batches unchanged across a step of the store's clock."""

from datetime import datetime, timedelta

from sqlalchemy import Connection

from orchestrator.model.execution import PollState
from orchestrator.model.job import flatten_jobs
from orchestrator.scheduling.retries import compute_backoff_seconds
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store import batch_jobs, batches, clock

_MIN_STEP_SECONDS = 3
#: A slower request does not show precisely enough when the server read its clock.
_MAX_LATENCY_SECONDS = 1


class ClockStepDetector:
    """Compares samples of the store's clock with the monotonic clock."""

    def __init__(self) -> None:
        self._offset: float | None = None

    def measure_step(self, store_time: datetime, sent_at: float, received_at: float) -> timedelta:
        """Return the clock step since the previous sample, or zero.

        `sent_at` and `received_at` are the monotonic times of the request that read `store_time`.
        """
        offset = store_time.timestamp() - received_at
        latency = received_at - sent_at
        step_seconds = 0 if self._offset is None else offset - self._offset
        is_step = abs(step_seconds) >= _MIN_STEP_SECONDS + latency
        if is_step or latency <= _MAX_LATENCY_SECONDS:
            self._offset = offset
        return timedelta(seconds=step_seconds if is_step else 0)


def shift_running_batches(
    connection: Connection, step: timedelta, since: datetime, now: datetime
) -> None:
    """Add `step` to the reference timestamps of BatchTimeout, retries and <WaitFor>.

    Skip a batch that started between `since` and `now`, because its timestamps already
    include the clock step.
    """
    for batch in batches.list_running_batches(connection):
        if since <= batch.run_start <= now:
            continue
        clock.set_run_start(connection, batch.id, batch.run_start + step)
        jobs = flatten_jobs(batch_jobs.load_jobs(connection, batch.id))
        waiting_jobs = [job for job in jobs if job.state.not_before or job.state.poll_state]
        for state in (job.state for job in waiting_jobs):
            state.not_before = state.not_before and state.not_before + step
            state.poll_state = state.poll_state and _shift_poll_state(
                state.poll_state, step.total_seconds()
            )
        batch_jobs.save_states(connection, batch.id, waiting_jobs)


def clamp_job_delays(connection: Connection, active: ActiveBatch, now: datetime) -> bool:
    """Shorten each delay that exceeds its job's maximum. Return whether any was shortened.

    `shift_running_batches` is not sufficient: if the clock steps and then steps back, a leader may
    observe only one of the two steps, or neither.
    """
    late_jobs = []
    for job in active.jobs:
        if (state := job.state).not_before and state.not_before > now:
            policy = job.definition.get_retry_policy(active.context.retry)
            poll_intervals = (wait.every for wait in job.definition.waits)
            max_seconds = max(
                [compute_backoff_seconds(policy, max(state.retry_count - 1, 0)), *poll_intervals]
            )
            if state.not_before > now + timedelta(seconds=max_seconds + _MIN_STEP_SECONDS):
                state.not_before = now + timedelta(seconds=max_seconds)
                late_jobs.append(job)
    batch_jobs.save_states(connection, active.batch.id, late_jobs)
    return bool(late_jobs)


def _shift_poll_state(poll_state: PollState, seconds: float) -> PollState:
    files = {
        key: (digest, since + seconds) for key, (digest, since) in poll_state.file_digests.items()
    }
    return poll_state._replace(started_at=poll_state.started_at + seconds, file_digests=files)
