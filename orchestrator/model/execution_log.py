"""The properties and events that an execution logs, within limits that protect the store."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from orchestrator.model.formatting import format_count
from orchestrator.model.log_values import format_log_value, sanitize_text
from orchestrator.model.parameters import FOLLOW_ON_KEY, WATERMARK, get_parameter_key
from orchestrator.model.records import Record

MAX_EVENT_COUNT = 10_000
MAX_PROPERTY_COUNT = 200
#: The properties in which a process with an output table reports its progress.
ROWS_READ_PROPERTY = "TransferRowsRead"
ROWS_WRITTEN_PROPERTY = "TransferRowsWritten"
ROWS_PER_SECOND_PROPERTY = "TransferRowsPerSecond"

_MAX_NAME_LENGTH = 400
_MAX_ROW_COUNT = 2**63 - 1
#: The orchestrator acts on these properties, so masking must not change them.
_RESERVED_KEYS = (get_parameter_key(WATERMARK), FOLLOW_ON_KEY)


class ExecutionLogger(Protocol):
    """A receiver of the properties and events that a process logs."""

    def log_property(self, name: str, value: str | None) -> None: ...

    def log_event(
        self, msg: str | None, rows: int | None = None, is_warning: bool = False
    ) -> None: ...


class Event(Record, frozen=True):
    """A logged message, as the Event table stores it."""

    time: datetime
    message: str
    row_count: int | None = None
    is_warning: bool = False


class PendingLogEntry(NamedTuple):
    """A property or an event that a logging routine has stored for later collection."""

    id: int
    execution_id: int
    time: datetime
    #: None for an event.
    property_name: str | None
    text: str | None
    row_count: int | None
    is_warning: bool | None


def apply_log_entry(logger: ExecutionLogger, entry: Mapping[str, Any]) -> None:
    """Pass `entry`, in the JSON form that routines and programs send, to `logger`."""
    if "name" in entry:
        logger.log_property(str(entry["name"]), format_log_value(entry.get("value")))
    else:
        logger.log_event(
            format_log_value(entry.get("msg")), entry.get("rows"), bool(entry.get("warning"))
        )


class ExecutionLog:
    """The properties and events of one execution. The last value logged for a name wins."""

    def __init__(
        self,
        log_level: int,
        mask: Callable[[str], str],
        *,
        logs_updates: bool = False,
        properties: Mapping[str, str] | None = None,
        event_count: int = 0,
        watermark_time: datetime | None = None,
    ) -> None:
        self._log_level = log_level
        self._mask = mask
        self._logs_updates = logs_updates
        self._properties = {get_parameter_key(pair[0]): pair for pair in (properties or {}).items()}
        self._event_count = event_count
        #: Each property's log time. Entries from other sessions arrive late, and must not replace
        #: newer values.
        self._times = {get_parameter_key(WATERMARK): watermark_time} if watermark_time else {}
        self._has_dropped_property = False
        #: The events that have not been stored yet.
        self.events: list[Event] = []
        self.property_update_count = 0
        #: The watermark, which unlike its property is neither truncated nor masked.
        self.watermark: str | None = None

    @property
    def properties(self) -> dict[str, str]:
        return dict(self._properties.values())

    @property
    def watermark_time(self) -> datetime | None:
        return self._times.get(get_parameter_key(WATERMARK))

    def add_entry(self, entry: PendingLogEntry) -> None:
        """Add `entry` as a property or as an event, with its original time."""
        if entry.property_name is None:
            self.add_event(entry.time, entry.text, entry.row_count, bool(entry.is_warning))
        else:
            self.add_property(entry.time, entry.property_name, entry.text)

    def add_property(self, now: datetime, name: str, value: str | None) -> None:
        """Set the property `name`, unless it has a value that was logged after `now`."""
        if (key := get_parameter_key(name)) not in _RESERVED_KEYS:
            key = get_parameter_key(name := sanitize_text(self._mask(name), _MAX_NAME_LENGTH))
        if now < self._times.get(key, now):
            return
        if key == get_parameter_key(WATERMARK):
            if not value:
                # MAX over no rows is NULL, and must not clear the previous watermark.
                return
            name, self.watermark = WATERMARK, sanitize_text(value, None)
        elif (
            key != FOLLOW_ON_KEY
            and key not in self._properties
            and len(self._properties) >= MAX_PROPERTY_COUNT
        ):
            if not self._has_dropped_property:
                self.add_warning(
                    now, f"More than {MAX_PROPERTY_COUNT} properties: new ones are dropped."
                )
            self._has_dropped_property = True
            return
        self._times[key] = now
        pair = (
            name,
            sanitize_text((value or "") if key == FOLLOW_ON_KEY else self._mask(value or "")),
        )
        if self._properties.get(key) != pair:
            self._properties[key] = pair
            self.property_update_count += 1
            if self._logs_updates:
                self.add_event(now, f"Property {name} = {pair[1]}")

    def add_event(
        self, now: datetime, message: str | None, rows: int | None = None, is_warning: bool = False
    ) -> None:
        """Add an event, unless the log level is 0 or MAX_EVENT_COUNT is exceeded."""
        if self._log_level < 1:
            return
        self._event_count += 1
        if self._event_count <= MAX_EVENT_COUNT:
            row_count = rows if type(rows) is int and abs(rows) <= _MAX_ROW_COUNT else None
            self.events.append(
                Event(now, sanitize_text(self._mask(message or "")), row_count, is_warning)
            )
        elif self._event_count == MAX_EVENT_COUNT + 1:
            self.add_warning(now, f"More than {MAX_EVENT_COUNT:,} events: the rest are dropped.")

    def add_warning(self, now: datetime, message: str) -> None:
        """Add `message` as an orchestrator warning, which is kept at every log level."""
        self.events.append(Event(now, sanitize_text(self._mask(message)), is_warning=True))


def get_count(properties: Mapping[str, str], name: str) -> int | None:
    """Return the property `name`, or None if it is not a count."""
    text = properties.get(name, "")
    return int(text) if text.isdecimal() else None


def describe_transfer_progress(properties: Mapping[str, str]) -> str | None:
    """Return the row count and the rate in a running execution's `properties`, if it has them."""
    written_count = get_count(properties, ROWS_WRITTEN_PROPERTY)
    row_count = written_count or get_count(properties, ROWS_READ_PROPERTY)
    rate = get_count(properties, ROWS_PER_SECOND_PROPERTY)
    if row_count is None or rate is None:
        return None
    verb = "written" if written_count else "read"
    return f"{format_count(row_count, 'row')} {verb}, {format_count(rate, 'row')}/s"
