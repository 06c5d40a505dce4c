"""Schedules, and the origin of a batch."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from orchestrator.model.process import DEFAULT_GROUP


class Schedule(NamedTuple):
    cron: str
    group: str = DEFAULT_GROUP
    enabled: bool = True
    #: None for the project's time zone.
    timezone: str | None = None
    #: In the form of `--param`: a name can have a `process:` prefix.
    parameters: Mapping[str, str] = {}
    select: Sequence[str] = ()
    #: None for the project's setting.
    skip_unchanged: bool | None = None
    exclude: Sequence[str] = ()


class BatchOrigin(StrEnum):
    """The type of trigger that started a batch."""

    MANUAL = "Manual"
    SCHEDULE = "Schedule"
    FOLLOW_ON = "FollowOn"
    BACKFILL = "Backfill"
