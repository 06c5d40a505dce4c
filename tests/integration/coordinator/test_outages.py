"""Outages of Redis and of the store, and the exclusion of secrets from both."""

import base64
import json
import pickle
import signal
import time
from contextlib import closing
from urllib.parse import quote

import pytest

from orchestrator.broker.broker import get_queue_suffix
from orchestrator.store import tables
from tests.support.process_xml import build_command, build_process, build_python, build_sql
from tests.support.project import ProjectFixture
from tests.support.servers import PostgresqlTestServer, RedisTestServer
from tests.support.sql import open_connection
from tests.support.waiting import wait_until

CHAIN = build_process("a", writes=["t"]), build_process("b", reads=["t"])


@pytest.fixture
def project_with_private_redis(tmp_path, create_database):
    with (
        RedisTestServer() as redis,
        closing(
            ProjectFixture(tmp_path, create_database("postgresql", is_store=True), redis.url)
        ) as project,
    ):
        project.redis = redis
        project.write_settings("[retry]\nattempts = 0")
        project.run("property", "set", "ProcessManagerPollInterval", 1)
        yield project


def get_queue_key(project):
    ((installation,),) = project.run_query("SELECT InstallationId FROM sprockit.Lease")
    with open_connection(project.store) as store:
        return f"orchestrator:{installation}:default{get_queue_suffix(store)}"


def test_messages_that_redis_loses_are_republished(project_with_private_redis):
    project = project_with_private_redis
    names = [f"p{i}" for i in range(20)]
    project.configure(*map(build_process, names))
    for worker in project.workers:
        worker.signal_command_and_children(signal.SIGSTOP)
    batch = project.start("submit-batch")

    with project.redis.create_client() as client:
        wait_until(lambda: client.llen(get_queue_key(project)))
        client.flushall()
    for worker in project.workers:
        worker.signal_command_and_children(signal.SIGCONT)

    assert batch.wait() == 0
    assert sorted(project.trace.starts) == sorted(names)


@pytest.mark.parametrize("fault", ["restarted", "frozen"])
def test_running_work_finishes_without_redis_and_the_batch_resumes_when_it_recovers(
    project_with_private_redis, fault
):
    project, redis = project_with_private_redis, project_with_private_redis.redis
    project.configure(*CHAIN)
    project.block_steps("a")
    batch = project.start("submit-batch")
    project.wait_until_steps_start("a")

    redis.stop() if fault == "restarted" else redis.process.send_signal(signal.SIGSTOP)
    project.unblock_steps("a")
    batch.wait_for_output("The broker cannot be reached")
    wait_until(lambda: project.get_statuses()["a"] == "Done")
    if fault == "restarted":
        for _ in range(3):
            redis.stop()
            redis.start()
    else:
        redis.process.send_signal(signal.SIGCONT)

    assert batch.wait() == 0
    assert project.get_attempt_statuses() == ["Done", "Done"]


def test_stop_works_while_redis_is_frozen(project_with_private_redis):
    project = project_with_private_redis
    project.configure(*CHAIN)
    project.block_steps("a")
    batch = project.start("submit-batch")
    project.wait_until_steps_start("a")
    project.redis.process.send_signal(signal.SIGSTOP)

    assert project.run_json("stop")["batch"]["status"] == "Stopped"
    assert batch.wait() == 1


@pytest.mark.parametrize("executor", ["local", "fleet"])
def test_results_are_written_after_the_store_recovers_from_an_outage(
    tmp_path, redis_server, executor
):
    broker = redis_server.url if executor == "fleet" else None
    with (
        PostgresqlTestServer() as server,
        closing(ProjectFixture(tmp_path, server.build_url("postgres"), broker)) as project,
    ):
        project.write_settings("lease_seconds = 3")
        project.configure(*CHAIN, build_process("slow"))
        project.block_steps("a", "slow")
        batch = project.start("submit-batch")
        project.wait_until_steps_start("a", "slow")

        server.stop()
        project.unblock_steps("a")
        # The length of the outage, which must exceed the lease.
        time.sleep(4)
        assert "b" not in project.trace.starts
        server.start()

        project.wait_until_steps_start("b")
        project.unblock_steps("slow")
        assert batch.wait() == 0
        assert project.get_attempt_statuses() == ["Done"] * 3


def test_a_tick_that_fails_after_reserving_repeats_nothing(tmp_path, create_database, postgresql):
    with closing(ProjectFixture(tmp_path, create_database("postgresql", is_store=True))) as project:
        project.configure(*CHAIN)
        # It fails the one tick that records a's end and gives its handler b.
        project.run_query(
            """CREATE SEQUENCE tries;
            CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('tries') = 2 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
                RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER t AFTER INSERT ON sprockit.Execution INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION fail_once()"""
        )

        assert "The store is back" in project.run("submit-batch").stderr

        assert project.trace.starts == ["a", "b"]


def test_a_handler_is_reused_after_its_registration_fails(tmp_path, create_database):
    with closing(ProjectFixture(tmp_path, create_database("postgresql", is_store=True))) as project:
        project.configure(*CHAIN)
        project.run_query(
            """CREATE SEQUENCE tries;
            CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('tries') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
                RETURN NEW;
            END $$;
            CREATE TRIGGER t BEFORE INSERT ON sprockit.Handler
            FOR EACH ROW EXECUTE FUNCTION fail_once()"""
        )

        batch = project.start("submit-batch")

        assert batch.process.wait(20) == 0
        assert "The store is back" in batch.output


def test_a_store_that_is_temporarily_read_only_loses_no_result(fleet, postgresql):
    database = fleet.store.rpartition("/")[2]
    fleet.configure(*CHAIN)
    fleet.block_steps("a")
    batch = fleet.start("submit-batch")
    fleet.wait_until_steps_start("a")

    with postgresql.connect() as admin:
        admin.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = on")
        admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [database]
        )
        fleet.unblock_steps("a")
        wait_until(lambda: any("Trying again" in worker.output for worker in fleet.workers))
        # The length of the read-only period, which must span several retries.
        time.sleep(1.5)
        admin.execute(f"ALTER DATABASE {database} RESET default_transaction_read_only")

    assert batch.wait() == 0
    assert fleet.get_attempt_statuses() == ["Done", "Done"]


def test_forged_malformed_and_repeated_messages_run_nothing(project_with_private_redis):
    project = project_with_private_redis
    project.write_processes(*CHAIN)
    project.run("configure")
    (worker,) = project.start_workers(1)
    project.block_steps("a")
    batch = project.start("submit-batch")
    project.wait_until_steps_start("a")
    key = get_queue_key(project)
    installation = key.split(":")[1]

    def build_message(body, task="orchestrator.run", content_type="application/json"):
        encoded = body if isinstance(body, bytes) else json.dumps([body, {}, {}]).encode()
        properties = {
            "body_encoding": "base64",
            "delivery_tag": str(time.time()),
            "delivery_info": {},
        }
        return json.dumps(
            {
                "body": base64.b64encode(encoded).decode(),
                "content-type": content_type,
                "content-encoding": "utf-8",
                "headers": {"task": task, "id": str(time.time())},
                "properties": properties,
            }
        )

    with project.redis.create_client() as client:
        for forged in (
            build_message([installation, 1, 1, 1, 1]),
            build_message([installation, 1, 1, 2, 2]),
            build_message([installation, 9, 9, 1, 1]),
            build_message([installation, 1, 1, "1; touch pwned", 1]),
            build_message(["another installation", 1, 1, 1, 1]),
            build_message(["touch pwned"], task="os.system"),
            build_message(
                pickle.dumps([installation, 1, 1, 1, 1]),
                content_type="application/x-python-serialize",
            ),
            build_message(b"{not json"),
            "not even an envelope",
            "{}",
        ):
            client.lpush(key, forged)
        wait_until(lambda: not client.llen(key), "the worker to take them all")

    assert project.trace.starts == ["a"]
    project.unblock_steps("a")
    assert batch.wait() == 0
    assert project.trace.starts == ["a", "b"]
    assert worker.process.poll() is None
    assert not (project.root / "pwned").exists()


def test_two_installations_share_one_redis(fleet, tmp_path, create_database):
    with closing(
        ProjectFixture(
            tmp_path / "other", create_database("postgresql", is_store=True), fleet.broker
        )
    ) as other:
        for project, prefix in ((fleet, "a"), (other, "b")):
            project.write_processes(*(build_process(f"{prefix}{i}") for i in range(30)))
            project.run("configure")
            project.start_workers(1)

        batches = [project.start("submit-batch") for project in (fleet, other)]

        assert [batch.wait() for batch in batches] == [0, 0]
        assert sorted(fleet.trace.starts) == sorted(f"a{i}" for i in range(30))
        assert sorted(other.trace.starts) == sorted(f"b{i}" for i in range(30))


def test_a_password_reaches_no_log_table_or_message(project_with_private_redis, postgresql):
    project, password = project_with_private_redis, "m@rk er/42"
    project.environment.update(DB_PASSWORD=password, EMPTY="")
    project.write_settings(
        db=postgresql.build_url("postgres", login="nobody:${DB_PASSWORD}"),
        empty=postgresql.build_url("postgres", login="postgres:${EMPTY}"),
    )
    project.write_file(
        "jobs.py",
        "import os, urllib.parse, orchestrator\n"
        "def job():\n"
        "    raw = os.environ['DB_PASSWORD']\n"
        "    both = f'login {raw} and {urllib.parse.quote(raw, safe=str())} failed'\n"
        "    print(both); orchestrator.log_event(both); orchestrator.log_property(both, both)\n"
        "    raise ValueError(both)\n",
    )
    project.configure(
        build_process("python", build_python("jobs:job")),
        build_process("shell", build_command('echo "$DB_PASSWORD"; false')),
        build_process("sql", build_sql("SELECT 1"), connection="db"),
    )

    with project.redis.create_client() as client, client.pubsub() as subscription:
        subscription.psubscribe("*")
        captured_texts = [project.run("submit-batch", exit_code=1).output]

        def has_received_all_events():
            while published := subscription.get_message():
                if isinstance(published["data"], bytes) and published["data"]:
                    captured_texts.append(
                        base64.b64decode(json.loads(published["data"])["body"]).decode()
                    )
            return "".join(captured_texts).count("task-failed") >= 3

        # Workers send their events with their next heartbeat.
        wait_until(has_received_all_events)

    assert any(
        "task-failed" in text and "login *** and *** failed" in text for text in captured_texts
    )
    captured_texts += (worker.output for worker in project.workers)
    captured_texts += (
        str(project.run_query(f"SELECT * FROM {name}")) for name in tables.metadata.tables
    )
    assert not [
        text for text in captured_texts if password in text or quote(password, safe="") in text
    ]
    assert "login *** and *** failed" in project.run("logs", "python").stdout
