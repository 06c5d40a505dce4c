"""Takes the fingerprints of one job's resources."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from sqlalchemy import URL

from orchestrator.changes.files import take_file_fingerprint
from orchestrator.changes.resources import ChangeDetectionError, DatabaseLogin, TrackedResource
from orchestrator.changes.rows import RowReader
from orchestrator.changes.sessions import acquire_session, release_session
from orchestrator.config.project import Project
from orchestrator.databases.base import Database
from orchestrator.databases.connectivity import find_missing_file
from orchestrator.databases.fingerprints import DatabaseObject, Fingerprinter
from orchestrator.databases.normalization import normalize_sql
from orchestrator.databases.session import Session, SessionListener
from orchestrator.databases.targets import describe_connection, get_target_address, resolve_target
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.file_patterns import expand_file_pattern
from orchestrator.model.formatting import get_first_line
from orchestrator.model.run_records import Fingerprint, compute_digest


class ResourceObserver:
    """Observes resources, through a session of the process or else through its own sessions."""

    def __init__(
        self, project: Project, parameters: Mapping[str, str], listener: SessionListener
    ) -> None:
        self._project, self._parameters, self._listener = project, parameters, listener
        self._sessions: dict[DatabaseLogin, tuple[Database, URL, Session]] = {}
        #: By resource key: the time of the reads that every later comparison must repeat.
        self.comparison_seconds: dict[str, float] = {}
        #: The time of all observations so far.
        self.elapsed_seconds = 0.0

    def get_database(self, login: DatabaseLogin) -> Database:
        return describe_connection(self._project, login.target.connection).database

    def get_fingerprinter(
        self, login: DatabaseLogin, session: Session | None = None
    ) -> Fingerprinter:
        """Return a fingerprinter on `session`, or by default on the observer's own session."""
        if (fingerprinter_class := self.get_database(login).get_fingerprinter_class()) is None:
            raise ChangeDetectionError(f"changes cannot be detected on '{login.target.connection}'")
        if session is None and login not in self._sessions:
            database, url = resolve_target(self._project, *login)
            self._sessions[login] = database, url, acquire_session(database, url, self._listener)
        return fingerprinter_class(session or self._sessions[login][2])

    def inspect_objects(
        self, resources: Sequence[TrackedResource], session: Session | None = None
    ) -> dict[str, DatabaseObject]:
        """Return the database objects among `resources` by key, with one request for each login."""
        objects: dict[str, DatabaseObject] = {}
        for login in dict.fromkeys(resource.login for resource in resources if resource.login):
            references = {r.key: r.reference for r in resources if r.login == login and r.reference}
            with self._observe_subject(f"the catalog of '{login.target.name}'"):
                if session is None and find_missing_file(*resolve_target(self._project, *login)):
                    objects |= dict.fromkeys(references, DatabaseObject())
                else:
                    fingerprinter = self.get_fingerprinter(login, session)
                    inspected = fingerprinter.inspect_objects(list(references.values()))
                    objects |= zip(references, inspected, strict=True)
        for resource in resources:
            if (
                database_object := objects.get(resource.key)
            ) and database_object.unsupported_reason:
                raise ChangeDetectionError(f"{resource.name} {database_object.unsupported_reason}")
        return objects

    def describe_object(
        self, resource: TrackedResource, database_object: DatabaseObject
    ) -> Fingerprint:
        """Return the part of the fingerprint that needs no row to be read."""
        assert resource.login
        if not database_object.exists:
            return Fingerprint()
        tokenizer = self.get_database(resource.login).get_tokenizer()
        code = [normalize_sql(text, tokenizer) for text in database_object.code]
        triggers = sorted(normalize_sql(text, tokenizer) for text in database_object.triggers)
        dependents = database_object.dependents if resource.is_defined else ""
        return Fingerprint(
            compute_digest(database_object.columns, code),
            compute_digest(
                dependents, database_object.defaults, triggers, database_object.unique_indexes
            ),
        )

    def take_fingerprint(
        self,
        resource: TrackedResource,
        database_object: DatabaseObject | None,
        previous: Fingerprint | None,
        recent: Fingerprint | None = None,
        session: Session | None = None,
        *,
        requires_content: bool = False,
    ) -> Fingerprint:
        """Return the fingerprint of `resource`, which is a file pattern if it has no object.

        `previous` is from the job's last success, and `recent` is from this batch. Either saves
        reading the contents if it has the current version. An output that has row versions gets
        its contents read only with `requires_content`.
        """
        with self._observe_subject(resource.name):
            if database_object is None:
                pattern = expand_file_pattern(resource.name, self._parameters).glob
                return take_file_fingerprint(
                    self._project.root, pattern, recent or previous, self._listener.raise_if_stopped
                )
            fingerprint = self.describe_object(resource, database_object)
            has_known_tables = resource.is_inferred and not database_object.is_table
            if has_known_tables or not (resource.uses_rows and database_object.relation_sql):
                return fingerprint
            assert resource.login
            reader = RowReader(
                self.get_fingerprinter(resource.login, session),
                database_object,
                resource.row_filter,
                (get_target_address(self._project, resource.login.target), fingerprint.definition),
            )
            started_at = time.monotonic()
            fingerprint = reader.add_row_digest(fingerprint)
            self.comparison_seconds[resource.key] = time.monotonic() - started_at
            if fingerprint.content or (resource.is_output and not requires_content):
                return fingerprint
            return reader.add_content(fingerprint, None if requires_content else previous, recent)

    def cancel_observation(self) -> None:
        """Interrupt the observer's own sessions. This is called from another thread."""
        for _, _, session in list(self._sessions.values()):
            session.cancel_statement()
            session.abort_connection()

    def close(self, *, is_reusable: bool = True) -> None:
        while self._sessions:
            database, url, session = self._sessions.popitem()[1]
            if is_reusable:
                release_session(database, url, session)
            else:
                with suppress(ProcessFailed):
                    session.close()

    @contextmanager
    def _observe_subject(self, subject: str) -> Iterator[None]:
        """Time the block, and convert its errors to ChangeDetectionError."""
        started_at = time.monotonic()
        try:
            yield
        except (ProcessFailed, InvalidInputError, OSError) as error:
            self.close(is_reusable=False)
            self._listener.raise_if_stopped()
            cause = get_first_line(str(error)).rstrip(".")
            raise ChangeDetectionError(f"{subject} could not be read: {cause}") from error
        finally:
            self.elapsed_seconds += time.monotonic() - started_at
