"""Shows the progress of batches until they end, for the commands that start or restart a batch."""

import sys
import threading
from contextlib import suppress
from typing import TextIO
lazy from concurrent.futures import wait

import typer

from orchestrator.cli.interrupts import handle_interrupts
from orchestrator.cli.output import print_json, write_progress
from orchestrator.model.errors import StoreUnavailableError
from orchestrator.model.status import BatchStatus
lazy from orchestrator.cli.progress import open_progress_display
lazy from orchestrator.cli.summary import format_summary
lazy from orchestrator.config.project import Project
lazy from orchestrator.config.settings_reloader import SettingsReloader
lazy from orchestrator.operations.batches.follow_ons import iterate_follow_on_chain
lazy from orchestrator.operations.batches.stop import request_stop
lazy from orchestrator.operations.lookup import BatchSelector
lazy from orchestrator.operations.reports.batch_status import BatchReport, build_batch_report
lazy from orchestrator.operations.responses.batches import (
    serialize_batch_report,
    serialize_followed_batches,
)
lazy from orchestrator.services.batch_follower import BatchFollower
lazy from orchestrator.services.coordinator_service import CoordinatorService
lazy from orchestrator.store.batches import Batch
lazy from orchestrator.store.store import Store

_REFRESH_INTERVAL_SECONDS = 0.25
_TERMINAL_FORECAST_INTERVAL_SECONDS, _LOG_FORECAST_INTERVAL_SECONDS = 2, 60


def get_progress_stream(as_json: bool) -> TextIO:
    return sys.stderr if as_json else sys.stdout


def follow_chain(project: Project, store: Store, first_batch: Batch, as_json: bool) -> None:
    """Follow `first_batch` and its follow-ons. Exit with code 1 unless all of them end Done."""
    # The report of the first batch that did not end Done, or else of the last batch.
    final_report = None
    batch_ids: list[int] = []
    try:
        for batch in iterate_follow_on_chain(project, store, first_batch):
            if batch_ids:
                heading = f"\nFollowing batch {batch.id}, of group '{batch.group}'."
                write_progress(heading, get_progress_stream(as_json))
            batch_ids.append(batch.id)
            report = follow_batch(project, store, batch, as_json)
            if final_report is None or final_report.batch.status is BatchStatus.DONE:
                final_report = report
    finally:
        if as_json and final_report:
            print_json(serialize_followed_batches(final_report, batch_ids))
    if final_report is None or final_report.batch.status is not BatchStatus.DONE:
        raise typer.Exit(1)


def follow_batch(project: Project, store: Store, batch: Batch, as_json: bool) -> BatchReport:
    """Show the progress of `batch` until it ends. Print its summary, and return its report."""
    if batch.status is BatchStatus.RUNNING:
        stream = get_progress_stream(as_json)
        _coordinate_batch(project, store, batch, stream)
        write_progress("", stream)
    return _print_summary(project, store, batch, as_json)


def print_batch_outcome(project: Project, store: Store, batch: Batch, as_json: bool) -> None:
    report = _print_summary(project, store, batch, as_json)
    if as_json:
        print_json(serialize_batch_report(report))


def _coordinate_batch(project: Project, store: Store, batch: Batch, stream: TextIO) -> None:
    """Run a coordinator until `batch` ends, and show its progress. An interrupt stops the batch.

    The coordinator has its own thread, so a blocked terminal cannot delay the batch.
    """
    settings = SettingsReloader(project)
    forecast_interval_seconds = (
        _TERMINAL_FORECAST_INTERVAL_SECONDS if stream.isatty() else _LOG_FORECAST_INTERVAL_SECONDS
    )
    follower = BatchFollower(settings, store, batch, forecast_interval_seconds)
    service = CoordinatorService(settings, store, lambda: [batch.id])
    stop_requested = threading.Event()
    with (
        handle_interrupts(stop_requested.set, "Stopping the batch.", service.abort),
        open_progress_display(stream, project.tzinfo) as show_progress,
    ):
        future = service.start()
        try:
            has_exited = False
            while not has_exited:
                has_exited = bool(wait([future], _REFRESH_INTERVAL_SECONDS).done)
                # Neither an outage nor a closed terminal ends the batch.
                with suppress(StoreUnavailableError, OSError):
                    if stop_requested.is_set():
                        request_stop(store, BatchSelector(batch_id=batch.id))
                        stop_requested.clear()
                    if not has_exited:
                        follower.refresh_forecast()
                    show_progress(follower.read_progress())
        finally:
            service.abort()
            wait([future])
        future.result()


def _print_summary(project: Project, store: Store, batch: Batch, as_json: bool) -> BatchReport:
    report = build_batch_report(project, store, batch.id)
    write_progress(format_summary(report), get_progress_stream(as_json))
    return report
