"""The record of what an execution did to one resource."""

from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from orchestrator.model.execution import Effect


class WriteOutcome(StrEnum):
    COMPLETE = "Complete"
    #: The execution failed, and has or may have changed the resource.
    PARTIAL = "Partial"
    #: The execution was skipped as unchanged, which confirms that the resource is up to date.
    UNCHANGED = "Unchanged"


#: The outcome of a failed execution. An effect that is missing here has changed no resource.
OUTCOME_BY_EFFECT = {
    Effect.COMPLETE: WriteOutcome.COMPLETE,
    Effect.PARTIAL: WriteOutcome.PARTIAL,
    Effect.UNKNOWN: WriteOutcome.PARTIAL,
}


class ResourceWrite(NamedTuple):
    resource_key: str
    resource_name: str
    process_id: int
    execution_id: int
    batch_id: int
    #: The name of the target on which the execution ran, or None.
    target: str | None
    environment: str | None
    start: datetime
    end: datetime
    outcome: WriteOutcome
