"""The dashboard's pages to which alerts link, as paths."""

from urllib.parse import urlencode

ALERTS_PAGE, FRESHNESS_PAGE, SCHEDULES_PAGE = "/alerts", "/freshness", "/schedules"


def format_batch_path(batch_id: int) -> str:
    return f"/batches/{batch_id}"


def format_process_path(name: str, batch_id: int, target: str | None = None) -> str:
    query = {"name": name, "batch": batch_id} | ({"target": target} if target else {})
    return f"/process?{urlencode(query)}"
