"""The status of each process of a group in each of several batches."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from orchestrator.operations.lookup import find_group
from orchestrator.operations.reports.pagination import Page, fetch_page
from orchestrator.store.queries.status_grid import list_process_names, load_display_statuses
from orchestrator.store.store import Store


class GridRow(NamedTuple):
    name: str
    #: The display status, by the id of each batch that selected the process.
    statuses: dict[int, str]


def list_grid_rows(
    store: Store,
    group: str,
    batch_ids: Sequence[int],
    search: str,
    page_number: int,
    page_size: int,
) -> Page[GridRow]:
    with store.connect() as connection:
        fetch_names = partial(list_process_names, connection, find_group(connection, group), search)
        page = fetch_page(fetch_names, page_number, page_size)
        rows = {process_id: GridRow(name, {}) for process_id, name in page.rows}
        statuses = (
            load_display_statuses(connection, batch_ids, list(rows)) if batch_ids and rows else {}
        )
    for (batch_id, process_id), status in statuses.items():
        rows[process_id].statuses[batch_id] = status
    return Page(list(rows.values()), page.number, page.has_more)
