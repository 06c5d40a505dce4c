"""Validates parameter overrides against the parameters that processes use."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.config.kinds import get_runner_entry_points
from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import DatabaseConnectionError, ProcessFailed
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.maintenance import ANALYZE_STATS
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import (
    check_parameter_name,
    get_indirect_parameter_keys,
    get_parameter_key,
    has_parameter_reference,
)
from orchestrator.model.process import Definition
from orchestrator.operations.batches.request import ParameterOverride
from orchestrator.operations.lookup import find_process_index

log = logging.getLogger(__name__)


class ResolvedOverrides(NamedTuple):
    """Validated override values, by parameter key."""

    for_all_processes: dict[str, str]
    #: By normalized process name.
    by_process: dict[str, dict[str, str]]


def resolve_overrides(
    project: Project, overrides: Sequence[ParameterOverride], definitions: Sequence[Definition]
) -> ResolvedOverrides:
    """Validate `overrides`, and return their values by parameter key.

    Raise InvalidInputError if an override is invalid, conflicts with another override, or is not
    used by `definitions`. This may query a database for the parameters of a procedure.
    """
    resolved = ResolvedOverrides({}, {})
    usage = ParameterUsage(project)
    for override in overrides:
        name, value, process_name = override
        try:
            check_parameter_name(name)
        except ValueError as error:
            raise InvalidInputError(
                f"In --param {override.qualified_name}, the name {error}."
            ) from None
        values, candidates, subject = resolved.for_all_processes, definitions, "Nothing uses"
        if process_name:
            names = [definition.name for definition in definitions]
            candidates = [definitions[find_process_index(names, process_name, "this group")]]
            values = resolved.by_process.setdefault(normalize_name(process_name), {})
            subject = f"Process '{process_name}' does not use"
        if values.setdefault(get_parameter_key(name), value) != value:
            raise InvalidInputError(
                f"--param {override.qualified_name} is given twice, with different values. "
                "Keep one."
            )
        usage.check_parameter_is_used(name, candidates, subject)
    return resolved


def find_processes_using_parameter(
    project: Project, definitions: Sequence[Definition], name: str
) -> set[str]:
    """Return the names of the `definitions` whose code is known to take parameter `name`."""
    usage = ParameterUsage(project)
    return {
        definition.name
        for definition in definitions
        if usage.is_known_parameter_user(definition, name)
    }


class ParameterUsage:
    """A cache of the parameters that each process takes, loaded on demand from its runner."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._keys_by_process: dict[str, set[str] | None] = {}
        self._unreachable_connections: set[str | None] = set()
        self._is_loading_disabled = False

    def disable_loading(self) -> None:
        """Disable loading on a cache miss, so that no later call can block on a database."""
        self._is_loading_disabled = True

    def is_known_parameter_user(self, definition: Definition, name: str) -> bool:
        names = self.get_parameter_names(definition) or ()
        return has_parameter_reference(definition, name) or get_parameter_key(name) in names

    def is_possible_parameter_user(self, definition: Definition, name: str) -> bool:
        return (
            self.is_known_parameter_user(definition, name)
            or self.get_parameter_names(definition) is None
        )

    def check_parameter_is_used(
        self, name: str, definitions: Sequence[Definition], subject: str
    ) -> None:
        """Raise, with a message that starts with `subject`, if no definition uses `name`."""
        if get_parameter_key(name) == ANALYZE_STATS:
            return
        known_keys = {ANALYZE_STATS}
        unverified_definition = None
        for definition in definitions:
            used_keys = self.get_parameter_names(definition)
            if used_keys is None:
                unverified_definition, used_keys = definition, set()
            used_keys = used_keys | get_indirect_parameter_keys(definition)
            if get_parameter_key(name) in used_keys:
                return
            known_keys |= used_keys
        if unverified_definition:
            log.warning(
                "Could not check from here whether '%s' uses --param %s.",
                unverified_definition.name,
                name,
            )
            return
        raise InvalidInputError(
            f"{subject} the parameter '{name}'.{format_suggestion(name, known_keys)} "
            "If a command's program reads it, declare it in [parameters] or in that process's "
            "<Parameters>."
        )

    def get_parameter_names(self, definition: Definition) -> set[str] | None:
        """Return the parameter keys that `definition` takes, or None if they are unknown."""
        if definition.name not in self._keys_by_process:
            if self._is_loading_disabled:
                return None
            self._keys_by_process[definition.name] = self._load_parameter_keys(definition)
        return self._keys_by_process[definition.name]

    def _load_parameter_keys(self, definition: Definition) -> set[str] | None:
        runner = get_runner_entry_points().get(definition.kind.casefold())
        if runner is None:
            return set()
        connection = None
        try:
            connection = self._project.get_representative_connection(definition)
            if connection in self._unreachable_connections:
                return None
            names = runner.load().get_parameter_names(definition, self._project)
        except (InvalidInputError, ProcessFailed) as error:
            # This machine may lack the password or the network access that the workers have.
            if isinstance(error, DatabaseConnectionError):
                self._unreachable_connections.add(connection)
            return None
        return None if names is None else set(map(get_parameter_key, names))
