"""Runs one project through every command and API route, and records their JSON output."""

import json
import re
import threading
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.dashboard import Dashboard
from tests.support.process_xml import (
    build_command,
    build_parameters,
    build_process,
    build_python,
    build_sql,
)
from tests.support.project import ProjectFixture
from tests.support.waiting import wait_until

SETTINGS = """
alerts.urls = ["json://127.0.0.1:{webhook_port}/"]
pools.source = 1
resources.raw.max_age_hours = 24
target_groups.tenants.include = [{{ connection = "Dw", databases = "{database}" }}]

[schedules.leap_day]
cron = "0 0 29 2 *"
timezone = "UTC"
parameters.region = "eu"
select = ["extract"]
"""
EXTRACT_SOURCE = """
import orchestrator

def extract(watermark=None, region=None):
    print("extracted")
    orchestrator.log_property("SprockitProcessWatermark", 2)
    orchestrator.log_event("extracted", rows=2)
"""
WAIT_FOR_LOCK = (
    "DO $$ BEGIN WHILE EXISTS (SELECT FROM pg_locks WHERE relation = 'a'::regclass) "
    "AND NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'b'::regclass) "
    "LOOP PERFORM pg_sleep(0.02); END LOOP; END $$"
)
LOG_FROM_SQL = "CALL sprockit.usp__LogExecutionEvent(:sprockit_execution_id, 'counted')"
PROCESSES = {
    "extract": build_process(
        "extract",
        build_python("extraction:extract") + build_parameters(SprockitProcessWatermark=1),
        reads=["external"],
        writes=["raw"],
    ),
    "failing": build_process("failing", reads=["raw"], writes=["staged"]),
    "blocked": build_process("blocked", reads=["staged"]),
    "slow": build_process("slow", reads=["raw"], writes=["mart"], pools="source"),
    "waiting": build_process("waiting", reads=["mart"], writes=["report"]),
    "first": build_process("first", build_sql("LOCK b; LOCK a"), infer="false", connection="Dw"),
    "second": build_process(
        "second",
        build_sql(f"{WAIT_FOR_LOCK}; INSERT INTO b VALUES (1)"),
        infer="false",
        connection="Dw",
    ),
    "fan_out": build_process(
        "fan_out",
        build_sql("SELECT * FROM c") + build_parameters(SprockitProcessWatermark=1),
        targetGroup="tenants",
    ),
    "logger": build_process(
        "logger", build_sql(LOG_FROM_SQL), targetGroup="tenants", infer="false"
    ),
    "obsolete": build_process("obsolete", build_command("true"), after=["failing"]),
}


class ScenarioRecording:
    """The JSON documents that the scenario produced, by command or by route and status code."""

    def __init__(self, project, webhook_payloads):
        self.project = project
        self.webhook_payloads = webhook_payloads
        self.command_outputs = defaultdict(list)
        self.api_responses = defaultdict(list)
        self.dashboard = self.openapi = self.metrics = None

    def record_command(self, name, *arguments, exit_code=0):
        """Run the command `name`, and record and return its JSON output.

        `name` may end with an option that changes the output.
        """
        document = self.project.run_json(*name.split(), *arguments, exit_code=exit_code)
        self.command_outputs[name].append(document)
        return document

    def record_request(self, path, body=None):
        """Send a request to `path`, and record the response. Use POST if `body` is given."""
        if body is None:
            method, response = "GET", self.dashboard.get(path)
        else:
            method, response = "POST", self.dashboard.post(path, body)
        route = re.sub(r"/\d+", "/{batch_id}", path.partition("?")[0])
        document = json.loads(response.text)
        self.api_responses[f"{method} {route} {response.status}"].append(document)
        return document


def record_scenario(root, fork_server, postgresql, redis_server):
    ProjectFixture.fork_server = fork_server
    store_url = postgresql.build_url(postgresql.create_database())
    database = postgresql.create_database()
    with ExitStack() as stack:
        webhook_port, payloads = stack.enter_context(_serve_webhook())
        project = stack.enter_context(
            closing(ProjectFixture(root / "project", store_url, redis_server.url))
        )
        settings = SETTINGS.format(webhook_port=webhook_port, database=database)
        project.write_settings(settings, Dw=postgresql.build_url(database))
        project.write_file("extraction.py", EXTRACT_SOURCE)
        warehouse = stack.enter_context(postgresql.connect(database))
        warehouse.execute("CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE TABLE c (n int)")

        recording = ScenarioRecording(project, payloads)
        _record_setup(recording)
        _record_successful_batch(recording)
        _start_blocked_batch(recording, warehouse)
        _record_reports(recording, batch_id=2)
        _record_control_commands(recording, warehouse)
        _record_definition_commands(recording)
    with closing(ProjectFixture(root / "demo")) as demo_project:
        recording.command_outputs["init"].append(demo_project.run_json("init", "new"))
        recording.command_outputs["demo"].append(demo_project.run_json("demo"))
    return recording


def _record_setup(recording):
    project = recording.project
    recording.record_command("upgrade")
    project.environment["ORCHESTRATOR_ENV"] = "test"
    project.write_file("orchestrator.test.toml", "")
    project.start("worker", "--concurrency", 6)
    project.start("coordinator")
    recording.record_command("upgrade")
    recording.record_command("adopt-store")
    recording.record_command("property set", "ProcessManagerPollInterval", 0.2)
    recording.record_command("property set", "MaxConcurrentHandlers", 6)
    recording.record_command("property get", "BatchTimeout")
    recording.record_command("property list")
    recording.record_command("install-logging", "Dw")
    recording.record_command("targets", "tenants")
    recording.record_command("status")
    project.write_processes(*PROCESSES.values())
    recording.record_command("configure")
    recording.record_command("plan")
    recording.dashboard = Dashboard(project)
    project.background_commands[0].wait_for_output("is ready")
    project.background_commands[1].wait_for_output("has started")


def _record_successful_batch(recording):
    recording.record_command("submit-batch")
    recording.record_command(
        "watermark set", "fan_out", 5, "--target", _get_first_target_name(recording)
    )
    recording.record_command("watermark list")
    recording.record_command("watermark clear", "extract")
    # Only SSIS packages tolerate errors, and the schedule is not due for years.
    recording.project.run_query(
        "INSERT INTO sprockit.Error (ExecutionId, ErrorDateTime, ErrorMessage) "
        "SELECT ExecutionId, StartDateTime, 'tolerated' FROM sprockit.Execution; "
        "INSERT INTO sprockit.ScheduleRun (ScheduleName, DueDateTime, Outcome, BatchId, Message) "
        "VALUES ('leap_day', '2024-02-29', 'Started', 1, 'a message')"
    )
    _record_batch_reports(recording, batch_id=1)


def _get_first_target_name(recording):
    return recording.command_outputs["targets"][0][0]["name"]


def _start_blocked_batch(recording, warehouse):
    """Start a batch with a failure, a held process and a chain of blocked SQL sessions."""
    project = recording.project
    project.block_steps("slow")
    project.inject_failure("failing")
    warehouse.execute("SET application_name = 'psql'; BEGIN; LOCK a; LOCK c")
    recording.record_request("/api/batches", {"dry_run": True})
    recording.record_request("/api/batches", {})

    def has_blocked_sessions():
        waits = recording.dashboard.get_json("/api/activity")
        blocked_waits = [wait for wait in waits if wait["blocked_by"] and wait["wait_seconds"]]
        return len(blocked_waits) == 3

    def has_slow_process():
        report = project.run_json("report")
        return "slow" in [timing["process"] for timing in report["slower_than_usual"]]

    wait_until(has_blocked_sessions, "three blocked sessions")
    wait_until(lambda: recording.webhook_payloads, "the alert of the failed process")
    wait_until(has_slow_process, "a process to be slower than usual")


def _record_batch_reports(recording, batch_id):
    for name in ("status", "executions", "events", "report"):
        recording.record_command(name, "--batch", batch_id)
    for suffix in ("", "/executions", "/events"):
        recording.record_request(f"/api/batches/{batch_id}{suffix}")
    for name, process_names in (
        ("logs", ("extract", "fan_out") if batch_id == 1 else ("failing",)),
        ("why", () if batch_id == 1 else ("blocked",)),
    ):
        for process_name in process_names:
            recording.record_command(name, process_name, "--batch", batch_id)
            recording.record_request(f"/api/batches/{batch_id}/{name}?process={process_name}")


def _record_reports(recording, batch_id):
    _record_batch_reports(recording, batch_id)
    for name in ("activity", "workers", "schedules", "alerts", "alerts --test", "graph", "plan"):
        recording.record_command(name)
    recording.record_command("activity --batch", batch_id)
    recording.record_command("lineage", "raw")
    recording.record_command("freshness")
    recording.record_command("health", "worker")
    recording.record_command("doctor", exit_code=None)
    for path in (
        *("batches", "processes", "lineage?name=raw", "freshness", "workers", "pools", "activity"),
        *("schedules", "alerts", "properties", "batches/999", "batches?page=0"),
    ):
        recording.record_request(f"/api/{path}")
    recording.record_request("/healthz")
    recording.record_request("/api/batches", {})
    recording.openapi = recording.dashboard.get_json("/openapi.json")
    recording.metrics = recording.dashboard.get("/metrics").text


def _record_control_commands(recording, warehouse):
    project, batch_path = recording.project, "/api/batches/2"
    recording.record_request(f"{batch_path}/stop", {"dry_run": True})
    recording.record_command("stop")
    warehouse.execute("ROLLBACK")
    recording.record_request(f"{batch_path}/skip", {"process": "failing", "dry_run": True})
    recording.record_request(f"{batch_path}/rewind", {"process": "logger", "dry_run": True})
    recording.record_command("skip", "failing")
    recording.record_command("rewind", "first")

    definitions = PROCESSES | {
        "added": build_process("added", writes=["lookup"]),
        "waiting": build_process("waiting", reads=["mart", "lookup"], writes=["report"]),
        "logger": PROCESSES["logger"].replace(
            "<Sql>", '<After><Process name="slow"/></After><Sql>'
        ),
    }
    del definitions["obsolete"]
    project.write_processes(*definitions.values())
    recording.record_command("configure", "--dry-run")
    recording.record_command("configure", "--prune")
    recording.record_request(f"{batch_path}/restart", {"dry_run": True})
    project.unblock_steps("slow")
    recording.record_command("restart")
    days = "--from", "2024-01-01", "--to", "2024-01-01"
    recording.record_command("backfill", *days, "--select", "added")


def _record_definition_commands(recording):
    project = recording.project
    for name in ("a", "b"):
        project.write_file(f"sql/{name}.sql", f"INSERT INTO {name} SELECT * FROM c; CALL missing()")
    recording.record_command("discover", "sql")
    recording.record_command("import", "sql/a.sql")
    project.write_processes(
        build_process("undeclared", build_sql("CALL missing()"), writes=["a"]), file="warning.xml"
    )
    project.write_file("error.xml", '<Process name="invalid" priority="high"/>')
    recording.record_command("validate", "warning.xml", exit_code=None)
    recording.record_command("validate", "error.xml", exit_code=2)
    recording.record_command("configure", "warning.xml", "--dry-run")


@contextmanager
def _serve_webhook():
    """Yield the port of an HTTP server on loopback, and the list of payloads that it receives."""
    payloads = []

    class PayloadHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            payloads.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), PayloadHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_port, payloads
        finally:
            server.shutdown()
