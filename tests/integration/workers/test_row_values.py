"""Users' data stays out of alerts and of other sessions' sampled statements."""

from tests.support.process_xml import build_process, build_sql
from tests.support.waiting import wait_until


def test_an_alert_quotes_no_row_value(local, create_database, webhook):
    local.write_settings(f'[alerts]\nurls = ["{webhook.url}"]', Dw=create_database("postgresql"))
    # The text of SQL Server's error 2627.
    duplicate = "Cannot insert duplicate key in object ''dbo.t''. The duplicate key value is (ann)."
    local.configure(
        build_process(
            "cast", build_sql("SELECT v::int FROM (VALUES ('ann')) t (v)"), infer="false"
        ),
        build_process(
            "insert", build_sql(f"DO $$ BEGIN RAISE '{duplicate}'; END $$"), infer="false"
        ),
    )

    local.run("submit-batch", exit_code=1)

    assert "invalid input syntax for type integer: ?" in webhook.wait_for_message("cast failed")
    assert "'dbo.t'. The duplicate key value is ?" in webhook.wait_for_message("insert failed")
    assert '"ann"' in local.run("logs", "cast").stdout


def test_a_blockers_statement_is_stored_without_literals(local, postgresql):
    database = postgresql.create_database()
    local.write_settings(Dw=postgresql.build_url(database))
    local.run_query("CREATE TABLE t (name text, salary int)", postgresql.build_url(database))
    local.configure(build_process("load", build_sql("LOCK t"), infer="false"))
    local.run("property", "set", "ProcessManagerPollInterval", 0.2)

    with postgresql.connect(database) as blocker:
        blocker.execute("BEGIN")
        blocker.execute("UPDATE t SET salary = 91234 /* for ann */ WHERE name = 'ann'")
        batch = local.start("submit-batch")
        (wait,) = wait_until(lambda: [w for w in local.run_json("activity") if w["blocked_by"]])

    assert batch.wait() == 0
    assert wait["blocked_by"][0]["statement"] == "UPDATE t SET salary = ? WHERE name = ?"
    assert "'ann'" not in str(local.run_query("SELECT * FROM SqlActivity"))
