"""Stops, errors, secrets and types of SSIS packages, on the scripted server."""

from xml.sax.saxutils import quoteattr

import pytest

from tests.support.process_xml import build_parameters, build_process
from tests.support.tds import ssis_catalog
from tests.support.tds.server import ScriptedSession
from tests.support.tds.ssis_catalog import PACKAGE_NAME, ScriptedCatalog
from tests.support.tds.tokens import encode_error
from tests.support.waiting import wait_until

RETRY = '<Retry initialInterval="0"/>'


@pytest.fixture
def catalog(local, tds_server):
    local.write_settings(SSISDB=tds_server.build_url("SSISDB"))
    return ScriptedCatalog(tds_server)


def get_outcomes(project):
    return [
        (execution["status"], execution["effect"]) for execution in project.run_json("executions")
    ]


def start_batch(project, catalog):
    project.configure(build_process(PACKAGE_NAME, RETRY))
    batch = project.start("submit-batch")
    catalog.wait_for_poll()
    return batch


def stop_batch(project, batch):
    project.run("stop")
    assert batch.wait() == 1


def test_a_confirmed_stop_records_a_partial_effect(local, catalog):
    stop_batch(local, start_batch(local, catalog))

    assert get_outcomes(local) == [("Stopped", "Partial")]
    assert catalog.count_calls("stop_operation") == 1


def test_a_package_that_stays_pending_times_out_and_is_not_started_again(local, catalog):
    catalog.status_after_start = ssis_catalog.PENDING
    local.configure(build_process(PACKAGE_NAME, RETRY, timeout=3))

    summary = local.run("submit-batch", exit_code=1).stdout

    assert get_outcomes(local) == [("TimedOut", "Unknown")] * 2
    assert "Timed out after 3 s. SSIS execution 101 may still be running" in summary
    assert "5 (Pending)" in summary
    assert "stop_operation failed: The operation is not running." in summary
    local.run("submit-batch", exit_code=3)
    catalog.status = ssis_catalog.SUCCEEDED
    local.run("restart")
    assert catalog.count_calls("create_execution") == 1


@pytest.mark.parametrize("status", [ssis_catalog.CREATED, ssis_catalog.STOPPING])
def test_a_stop_ends_an_execution_that_the_catalog_does_not_stop(local, catalog, status):
    catalog.status_after_start = status

    stop_batch(local, start_batch(local, catalog))

    assert get_outcomes(local) == [("Stopped", "Unknown")]
    catalog.status = ssis_catalog.SUCCEEDED
    local.run("restart")
    assert catalog.count_calls("start_execution") == 1


def test_a_pending_package_is_stopped_once_it_runs(local, catalog):
    catalog.status_after_start = ssis_catalog.PENDING

    def mark_package_running(_):
        if catalog.status == ssis_catalog.PENDING:
            catalog.status = ssis_catalog.RUNNING

    catalog.server.add_rule("stop_operation", catalog.stop_operation, mark_package_running)

    stop_batch(local, start_batch(local, catalog))

    assert get_outcomes(local) == [("Stopped", "Partial")]


def test_an_execution_missing_from_the_catalog_runs_again_only_after_a_rewind(local, catalog):
    batch = start_batch(local, catalog)

    catalog.status = None

    assert batch.wait() == 1
    assert "SSIS execution 101 is no longer in the catalog" in batch.output
    local.run("restart", exit_code=1)
    assert get_outcomes(local) == [("Errored", "Unknown")] * 3
    assert catalog.count_calls("create_execution") == 1
    catalog.status_after_start = ssis_catalog.SUCCEEDED
    local.run("rewind", PACKAGE_NAME)
    local.run("restart")
    assert catalog.count_calls("create_execution") == 2


def test_the_final_status_is_read_although_stop_operation_blocks(local, catalog):
    catalog.server.add_rule("stop_operation", catalog.stop_operation, ScriptedSession.hang)

    stop_batch(local, start_batch(local, catalog))

    assert get_outcomes(local) == [("Stopped", "Partial")]


def test_a_stop_ends_an_execution_whose_server_is_frozen(local, catalog):
    batch = start_batch(local, catalog)
    catalog.server.login_steps = [ScriptedSession.hang]
    catalog.server.add_rule("", ScriptedSession.hang)

    stop_batch(local, batch)

    assert get_outcomes(local) == [("Stopped", "Unknown")]


def test_a_stop_replaces_a_connection_that_hangs(local, catalog):
    batch = start_batch(local, catalog)
    old_sessions, hung_sessions = list(catalog.server.sessions), []

    def hang_stale_session(session):
        if session in old_sessions:
            hung_sessions.append(session)
            session.hang()

    catalog.server.add_rule(r"catalog\.executions", hang_stale_session, catalog.get_status)
    wait_until(lambda: hung_sessions, "a poll to hang")

    stop_batch(local, batch)

    assert get_outcomes(local) == [("Stopped", "Partial")]


@pytest.mark.parametrize(
    ("procedure", "expected_effect"),
    [("create_execution", "Nothing"), ("start_execution", "Partial")],
)
def test_a_stop_ends_a_call_that_hangs_at_the_start(local, catalog, procedure, expected_effect):
    catalog.server.add_rule(procedure, catalog.start_execution, ScriptedSession.hang)
    local.configure(build_process(PACKAGE_NAME, ""))
    batch = local.start("submit-batch")
    wait_until(lambda: catalog.count_calls(procedure), procedure)

    stop_batch(local, batch)

    assert get_outcomes(local) == [("Stopped", expected_effect)]


def test_polling_resumes_after_a_lost_connection(local, catalog):
    batch = start_batch(local, catalog)

    for session in list(catalog.server.sessions):
        session.kill()
    catalog.status = ssis_catalog.SUCCEEDED

    assert batch.wait() == 0
    assert local.get_attempt_statuses() == ["Done"]


def test_the_errors_of_a_package_that_succeeds_are_shown(local, catalog):
    catalog.status_after_start, catalog.errors = ssis_catalog.SUCCEEDED, ["Row 7 was rejected"]
    local.configure(build_process(PACKAGE_NAME, "", logLevel=0))

    summary = local.run("submit-batch").stdout

    assert f"Done with 1 error: {PACKAGE_NAME}\n  Row 7 was rejected" in summary
    assert local.run_json("status")["processes"][0]["tolerated_errors"] == ["Row 7 was rejected"]
    assert "Error: Row 7 was rejected" in local.run("logs", PACKAGE_NAME).stdout
    assert [(event["message"], event["is_warning"]) for event in local.run_json("events")] == [
        ("The package succeeded despite an error: Row 7 was rejected", True)
    ]


def test_credentials_in_overrides_are_sent_as_sensitive_and_masked(local, catalog):
    overrides = {
        r"\Package.Connections[A].Properties[Password]": "hunter-1",
        r"\Package.Connections[B].Properties[ConnectionString]": 'Server=b;Password="hunter;2"',
        r"\Package.Variables[User::Login].Properties[Value]": "Secret-1",
        r"\Package\Flow.Properties[EngineThreads]": "4",
    }
    elements = (f'<Property path="{path}" value={quoteattr(v)}/>' for path, v in overrides.items())
    catalog.status_after_start = ssis_catalog.FAILED
    catalog.errors = ["Rejected hunter-1 and hunter;2"]
    local.configure(build_process(PACKAGE_NAME, f"<Package>{''.join(elements)}</Package>"))

    output = local.run("submit-batch", exit_code=1).output

    requests = catalog.server.find_requests("property_override")
    assert [request.values[2:] for request in requests] == list(
        zip(overrides.values(), (1, 1, 1, 0), strict=True)
    )
    output += local.run("logs", PACKAGE_NAME).stdout + str(local.run_query("SELECT * FROM Error"))
    assert "Rejected *** and ***" in output
    assert "hunter" not in output


def test_a_rejected_sql_login_gets_a_kerberos_hint_and_has_no_effect(local, catalog):
    catalog.server.add_rule("start_execution", encode_error("Not with a SQL login.", 27123))
    local.configure(build_process(PACKAGE_NAME, ""))

    summary = local.run("submit-batch", exit_code=1).stdout

    assert "Not with a SQL login. On Linux, a Windows login needs Kerberos" in summary
    assert get_outcomes(local) == [("Errored", "Nothing")]


def test_a_rejected_parameter_type_falls_back_to_the_documented_type(local, catalog):
    catalog.parameters = {"Level": "Byte", "RowCount": "UInt32"}
    catalog.status_after_start = ssis_catalog.SUCCEEDED
    catalog.server.add_rule("@value (tinyint|bigint)", encode_error("Incompatible type.", 27147))
    local.configure(build_process(PACKAGE_NAME, build_parameters(level=200, rowcount=7)))

    local.run("submit-batch")

    assert catalog.get_parameter_values() == [
        ("Level", "tinyint", 200),
        ("Level", "binary(1)", b"\xc8"),
        ("RowCount", "bigint", 7),
        ("RowCount", "int", 7),
    ]


def test_a_value_with_no_accepted_type_names_its_parameter(local, catalog):
    catalog.parameters = {"RowCount": "UInt32"}
    catalog.server.add_rule("@value bigint", encode_error("Incompatible type.", 27147))
    local.configure(build_process(PACKAGE_NAME, build_parameters(rowcount=2**31)))

    summary = local.run("submit-batch", exit_code=1).stdout

    assert "The catalog rejected bigint for parameter 'RowCount'" in summary
    assert catalog.count_calls("start_execution") == 0


def test_an_ended_package_is_done_although_its_messages_cannot_be_read(local, catalog):
    catalog.status_after_start = ssis_catalog.SUCCEEDED
    catalog.server.add_rule("event_messages", encode_error("Permission denied.", 229))
    local.configure(build_process(PACKAGE_NAME, ""))

    local.run("submit-batch")

    assert "its messages cannot be read" in local.run_json("events")[-1]["message"]


def test_a_package_that_timed_out_after_its_adoption_is_stopped_at_the_next_restart(local, catalog):
    catalog.status_after_start = ssis_catalog.STOPPING
    stop_batch(local, start_batch(local, catalog))
    local.configure(build_process(PACKAGE_NAME, "", timeout=1))
    local.run("restart", exit_code=1)
    local.configure(build_process(PACKAGE_NAME, ""))
    catalog.status = ssis_catalog.RUNNING

    local.run("restart", exit_code=1)

    assert catalog.status == ssis_catalog.CANCELLED
