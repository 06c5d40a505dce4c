"""Runs independent test cases as the processes of one batch, to avoid one batch per case."""

import json
from contextlib import closing, contextmanager

from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture


def build_case_load_process(name, script, source, destination, table=None, **attributes):
    """Return the XML of a process that stores the result of `script` in `table`.

    `script` runs on connection `source`. `table` is on connection `destination`, and
    defaults to `name`.
    """
    options = "".join(f' {key}="{value}"' for key, value in attributes.items())
    output = f'<OutputTable connection="{destination}" name="{table or name}"{options}/>'
    return build_process(name, build_sql(script), extra=output, connection=source, infer="false")


def run_cases(project, *processes):
    """Run a new batch of `processes`, and return each process's error (or None) by process name."""
    project.configure(*processes)
    result = project.run("submit-batch", "--abandon", "--json", exit_code=None)
    assert result.exit_code in (0, 1), result.stderr
    return {state["name"]: state["error"] for state in json.loads(result.stdout)["processes"]}


@contextmanager
def open_case_project(tmp_path_factory, postgresql, fork_server, settings=""):
    """Yield a project with the connections `sqlite` and `postgresql`.

    The project's `urls` attribute maps each connection name to its URL.
    """
    with closing(ProjectFixture(tmp_path_factory.mktemp("cases") / "project")) as project:
        project.fork_server = fork_server
        project.urls = {
            "sqlite": f"sqlite:///{project.root}/data.db",
            "postgresql": postgresql.build_url(postgresql.create_database()),
        }
        project.write_settings(settings, **project.urls)
        yield project
