"""The queries of <Check>."""

import pytest

from tests.support.process_xml import build_command, build_process, build_sql

NO_NEGATIVES = '<Check name="no negatives">SELECT v, NULL AS w FROM dbo.t WHERE v LIKE :bad</Check>'


def test_a_failing_check_rolls_back_blocks_dependants_and_shows_rows(warehouse):
    rows = ", ".join(f"('-{n}')" for n in range(8))
    warehouse.configure(
        build_process(
            "load", build_sql(f"INSERT INTO dbo.t VALUES {rows}"), extra=NO_NEGATIVES, writes=["t"]
        ),
        build_process("after", reads=["t"]),
    )

    result = warehouse.run("submit-batch", "--param", "bad=-%", exit_code=1)

    assert "Check 'no negatives' failed: it returned 8 rows.\n  v=-0, w=NULL\n" in result.stdout
    assert "v=-7" not in result.stdout
    assert (warehouse.read_rows(), warehouse.get_statuses()["after"]) == ([], "Blocked")
    warehouse.run("submit-batch", "--param", "bad=x")
    assert len(warehouse.read_rows()) == 8


@pytest.mark.parametrize("kind", ["command", "output table"])
def test_checks_see_the_work_of_any_kind_and_all_are_reported(local, kind):
    local.write_settings(a="sqlite:///a.db", b="sqlite:///b.db")
    checks = "".join(
        f'<Check name="{name}" connection="b">SELECT n FROM t WHERE n = {n}</Check>'
        for name, n in (("one", 1), ("fine", 9), ("two", 2))
    )
    sink = f"sqlite:///{local.root}/b.db"
    if kind == "command":
        local.run_query("CREATE TABLE t AS SELECT 1 AS n UNION SELECT 2", sink)
        local.configure(build_process("load", build_command("true"), extra=checks))
    else:
        output = '<OutputTable connection="b" name="t"/>'
        script = build_sql("SELECT 1 AS n UNION SELECT 2")
        local.configure(build_process("load", script, extra=output + checks, connection="a"))

    local.run("submit-batch", exit_code=1)

    errors = local.run_query("SELECT ErrorMessage FROM sprockit.Error ORDER BY ErrorId")
    assert [error.split("'")[1] for (error,) in errors] == ["one", "two"]
    assert bool(local.run_query("SELECT 1 FROM sqlite_master", sink)) == (kind == "command")


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ("CREATE TABLE t (n)", "could never return a row"),
        ("SELECT 1 WHERE 0; SELECT 2", "several result sets"),
    ],
)
def test_a_check_without_exactly_one_result_set_is_an_error(local, query, expected_message):
    local.write_settings(a="sqlite:///a.db")
    check = f'<Check name="c">{query}</Check>'
    local.configure(build_process("load", build_sql("SELECT 1"), extra=check))

    assert expected_message in local.run("submit-batch", exit_code=1).stdout


def test_configure_rejects_an_empty_check_an_empty_wait_and_a_malformed_deadline(local):
    local.write_processes(build_process("a", extra='<Check name="c"/><WaitFor/>', deadline="6pm"))
    error_output = local.run("configure", exit_code=2).stderr
    assert all(cause in error_output for cause in ("is empty", "either a 'file'", "time of day"))
