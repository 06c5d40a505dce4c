"""Offset pagination of long lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Page[T]:
    rows: Sequence[T]
    #: The first page is 1.
    number: int
    has_more: bool

    def map_rows[U](self, convert_row: Callable[[T], U]) -> Page[U]:
        return Page(list(map(convert_row, self.rows)), self.number, self.has_more)


class RowFetcher[T](Protocol):
    def __call__(self, *, offset: int, limit: int) -> Sequence[T]: ...


def fetch_page[T](fetch_rows: RowFetcher[T], page_number: int, page_size: int) -> Page[T]:
    """Return page `page_number` of `fetch_rows`. One extra row is fetched to set `has_more`."""
    rows = fetch_rows(offset=(page_number - 1) * page_size, limit=page_size + 1)
    return Page(rows[:page_size], page_number, len(rows) > page_size)


def slice_page[T](rows: Sequence[T], page_number: int, page_size: int) -> Page[T]:
    return fetch_page(lambda offset, limit: rows[offset : offset + limit], page_number, page_size)
