"""The token that an execution stores so that a later attempt can recover its outcome."""

from datetime import datetime

from msgspec.structs import astuple

from orchestrator.model.execution_errors import Failure
from orchestrator.model.records import Record


class UncollectedLogResult(Record, frozen=True):
    """The results of completed work whose log entries could not be collected."""

    watermark_time: datetime | None = None
    tolerated_errors: tuple[Failure, ...] = ()


class RecoveryToken(Record, frozen=True):
    """The input of a recovery attempt. An empty token is falsy, and means no recovery is needed."""

    #: The transaction id or SSIS execution id by which the server can report the outcome.
    server_id: str | None = None
    #: The output table may hold rows that no later attempt could identify and replace.
    has_untagged_rows: bool = False
    #: Repeating the work cannot duplicate a row, whether or not it was committed.
    is_idempotent: bool = False
    #: The work timed out, so the recovery attempt continues to stop it.
    is_stopping_after_timeout: bool = False
    #: Set if the work is complete, so that the recovery attempt only collects log entries.
    deferred_collection: UncollectedLogResult | None = None

    def __bool__(self) -> bool:
        return any(astuple(self))
