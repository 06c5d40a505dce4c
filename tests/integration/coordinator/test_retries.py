"""Retries, timeouts, and the termination of stopped work."""

import os
import signal
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_command, build_process, build_python, build_sql
from tests.support.project import ProjectFixture, is_alive
from tests.support.servers import find_free_port
from tests.support.store_templates import create_postgresql_store
from tests.support.waiting import wait_until

QUICK_RETRY = '<Retry initialInterval="0.2"/>'
# One grandchild ignores TERM, and another has also left the process group and lost its parent.
SIGTERM_IGNORING_COMMAND = build_command(
    """sh -c 'trap "" TERM; echo $$ > pid-child; while :; do sleep 0.1; done' &
    python3 -c 'if 1:
        import os, signal, time
        if not os.fork():
            os.setsid(); signal.signal(signal.SIGTERM, signal.SIG_IGN)
            with open("pid-daemon", "w") as file: file.write(str(os.getpid()))
            time.sleep(600)'
    wait"""
)


def get_descendant_pids(project):
    files = [project.root / "pid-child", project.root / "pid-daemon"]
    wait_until(lambda: all(file.exists() and file.read_text() for file in files))
    return project.get_pid("child"), project.get_pid("daemon")


def test_work_with_possible_side_effects_is_not_retried_and_its_error_gives_the_reason(local):
    local.configure(build_process("a"))
    local.inject_failure("a")

    summary = local.run("submit-batch", exit_code=1).stdout

    assert local.trace.starts == ["a"]
    assert "not retried, because it may have changed something" in summary
    assert "<Retry/>" in summary


@pytest.fixture(scope="module", params=["local", "fleet"])
def exhausted_retries(request, tmp_path_factory, postgresql, redis_server):
    """A batch whose process fails on every attempt, before and after a restart."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        project.configure(
            build_process("a", extra=QUICK_RETRY, writes=["t"]), build_process("b", reads=["t"])
        )
        project.inject_failure("a")

        recording.summary = project.run("submit-batch", exit_code=1).stdout
        recording.attempts = project.run_json("executions")
        project.run("restart", exit_code=1)
        recording.trace = project.trace
    return recording


@pytest.mark.xdist_group("exhausted_retries")
def test_a_safe_process_is_retried_until_no_retry_is_left(exhausted_retries):
    assert "No retry is left" in exhausted_retries.summary
    assert [attempt["status"] for attempt in exhausted_retries.attempts] == ["Errored"] * 3


@pytest.mark.xdist_group("exhausted_retries")
def test_the_backoff_grows_with_each_retry(exhausted_retries):
    attempts = exhausted_retries.attempts
    start, end = ([datetime.fromisoformat(e[key]) for e in attempts] for key in ("start", "end"))

    assert (start[1] - end[0]).total_seconds() >= 0.2
    assert (start[2] - end[1]).total_seconds() >= 0.4


@pytest.mark.xdist_group("exhausted_retries")
def test_a_restart_resets_the_retries(exhausted_retries):
    assert exhausted_retries.trace.starts == ["a"] * 6


def test_the_settings_can_declare_everything_safe_to_repeat(local):
    local.write_settings("[retry]\nattempts = 1\ninitial_interval = 0\nsafe_to_repeat = true")
    local.configure(build_process("a"), build_process("b", extra='<Retry on="locked"/>'))
    local.inject_failure("a")
    local.inject_failure("b")

    local.run("submit-batch", exit_code=1)

    assert sorted(local.trace.starts) == ["a", "a", "b"]


@pytest.fixture(scope="module")
def long_backoff(tmp_path_factory):
    """A batch whose coordinator is replaced during the backoff of `a`, and which is stopped."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.write_settings("lease_seconds = 2")
        slow_retry = '<Retry initialInterval="600" maxInterval="600"/>'
        local.configure(
            build_process("a", extra=slow_retry, shares=["t"]), build_process("b", shares=["t"])
        )
        local.run("property", "set", "MaxConcurrentHandlers", 1)
        local.inject_failure("a")
        batch = local.start("submit-batch")
        batch.wait_for_output("Done      b")

        batch.kill()
        local.start("coordinator").wait_for_output("leads")

        (recording.backoff_state, _) = local.run_json("status")["processes"]
        recording.stop_report = local.run_json("stop")
        recording.trace = local.trace
    return recording


@pytest.mark.xdist_group("long_backoff")
def test_a_backoff_holds_no_handler_or_lock(long_backoff):
    assert long_backoff.trace.starts == ["a", "b"]


@pytest.mark.xdist_group("long_backoff")
def test_a_backoff_survives_a_new_coordinator(long_backoff):
    state = long_backoff.backoff_state

    assert (state["status"], state["waiting_for"][:13]) == ("Ready", "its retry, in")


@pytest.mark.xdist_group("long_backoff")
def test_a_stop_ends_a_backoff(long_backoff):
    assert long_backoff.stop_report["processes"][0]["status"] == "Stopped"


def test_a_failure_to_connect_is_retried_unless_it_is_permanent(local, postgresql):
    local.write_settings(
        "[retry]\ninitial_interval = 0",
        down=f"postgresql://postgres@127.0.0.1:{find_free_port()}/db",
        rejected=postgresql.build_url("postgres", login="nobody:wrong"),
    )
    local.configure(
        *(
            build_process(name, build_sql("SELECT 1"), connection=name)
            for name in ("down", "rejected")
        )
    )

    local.run("submit-batch", exit_code=1)

    assert (local.get_attempt_statuses("down"), local.get_attempt_statuses("rejected")) == (
        ["Errored"] * 3,
        ["Errored"],
    )


def test_a_deadlock_is_retried_only_if_the_whole_process_was_rolled_back(local, create_database):
    url = create_database("postgresql")
    local.write_settings("[retry]\ninitial_interval = 0", db=url)
    local.run_query("CREATE TABLE t (name text); CREATE TABLE a (); CREATE TABLE b ()", url)
    both_locked = """DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM t WHERE name <> '{0}') AND NOT EXISTS
        (SELECT FROM pg_locks WHERE relation = '{1}'::regclass)
        LOOP PERFORM pg_sleep(0.02); END LOOP; END $$"""
    scripts = {
        table: f"INSERT INTO t VALUES ('{table}'); LOCK {table}; "
        f"{both_locked.format(table, other_table)}; LOCK {other_table}"
        for table, other_table in ("ab", "ba")
    }
    fake = "INSERT INTO t VALUES ('c'); DO $$ BEGIN RAISE deadlock_detected; END $$"
    local.configure(
        *(
            build_process(name, build_sql(script), infer="false")
            for name, script in scripts.items()
        ),
        build_process("c", build_sql(fake), transaction="false", after=["a", "b"]),
        build_process("typo", build_sql("SELEC 1"), infer="false"),
    )

    local.run("submit-batch", exit_code=1)

    assert local.run_query("SELECT name FROM t ORDER BY 1", url) == [("a",), ("b",), ("c",)]
    assert sorted(local.get_attempt_statuses("a") + local.get_attempt_statuses("b")) == [
        "Done",
        "Done",
        "Errored",
    ]
    assert local.get_attempt_statuses("c") == local.get_attempt_statuses("typo") == ["Errored"]


def test_a_timeout_terminates_the_process_tree_and_releases_its_resources(project):
    project.configure(
        build_process("a", SIGTERM_IGNORING_COMMAND, timeout=2, shares=["t"]),
        build_process("b", shares=["t"]),
    )

    project.run("submit-batch", exit_code=1)

    assert not any(map(is_alive, get_descendant_pids(project)))
    assert project.get_attempt_statuses() == ["TimedOut", "Done"]


def test_killing_a_handler_terminates_its_process_tree(project):
    project.configure(build_process("a", SIGTERM_IGNORING_COMMAND))
    project.start("submit-batch")
    pids = get_descendant_pids(project)

    project.get_handler("a").kill()

    wait_until(lambda: not any(map(is_alive, pids)), "the tree to end", timeout=20)


DAEMON = """if 1:
    import subprocess, sys, time
    def start_daemon(name):
        program = f"import os, time; os.setsid(); open('pid-{name}', 'w').write(str(os.getpid()))"
        program += "; time.sleep(600)"
        subprocess.run(f'{sys.executable} -c "{program}" > /dev/null 2>&1 &', shell=True)
        while subprocess.run(["test", "-s", f"pid-{name}"]).returncode:
            time.sleep(0.02)
    def run_successfully(): start_daemon("surviving")
    def run_forever(): start_daemon("a"); time.sleep(600)
    def raise_error(): start_daemon("a"); raise ValueError
"""


@pytest.mark.parametrize(
    "body",
    [
        build_python("jobs:run_forever"),
        build_python("jobs:raise_error"),
        build_command("python3 -c 'import jobs; jobs.raise_error()'"),
    ],
    ids=["timeout", "function", "command"],
)
def test_failed_work_terminates_its_daemons_and_not_those_of_other_work(local, body):
    local.write_file("jobs.py", DAEMON)
    local.configure(
        build_process("first", build_python("jobs:run_successfully")),
        build_process("a", body, timeout=3, after=["first"]),
    )

    local.run("submit-batch", exit_code=1)

    assert not is_alive(local.get_pid("a"))
    assert is_alive(local.get_pid("surviving"))
    os.kill(local.get_pid("surviving"), signal.SIGKILL)


@pytest.mark.parametrize("how", ["timeout", "stop", "kill", "ignored cancel"])
def test_a_statement_does_not_outlive_its_attempt(local, create_database, how):
    url = create_database("postgresql")
    local.write_settings(db=url)
    script = "SELECT pg_sleep(600)"
    if how == "ignored cancel":
        script = """DO $$ BEGIN LOOP
            BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN END;
        END LOOP; END $$"""
    timeout = 2 if how in ("timeout", "ignored cancel") else 600
    local.configure(build_process("a", build_sql(script), transaction="false", timeout=timeout))

    batch = local.start("submit-batch")
    wait_until(lambda: local.has_sleeping_session(url))
    if how == "stop":
        batch.process.send_signal(signal.SIGTERM)
    elif how == "kill":
        local.get_handler("a").kill()

    assert batch.wait() == 1
    wait_until(lambda: not local.has_sleeping_session(url), "the statement to end", timeout=20)
    assert local.get_attempt_statuses() == [
        {"stop": "Stopped", "kill": "Lost"}.get(how, "TimedOut")
    ]
