"""Compares one job with its last success, and collects the fingerprints for its next record.

An input's fingerprint must describe what the work read, and an output's what the work left:

- In a snapshot transaction, both are taken in that transaction, before its commit.
- Otherwise an input is observed before and after the work, and must not have changed between.
  An output is observed before the commit if the work has a transaction, or else after the work.
- Where a read waits for other transactions, only an output that they do not write is observed
  before the commit. Reading any other table while holding locks could cause a deadlock.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from orchestrator.changes.observer import ResourceObserver
from orchestrator.changes.resources import (
    ChangeDetectionError,
    DatabaseLogin,
    TrackedResource,
    describe_hazard,
    find_forced_run_reason,
    list_tracked_resources,
)
from orchestrator.changes.rows import count_change, needs_content
from orchestrator.changes.signature import PER_BATCH_KEYS, compute_parameter_digests
from orchestrator.config.project import Project
from orchestrator.config.variables import expand_variables
from orchestrator.databases.fingerprints import DatabaseObject
from orchestrator.databases.normalization import normalize_sql
from orchestrator.databases.session import Session, SessionListener
from orchestrator.databases.targets import get_process_target
from orchestrator.model.batch import BatchContext
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.parameters import EXECUTION_ID, Parameters, get_parameter_key
from orchestrator.model.process import Definition
from orchestrator.model.run_records import Fingerprint, RunRecord, SkipSpec
from orchestrator.model.targets import Target

#: A job is not tracked if a comparison takes longer than this, and than this share of its work.
_MAX_COMPARISON_SECONDS, _MAX_COMPARISON_SHARE = 1, 0.5
#: The factor by which an untracked run lowers the comparison's time, so that it is measured again.
_COMPARISON_DECAY = 0.95
_UNCONFIRMED = "its last run had no transaction, and no second run has confirmed its result"
_TOO_COSTLY = "comparing its tables takes more than half as long as running it"


class TrackedJob(NamedTuple):
    definition: Definition
    target: Target | None
    context: BatchContext
    watermark: str | None
    code_digest: str


class ChangeTracker:
    """Tracks one execution. No method fails because a resource cannot be observed."""

    def __init__(
        self, project: Project, job: TrackedJob, spec: SkipSpec, listener: SessionListener
    ) -> None:
        self._project, self._job, self._spec = project, job, spec
        self._definition = definition = job.definition
        self._previous_fingerprints = spec.previous.fingerprints if spec.previous else {}
        self._parameters = Parameters(
            definition, job.context.parameters, expand_variables, job.watermark
        )
        self._observer = ResourceObserver(project, self._parameters, listener)
        self._resources: list[TrackedResource] = []
        self._objects: dict[str, DatabaseObject] = {}
        self._before: dict[str, Fingerprint] = {}
        self._after: dict[str, Fingerprint] = {}
        self._snapshot_login: DatabaseLogin | None = None
        self._locked_keys: set[str] = set()
        self._reason = ""
        #: Why this execution's record will not allow a skip.
        self._forced_run_reason = find_forced_run_reason(
            project, definition, job.target, job.context
        )
        if not (self._forced_run_reason or definition.skip_unchanged) and _is_too_costly(
            spec.previous
        ):
            self._forced_run_reason = _TOO_COSTLY

    @property
    def prefers_transaction(self) -> bool:
        """Whether the process is a procedure whose call would be one transaction anyway."""
        definition, inferred = self._definition, self._definition.inferred
        if self._forced_run_reason or definition.transaction is not None or definition.output_table:
            return False
        database = self._observer.get_database(self._get_process_login())
        fingerprinter_class = database.get_fingerprinter_class()
        return bool(
            fingerprinter_class
            and fingerprinter_class.has_atomic_calls
            and inferred
            and inferred.code
            and not (inferred.code.controls_transactions or inferred.code.hazard)
        )

    def find_run_reason(self) -> str | None:
        """Return why the job must run, as a clause, or None if it is unchanged."""
        job, reason = self._job, None
        if not self._forced_run_reason:
            with self._catch_detection_error():
                self._resources = list_tracked_resources(
                    self._project, job.definition, job.target, job.context.scopes
                )
                self._objects = self._inspect_objects(self._resources, None)
                reason = self._spec.reason or self._find_change()
        self._reason = self._forced_run_reason or reason or ""
        return self._reason or None

    def override_skip(self, reason: str) -> None:
        """Record that the job runs for `reason`, although it is unchanged."""
        self._reason = reason

    def observe_inputs(self) -> None:
        """Observe the inputs, before work that `begin_transaction` does not start."""
        self._observe_inputs(self._resources)

    def begin_transaction(self, session: Session) -> None:
        """Begin the transaction of the work, in the process's own database."""
        login = self._get_process_login()
        local = [r for r in self._resources if r.login == login]
        # Work that updates rows expects to see concurrent commits.
        if self._forced_run_reason or not local or describe_hazard(self._definition):
            self.observe_inputs()
            session.begin()
            return
        fingerprinter = self._observer.get_fingerprinter(login, session)
        self._snapshot_login = login if fingerprinter.has_snapshots else None
        self._observe_inputs([r for r in self._resources if not self._is_in_snapshot(r)])
        self._locked_keys = {r.key for r in local if r.is_output}
        fingerprinter.begin_transaction(
            [self._objects[r.key] for r in local if r.uses_rows and not r.is_output],
            [self._objects[r.key] for r in local if r.is_output],
        )

    def observe_before_commit(
        self, find_session: Callable[[DatabaseLogin], Session | None]
    ) -> None:
        """Observe the resources for which `find_session` returns a session of the work.

        Raise ProcessFailed if an error has ended that session's transaction.
        """
        for login in dict.fromkeys(r.login for r in self._resources if r.login):
            if self._forced_run_reason or not (session := find_session(login)):
                continue
            fingerprinter = self._observer.get_fingerprinter(login, session)
            resources = [
                r
                for r in self._resources
                if r.login == login
                and (fingerprinter.has_snapshots or r.is_exclusive or r.key in self._locked_keys)
            ]
            if not resources:
                continue
            has_transaction = session.is_in_transaction()
            with (
                self._catch_detection_error(),
                fingerprinter.protect_transaction() if has_transaction else nullcontext(),
            ):
                self._observe_after_work(resources, session)
            if has_transaction and self._forced_run_reason and not session.is_in_transaction():
                raise ProcessFailed(
                    f"The transaction was rolled back, because {self._forced_run_reason}."
                )

    def build_skip_record(self) -> RunRecord:
        assert self._spec.previous
        return self._spec.previous._replace(reason="", fingerprints=self._before)

    def complete_record(self, record: RunRecord) -> RunRecord:
        """Observe the remaining resources after the work, and return `record` with the results."""
        if not self._forced_run_reason:
            with self._catch_detection_error():
                self._observe_after_work(
                    [r for r in self._resources if r.key not in self._after], None
                )
        seconds = sum(self._observer.comparison_seconds.values())
        if self._spec.previous and self._forced_run_reason == _TOO_COSTLY:
            seconds = self._spec.previous.comparison_seconds * _COMPARISON_DECAY
        record = record._replace(
            reason=self._reason,
            forced_run_reason=self._forced_run_reason,
            work_seconds=round(max(0, record.work_seconds - self._observer.elapsed_seconds), 3),
            comparison_seconds=round(seconds, 3),
        )
        if self._forced_run_reason:
            return record
        output_keys = tuple(r.key for r in self._resources if r.is_output)
        needs_confirmation = any(
            self._reason != _UNCONFIRMED
            or not _is_same_result(self._after[r.key], self._previous_fingerprints[r.key])
            for r in self._resources
            if self._is_unguarded_output(r)
        )
        return record._replace(
            fingerprints=self._after, output_keys=output_keys, needs_confirmation=needs_confirmation
        )

    def cancel_observation(self) -> None:
        """Interrupt an observation outside the work's sessions. Call it from another thread."""
        self._observer.cancel_observation()

    def close(self, *, is_stopped: bool = False) -> None:
        self._observer.close(is_reusable=not is_stopped)

    def _find_change(self) -> str | None:
        job, previous = self._job, self._spec.previous
        if previous is None:
            return "it has no earlier success to compare with"
        if previous.code_digest != job.code_digest:
            return "its definition or code has changed"
        if reason := self._find_parameter_change(previous) or previous.forced_run_reason:
            return reason
        if {r.key for r in self._resources} != previous.fingerprints.keys():
            return "it uses other resources than at its last success"
        # The cheapest comparisons come first.
        for resource in sorted(
            self._resources, key=lambda r: previous.fingerprints[r.key].row_count
        ):
            if not _is_unchanged(
                resource, self._observe_before_work(resource), previous.fingerprints[resource.key]
            ):
                return (
                    f"its {'output' if resource.is_output else 'input'} {resource.name} has changed"
                )
        return _UNCONFIRMED if previous.needs_confirmation else None

    def _find_parameter_change(self, previous: RunRecord) -> str | None:
        job, expected = self._job, previous.parameter_digests
        if get_parameter_key(EXECUTION_ID) in expected and not job.definition.skip_unchanged:
            return f"it takes the parameter {EXECUTION_ID}"
        if previous.takes_every_parameter:
            new_keys = sorted(set(self._parameters) - PER_BATCH_KEYS - expected.keys())
            expected = {**expected, **dict.fromkeys(new_keys, "")}
        actual = compute_parameter_digests(
            expected,
            job.definition,
            job.context.parameters,
            job.watermark,
            job.context.installation_id,
        )
        return next(
            (
                f"its parameter {key} has changed"
                for key in expected
                if actual[key] != expected[key]
            ),
            None,
        )

    def _inspect_objects(
        self, resources: Sequence[TrackedResource], session: Session | None
    ) -> dict[str, DatabaseObject]:
        objects = self._observer.inspect_objects(resources, session)
        if not self._definition.skip_unchanged:
            for resource in resources:
                if resource.is_output and resource.login:
                    self._check_generated_columns(resource, resource.login, objects[resource.key])
        return objects

    def _check_generated_columns(
        self, resource: TrackedResource, login: DatabaseLogin, table: DatabaseObject
    ) -> None:
        """Raise ChangeDetectionError if `table` would generate other values for the same rows."""
        database, inferred = self._observer.get_database(login), self._definition.inferred
        rules = database.get_volatility_rules()
        sql = normalize_sql(table.generated_sql, database.get_tokenizer())
        if volatility := rules and rules.describe_volatility(sql):
            raise ChangeDetectionError(f"a column of {resource.name} {volatility}")
        code = inferred.code if inferred and resource.is_inferred else None
        if table.has_identity_column and (not code or resource.name in code.kept_identities):
            raise ChangeDetectionError(f"{resource.name} generates new keys at each load")
        if table.triggers and not code:
            raise ChangeDetectionError(f"{resource.name} has a trigger that has not been analyzed")

    def _observe_inputs(self, resources: Sequence[TrackedResource]) -> None:
        if not self._forced_run_reason:
            with self._catch_detection_error():
                for resource in resources:
                    if not resource.is_output:
                        self._observe_before_work(resource)

    def _observe_before_work(self, resource: TrackedResource) -> Fingerprint:
        key = resource.key
        if key not in self._before:
            database_object, previous = self._objects.get(key), self._previous_fingerprints.get(key)
            self._before[key] = self._reuse_recent_fingerprint(resource, previous) or (
                self._observer.take_fingerprint(
                    resource, database_object, previous, self._spec.recent_fingerprints.get(key)
                )
            )
        return self._before[key]

    def _reuse_recent_fingerprint(
        self, resource: TrackedResource, previous: Fingerprint | None
    ) -> Fingerprint | None:
        """Return the fingerprint that another execution has just taken, if that is sufficient."""
        recent = self._spec.recent_fingerprints.get(resource.key)
        if resource.uses_dependents or not (recent and resource.is_inferred and resource.uses_rows):
            return None
        if (
            self._observer.describe_object(resource, self._objects[resource.key]).definition
            != recent.definition
        ):
            return None
        if previous and recent.version and recent.version == previous.version:
            return previous
        return (
            count_change(recent, previous)
            if recent.content or not needs_content(recent, previous)
            else None
        )

    def _observe_after_work(
        self, resources: Sequence[TrackedResource], session: Session | None
    ) -> None:
        objects = self._inspect_objects(resources, session)
        for resource in resources:
            key, before = resource.key, self._before.get(resource.key)
            after = self._observer.take_fingerprint(
                resource,
                objects.get(key),
                self._previous_fingerprints.get(key),
                before or self._spec.recent_fingerprints.get(key),
                session,
                requires_content=self._is_unguarded_output(resource),
            )
            is_observable = (
                bool(objects[key].relation_sql) if key in objects else bool(after.content)
            )
            if resource.must_exist and not is_observable:
                raise ChangeDetectionError(f"{resource.name} is not a table, a view or a file")
            # SQL Server hides a table from a login that can use it only through other objects.
            if resource.is_inferred and not (resource.is_defined or objects[key].exists):
                raise ChangeDetectionError(f"{resource.name} was not found")
            is_in_snapshot = session is not None and self._is_in_snapshot(resource)
            if not (resource.is_output or is_in_snapshot) and not (
                before
                and before.version == after.version
                and _is_unchanged(resource, after, before)
            ):
                raise ChangeDetectionError(f"its input {resource.name} changed while it last ran")
            self._after[key] = after

    def _is_unguarded_output(self, resource: TrackedResource) -> bool:
        """Return whether the SQL writes `resource` while another program can write it too."""
        if self._definition.skip_unchanged or not (resource.is_output and resource.is_inferred):
            return False
        return resource.key not in self._locked_keys or self._objects[resource.key].is_external

    def _is_in_snapshot(self, resource: TrackedResource) -> bool:
        is_local = resource.login is not None and resource.login == self._snapshot_login
        return is_local and not self._objects[resource.key].is_external

    def _get_process_login(self) -> DatabaseLogin:
        target = get_process_target(self._project, self._definition, self._job.target)
        return DatabaseLogin(target, self._definition.credentials)

    @contextmanager
    def _catch_detection_error(self) -> Iterator[None]:
        try:
            yield
        except ChangeDetectionError as error:
            self._forced_run_reason = str(error)


def _is_unchanged(resource: TrackedResource, current: Fingerprint, earlier: Fingerprint) -> bool:
    return (
        current.definition == earlier.definition
        and (current.dependents == earlier.dependents or not resource.uses_dependents)
        and current.has_same_rows(earlier)
    )


def _is_same_result(current: Fingerprint, earlier: Fingerprint) -> bool:
    # `dependents` is not compared, because it has names that a server generates at each CREATE.
    return current.definition == earlier.definition and current.has_same_rows(earlier)


def _is_too_costly(previous: RunRecord | None) -> bool:
    return previous is not None and previous.comparison_seconds > max(
        _MAX_COMPARISON_SECONDS, previous.work_seconds * _MAX_COMPARISON_SHARE
    )
