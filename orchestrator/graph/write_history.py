"""Matches recorded writes to the resources of the current graph."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from orchestrator.graph.dag import Graph
from orchestrator.graph.implicit import is_cleared_by
from orchestrator.graph.qualified_names import NameParts, find_longer_matches
from orchestrator.graph.resources import Resource
from orchestrator.graph.target_resources import TargetResolver
from orchestrator.model.names import is_path
from orchestrator.model.resource_writes import ResourceWrite, WriteOutcome
from orchestrator.model.targets import Target


class WriteSummary(NamedTuple):
    """The latest writes of a resource, by one target or by all its writers."""

    target: Target | None
    #: The latest Complete write.
    last_write: ResourceWrite | None
    #: The latest Complete or Unchanged write.
    last_verified: ResourceWrite | None
    #: The Partial writes that no later write has repaired, latest first.
    partial_writes: list[ResourceWrite]

    @property
    def sort_key(self) -> tuple[bool, float]:
        """A key that is lowest for the summary that is least up to date."""
        verified_at = self.last_verified.end.timestamp() if self.last_verified else 0
        return not self.partial_writes, verified_at


class WriteHistory:
    """The current writes of the resources of `graph`.

    `process_ids` has the id of each process of `graph`, and `enabled_processes` has indexes.
    `members` has the members of each target group, by its key.
    """

    def __init__(
        self,
        graph: Graph,
        process_ids: Sequence[int],
        enabled_processes: Iterable[int],
        writes: Iterable[ResourceWrite],
        members: Mapping[str, Sequence[Target]],
    ) -> None:
        self.graph = graph
        self.process_ids = process_ids
        self.index_by_process_id = {process_id: i for i, process_id in enumerate(process_ids)}
        self.resolver = TargetResolver(graph.scopes)
        #: Latest first.
        self.writes = sorted(writes, key=_get_write_order, reverse=True)
        self._enabled_processes = set(enabled_processes)
        self._members = members
        self._writes_by_key: defaultdict[str, list[ResourceWrite]] = defaultdict(list)
        aliases = _find_key_aliases(graph, {write.resource_key for write in self.writes})
        for write in self.writes:
            self._writes_by_key[aliases.get(write.resource_key, write.resource_key)].append(write)

    @cached_property
    def _writes_by_target(self) -> dict[tuple[str, str | None], list[ResourceWrite]]:
        writes_by_target = defaultdict(list)
        for key, writes in self._writes_by_key.items():
            for write in writes:
                writes_by_target[key, write.target].append(write)
        return writes_by_target

    def get_writes(self, resource: Resource, target: Target | None) -> list[ResourceWrite]:
        """Return the writes of `resource`, latest first, without those of other targets."""
        if target is None:
            return self._writes_by_key.get(resource.key, [])
        writes = (
            write
            for name in (target.name, None)
            for write in self._writes_by_target.get((resource.key, name), ())
        )
        return sorted(writes, key=_get_write_order, reverse=True)

    def list_writers(self, resource: Resource) -> list[int]:
        """Return the runnable writers of `resource`, omitting disabled ones unless all are."""
        writers = []
        for writer, name in resource.writers.items():
            definition = self.graph.definitions[writer]
            is_of_other_group = (
                self.resolver.is_group_resource(resource)
                and resource.database_key != definition.scope_key
                and self.resolver.is_member_table(definition, name)
            )
            if definition.traits.is_runnable and not is_of_other_group:
                writers.append(writer)
        return [writer for writer in writers if writer in self._enabled_processes] or writers

    def list_targets(self, resource: Resource, writer: int) -> Sequence[Target]:
        """Return the current targets on which `writer` writes `resource`."""
        definition, database_key = self.graph.definitions[writer], resource.database_key
        if definition.target_group is None:
            return ()
        members = self._members.get(definition.scope_key, ())
        if database_key in (None, definition.scope_key) or not self.resolver.is_member_table(
            definition, resource.writers[writer]
        ):
            return members
        return [m for m in members if self.resolver.get_database_key(m) == database_key]

    def summarize_writes(self, resource: Resource) -> list[WriteSummary]:
        """Return a summary for each target that writes `resource`, the least up to date first.

        If no target writes `resource`, the only summary covers all its writes.
        """
        writers = self.list_writers(resource)
        targets: list[Target | None] = [
            *sorted({t for w in writers for t in self.list_targets(resource, w)}, key=repr)
        ]
        writer_by_id = {self.process_ids[writer]: writer for writer in writers}
        summaries = (self._summarize_target(resource, t, writer_by_id) for t in targets or [None])
        return sorted(summaries, key=lambda summary: summary.sort_key)

    def _summarize_target(
        self, resource: Resource, target: Target | None, writer_by_id: Mapping[int, int]
    ) -> WriteSummary:
        last_write = last_verified = None
        partial_writes = []
        repaired_jobs: set[tuple[int, str | None]] = set()
        for write in self.get_writes(resource, target):
            writer, job = writer_by_id.get(write.process_id), (write.process_id, write.target)
            if write.outcome is WriteOutcome.PARTIAL:
                # A former writer never runs again, so any later write repairs its failure.
                if job not in repaired_jobs and (writer is not None or last_write is None):
                    partial_writes.append(write)
                continue
            last_verified = last_verified or write
            repaired_jobs.add(job)
            if write.outcome is WriteOutcome.COMPLETE:
                last_write = last_write or write
                if writer is not None and is_cleared_by(
                    resource.writers[writer], self.graph.definitions[writer]
                ):
                    break
        return WriteSummary(target, last_write, last_verified, partial_writes)


def _get_write_order(write: ResourceWrite) -> tuple[object, ...]:
    return write.end, write.execution_id


def _find_key_aliases(graph: Graph, recorded_keys: set[str]) -> dict[str, str]:
    """Return the key in `graph` of each of `recorded_keys` that is qualified differently there.

    A short name takes the full name that another process uses, so its key depends on which
    processes are in a batch.
    """
    unknown_keys = recorded_keys.difference(resource.key for resource in graph.resources)
    unknown_names: set[NameParts] = {tuple(k.split(".")) for k in unknown_keys if not is_path(k)}
    if not unknown_names:
        return {}
    known_names = {resource.parts for resource in graph.resources}
    aliases = {}
    for short_name, (long_name, *others) in find_longer_matches(
        known_names | unknown_names
    ).items():
        if not others and (short_name in known_names) != (long_name in known_names):
            recorded, current = long_name, short_name
            if long_name in known_names:
                recorded, current = current, recorded
            aliases[".".join(recorded)] = ".".join(current)
    return aliases
