"""Secrets reach neither the store, the terminal, pages nor alerts."""

import json

import pytest

from tests.support.dashboard import Dashboard
from tests.support.process_xml import (
    build_command,
    build_parameters,
    build_process,
    build_python,
    build_sql,
)

READ_TOKEN_ENVIRONMENT = {"ORCHESTRATOR_READ_TOKEN": "read-token"}
READ_HEADERS = {"Authorization": "Bearer read-token"}


def test_secrets_are_masked_by_origin_and_pattern_and_other_values_are_not(local, webhook):
    local.environment |= {
        "STRIPE_KEY": "hush-stripe",
        "QUOTED_PASSWORD": 'hush"é\\json',
        "REGION": "eu",
    }
    local.write_settings(
        f'[alerts]\nurls = ["{webhook.url}"]\n'
        '[parameters]\nstripe = "${STRIPE_KEY}"\nregion = "${REGION}"\n'
        'source = "postgresql://etl:hush-url@db/dw"\n',
        Slash="postgresql://etl:hush/slash@127.0.0.1:1/dw",
        Quoted="postgresql://etl:${QUOTED_PASSWORD}@127.0.0.1:1/dw",
    )
    values = ["hush-stripe", 'hush"é\\json', "hush-url", "hush/slash", "hush-given", "eu"]
    local.write_file("values.json", json.dumps(values))
    local.configure(
        build_process("a", build_command("cat values.json; exit 1") + build_parameters(dsn=""))
    )

    result = local.run("submit-batch", "--param", "dsn=DSN=dw;PWD=hush-given", exit_code=1)

    expected = json.dumps(["***"] * 5 + ["eu"])
    assert expected in result.output
    assert expected in webhook.wait_for_message("a failed")
    assert expected in local.run("logs", "a").stdout
    for table in ("Execution", "Alert", "Event"):
        assert "hush" not in str(local.run_query(f"SELECT * FROM {table}"))


def test_masking_changes_no_watermark_follow_on_or_reused_parameter(local):
    local.environment["NEXT"] = "nightly_purge"
    local.write_settings('[parameters]\nnext_step = "${NEXT}"\n')
    local.write_file(
        "load.py",
        "import orchestrator, pathlib\n"
        "def run(next_step, dsn):\n"
        "    assert pathlib.Path('ready').exists()\n"
        "    orchestrator.log_property('SprockitProcessWatermark', f'{dsn}&token={next_step}')\n"
        "    orchestrator.log_property('SprockitFollowOn', next_step)\n",
    )
    local.configure(
        build_process("a", build_python("load:run")), build_process("purge", group="nightly_purge")
    )
    dsn = "postgresql://etl:hush-given@db/dw"
    local.run("submit-batch", "--group", "default", "--param", f"dsn={dsn}", exit_code=1)
    local.write_file("ready", "")

    local.run("restart", "--batch", 1)

    assert local.trace.ends == ["purge"]
    assert local.run_json("watermark", "list")[0]["value"] == f"{dsn}&token=nightly_purge"


def test_schedules_are_displayed_without_passwords(local):
    local.write_settings(
        '[schedules.nightly]\ncron = "0 2 * * *"\n[schedules.nightly.parameters]\n'
        '"a:password" = "hush"\nsource = "mssql://etl:hush/1@db"\n'
        'region = "eu"\ntoken = "${API_TOKEN}"\n'
    )
    expected = {
        "a:password": "***",
        "source": "mssql://etl:***@db",
        "region": "eu",
        "token": "${API_TOKEN}",
    }

    response = Dashboard(local, **READ_TOKEN_ENVIRONMENT).get("/api/schedules", **READ_HEADERS)

    assert json.loads(response.text)[0]["parameters"] == expected
    assert local.run_json("schedules")[0]["parameters"] == expected


@pytest.fixture
def definitions():
    override = r'<Property path="\Package.Connections[Source].Properties[Password]" value="hush"/>'
    return {
        "command": build_command("PGPASSWORD=hush psql -c 'SELECT 1'"),
        "script": build_sql("ALTER ROLE etl PASSWORD 'hush'"),
        "parameter": build_command("true") + build_parameters(dsn="Server=sql1;Password=hush;"),
        "check": build_sql("SELECT 1")
        + "<Check name='c'>SELECT dblink('password=hush', '')</Check>",
        "package": f"<Package>{override}</Package>",
    }


def test_a_process_page_shows_no_literal_password(local, definitions):
    local.write_settings(Dw="sqlite:///dw.db", SSISDB="mssql+pyodbc://etl@127.0.0.1:1/SSISDB")
    attributes = {
        "script": {"connection": "Dw"},
        "check": {"connection": "Dw"},
        "package": {"type": "SSIS"},
    }
    local.configure(
        *(
            build_process(f"F/P/{name}.dtsx", body, infer="false", **attributes.get(name, {}))
            for name, body in definitions.items()
        )
    )
    dashboard = Dashboard(local, **READ_TOKEN_ENVIRONMENT)

    for name in definitions:
        page = dashboard.get(f"/process?name=F/P/{name}.dtsx", **READ_HEADERS).text
        assert ("***" in page, "hush" in page) == (True, False), name
