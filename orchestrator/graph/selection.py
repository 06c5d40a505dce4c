"""Resolves selectors, such as `+load*` and `tag:raw`, to the processes of a group."""

import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from enum import StrEnum

from orchestrator.graph.dag import Graph
from orchestrator.graph.resources import Resource
from orchestrator.graph.work_tables import list_work_table_uses
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_names, format_suggestion
from orchestrator.model.names import matches_pattern, normalize_name
from orchestrator.model.process import Definition

_TAG_PREFIX = "tag:"


class StateSelector(StrEnum):
    """A selector whose matches depend on the history, so that the caller must find them."""

    FAILED = "state:failed"
    MODIFIED = "state:modified"
    STALE = "state:stale"


#: The indexes of the processes that each state selector matches.
type StateMatches = Mapping[StateSelector, Set[int]]


def select_processes(
    graph: Graph,
    selectors: Sequence[str],
    exclusions: Sequence[str] = (),
    state_matches: StateMatches = frozendict(),
    *,
    strict: bool = True,
) -> set[int]:
    """Return the indexes of the processes that match any of `selectors` and none of `exclusions`.

    Empty `selectors` match every process. If `strict` is true, raise InvalidInputError for a
    selector that matches no process, or if none is left, unless a state selector is the cause.
    """
    selected = set(range(len(graph)))
    if selectors:
        selected = match_selectors(graph, selectors, state_matches, strict=strict)
    if state_matches and list_state_selectors(graph.definitions, selectors):
        _add_work_table_producers(graph, selected)
    selected -= match_selectors(graph, exclusions, state_matches, strict=strict)
    if strict and exclusions and not selected and not state_matches:
        raise InvalidInputError(f"No process is left after excluding {format_names(exclusions)}.")
    return selected


def match_selectors(
    graph: Graph, selectors: Sequence[str], state_matches: StateMatches, *, strict: bool
) -> set[int]:
    """Return the indexes of the processes that match any of `selectors`."""
    keys = [normalize_name(d.name) for d in graph.definitions] if selectors else []
    selected: set[int] = set()
    for selector in map(str.strip, selectors):
        pattern, has_ancestors, has_descendants = _parse_selector(selector, keys)
        if pattern in StateSelector and pattern not in keys:
            matches = set(state_matches[StateSelector(pattern)])
        elif not (matches := _match_pattern(graph, pattern, keys)) and strict:
            hint = _format_hint(graph, pattern)
            raise InvalidInputError(f"The selector '{selector}' matches nothing.{hint}")
        selected |= matches
        if has_ancestors:
            selected |= graph.get_ancestors(matches)
        if has_descendants:
            selected |= graph.get_descendants(matches)
    return selected


def list_state_selectors(
    definitions: Iterable[Definition], selectors: Sequence[str]
) -> set[StateSelector]:
    """Return the state selectors in `selectors`, except any that is the name of a process."""
    candidates = [
        s.strip() for s in selectors if _parse_selector(s.strip(), ())[0] in StateSelector
    ]
    keys = [normalize_name(definition.name) for definition in definitions] if candidates else []
    patterns = (_parse_selector(selector, keys)[0] for selector in candidates)
    return {StateSelector(pattern) for pattern in patterns if pattern not in keys}


def find_matching_resources(graph: Graph, pattern: str) -> list[Resource]:
    return [
        resource for resource in graph.resources if resource.is_matched_by(pattern, graph.scopes)
    ]


def _parse_selector(selector: str, keys: Sequence[str]) -> tuple[str, bool, bool]:
    """Return the normalized pattern, and whether it adds ancestors and descendants."""
    # A process's name can itself contain a plus sign or an asterisk.
    if (key := normalize_name(selector)) in keys:
        return key, False, False
    pattern = normalize_name(selector.removeprefix("+").removesuffix("+"))
    return pattern, selector.startswith("+"), selector.endswith("+")


def _match_pattern(graph: Graph, pattern: str, keys: Sequence[str]) -> set[int]:
    """Return the processes that `pattern` matches by tag, or else by name, or else by output."""
    matches: set[int] = set()
    if pattern.startswith(_TAG_PREFIX) and pattern not in keys:
        tag_pattern = normalize_name(pattern.removeprefix(_TAG_PREFIX))
        matches.update(
            process
            for process, definition in enumerate(graph.definitions)
            if any(matches_pattern(tag_pattern, normalize_name(tag)) for tag in definition.tags)
        )
    if not matches:
        is_match = operator.eq if pattern in keys else matches_pattern
        matches.update(process for process, key in enumerate(keys) if is_match(pattern, key))
    if not matches:
        matches.update(*(r.writers for r in find_matching_resources(graph, pattern)))
    return matches


def _add_work_table_producers(graph: Graph, selected: set[int]) -> None:
    """Add to `selected` the processes that fill its work tables, which a user cannot foresee."""
    pending = list(selected)
    while pending:
        for use in list_work_table_uses(graph, pending.pop()):
            pending += (producer for producer in use.producers if producer not in selected)
            selected.update(use.producers)


def _format_hint(graph: Graph, pattern: str) -> str:
    if pattern.startswith("state:"):
        return f" The state selectors are {', '.join(StateSelector)}."
    if pattern.startswith(_TAG_PREFIX):
        tags = {_TAG_PREFIX + tag for definition in graph.definitions for tag in definition.tags}
        return format_suggestion(pattern, sorted(tags)) or " No process has that tag."
    if find_matching_resources(graph, pattern):
        return " No process of the group writes that resource."
    names = [definition.name for definition in graph.definitions]
    return format_suggestion(pattern, [*names, *(resource.name for resource in graph.resources)])
