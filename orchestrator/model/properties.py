"""The 13 Sprockit properties: their types, limits and defaults."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from orchestrator import __version__
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_suggestion

_MAX_VALUE = 32_767


class PropertySpec(NamedTuple):
    name: str
    default: str
    description: str
    #: The value of the column Property.DataType.
    data_type: str = "INT"
    minimum: float = 0
    maximum: float = _MAX_VALUE

    def parse_value(self, text: str) -> int | float | str:
        """Return `text` converted to the property's `data_type`.

        Raise InvalidInputError if the value is invalid or out of range.
        """
        text = text.strip()
        if self.data_type == "NVARCHAR":
            if 0 < len(text) <= 128 and text.isprintable():
                return text
            raise InvalidInputError(
                f"{self.name} must be 1 to 128 printable characters, not {text!r}."
            )
        is_integer = self.data_type == "INT"
        try:
            number = int(text) if is_integer else float(text)
        except ValueError:
            number = None
        if number is None or not self.minimum <= number <= self.maximum:
            raise InvalidInputError(
                f"{self.name} must be a {'whole ' if is_integer else ''}number from "
                f"{self.minimum:g} to {self.maximum:g}, not {text!r}."
            )
        return number


VERSION_PROPERTY = PropertySpec(
    "SprockitVersion", __version__, "The installed version.", "NVARCHAR"
)

PROPERTY_SPECS = (
    PropertySpec(
        "BatchTimeout",
        "1425",
        "Minutes after its start or restart at which a batch is stopped.",
        "FLOAT",
        minimum=0.001,
    ),
    PropertySpec(
        "DefaultIndexRebuildFragmentationThreshold",
        "30",
        "Percent of fragmentation that an index may have without being maintained.",
        "FLOAT",
        maximum=100,
    ),
    PropertySpec(
        "DefaultIndexRebuildMode",
        "0",
        "Index maintenance on outputs: 0 none, 1 reorganise, 2 rebuild.",
        maximum=2,
    ),
    PropertySpec(
        "IndexMaintenanceLogLevel",
        "1",
        "Index maintenance recorded: 0 failures, 1 work done, 2 every index examined.",
        maximum=2,
    ),
    PropertySpec("LogRetentionPeriod", "-1", "Days of history kept; -1 keeps all.", minimum=-1),
    PropertySpec(
        "MaxConcurrentHandlers",
        "4",
        "Most processes running at once over the fleet, and a worker's default concurrency.",
        minimum=1,
    ),
    PropertySpec(
        "ProcessManagerAgentJobName",
        "RunSprockit",
        "The coordinator's name in status and logs.",
        "NVARCHAR",
    ),
    PropertySpec(
        "ProcessManagerPollInterval",
        "10",
        "Seconds between activity samples, and before unclaimed work is published again.",
        "FLOAT",
        minimum=0.01,
    ),
    PropertySpec(
        "RollingAverageBatchCount",
        "10",
        "How many of a process's latest successes make its average duration.",
        minimum=1,
    ),
    PropertySpec(
        "RollingAverageBatchDays",
        "127",
        "Weekdays whose batches count in averages: add 1 for Sunday, 2 Monday ... 64 Saturday.",
        maximum=127,
    ),
    VERSION_PROPERTY,
    PropertySpec(
        "SqlActivityRetentionPeriod", "14", "Days of SqlActivity kept; -1 keeps all.", minimum=-1
    ),
    PropertySpec(
        "SsisPerfmonRetentionPeriod",
        "14",
        "Days of SsisPerformanceCounters kept; -1 keeps all.",
        minimum=-1,
    ),
)

_SPECS_BY_KEY = {spec.name.casefold(): spec for spec in PROPERTY_SPECS}


def get_property_spec(name: str) -> PropertySpec:
    if spec := _SPECS_BY_KEY.get(name.casefold()):
        return spec
    hint = format_suggestion(name, (spec.name for spec in PROPERTY_SPECS))
    raise InvalidInputError(
        f"There is no property '{name}'.{hint or ' See `orchestrator property list`.'}"
    )


class Properties(NamedTuple):
    """The typed values of the properties that control a batch."""

    batch_timeout_minutes: float
    max_concurrent_handlers: int
    poll_interval_seconds: float
    index_rebuild_mode: int
    fragmentation_threshold: float
    index_log_level: int
    average_count: int
    average_days: int
    #: For the log, SqlActivity and SsisPerformanceCounters. -1 keeps all.
    retention_days: tuple[int, ...]

    @classmethod
    def from_stored_values(cls, stored: Mapping[str, str]) -> Self:
        """Parse and validate every value in `stored`, since users can edit the table directly."""
        values = {}
        for spec in PROPERTY_SPECS:
            try:
                values[spec.name] = spec.parse_value(stored.get(spec.name, spec.default))
            except InvalidInputError as error:
                hint = f"Correct it with `orchestrator property set {spec.name} VALUE`."
                raise InvalidInputError(f"In the Property table, {error} {hint}") from None
        return cls(
            batch_timeout_minutes=float(values["BatchTimeout"]),
            max_concurrent_handlers=int(values["MaxConcurrentHandlers"]),
            poll_interval_seconds=float(values["ProcessManagerPollInterval"]),
            index_rebuild_mode=int(values["DefaultIndexRebuildMode"]),
            fragmentation_threshold=float(values["DefaultIndexRebuildFragmentationThreshold"]),
            index_log_level=int(values["IndexMaintenanceLogLevel"]),
            average_count=int(values["RollingAverageBatchCount"]),
            average_days=int(values["RollingAverageBatchDays"]),
            retention_days=tuple(
                int(values[f"{log}RetentionPeriod"])
                for log in ("Log", "SqlActivity", "SsisPerfmon")
            ),
        )
