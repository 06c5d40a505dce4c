"""Times the engines of one case, and verifies the table that each run writes."""

import logging
import statistics
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import psycopg
import pyodbc

from benchmarks.errors import EngineError
from benchmarks.sampling import get_tree_rss_megabytes, measure_peak_usage
from benchmarks.summary import Json
from benchmarks.transfers.cases import CaseFixtures, TransferCase
from benchmarks.transfers.databases import PostgresqlDatabase, TableChecksum
from benchmarks.transfers.engines import OUTPUT_TABLE, Transfer, TransferEngine
from benchmarks.workspace import open_temporary_workspace

log = logging.getLogger(__name__)

_SAMPLE_INTERVAL_SECONDS = 0.1


class TransferRun(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure_case(
    case: TransferCase,
    fixtures: CaseFixtures,
    engines: Sequence[TransferEngine],
    repeat_count: int,
    timeout_seconds: float,
) -> Json:
    """Run `engines` in turn `repeat_count` times, and return each one's summary, by name.

    The summary of an engine that failed has only "error".
    """
    runs: dict[str, list[TransferRun]] = {engine.name: [] for engine in engines}
    errors = {}
    for _ in range(repeat_count):
        for engine in (engine for engine in engines if engine.name not in errors):
            try:
                runs[engine.name].append(_measure_run(case, fixtures, engine, timeout_seconds))
            except EngineError as error:
                log.error("%s failed: %s", engine.name, error)
                errors[engine.name] = {"error": str(error)}
    summaries = {name: errors.get(name) or _summarize_runs(runs[name]) for name in runs}
    peers = [engine.name for engine in engines if engine.is_peer and engine.name not in errors]
    for name in summaries.keys() - errors.keys() - set(peers):
        summaries[name]["times_as_fast_as"] = {
            peer: summaries[peer]["seconds"] / summaries[name]["seconds"] for peer in peers
        }
    return summaries


def check_output_table(transfer: Transfer, expected: TableChecksum) -> None:
    """Raise EngineError unless the output table of `transfer` has the checksum `expected`."""
    try:
        actual = transfer.destination.compute_checksum(transfer.layout, OUTPUT_TABLE)
    except (psycopg.Error, pyodbc.Error) as error:
        raise EngineError(
            f"{OUTPUT_TABLE} cannot be read with the source's types: {error}"
        ) from None
    if actual.row_count != expected.row_count:
        raise EngineError(
            f"{OUTPUT_TABLE} has {actual.row_count:,} rows instead of {expected.row_count:,}."
        )
    if actual != expected:
        raise EngineError(f"The checksum of {OUTPUT_TABLE} differs from that of the source.")


def _measure_run(
    case: TransferCase, fixtures: CaseFixtures, engine: TransferEngine, timeout_seconds: float
) -> TransferRun:
    with (
        open_temporary_workspace(timeout_seconds) as workspace,
        case.prepare_run(fixtures, partial(engine.load_initial_rows, workspace)) as prepared,
    ):
        transfer, expected_checksum = prepared
        command = engine.prepare_transfer(workspace, transfer)
        # Otherwise a run would compete with the writing of pages that its setup dirtied.
        for database in (transfer.source_database, transfer.destination):
            if isinstance(database, PostgresqlDatabase):
                database.execute_sql("CHECKPOINT")
        usage = measure_peak_usage(
            partial(workspace.run, command),
            partial(get_tree_rss_megabytes, workspace.directory),
            _SAMPLE_INTERVAL_SECONDS,
        )
        check_output_table(transfer, expected_checksum)
    return TransferRun(*usage)


def _summarize_runs(runs: Sequence[TransferRun]) -> Json:
    return {
        "seconds": statistics.median(run.seconds for run in runs),
        "peak_megabytes": max(run.peak_megabytes for run in runs),
        "runs": [run._asdict() for run in runs],
    }
