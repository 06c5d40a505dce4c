"""Fingerprints the rows of a table, and reads their contents only where that is worth its cost."""

from typing import NamedTuple

from orchestrator.databases.fingerprints import DatabaseObject, Fingerprinter, RowFilter
from orchestrator.model.run_records import LARGE_TABLE_ROW_COUNT, Fingerprint, compute_digest

#: While a large table keeps changing, its contents are read at the first two of this many changes.
_CONTENT_RETRY_PERIOD = 20


class RowReader(NamedTuple):
    fingerprinter: Fingerprinter
    relation: DatabaseObject
    row_filter: RowFilter | None
    #: Row versions are comparable only within one scope, which is the database and the columns.
    version_scope: object

    def add_row_digest(self, fingerprint: Fingerprint) -> Fingerprint:
        """Return `fingerprint` with its version, or else with its content."""
        if not self.relation.has_row_versions:
            return self._read_content(fingerprint)
        row_count, text = self.fingerprinter.read_row_versions(self.relation, self.row_filter)
        version = compute_digest(self.version_scope, text)
        return fingerprint._replace(version=version, row_count=row_count)

    def add_content(
        self, fingerprint: Fingerprint, previous: Fingerprint | None, recent: Fingerprint | None
    ) -> Fingerprint:
        """Return `fingerprint` with its content, if that is known or worth reading.

        `previous` is from the job's last success, and `recent` is from this batch.
        """
        if previous and previous.version == fingerprint.version:
            return fingerprint._replace(
                content=previous.content, change_count=previous.change_count
            )
        if recent and recent.version == fingerprint.version and recent.content:
            fingerprint = fingerprint._replace(content=recent.content)
        elif needs_content(fingerprint, previous):
            content = self._read_content(fingerprint).content
            # Another session may have committed between the two reads.
            if self.add_row_digest(fingerprint) == fingerprint:
                fingerprint = fingerprint._replace(content=content)
        return count_change(fingerprint, previous)

    def _read_content(self, fingerprint: Fingerprint) -> Fingerprint:
        row_count, text = self.fingerprinter.read_contents(self.relation, self.row_filter)
        return fingerprint._replace(content=compute_digest(row_count, text), row_count=row_count)


def needs_content(fingerprint: Fingerprint, previous: Fingerprint | None) -> bool:
    """Return whether reading the contents is cheap, or likely to show an identical reload."""
    if previous is None or fingerprint.row_count < LARGE_TABLE_ROW_COUNT:
        return True
    is_due = previous.change_count % _CONTENT_RETRY_PERIOD < 2
    return is_due and previous.row_count == fingerprint.row_count


def count_change(fingerprint: Fingerprint, previous: Fingerprint | None) -> Fingerprint:
    """Return `fingerprint` with the `change_count` that follows `previous`."""
    if previous is None or (fingerprint.content and fingerprint.content == previous.content):
        return fingerprint._replace(change_count=0)
    has_same_size = previous.row_count == fingerprint.row_count
    return fingerprint._replace(change_count=previous.change_count + has_same_size)
