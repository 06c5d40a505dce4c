"""One chaos run, from starting the servers to checking the invariants."""

import json
import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import NamedTuple

from benchmarks.chaos.batch_driver import BatchDriver, ManualInterventionError
from benchmarks.chaos.checks import check_executions, check_rows
from benchmarks.chaos.faults import list_fault_kinds
from benchmarks.chaos.injector import FaultInjector, ScheduledFault, generate_faults
from benchmarks.chaos.installation import ChaosInstallation, ChaosTopology, start_installation
from benchmarks.chaos.leaks import find_leaks
from benchmarks.chaos.transfers import ChaosTransfer, check_transferred_rows, list_transfers
from benchmarks.chaos.workload import LoadedRow, build_graph, build_process_xml
from benchmarks.summary import Json
from tests.support.waiting import wait_until

_SUPERVISION_INTERVAL_SECONDS = 0.2


class ChaosResult(NamedTuple):
    seconds: float
    batch_count: int
    restart_count: int
    batch_timeout_count: int
    fault_counts: dict[str, int]
    executions: list[Json]
    rows: list[LoadedRow]
    #: The row count of each transfer's table, by name. Empty if the last batch did not finish.
    transferred_row_counts: dict[str, int]
    violations: list[str]


def run_chaos(directory: Path, seed: int, fault_count: int, topology: ChaosTopology) -> ChaosResult:
    started_at, random_generator, graph = time.monotonic(), random.Random(seed), build_graph()
    processes = [build_process_xml(node, random_generator) for node in graph.nodes.values()]
    transfers = list_transfers(graph)
    processes += (transfer.build_process_xml() for transfer in transfers)
    kinds = list_fault_kinds(topology)
    with start_installation(directory, processes, topology) as installation:
        project, services, target = installation.project, installation.services, installation.target
        stop_event = Event()
        driver, injector = BatchDriver(project, stop_event), FaultInjector(installation, stop_event)
        faults = generate_faults(kinds, fault_count, random_generator)
        for transfer in transfers:
            transfer.prepare_table(target)
        try:
            with installation.source.run_writers(random_generator):
                _run_batches_with_faults(installation, driver, injector, faults, stop_event)
        except ManualInterventionError as error:
            transferred_row_counts, violations = {}, [str(error)]
        else:
            transferred_row_counts, violations = _check_transfers(installation, transfers)

        _shut_down_services(installation)
        violations += services.violations
        violations += find_leaks(
            project,
            {installation.store_server, installation.target_server, installation.source.server},
        )

        rows = target.read_rows()
        executions = {
            batch_id: project.run_json("executions", "--batch", batch_id)
            for batch_id in driver.status_by_batch_id
        }
        project.write_file(
            "evidence.json", json.dumps({"executions": executions, "rows": rows}, indent=1)
        )
        # An unfinished batch lacks rows, and reporting those would obscure the cause.
        done_batch_ids = [
            batch_id for batch_id, status in driver.status_by_batch_id.items() if status == "Done"
        ]
        violations += check_rows(graph, done_batch_ids, rows)
        violations += check_executions(
            executions, [row for row in rows if row.batch in done_batch_ids]
        )
        violations += (
            f"An earlier attempt overlapped {attempt}."
            for attempt in target.list_overlapping_attempts()
        )
    return ChaosResult(
        time.monotonic() - started_at,
        len(driver.status_by_batch_id),
        driver.restart_count,
        len(driver.timeout_times),
        {kind.name: injector.counts[kind.name] for kind in kinds},
        [attempt for attempts in executions.values() for attempt in attempts],
        rows,
        transferred_row_counts,
        violations,
    )


def _run_batches_with_faults(
    installation: ChaosInstallation,
    driver: BatchDriver,
    injector: FaultInjector,
    faults: Sequence[ScheduledFault],
    stop_event: Event,
) -> None:
    """Run batches and services until all faults have ended and the final batch is Done.

    The final batch is submitted after the source's writers have stopped.
    """
    final_batch_number = None

    def is_run_complete() -> bool:
        nonlocal final_batch_number
        if final_batch_number is None and injection_future.done():
            installation.source.stop_writers()
            final_batch_number = len(driver.status_by_batch_id) + 1
        return len(driver.status_by_batch_id) == final_batch_number

    with ThreadPoolExecutor() as executor:
        injection_future = executor.submit(injector.inject_faults, faults, driver.is_starved)
        driver_future = executor.submit(driver.run_batches, is_run_complete)
        try:
            while not wait([driver_future], _SUPERVISION_INTERVAL_SECONDS).done:
                installation.services.restart_exited_services()
                installation.target.terminate_stalled_sessions()
        finally:
            stop_event.set()
    injection_future.result()
    driver_future.result()


def _check_transfers(
    installation: ChaosInstallation, transfers: Sequence[ChaosTransfer]
) -> tuple[dict[str, int], list[str]]:
    """Return the row count of each transfer's table, and the violations."""
    row_counts, violations = {}, []
    for transfer in transfers:
        source_rows = installation.source.read_rows(transfer.source)
        table_rows = installation.target.read_table(transfer.table, transfer.column_names)
        row_counts[transfer.table] = len(table_rows)
        violations += check_transferred_rows(transfer.table, source_rows, table_rows)
    return row_counts, violations


def _shut_down_services(installation: ChaosInstallation) -> None:
    # A service that is still starting has no SIGTERM handler yet.
    with suppress(TimeoutError):
        wait_until(installation.services.restart_exited_services)
    installation.services.shut_down()
