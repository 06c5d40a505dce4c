"""Logging from Python functions, commands and plugins."""

import textwrap
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_command, build_parameters, build_process, build_python
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store

WATERMARK = "SprockitProcessWatermark"


def write_jobs_module(project, source):
    project.write_file("jobs.py", "import orchestrator\n" + textwrap.dedent(source))


@pytest.fixture(scope="module", params=["local", "fleet"])
def logged_entries(request, tmp_path_factory, postgresql, redis_server):
    """A function, a command and a function at log level 0 that log equal entries and fail."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        write_jobs_module(
            project,
            """
            def job():
                orchestrator.log_property("Rows", 1)
                orchestrator.log_property("rows", -2)
                orchestrator.log_event("<b>'loaded'</b>", rows=3)
                orchestrator.log_event("odd", is_warning=True)
                raise SystemExit(1)
            """,
        )
        shell = """orchestrator log-property Rows 1; orchestrator log-property rows -2
            orchestrator log-event "<b>'loaded'</b>" --rows 3
            orchestrator log-event odd --warning; false"""
        project.configure(
            build_process("python", build_python("jobs:job")),
            build_process("shell", build_command(shell)),
            build_process("quiet", build_python("jobs:job"), logLevel=0),
        )

        project.run("submit-batch", exit_code=1)

        executions = project.run_json("executions")
        recording.properties = [record["properties"] for record in executions]
        recording.events = [
            (record["process"], record["message"], record["rows"], record["is_warning"])
            for record in project.run_json("events")
        ]
        recording.error_counts = project.run_query("SELECT COUNT(*) FROM sprockit.Error")
        recording.executions_output = project.run("executions").stdout
        recording.events_output = project.run("events").stdout
    return recording


@pytest.mark.xdist_group("logged_entries")
def test_a_property_replaces_one_whose_name_differs_in_case(logged_entries):
    assert logged_entries.properties == [{"rows": "-2"}] * 3


@pytest.mark.xdist_group("logged_entries")
def test_python_and_the_shell_log_the_same_events(logged_entries):
    assert sorted(logged_entries.events) == [
        (name, *event)
        for name in ("python", "shell")
        for event in (("<b>'loaded'</b>", 3, False), ("odd", None, True))
    ]


@pytest.mark.xdist_group("logged_entries")
def test_log_level_0_drops_events_but_not_errors(logged_entries):
    assert "quiet" not in {process for process, *_ in logged_entries.events}
    assert logged_entries.error_counts == [(3,)]


@pytest.mark.xdist_group("logged_entries")
def test_the_executions_command_shows_properties(logged_entries):
    assert "rows=-2" in logged_entries.executions_output


@pytest.mark.xdist_group("logged_entries")
def test_the_events_command_marks_warnings(logged_entries):
    assert "Warning: odd" in logged_entries.events_output


def test_logging_outside_a_batch_only_prints_a_notice(local):
    assert "nothing was logged" in local.run("log-event", "by hand").stderr


@pytest.fixture(scope="module")
def excessive_logging(tmp_path_factory):
    """A batch whose process exceeds every log limit, and then logs a long watermark."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        write_jobs_module(
            local,
            f"""
            def job():
                for i in range(10_500):
                    orchestrator.log_event("x" * (10_000 if i == 0 else 1))
                for i in range(500):
                    orchestrator.log_property(f"p{{i}}", i)
                orchestrator.log_property("{WATERMARK}", "w" * 5000)
            """,
        )
        local.configure(build_process("a", build_python("jobs:job")))

        local.run("submit-batch")

        recording.messages = [event["message"] for event in local.run_json("events")]
        recording.properties = local.run_json("executions")[0]["properties"]
        recording.watermarks = local.run_json("watermark", "list")
    return recording


@pytest.mark.xdist_group("excessive_logging")
def test_a_long_event_is_truncated(excessive_logging):
    assert excessive_logging.messages[0] == "x" * 4000 + " [...]"


@pytest.mark.xdist_group("excessive_logging")
def test_entries_over_a_log_limit_are_replaced_by_a_warning(excessive_logging):
    messages = excessive_logging.messages

    assert len(messages) == 10_002
    assert [message[:22] for message in messages[-2:]] == [
        "More than 10,000 event",
        "More than 200 properti",
    ]
    assert len(excessive_logging.properties) == 201


@pytest.mark.xdist_group("excessive_logging")
def test_log_limits_never_drop_the_watermark(excessive_logging):
    assert excessive_logging.watermarks[0]["value"] == "w" * 5000


def test_a_python_function_gets_its_watermark_in_the_annotated_type(local):
    write_jobs_module(
        local,
        f"""
        from datetime import date, timedelta
        def job(sprockit_process_watermark: date = date(2026, 1, 31)):
            orchestrator.log_property("{WATERMARK}", sprockit_process_watermark + timedelta(1))
        """,
    )
    local.configure(build_process("a", build_python("jobs:job")))

    local.run("submit-batch")
    local.run("submit-batch")

    assert local.run_json("watermark", "list")[0]["value"] == "2026-02-02"


def test_a_plugin_distribution_can_add_a_kind(local):
    local.write_file("plugin/adf-1.dist-info/METADATA", "Name: adf\nVersion: 1")
    local.write_file(
        "plugin/adf-1.dist-info/entry_points.txt", "[orchestrator.runners]\nADF = adf:Adf"
    )
    local.write_file(
        "plugin/adf.py",
        "from workers.runners.base import Runner\n"
        "class Adf(Runner):\n"
        "    def run(self, attempt):\n"
        "        attempt.log_property('Ran', attempt.definition.name + attempt.parameters['x'])\n",
    )
    local.configure(
        f'<Process Path="pipelines/Copy" Type="adf">{build_parameters(x="!")}</Process>'
    )

    local.run("submit-batch", PYTHONPATH=str(local.root / "plugin"))

    assert local.run_json("executions")[0]["properties"] == {"Ran": "pipelines/Copy!"}
