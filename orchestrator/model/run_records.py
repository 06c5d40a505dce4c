"""What an execution depended on, from which a later batch decides whether anything has changed."""

from collections.abc import Mapping
from hashlib import blake2b

from orchestrator.model.records import Record

#: From this size, a table's contents are not always read, and its fingerprint is shared.
LARGE_TABLE_ROW_COUNT = 10_000


class Fingerprint(Record, frozen=True):
    """Digests of a table, a view, a routine or a set of files. The default is an absent object."""

    #: Of a table's columns, or of the code of a view or a routine.
    definition: str = ""
    #: Of the defaults, the triggers and the unique indexes. If the job defines the object, also of
    #: everything that dropping it would drop, such as its other indexes.
    dependents: str = ""
    #: Of the row versions or the file times, which change at every write. Empty if there are none.
    version: str = ""
    #: Of the contents. Empty if computing it would cost too much.
    content: str = ""
    row_count: int = 0
    #: The number of consecutive comparisons at which the contents may have differed.
    change_count: int = 0
    #: A file had just been written, so the next write may not have changed its times.
    is_recent: bool = False

    def has_same_rows(self, other: Fingerprint) -> bool:
        """Return whether both fingerprints prove the same rows, or neither describes any."""
        if self.content and other.content:
            return self.content == other.content
        return self.version == other.version and bool(self.version or self.content == other.content)


class RunRecord(Record, frozen=True):
    """The state of a job's code, parameters and resources at one successful execution."""

    code_digest: str
    #: By key, for each parameter that the code takes. A parameter with no value has "".
    parameter_digests: Mapping[str, str] = {}
    # The remaining fields are set only in a batch that skips unchanged work.
    #: The code can also take a parameter that had no value, and so is not in `parameter_digests`.
    takes_every_parameter: bool = False
    #: Why the execution ran, as a clause. Empty if it was skipped.
    reason: str = ""
    #: Why the next batch cannot skip the job, as a clause. None if it may.
    forced_run_reason: str | None = "its last success did not record its resources"
    #: No transaction covered an output, so its fingerprint may include another program's write.
    needs_confirmation: bool = False
    #: By `TrackedResource.key`.
    fingerprints: Mapping[str, Fingerprint] = {}
    #: The keys in `fingerprints` of the resources that the job writes.
    output_keys: tuple[str, ...] = ()
    #: The execution that did the work, and its duration. A skipped execution copies both.
    execution_id: int = 0
    work_seconds: float = 0
    #: The time that it takes to find that the resources are unchanged.
    comparison_seconds: float = 0

    def describe_outcome(self) -> str:
        """Return a sentence that says why the execution ran or was skipped."""
        if self.reason:
            return f"It ran because {self.reason}."
        return (
            "Skipped: its code, parameters, inputs and outputs are as execution "
            f"{self.execution_id} left them."
        )


class SkipSpec(Record, frozen=True):
    """What a handler needs in order to skip a job that is unchanged."""

    #: The record of the job's latest execution, if that succeeded or was skipped as unchanged.
    previous: RunRecord | None = None
    #: A reason to run the job whatever its resources, as a clause.
    reason: str | None = None
    #: The fingerprints of large tables that other executions of the batch have just taken, by key.
    recent_fingerprints: Mapping[str, Fingerprint] = {}


def compute_digest(*values: object) -> str:
    """Return a 96-bit digest of `values`, whose `repr` must be the same in every program."""
    return blake2b(ascii(values).encode(), digest_size=12).hexdigest()
