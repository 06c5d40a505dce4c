"""A dry run writes nothing, and predicts the result of the real operation."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.operations.batches.control import rewind_process, skip_process
from orchestrator.operations.batches.request import BatchRequest, ParameterOverride
from orchestrator.operations.batches.restart import restart_batch
from orchestrator.operations.batches.submit import preview_batch, start_batch
from orchestrator.operations.lookup import BatchSelector
from orchestrator.store import batch_jobs
from orchestrator.store.schema import open_store
from tests.support.batches import build_chain
from tests.support.project import ProjectFixture

FIRST_BATCH = BatchSelector(batch_id=1)


@pytest.fixture(scope="module")
def template_root(tmp_path_factory):
    """Return the root directory of a project that has run two batches.

    Batch 1 failed at process `b`, and batch 2 then ran only `b` with `--select`.
    """
    with closing(ProjectFixture(tmp_path_factory.mktemp("dry_runs") / "project")) as template:
        template.write_processes(*build_chain("a", "b", "c", "d"))
        template.inject_failure("b")
        template.run("submit-batch", "processes", exit_code=1)
        template.clear_failure("b")
        template.run("submit-batch", "--select", "b")
    return template.root


@pytest.fixture
def settings(template_root, tmp_path):
    return Project(shutil.copytree(template_root, tmp_path / "project"))


@pytest.fixture
def store(settings):
    with open_store(settings) as store:
        yield store


def dump_store(settings):
    with closing(sqlite3.connect(settings.root / ".orchestrator/store.db")) as connection:
        return list(connection.iterdump())


def test_a_preview_lists_the_jobs_that_a_submission_creates(settings, store):
    request, dump = BatchRequest(selection=["c"]), dump_store(settings)

    planned_jobs = preview_batch(settings, store, request)

    assert dump_store(settings) == dump
    batch = start_batch(settings, store, request)
    with store.connect() as connection:
        stored_jobs = batch_jobs.load_jobs(connection, batch.id)
    for jobs in (planned_jobs, stored_jobs):
        assert [(job.name, job.is_selected) for job in jobs] == [
            ("a", False),
            ("b", False),
            ("c", True),
        ]


@pytest.mark.parametrize("operation", [preview_batch, start_batch])
def test_a_preview_and_a_submission_reject_an_unused_override(settings, store, operation):
    request = BatchRequest(overrides=[ParameterOverride("unused", "1")])

    with pytest.raises(InvalidInputError, match="Nothing uses the parameter 'unused'"):
        operation(settings, store, request)


def test_a_dry_run_of_a_restart_predicts_its_result(settings, store):
    dump = dump_store(settings)

    prediction = restart_batch(settings, store, FIRST_BATCH, dry_run=True)

    assert dump_store(settings) == dump
    assert (prediction.finished_by_other_batches, prediction.pending_processes) == (
        ["b"],
        ["c", "d"],
    )
    result = restart_batch(settings, store, FIRST_BATCH)
    assert result._replace(batch=None) == prediction._replace(batch=None)


@pytest.mark.parametrize(
    ("operation", "expected_processes"), [(rewind_process, ["c", "d"]), (skip_process, ["c"])]
)
def test_a_dry_run_of_a_rewind_or_skip_predicts_its_result(
    settings, store, operation, expected_processes
):
    dump = dump_store(settings)

    if operation is rewind_process:
        operation = partial(operation, settings)

    prediction = operation(store, FIRST_BATCH, "c", dry_run=True)

    assert dump_store(settings) == dump
    assert prediction.processes == expected_processes
    assert operation(store, FIRST_BATCH, "c") == prediction
    assert dump_store(settings) != dump


def test_a_restart_after_a_merge_writes_its_jobs_once(settings, store, monkeypatch):
    replace_jobs, batch_ids = batch_jobs.replace_jobs, []

    def record_call(connection, batch_id, *arguments, **options):
        batch_ids.append(batch_id)
        replace_jobs(connection, batch_id, *arguments, **options)

    monkeypatch.setattr(batch_jobs, "replace_jobs", record_call)

    restart_batch(settings, store, FIRST_BATCH)

    with store.connect() as connection:
        statuses = [job.state.status for job in batch_jobs.load_jobs(connection, 1)]
    assert (batch_ids, statuses) == ([1], ["Done", "Done", "Ready", "Not ready"])
