"""The checks that precede a submission, a restart or a dry run, so that no batch fails midway."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from orchestrator.config.definition_validation import check_runnable
from orchestrator.config.files import compute_fingerprint
from orchestrator.config.process_files.xml_reader import list_xml_files
from orchestrator.config.project import PROCESS_DIRECTORY, Project
from orchestrator.config.variables import expand_variables
from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.formatting import format_names
from orchestrator.model.job import BatchJob
from orchestrator.model.maintenance import is_statistics_refresh_enabled
from orchestrator.model.parameters import BatchParameters, Parameters
from orchestrator.model.process import Definition
from orchestrator.operations.batches.earlier_batches import EarlierBatchChecker
from orchestrator.operations.definitions.infer import check_sql_is_analyzed
from orchestrator.store import batch_jobs, batches, processes
from orchestrator.store.processes import StoredProcess


def check_preconditions(
    connection: Connection,
    project: Project,
    group: str,
    batch_id: int,
    current_processes: Sequence[StoredProcess],
    jobs: Sequence[BatchJob],
    context: BatchContext,
    earlier_batches: EarlierBatchChecker | None,
    *,
    is_restart: bool = False,
) -> None:
    """Raise if batch `batch_id` must not run `jobs`. This only reads the store.

    If `earlier_batches` is None, the checks against the group's other batches are omitted.
    """
    _check_jobs_are_runnable(project, jobs, context.parameters)
    check_sql_is_analyzed(jobs)
    _check_no_process_overlap(connection, group, jobs)
    if earlier_batches:
        check = earlier_batches.check_restart if is_restart else earlier_batches.check_new_batch
        check(connection, batch_id, current_processes, jobs, context)


def check_files_are_current(connection: Connection, project: Project) -> None:
    """Raise InvalidInputError if a file has changed since `configure` loaded it.

    A missing file is not an error, because it may have been loaded on another machine.
    """
    changes = {
        (process_file, name)
        for process_file, fingerprints in processes.load_fingerprints(connection).items()
        for name, stored_fingerprint in fingerprints.items()
        if (path := project.root / name).is_file()
        and compute_fingerprint(path.read_bytes()) != stored_fingerprint
    }
    if changes:
        process_files = sorted({process_file for process_file, _ in changes})
        is_default = all(name.startswith(f"{PROCESS_DIRECTORY}/") for name in process_files)
        command = shlex.join(["orchestrator", "configure", *([] if is_default else process_files)])
        raise InvalidInputError(
            f"Changed since it was loaded: {format_names(sorted({name for _, name in changes}))}. "
            f"Run `{command}` first, in the project directory."
        )


def describe_unloaded_files(connection: Connection, project: Project) -> str | None:
    """Return a warning that names the unloaded process files, or None if there are none.

    Such files may be drafts, so they do not block a batch.
    """
    file_names = map(project.format_path, list_xml_files(project.root / PROCESS_DIRECTORY))
    if unloaded_names := sorted(set(file_names) - processes.load_fingerprints(connection).keys()):
        return f"Not loaded: {format_names(unloaded_names)}. Run `orchestrator configure`."
    return None


def _check_jobs_are_runnable(
    project: Project, jobs: Sequence[BatchJob], parameters: BatchParameters
) -> None:
    names_by_error: defaultdict[str, list[str]] = defaultdict(list)
    for job in jobs:
        if not job.is_pending:
            continue
        try:
            _check_definition(project, job.definition, parameters)
        except InvalidInputError as error:
            names_by_error[str(error)].append(job.definition.name)
    if names_by_error:
        lines = (f"{format_names(names, 5)}: {error}" for error, names in names_by_error.items())
        raise InvalidInputError("Nothing was started.\n" + "\n".join(lines))


def _check_definition(
    project: Project, definition: Definition, parameters: BatchParameters
) -> None:
    """Raise if `definition` cannot run, or if a parameter that it needs is invalid or missing."""
    check_runnable(project, definition)
    # The results below are discarded: each evaluation raises on a bad value.
    is_statistics_refresh_enabled(Parameters(definition, parameters, expand_variables))
    if copied_names := [parameter.name for parameter in definition.parameters if parameter.source]:
        values = Parameters(definition, parameters, str, watermark="", execution_id=0)
        for name in copied_names:
            values[name]


def _check_no_process_overlap(connection: Connection, group: str, jobs: Sequence[BatchJob]) -> None:
    """Raise if the process of any of `jobs` is in a running batch of a group other than `group`.

    This happens when a process changes groups while a batch of its old group is running.
    """
    for other_batch in batches.list_running_batches(connection):
        if other_batch.group != group:
            process_ids = batch_jobs.load_process_ids(connection, other_batch.id)
            if names := [job.definition.name for job in jobs if job.process_id in process_ids]:
                raise PreconditionError(
                    f"Batch {other_batch.id} of group '{other_batch.group}' is running and "
                    f"includes {format_names(names)}. Wait for that batch to end."
                )
