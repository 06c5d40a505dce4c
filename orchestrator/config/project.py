"""Finds the project directory, and holds its settings."""

import datetime
import glob
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
lazy from zoneinfo import ZoneInfo

from orchestrator.config.dotenv_files import load_dotenv_files
from orchestrator.config.files import is_path_present
from orchestrator.config.variables import expand_url, expand_variables
from orchestrator.model.errors import (
    Diagnostic,
    InvalidConfigurationError,
    InvalidInputError,
)
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.names import normalize_name, quote_name_part, split_name
from orchestrator.model.process import Definition, RetryPolicy
from orchestrator.model.schedules import Schedule
from orchestrator.model.targets import TargetGroup
lazy from orchestrator.config.settings.loader import has_store_setting, read_settings

SETTINGS_FILE = "orchestrator.toml"
PROCESS_DIRECTORY = "processes"
STATE_DIRECTORY = ".orchestrator"
#: Gives a process its project directory. Unlike ORCHESTRATOR_PROJECT, it does not affect commands.
PROCESS_PROJECT_VARIABLE = "SPROCKIT_PROJECT"
DEFAULT_STORE = f"sqlite:///{STATE_DIRECTORY}/store.db"
_SQLITE_URL_PATTERN = re.compile(r"(sqlite:///)([^?]+)(.*)")


@dataclass(frozen=True)
class Project:
    """A project's directory and settings.

    URLs and parameter values still contain `${NAME}`, which is expanded where they are used.
    """

    root: Path
    store: str = DEFAULT_STORE
    broker: str | None = None
    timezone: str = "UTC"
    lease_seconds: float = 30
    #: URLs, by name as the settings spell it.
    connections: dict[str, str] = field(default_factory=dict)
    #: The `definitions` setting of each connection that has one, as a path from `root`.
    definition_directories: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)
    target_groups: dict[str, TargetGroup] = field(default_factory=dict)
    #: Sizes, by name in lower case.
    pools: dict[str, int] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    #: The errors of invalid schedules, which are omitted. They do not affect the other schedules.
    schedule_errors: Sequence[Diagnostic] = ()
    #: Apprise URLs.
    alerts: tuple[str, ...] = ()
    #: The base URL of the links in alerts.
    dashboard_url: str | None = None
    ignore_resources: tuple[str, ...] = ()
    #: By resource pattern.
    max_age_hours: dict[str, float] = field(default_factory=dict)
    max_follow_ons: int = 100
    skip_unchanged: bool = False
    #: The encoding of SQL files that have no byte-order mark.
    sql_encoding: str = "utf-8"
    retry: RetryPolicy = field(default_factory=RetryPolicy)
    #: The ORCHESTRATOR_ENV whose overlay file was merged into the settings.
    environment: str | None = None
    #: The SQLite store to create for an environment whose settings name none of its own.
    new_store: str | None = None
    #: The store in the settings, if `store` is the environment's own SQLite file next to it.
    inherited_store: str | None = None
    #: The settings files with their modification times, or None if `load` did not
    #: create the project.
    settings_files: tuple[tuple[Path, int], ...] | None = None

    @classmethod
    def find(cls) -> Self:
        """Load the current project, after adding its `.env` files to the environment."""
        root, parent_root = find_project_root(), os.environ.get(PROCESS_PROJECT_VARIABLE)
        load_dotenv_files(root, Path(parent_root) if parent_root else None)
        return cls.load(root)

    @classmethod
    def load(cls, root: Path) -> Self:
        """Read the settings in `root`, with the overlay and the ORCHESTRATOR_* variables."""
        project = cls(root, settings_files=list_settings_files(root))
        if project.settings_files:
            project = replace(
                project, **read_settings([path for path, _ in project.settings_files])
            )
        environment = os.environ.get("ORCHESTRATOR_ENV") or None
        if store := os.environ.get("ORCHESTRATOR_STORE"):
            project = replace(project, store=store)
        elif environment and not has_store_setting(root / f"orchestrator.{environment}.toml"):
            url = project._get_environment_store(environment)
            if url and project._has_sqlite_file(url):
                project = replace(project, store=url, inherited_store=project.store)
            else:
                project = replace(project, new_store=url)
        elif project.store == DEFAULT_STORE and not (
            environment or project._has_sqlite_file(DEFAULT_STORE)
        ):
            project = replace(
                project, new_store=DEFAULT_STORE if project.list_environment_stores() else None
            )
        return replace(
            project,
            environment=environment,
            broker=os.environ.get("ORCHESTRATOR_BROKER", project.broker) or None,
        )

    @property
    def overlay_name(self) -> str | None:
        return self.environment and f"orchestrator.{self.environment}.toml"

    def list_environment_stores(self) -> list[str]:
        """Return the URLs of the existing per-environment SQLite stores next to `store`."""
        match = _SQLITE_URL_PATTERN.fullmatch(expand_url(self.store, keep_unset=True))
        if match is None:
            return []
        path = self.root / match[2]
        pattern = f"{glob.escape(path.stem)}.*{glob.escape(path.suffix)}"
        names = (file.name.removesuffix(path.suffix) for file in sorted(path.parent.glob(pattern)))
        urls = (self._get_environment_store(name.removeprefix(f"{path.stem}.")) for name in names)
        return list(filter(None, urls))

    def _get_environment_store(self, environment: str) -> str | None:
        """Return the SQLite store URL for `environment`, or None if `store` is not SQLite.

        If `store` is the file `store.db`, the result is the URL of `store.ENVIRONMENT.db`.
        """
        if match := _SQLITE_URL_PATTERN.fullmatch(self.store):
            path = Path(match[2])
            return f"{match[1]}{path.with_stem(f'{path.stem}.{environment}')}{match[3]}"
        return None

    def _has_sqlite_file(self, url: str) -> bool:
        match = _SQLITE_URL_PATTERN.fullmatch(expand_url(url, keep_unset=True))
        return match is not None and is_path_present(self.root / match[2])

    @property
    def tzinfo(self) -> datetime.tzinfo:
        return _load_timezone(self.timezone)

    @property
    def all_parameters(self) -> list[tuple[str, str]]:
        """The (name, value) pairs of the project and of each schedule."""
        tables = (self.parameters, *(schedule.parameters for schedule in self.schedules.values()))
        return [pair for table in tables for pair in table.items()]

    def check_schedules(self) -> None:
        """Raise InvalidConfigurationError if any schedule is invalid."""
        if self.schedule_errors:
            raise InvalidConfigurationError(self.schedule_errors)

    def get_schedule_timezone(self, schedule: Schedule) -> datetime.tzinfo:
        return _load_timezone(schedule.timezone or self.timezone)

    def check_environment(self, expected: str | None) -> None:
        """Raise InvalidInputError unless `expected` is None or this project's environment.

        `expected` is the environment with which a batch was submitted.
        """
        if expected not in (None, self.environment):
            raise InvalidInputError(
                f"The batch was submitted with ORCHESTRATOR_ENV={expected}, which is not set for "
                "this program. Set it here too."
            )

    def resolve_connection_name(self, name: str) -> str:
        """Return the configured spelling of connection `name`, or raise InvalidInputError."""
        return _resolve_name(
            name, self.connections, "connection", f"[connections.{name}] with a url"
        )

    def resolve_target_group_name(self, name: str) -> str:
        missing_setting = f"[target_groups.{name}] with an include list"
        return _resolve_name(name, self.target_groups, "target group", missing_setting)

    def resolve_pool_name(self, name: str) -> str:
        return _resolve_name(name, self.pools, "pool", f"{name} = SIZE, under [pools],")

    def get_connection_name(self, definition: Definition) -> str | None:
        """Return the connection name of `definition`.

        A procedure name or package name can imply the connection. Return None if `definition`
        has a target group or no connection. Raise InvalidInputError if its connection is
        unknown.
        """
        if definition.connection:
            return self.resolve_connection_name(definition.connection)
        traits = definition.traits
        if definition.target_group or not (traits.calls_procedure or traits.catalog_connection):
            return None
        name = split_name(definition.body)[0]
        if traits.catalog_connection and _find_name(name, self.connections) is None:
            name = traits.catalog_connection
        try:
            return self.resolve_connection_name(name)
        except InvalidInputError as error:
            raise InvalidInputError(
                f"{error} Or give the process a 'connection' attribute."
            ) from None

    def get_location_name(self, definition: Definition) -> str:
        """Return the name of the process's target group or connection, or "" if it has neither."""
        return definition.target_group or self.get_connection_name(definition) or ""

    def get_representative_connection(self, definition: Definition) -> str | None:
        """Return the name of a connection that determines the SQL dialect of `definition`, or None.

        For a target group, this is the connection of the first `include` rule.
        """
        if definition.target_group:
            group = self.target_groups[self.resolve_target_group_name(definition.target_group)]
            return self.resolve_connection_name(group.include[0].connection)
        return self.get_connection_name(definition)

    def get_procedure_name(self, definition: Definition) -> str:
        """Return the procedure name of `definition`, without any connection prefix.

        This is the name that is sent to the database server.
        """
        parts = split_name(definition.body)
        location_name = self.get_location_name(definition)
        if len(parts) == 3 and normalize_name(parts[0]) == normalize_name(location_name):
            return ".".join(map(quote_name_part, filter(None, parts[1:])))
        return definition.body

    def format_path(self, path: Path) -> str:
        """Return `path` for the store and messages: relative if under `root`, or else absolute."""
        absolute_path = path.parent.resolve() / path.name
        is_inside = absolute_path.is_relative_to(self.root)
        return (absolute_path.relative_to(self.root) if is_inside else absolute_path).as_posix()


def find_project_root() -> Path:
    """Return ORCHESTRATOR_PROJECT, or else the project in or above the working directory."""
    if root := os.environ.get("ORCHESTRATOR_PROJECT"):
        if not Path(root).is_dir():
            raise InvalidInputError(
                f"ORCHESTRATOR_PROJECT names '{root}', which is not a directory."
            )
        return Path(root).resolve()
    working_directory = Path.cwd()
    project_directories = (
        directory
        for directory in (working_directory, *working_directory.parents)
        if is_path_present(directory / SETTINGS_FILE) or (directory / STATE_DIRECTORY).is_dir()
    )
    return next(project_directories, working_directory)


def _load_timezone(name: str) -> datetime.tzinfo:
    if name == "UTC":
        return datetime.UTC
    return ZoneInfo(expand_variables(name))


def _find_name(name: str, names: Collection[str]) -> str | None:
    if name in names:
        return name
    key = normalize_name(name)
    return next((candidate for candidate in names if normalize_name(candidate) == key), None)


def _resolve_name(name: str, names: Collection[str], noun: str, missing_setting: str) -> str:
    if (match := _find_name(name, names)) is not None:
        return match
    hint = format_suggestion(name, names) or f" Add {missing_setting} to {SETTINGS_FILE}."
    raise InvalidInputError(f"There is no {noun} '{name}'.{hint}")


def list_settings_files(root: Path) -> tuple[tuple[Path, int], ...]:
    """Return the settings file and any overlay, each with its modification time in nanoseconds."""
    paths = [path for path in [root / SETTINGS_FILE] if is_path_present(path)]
    if environment := os.environ.get("ORCHESTRATOR_ENV"):
        overlay = root / f"orchestrator.{environment}.toml"
        if not is_path_present(overlay):
            # Continuing would run a test batch against the production databases.
            raise InvalidInputError(
                f"ORCHESTRATOR_ENV is '{environment}', but {overlay} does not exist. "
                "Create it, or unset the variable."
            )
        paths.append(overlay)
    return tuple((path, path.stat().st_mtime_ns) for path in paths)
