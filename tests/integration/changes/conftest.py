from contextlib import ExitStack, closing
from math import inf

import pytest

from orchestrator.changes import tracker
from tests.support.inline_batches import (
    REBUILD_B,
    REBUILD_C,
    InlineProject,
    build_sql_process,
    create_tables,
)


@pytest.fixture
def create_project(tmp_path, create_database, monkeypatch):
    """A function that creates a project with a connection to a new database of each dialect."""
    # On a loaded machine, even a comparison of two rows can exceed the limit.
    monkeypatch.setattr(tracker, "_MAX_COMPARISON_SECONDS", inf)
    with ExitStack() as cleanup:

        def create_inline_project(settings="", **dialects):
            urls = {name: create_database(dialect) for name, dialect in dialects.items()}
            return cleanup.enter_context(closing(InlineProject(tmp_path / "p", settings, **urls)))

        yield create_inline_project


@pytest.fixture
def create_chain(create_project):
    """A function that returns a project in which a -> b -> c has run once."""

    def create_loaded_chain(dialect, sql=REBUILD_B, *setup, attributes="", children=""):
        project = create_project(db=dialect)
        create_tables(project)
        for statement in setup:
            project.run_sql(statement)
        first = build_sql_process("b", sql, attributes, children)
        project.configure(first, build_sql_process("c", REBUILD_C))
        project.run_batch("n=1") if ":n" in sql else project.run_batch()
        assert {str(update.status) for update in project.updates.values()} == {"Done"}
        return project

    return create_loaded_chain
