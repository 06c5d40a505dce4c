"""Decides from which cursor value an incremental copy must read. This module does no I/O.

A source transaction can commit after rows with greater cursor values have been copied. So a copy
does not resume at the greatest value that it has seen, but at the checkpoint's `floor`: a value
below which no row can still appear. A value becomes the floor after the transactions that were open
when it was seen have ended, and their rows have been read.
"""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Self

from orchestrator.databases.results import DATE_TYPES, NUMBER_TYPES, ValueType
from orchestrator.model.records import Record

#: The longest transaction to allow for, on a server that does not list its open transactions. A
#: timestamp also gets this margin on any server, for clients' clocks and daylight saving time.
MAX_COMMIT_DELAY = timedelta(hours=1)
_MAX_UTC_OFFSET = timedelta(hours=14)

type CursorValue = int | date | datetime | bytes | str


class Position(Record, frozen=True):
    """A lower bound for a cursor, in a form that every database compares without rounding."""

    type: ValueType
    text: str

    @classmethod
    def from_value(cls, value: object, column_type: ValueType | None) -> Self | None:
        """Return `value` rounded down to a whole number or second, or None if that is impossible.

        `column_type` determines how text is interpreted.
        """
        try:
            match value:
                case bytes() | bytearray():
                    return cls(ValueType.BINARY, value.hex())
                case int() | float() | Decimal():
                    return cls(ValueType.INTEGER, str(math.floor(value)))
                case str() if column_type in NUMBER_TYPES:
                    return cls(ValueType.INTEGER, str(math.floor(Decimal(value))))
                case str() if column_type not in DATE_TYPES:
                    return cls(ValueType.TEXT, str(value))
                case str() | date():
                    return cls._from_timestamp(datetime.fromisoformat(str(value)), column_type)
        except ArithmeticError, ValueError:
            pass
        return None

    @classmethod
    def _from_timestamp(cls, timestamp: datetime, column_type: ValueType | None) -> Self:
        if column_type is ValueType.DATE:
            return cls(ValueType.DATE, timestamp.date().isoformat())
        value_type = ValueType.ZONED if timestamp.tzinfo else ValueType.TIMESTAMP
        return cls(value_type, timestamp.isoformat(timespec="seconds"))

    @property
    def value(self) -> CursorValue:
        match self.type:
            case ValueType.INTEGER:
                return int(self.text)
            case ValueType.BINARY:
                return bytes.fromhex(self.text)
            case ValueType.DATE:
                return date.fromisoformat(self.text)
            case ValueType.TIMESTAMP | ValueType.ZONED:
                return datetime.fromisoformat(self.text)
        return self.text

    def subtract_commit_delay(self, now: datetime) -> Self | None:
        """Return a date or a timestamp less `MAX_COMMIT_DELAY`, and any other position unchanged.

        A value that is later than `now`, such as the year 9999, shows nothing about the progress of
        the other rows, so it is replaced. Return None for a value that some databases cannot hold.
        """
        if self.type not in DATE_TYPES:
            return self
        if self.text < "1901":
            return None
        timestamp = datetime.fromisoformat(self.text)
        if timestamp.tzinfo:
            timestamp = min(timestamp, now)
        elif timestamp > (utc_time := now.replace(tzinfo=None)) + _MAX_UTC_OFFSET:
            timestamp = utc_time - _MAX_UTC_OFFSET
        return self._from_timestamp(timestamp - MAX_COMMIT_DELAY, self.type)


class Observation(Record, frozen=True):
    """The greatest cursor value in the source, and the transactions that were open afterwards."""

    position: Position | None
    #: A Unix timestamp.
    observed_at: float
    #: None if the server does not list them.
    open_transactions: frozenset[str] | None

    def have_transactions_ended_by(self, later: Self) -> bool:
        """Return whether every transaction that was open had ended at the observation `later`."""
        if self.open_transactions is not None and later.open_transactions is not None:
            return self.open_transactions.isdisjoint(later.open_transactions)
        return later.observed_at - self.observed_at >= MAX_COMMIT_DELAY.total_seconds()


class Checkpoint(Record, frozen=True):
    """The progress of an incremental copy."""

    #: A digest of the query, its parameters and its cursor. `floor` holds only for these.
    query_digest: str
    #: A digest of the source database's address. `floor` holds only for this address.
    source_digest: str
    #: The names of the source's columns at the first run.
    initial_columns: tuple[str, ...]
    #: The table has every source row whose cursor is less. None if nothing is known.
    floor: Position | None = None
    #: The observation whose position is the next floor.
    pending: Observation | None = None

    def apply_observation(self, observation: Observation) -> Self:
        """Return the checkpoint after a read from `floor` that began after `observation`."""
        if observation.position is None:
            return self
        now = datetime.fromtimestamp(observation.observed_at, UTC)
        position = observation.position.subtract_commit_delay(now)
        observation = observation._replace(position=position)
        is_listed = observation.open_transactions is not None
        has_time_margin = position is not None and position.type in DATE_TYPES
        if not observation.open_transactions and (is_listed or has_time_margin):
            return self._replace(floor=position, pending=None)
        if self.pending is None:
            # Without this, the second run would read the whole source again. Only the overlap
            # protects the rows that were uncommitted during such a first run.
            floor = self.floor or (None if is_listed else position)
            return self._replace(floor=floor, pending=observation)
        if self.pending.have_transactions_ended_by(observation):
            return self._replace(floor=self.pending.position, pending=observation)
        return self
