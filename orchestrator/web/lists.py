"""The searching and paging of every long list on a page.

Each list has a name, and takes the request fields `NAME_search` and `NAME_page`. A page's main
list has no name, and takes `search` and `page`. The macro `render_list` shows a `ListView`.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Annotated, NamedTuple

from fastapi import Depends, Request

from orchestrator.model.names import normalize_search_text
from orchestrator.operations.reports.pagination import Page, slice_page

PAGE_SIZE = 50
#: A shorter list has no search box, unless it is the page's main list.
_MIN_SEARCHABLE_COUNT = 11
_MAX_PAGE_DIGIT_COUNT = 6


class ListView[T](NamedTuple):
    """One page of the rows that match a list's search."""

    query: ListQuery
    name: str
    page: Page[T]
    is_searchable: bool
    #: The number of matching rows and of their pages. None unless all rows are in memory.
    match_count: int | None = None
    page_count: int | None = None

    @property
    def search_field(self) -> str:
        return _get_field_name(self.name, "search")

    @property
    def page_field(self) -> str:
        return _get_field_name(self.name, "page")

    @property
    def search(self) -> str:
        return self.query.get_search(self.name)


class ListQuery(NamedTuple):
    """The request of a page, which the controls of its lists repeat with one field changed."""

    path: str
    fields: Mapping[str, str]
    #: "post" keeps the fields out of the browser's history.
    method: str = "get"

    def get_search(self, name: str = "") -> str:
        return self.fields.get(_get_field_name(name, "search"), "").strip()

    def get_page_number(self, name: str = "") -> int:
        text = self.fields.get(_get_field_name(name, "page"), "")
        return max(1, int(text)) if text.isdecimal() and len(text) <= _MAX_PAGE_DIGIT_COUNT else 1

    def slice_rows[T](
        self,
        rows: Sequence[T],
        name: str = "",
        search_in: Sequence[str] = (),
        size: int = PAGE_SIZE,
    ) -> ListView[T]:
        """Return the view of `rows`. A page past the end is the last page.

        The search applies to the attributes `search_in` of a row, or by default to the row itself.
        """
        is_searchable = not name or len(rows) >= _MIN_SEARCHABLE_COUNT
        if search := normalize_search_text(self.get_search(name)):
            getters: Sequence[Callable[[T], object]] = list(map(attrgetter, search_in)) or [str]
            rows = [
                row
                for row in rows
                if any(search in normalize_search_text(str(get(row) or "")) for get in getters)
            ]
        page_count = max(1, -(-len(rows) // size))
        page = slice_page(rows, min(self.get_page_number(name), page_count), size)
        return ListView(self, name, page, is_searchable or bool(search), len(rows), page_count)

    def fetch_rows[T](
        self,
        fetch_page: Callable[[str, int, int], Page[T]],
        name: str = "",
        size: int = PAGE_SIZE,
        *,
        is_searchable: bool = True,
    ) -> ListView[T]:
        """Return the view of rows that the store searches. A page past the end is the first page.

        `fetch_page` takes the search text, the page number and `size`.
        """
        search = self.get_search(name)
        page = fetch_page(search, self.get_page_number(name), size)
        if page.number > 1 and not page.rows:
            page = fetch_page(search, 1, size)
        is_long = not name or page.number > 1 or len(page.rows) >= min(size, _MIN_SEARCHABLE_COUNT)
        return ListView(self, name, page, is_searchable and (is_long or bool(search)))


def build_list_query(request: Request) -> ListQuery:
    return ListQuery(request.scope["path"], dict(request.query_params))


ListQueryDependency = Annotated[ListQuery, Depends(build_list_query)]


def _get_field_name(list_name: str, suffix: str) -> str:
    return f"{list_name}_{suffix}" if list_name else suffix
