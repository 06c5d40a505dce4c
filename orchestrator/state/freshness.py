"""Determines which resources are stale, and why. See docs/reference/freshness.md."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence, Set
from datetime import datetime
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.graph.implicit import is_cleared
from orchestrator.graph.newer_inputs import NewerInputFinder
from orchestrator.graph.resources import Resource
from orchestrator.graph.write_history import WriteSummary
from orchestrator.model.formatting import format_duration
from orchestrator.model.names import normalize_name
from orchestrator.model.resource_writes import ResourceWrite, WriteOutcome
from orchestrator.model.targets import Target, format_job_label
from orchestrator.state.write_history import load_project_history
from orchestrator.store.clock import get_store_time


class StaleRule(Enum):
    """A rule that makes a resource stale, in order of severity."""

    PARTIAL_WRITE = auto()
    NEVER_WRITTEN = auto()
    MAX_AGE = auto()
    NEWER_INPUT = auto()


class StaleCause(NamedTuple):
    rule: StaleRule
    reason: str
    summary: WriteSummary
    #: The ids of the writers that must run to remove the cause.
    process_ids: Sequence[int]


class ResourceFreshness(NamedTuple):
    #: The declared name, or `key` if several resources have that name.
    name: str
    key: str
    #: The process of `last_write`, or else the first writer.
    process: str
    #: The owner of the first writer that must run, or else of the first writer.
    owner: str | None
    #: The target that is least up to date, which the times describe.
    target: str | None
    last_write: datetime | None
    last_verified: datetime | None
    age_seconds: float | None
    max_age_seconds: float | None
    #: The most severe first.
    causes: Sequence[StaleCause]

    @property
    def is_stale(self) -> bool:
        return bool(self.causes)

    @property
    def reason(self) -> str | None:
        return self.causes[0].reason if self.causes else None


def find_stale_process_ids(connection: Connection, project: Project) -> set[int]:
    """Return the ids of the processes that must run to bring the stale resources up to date."""
    evaluator = FreshnessEvaluator(connection, project)
    history, process_ids = evaluator.history, set[int]()
    for resource in evaluator.resources:
        causes = evaluator.evaluate_resource(resource).causes
        if causes and is_cleared(resource, history.graph.definitions):
            # A writer that empties the table also deletes the rows of its other writers.
            process_ids.update(history.process_ids[p] for p in history.list_writers(resource))
        process_ids.update(*(cause.process_ids for cause in causes))
    return process_ids


class FreshnessEvaluator:
    """Evaluates resources against the writes and the time that its constructor loads."""

    def __init__(self, connection: Connection, project: Project) -> None:
        self.history, self.process_names = load_project_history(connection, project)
        self._now = get_store_time(connection)
        self._finder = NewerInputFinder(self.history)
        all_resources = self.history.graph.resources
        #: The resources that a runnable process writes, sorted by key.
        self.resources = sorted(
            filter(self.history.list_writers, all_resources), key=lambda resource: resource.parts
        )
        # Resources can have the same name only if their keys end alike.
        self._last_part_counts = Counter(resource.parts[-1] for resource in self.resources)
        #: Each pattern with its hours, in order of precedence.
        self._max_ages = sorted(
            ((normalize_name(pattern), hours) for pattern, hours in project.max_age_hours.items()),
            key=lambda item: (*_get_pattern_precedence(item[0]), item[1]),
        )

    def get_max_age_seconds(self, resource: Resource) -> float | None:
        for pattern, hours in self._max_ages:
            if resource.is_matched_by(pattern, self.history.graph.scopes):
                return hours * 3600
        return None

    def list_unattended_resources(self, upcoming_ids: Set[int]) -> list[ResourceFreshness]:
        """Return the stale resources, except those that only await a first run or an upcoming one.

        `upcoming_ids` has the ids of the processes that a running batch has yet to finish.
        """
        history, stale_resources = self.history, []
        for resource in self.resources:
            idle_writers = [
                w for w in resource.writers if history.process_ids[w] not in upcoming_ids
            ]
            max_age_seconds = self.get_max_age_seconds(resource)
            if max_age_seconds or self._may_have_stale_rows(resource, idle_writers):
                freshness = self.evaluate_resource(resource, idle_writers)
                if any(
                    max_age_seconds or cause.rule is not StaleRule.NEVER_WRITTEN
                    for cause in freshness.causes
                ):
                    stale_resources.append(freshness)
        return stale_resources

    def evaluate_resource(
        self, resource: Resource, compared_writers: Container[int] | None = None
    ) -> ResourceFreshness:
        """Evaluate `resource`. With `compared_writers`, only their newer inputs are causes."""
        history, max_age_seconds = self.history, self.get_max_age_seconds(resource)
        writers, summaries = history.list_writers(resource), history.summarize_writes(resource)
        writers_by_target = defaultdict[Target | None, list[int]](list)
        for writer in writers:
            targets: Sequence[Target | None] = history.list_targets(resource, writer)
            for target in targets or [None]:
                writers_by_target[target].append(writer)
        causes: list[StaleCause] = []
        for summary in summaries:
            target_writers = sorted({*writers_by_target[summary.target], *writers_by_target[None]})
            causes += self._find_causes(
                resource, summary, target_writers, max_age_seconds, compared_writers
            )
        causes.sort(key=lambda cause: cause.rule.value)
        target, last_write, last_verified, _ = causes[0].summary if causes else summaries[0]
        writer = history.index_by_process_id[causes[0].process_ids[0]] if causes else writers[0]
        definition = history.graph.definitions[writer]
        is_ambiguous = (
            self._last_part_counts[resource.parts[-1]] > 1
            and self._name_counts[normalize_name(resource.name)] > 1
        )
        return ResourceFreshness(
            resource.key if is_ambiguous else resource.name,
            resource.key,
            self.process_names[last_write.process_id] if last_write else definition.name,
            definition.owner,
            target.name if target else None,
            last_write.end if last_write else None,
            last_verified.end if last_verified else None,
            self._get_age_seconds(last_verified) if last_verified else None,
            max_age_seconds,
            causes,
        )

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(normalize_name(resource.name) for resource in self.resources)

    def _may_have_stale_rows(self, resource: Resource, writers: Sequence[int]) -> bool:
        """Return False if `resource` has no Partial write, and `writers` have no newer input.

        This costs much less than `evaluate_resource`, but may return True for a fresh resource.
        """
        writes = self.history.get_writes(resource, None)
        if not writes or WriteOutcome.PARTIAL in [write.outcome for write in writes]:
            return bool(writes)
        first_start = min([write.start for write in writes])
        return any(self._finder.has_input_written_after(writer, first_start) for writer in writers)

    def _find_causes(
        self,
        resource: Resource,
        summary: WriteSummary,
        writers: Sequence[int],
        max_age_seconds: float | None,
        compared_writers: Container[int] | None,
    ) -> Iterator[StaleCause]:
        writer_ids = [self.history.process_ids[writer] for writer in writers]
        suffix = f" on {summary.target.name}" if summary.target else ""
        for write in summary.partial_writes:
            reason = f"Its last load failed part-way: {self._describe_write(write)}."
            process_ids = [write.process_id] if write.process_id in writer_ids else writer_ids
            yield StaleCause(StaleRule.PARTIAL_WRITE, reason, summary, process_ids)
        if summary.last_verified is None:
            reason = f"It has never been written{suffix}."
            yield StaleCause(StaleRule.NEVER_WRITTEN, reason, summary, writer_ids)
            return
        if max_age_seconds and self._get_age_seconds(summary.last_verified) > max_age_seconds:
            reason = (
                f"It is {format_duration(self._get_age_seconds(summary.last_verified))} old"
                f"{suffix}, and max_age_hours is {max_age_seconds / 3600:g}."
            )
            yield StaleCause(StaleRule.MAX_AGE, reason, summary, writer_ids)
        latest_writes = {
            write.process_id: write
            for write in reversed(self.history.get_writes(resource, summary.target))
            if write.outcome is not WriteOutcome.PARTIAL
        }
        # A process that has replaced the last writer is measured from that writer's start.
        default = None if summary.last_verified.process_id in writer_ids else summary.last_verified
        for writer, process_id in zip(writers, writer_ids, strict=True):
            if compared_writers is not None and writer not in compared_writers:
                continue
            if (output_write := latest_writes.get(process_id, default)) and (
                newer_input := self._finder.find_newer_input(writer, summary.target, output_write)
            ):
                reason = (
                    f"Its input {newer_input[0].name} has been written since{suffix}: "
                    f"{self._describe_write(newer_input[1])}."
                )
                yield StaleCause(StaleRule.NEWER_INPUT, reason, summary, [process_id])

    def _get_age_seconds(self, write: ResourceWrite) -> float:
        return max(0.0, (self._now - write.end).total_seconds())

    def _describe_write(self, write: ResourceWrite) -> str:
        label = format_job_label(self.process_names[write.process_id], write.target)
        return f"{label}, in batch {write.batch_id}"


def _get_pattern_precedence(pattern: str) -> tuple[bool, int]:
    """Return a key that is lowest for an exact name, and then for the most literal characters."""
    wildcard_count = pattern.count("*") + pattern.count("?")
    return wildcard_count > 0, wildcard_count - len(pattern)
