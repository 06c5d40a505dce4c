"""Predicts which processes a batch would skip as unchanged, without running any."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from orchestrator.changes.resources import find_forced_run_reason
from orchestrator.changes.signature import compute_code_digest
from orchestrator.changes.tracker import ChangeTracker, TrackedJob
from orchestrator.config.project import Project
from orchestrator.databases.session import NullListener
from orchestrator.databases.target_groups import list_targets
from orchestrator.graph.dag import Graph
from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.job import BatchJob, JobState
from orchestrator.model.run_records import SkipSpec
from orchestrator.state.skip_specs import SkipSpecBuilder
from orchestrator.store import watermarks
from orchestrator.store.clock import get_store_time
from orchestrator.store.store import Store


def predict_run_reasons(
    project: Project, store: Store, jobs: Sequence[BatchJob], graph: Graph, context: BatchContext
) -> dict[int, str | None]:
    """Return why each of `jobs` would run, as a clause or None, by its index in `graph`.

    A successor of a process that would run counts as running, although the batch skips it if its
    inputs turn out to be the same. Jobs that the configuration skips are omitted.
    """
    predictor = _Predictor(project, store, context)
    reasons: dict[int, str | None] = {}
    #: For each process that would run or that follows one, the name of the one that would.
    running_names: dict[int, str] = {}
    for index in graph.topological_order:
        job, inferred = jobs[index], jobs[index].definition.inferred
        names = (running_names[p] for p in graph.get_predecessors(index) if p in running_names)
        upstream_name = next(names, None)
        if not (job.is_skipped or (inferred and inferred.is_passive)):
            reasons[index] = (
                predictor.describe_successor(job, upstream_name)
                if upstream_name
                else predictor.find_run_reason(job)
            )
        if name := job.name if reasons.get(index) else upstream_name:
            running_names[index] = name
    return reasons


class _Predictor:
    def __init__(self, project: Project, store: Store, context: BatchContext) -> None:
        self._project, self._store, self._context = project, store, context
        self._specs = SkipSpecBuilder(None, context)

    def describe_successor(self, job: BatchJob, upstream_name: str) -> str:
        """Return why `job` would run after `upstream_name`, without a connection to a database."""
        forced_reason = not job.definition.target_group and find_forced_run_reason(
            self._project, job.definition, None, self._context
        )
        return forced_reason or f"it follows '{upstream_name}', which would run"

    def find_run_reason(self, job: BatchJob) -> str | None:
        if not (group := job.definition.target_group):
            return self._compare_job(job, 0)
        try:
            targets = list_targets(self._project, group)[0]
        except InvalidInputError, ProcessFailed:
            return "its targets cannot be listed from this machine"
        with self._store.connect() as connection:
            target_watermarks = watermarks.load_target_watermarks(connection, job.process_id)
        job = replace(job)
        job.set_targets(
            (t, None, JobState(watermark=target_watermarks.get(t.name))) for t in targets
        )
        for target, target_job in zip(targets, job.targets, strict=True):
            if reason := self._compare_job(target_job, len(targets)):
                return f"on {target.name}, {reason}"
        return None

    def _compare_job(self, job: BatchJob, target_count: int) -> str | None:
        with self._store.connect() as connection:
            spec = self._specs.build_spec(connection, job, target_count, get_store_time(connection))
        digest = compute_code_digest(self._project, job.definition)
        tracked_job = TrackedJob(
            job.definition, job.target, self._context, job.state.watermark, digest
        )
        with closing(
            ChangeTracker(self._project, tracked_job, spec or SkipSpec(), NullListener())
        ) as tracker:
            if (reason := tracker.find_run_reason()) is None:
                self._specs.apply_end(job, tracker.build_skip_record(), has_run=False)
            return reason
