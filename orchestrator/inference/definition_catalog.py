"""The catalog that the `definitions` of a connection describe."""

import re
from collections.abc import Mapping

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.file_catalog import FileCatalog
from orchestrator.inference.names import DefaultDatabase
from orchestrator.inference.summary_cache import SummaryCache

#: Matches lowercase text. A keyword can directly follow a number, or an escape such as `\\n`.
_DEFINING_WORD = re.compile(
    r"create\b|rename\b|exec(?:ute|utesql)?\b|alter\b(?:(?<![a-z]alter)|(?<=\\.alter))"
)
_INTO_WITHOUT_INSERT = re.compile(r"into\b(?<!\binsert into)")


class DefinitionCatalog(FileCatalog):
    """A catalog of scripts, which is complete for each database in which they create a table.

    Scripts that create only views and routines imply tables that are defined elsewhere.
    """

    def __init__(
        self,
        texts: Mapping[str, str],
        dialect: str,
        summary_cache: SummaryCache,
        default_database: DefaultDatabase,
        *,
        is_database_empty: bool = False,
    ) -> None:
        """Build the catalog. `is_database_empty` is true for a file that does not exist yet."""
        texts = {label: text if _may_define_objects(text) else "" for label, text in texts.items()}
        super().__init__(texts, dialect, summary_cache, default_database)
        self._complete_databases = {
            name.database
            for name, entries in self._entries.items()
            if any(entry.kind is ObjectKind.TABLE for entry in entries)
        }
        if is_database_empty:
            self._complete_databases.add("")

    def is_complete(self, database: str) -> bool:
        return database.casefold() in self._complete_databases


def _may_define_objects(text: str) -> bool:
    """Return False if `text` cannot define anything, as for seed data, which is slow to parse."""
    text = text.lower()
    return bool(
        _DEFINING_WORD.search(text) or ("select" in text and _INTO_WITHOUT_INSERT.search(text))
    )
