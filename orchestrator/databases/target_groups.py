"""Lists the members of a target group."""

import re
from collections import defaultdict
from collections.abc import Sequence

from orchestrator.config.project import Project
from orchestrator.databases.targets import (
    check_url_is_editable,
    describe_connection,
    get_default_target,
    get_target_address,
    resolve_connection,
)
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.names import matches_pattern
from orchestrator.model.process import Definition
from orchestrator.model.targets import Target, TargetGroup, TargetRule


def list_targets(project: Project, group: str) -> tuple[list[Target], list[Target]]:
    """Return the members of `group` and its excluded targets, without duplicates."""
    rules = project.target_groups[project.resolve_target_group_name(group)]
    targets_by_address: dict[object, Target] = {}
    for rule in rules.include:
        for target in _list_matching_targets(project, rule):
            targets_by_address.setdefault(get_target_address(project, target), target)
    excluded, targets = TargetMatcher(project, rules.exclude), targets_by_address.values()
    return [t for t in targets if t not in excluded], sorted(t for t in targets if t in excluded)


def filter_members(project: Project, group: TargetGroup, listed: Sequence[Target]) -> list[Target]:
    """Return the members of `group` that are in `listed`, or that the settings name directly."""
    named = (get_default_target(project, r.connection) for r in group.include if not r.databases)
    included, excluded = (TargetMatcher(project, rules) for rules in (group.include, group.exclude))
    targets_by_address: dict[object, Target] = {}
    for target in (*listed, *named):
        if target.connection in project.connections and target in included:
            targets_by_address.setdefault(get_target_address(project, target), target)
    return [target for target in targets_by_address.values() if target not in excluded]


def get_sample_target(project: Project, definition: Definition) -> Target | None:
    """Return the member whose catalog represents the target group of `definition`.

    Return None if `definition` has no target group.
    """
    if definition.target_group is None:
        return None
    for member in list_targets(project, definition.target_group)[0]:
        return member
    raise ProcessFailed(f"Target group '{definition.target_group}' has no members.")


class TargetMatcher:
    """Tests whether a target matches any of a list of rules.

    A rule applies to the server of its connection, whichever connection the target uses.
    """

    def __init__(self, project: Project, rules: Sequence[TargetRule]) -> None:
        self._project = project
        self._default_targets = [
            get_default_target(project, rule.connection) for rule in rules if not rule.databases
        ]
        self._addresses = {get_target_address(project, target) for target in self._default_targets}
        self._patterns: defaultdict[object, list[str]] = defaultdict(list)
        for rule in rules:
            self._patterns[describe_connection(project, rule.connection).server] += rule.databases

    def __contains__(self, target: Target) -> bool:
        patterns = self._patterns[describe_connection(self._project, target.connection).server]
        return get_target_address(self._project, target) in self._addresses or any(
            matches_pattern(pattern, target.database or "") for pattern in patterns
        )

    def may_overlap(self, other: TargetMatcher) -> bool:
        """Return whether some target could match both this matcher and `other`."""
        return (
            any(target in other for target in self._default_targets)
            or any(target in self for target in other._default_targets)
            or any(
                _can_patterns_overlap(pattern, other_pattern)
                for server, patterns in self._patterns.items()
                for pattern in patterns
                for other_pattern in other._patterns.get(server, ())
            )
        )


def _list_matching_targets(project: Project, rule: TargetRule) -> list[Target]:
    default_target = get_default_target(project, rule.connection)
    if not rule.databases:
        return [default_target]
    database, url = resolve_connection(project, default_target.connection)
    list_databases = database.get_database_lister()
    if list_databases is None:
        raise InvalidInputError(
            f"The databases of connection '{default_target.connection}' cannot be listed, which "
            "needs PostgreSQL or SQL Server. Include each database through its own connection."
        )
    check_url_is_editable(url, default_target.connection)
    try:
        with database.open_internal_session(url) as session:
            is_system_by_name, incomplete_reason = list_databases(session)
    except ProcessFailed as error:
        # Keep the exception's class, which determines whether the error is transient.
        raise type(error)(
            f"Listing the databases of '{default_target.connection}': {error}"
        ) from None
    exact_names = {pattern.casefold() for pattern in rule.databases}
    # A pattern with a wildcard is never a listed name, so only exact names pass this test.
    if incomplete_reason and not exact_names <= {name.casefold() for name in is_system_by_name}:
        raise ProcessFailed(
            f"The database list of connection '{default_target.connection}' may be incomplete. "
            f"{incomplete_reason}"
        )
    return [
        Target(default_target.connection, name)
        for name, is_system in sorted(is_system_by_name.items())
        if name.casefold() in exact_names
        or (not is_system and any(matches_pattern(pattern, name) for pattern in rule.databases))
    ]


def _can_patterns_overlap(left: str, right: str) -> bool:
    """Return whether a name could match both patterns, comparing their prefixes and suffixes."""
    left_parts, right_parts = (re.split(r"[*?]", pattern.casefold()) for pattern in (left, right))
    if len(left_parts) == 1 or len(right_parts) == 1:
        return matches_pattern(left, right) or matches_pattern(right, left)
    return (
        left_parts[0].startswith(right_parts[0]) or right_parts[0].startswith(left_parts[0])
    ) and (left_parts[-1].endswith(right_parts[-1]) or right_parts[-1].endswith(left_parts[-1]))
