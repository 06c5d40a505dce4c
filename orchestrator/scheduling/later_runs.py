"""Merges the runs of later partial batches into the jobs of an unfinished batch."""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import NamedTuple

from orchestrator.graph.dag import Graph
from orchestrator.graph.staging import (
    has_durable_outputs,
    is_durable,
)
from orchestrator.graph.work_tables import list_work_table_uses
from orchestrator.model.batch import BatchContext
from orchestrator.model.job import BatchJob, JobState
from orchestrator.model.parameters import get_indirect_parameter_keys, has_parameter_reference
from orchestrator.model.process import Definition
from orchestrator.model.status import ProcessStatus

#: A process id, and the name of a target if the job has one.
JobKey = tuple[int, str | None]


class LaterRun(NamedTuple):
    batch_id: int
    execution_id: int
    state: JobState
    #: The keys of the parameters whose values differ from those of the unfinished batch.
    changed_parameters: Collection[str]
    #: The run may have changed data, and `restart` of its own batch would not repeat it.
    has_unknown_outcome: bool
    #: The run failed, and may have changed its outputs first.
    has_partial_effect: bool
    #: The unfinished batch is a full refresh, and the batch of this run was not.
    lacks_full_refresh: bool = False


def get_job_key(job: BatchJob) -> JobKey:
    return job.process_id, job.target and job.target.name


class RunMerger:
    """Merges the runs into `process_jobs` in place. The runs of each job are in execution order."""

    def __init__(
        self,
        graph: Graph,
        process_jobs: Sequence[BatchJob],
        context: BatchContext,
        runs: Mapping[JobKey, Sequence[LaterRun]],
        watermarks: Mapping[JobKey, str | None],
    ) -> None:
        self._graph, self._process_jobs, self._context = graph, process_jobs, context
        self._runs = runs
        self._watermarks = {} if context.is_backfill else watermarks
        #: The execution ids of the runs whose work differs from what this batch would have done.
        self._divergent_ids: set[int] = set()
        #: The names of the jobs that another batch has finished.
        self.finished_names: list[str] = []

    def merge_runs(self) -> None:
        self._find_divergent_runs()
        self._merge_pending_jobs()
        self._reopen_overwritten_jobs()

    def _find_divergent_runs(self) -> None:
        """Add the execution id of each divergent run to `_divergent_ids`.

        A run is divergent if it may depend on a changed parameter, read the output of a divergent
        run, failed with a partial effect, or omitted a full refresh.
        """
        graph = self._graph
        #: For each process, the processes whose latest executions determine its output's contents.
        sources: dict[int, set[int]] = {}
        for index in graph.topological_order:
            process_job = self._process_jobs[index]
            inputs = set().union(*map(sources.__getitem__, graph.get_predecessors(index)))
            if process_job.is_skipped:
                sources[index] = inputs
            elif self._has_watermark(process_job):
                sources[index] = set()
            else:
                sources[index] = set() if has_durable_outputs(graph, index) else {index}
                self._divergent_ids.update(
                    run.execution_id
                    for run in self._list_runs(index)
                    if run.has_partial_effect
                    or (run.lacks_full_refresh and process_job.definition.is_incremental_transfer)
                    or _may_depend_on_parameters(process_job.definition, run.changed_parameters)
                    or any(
                        self._is_previous_run_divergent(other, run.execution_id) for other in inputs
                    )
                )

    def _is_previous_run_divergent(self, process: int, execution_id: int) -> bool:
        """Return whether the last execution of `process` before `execution_id` was divergent."""
        process_job = self._process_jobs[process]
        batch_execution_ids = (job.state.execution_id or 0 for job in process_job.jobs)
        ids = (*batch_execution_ids, *(run.execution_id for run in self._list_runs(process)))
        return max((i for i in ids if i < execution_id), default=0) in self._divergent_ids

    def _merge_pending_jobs(self) -> None:
        #: For each process, the id of the latest execution that its outputs depend on, or infinity
        #: if the process is unfinished.
        finished_at: dict[int, float] = {}
        for index in self._graph.topological_order:
            process_job = self._process_jobs[index]
            inputs_at = max(
                map(finished_at.__getitem__, self._graph.get_predecessors(index)), default=0
            )
            if process_job.is_pending:
                for job in process_job.jobs:
                    if job.is_pending:
                        self._merge_job(job, inputs_at)
                states = [target.state for target in process_job.targets]
                if states and all(state.status is ProcessStatus.DONE for state in states):
                    process_job.state.status = ProcessStatus.DONE
                    process_job.state.execution_id = max(s.execution_id or 0 for s in states)
            if process_job.is_skipped:
                finished_at[index] = inputs_at
            else:
                finished_at[index] = (
                    inf if process_job.is_pending else process_job.state.execution_id or 0
                )

    def _merge_job(self, job: BatchJob, inputs_at: float) -> None:
        """Merge the runs of `job` from later batches into `job.state`.

        `inputs_at` is the id of the execution that last wrote the inputs of `job`.
        """
        # Runs before `first_id` have already been merged, and a rewind may have undone that merge.
        first_id = self._context.merged_execution_id + 1
        runs = [run for run in self._get_runs(job) if run.execution_id >= first_id]
        if not runs:
            return
        state, watermark = job.state, self._watermarks.get(get_job_key(job))
        successes = [run for run in runs if run.state.status is ProcessStatus.DONE]
        has_advanced = bool(successes) and watermark not in (None, state.watermark)
        equivalent = [
            run
            for run in successes
            if run.execution_id > inputs_at and run.execution_id not in self._divergent_ids
        ]
        if equivalent:
            state.status, source = ProcessStatus.DONE, equivalent[-1].state
            self.finished_names.append(job.name)
        elif runs[-1].has_unknown_outcome:
            state.status, source = ProcessStatus.ERRORED, runs[-1].state
        elif successes and not has_advanced:
            # The run's effect is Complete, so `restart` repeats the job only if that is safe.
            state.status, source = ProcessStatus.STOPPED, successes[-1].state
        else:
            source = state
        state.execution_id, state.in_doubt_execution = (
            source.execution_id,
            source.in_doubt_execution,
        )
        if has_advanced and not equivalent:
            state.watermark = watermark

    def _reopen_overwritten_jobs(self) -> None:
        """Mark as Stopped each Done job whose overwritten output a pending job needs."""
        #: The predecessors that write a non-durable output of a reopened process, for example to
        #: empty it. They must be reopened too.
        forced: set[int] = set()
        forced_count = -1
        while len(forced) > forced_count:
            forced_count = len(forced)
            needed: set[int] = set()
            for index in reversed(self._graph.topological_order):
                process_job = self._process_jobs[index]
                if index in needed and not process_job.is_skipped:
                    self._reopen_process(index, forced)
                if process_job.is_pending or (process_job.is_skipped and index in needed):
                    needed.update(self._graph.get_predecessors(index))
                if process_job.is_pending:
                    producers = self._find_overwritten_producers(index)
                    needed |= producers
                    forced |= producers

    def _find_overwritten_producers(self, index: int) -> set[int]:
        """Return the producers of the work tables of `index` that another batch has overwritten."""
        producers: set[int] = set()
        for use in list_work_table_uses(self._graph, index):
            first = use.producers[0]
            filled_at = max(
                *(job.state.execution_id or 0 for job in self._process_jobs[first].jobs),
                *(run.execution_id for run in self._list_runs(first)),
                0,
            )
            runs = (run for process in use.overwriters for run in self._list_runs(process))
            if any(run.execution_id > filled_at for run in runs):
                producers.update(use.producers)
        return producers

    def _reopen_process(self, index: int, forced: set[int]) -> None:
        graph, process_job = self._graph, self._process_jobs[index]
        outputs = (output for output in graph.get_outputs(index) if not is_durable(graph, output))
        writers = {writer for output in outputs for writer in output.writers}
        preparers = writers.intersection(graph.get_predecessors(index))
        is_forced = index in forced or not forced.isdisjoint(preparers)
        if not is_forced and (
            self._has_watermark(process_job) or has_durable_outputs(graph, index)
        ):
            return
        emptied_at = max((r.execution_id for p in preparers for r in self._list_runs(p)), default=0)
        for job in process_job.jobs:
            state, stored_execution_id = job.state, job.state.execution_id or 0
            last_id = max([stored_execution_id, *(run.execution_id for run in self._get_runs(job))])
            is_divergent = last_id != stored_execution_id and last_id in self._divergent_ids
            if state.status is ProcessStatus.DONE and (
                is_forced or is_divergent or emptied_at > last_id
            ):
                # Use a Complete execution, so that `restart` repeats the job only if that is safe.
                successes = (r for r in self._get_runs(job) if r.state.status is ProcessStatus.DONE)
                state.execution_id = max(
                    [stored_execution_id, *(run.execution_id for run in successes)]
                )
                if is_divergent and self._get_runs(job)[-1].has_unknown_outcome:
                    # The job's last run may still be writing.
                    state.execution_id = last_id
                state.status = process_job.state.status = ProcessStatus.STOPPED
                forced |= preparers

    def _list_runs(self, process: int) -> list[LaterRun]:
        process_job = self._process_jobs[process]
        return [run for job in process_job.jobs for run in self._get_runs(job)]

    def _get_runs(self, job: BatchJob) -> Sequence[LaterRun]:
        return self._runs.get(get_job_key(job), ())

    def _has_watermark(self, process_job: BatchJob) -> bool:
        """Return whether `process_job` or one of its targets has a watermark.

        A watermark determines the loaded rows, regardless of parameters.
        """
        return any(self._watermarks.get(get_job_key(job)) for job in process_job.jobs)


def _may_depend_on_parameters(definition: Definition, keys: Collection[str]) -> bool:
    """Return whether the rows that `definition` loads may depend on the parameters `keys`."""
    if not (definition.traits.is_sql_script or definition.traits.reads_files):
        return bool(keys)
    used_keys = get_indirect_parameter_keys(definition)
    return any(key in used_keys or has_parameter_reference(definition, key) for key in keys)
