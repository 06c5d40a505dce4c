"""A command's outcome, its parameters and its logging under default settings."""

from itertools import groupby

import pytest

from tests.support.process_xml import (
    build_command,
    build_parameters,
    build_process,
    build_python,
    build_sql,
)
from tests.support.waiting import wait_until

LOG_WATERMARK = "orchestrator log-property SprockitProcessWatermark 9"


def get_outcomes(project):
    return {
        record["process"]: (record["status"], record["effect"])
        for record in project.run_json("executions")
    }


def get_watermarks(project):
    return [watermark["value"] for watermark in project.run_json("watermark", "list")]


def test_a_failing_line_fails_the_command(local):
    local.configure(
        build_process("extract", build_command(f"cp missing.csv inbox\n{LOG_WATERMARK}"))
    )

    local.run("submit-batch", exit_code=1)

    assert local.get_attempt_statuses() == ["Errored"]
    assert get_watermarks(local) == []


def test_an_unset_variable_fails_only_the_processes_that_use_it(local):
    local.write_settings('[parameters]\ntoken = "${UNSET_TOKEN}"', db="sqlite:///data.db")
    local.write_file("bin/call.sh", '. "$(dirname "$0")/library.sh"')
    local.write_file("bin/library.sh", "echo $SPROCKIT_PARAM_TOKEN")
    local.configure(
        build_process("unrelated", build_command("true")),
        build_process("direct", build_command("echo $SPROCKIT_PARAM_TOKEN")),
        build_process("through a script", build_command("sh bin/call.sh")),
        build_process("query", build_sql("CREATE TABLE t (v); SELECT :token"), transaction="false"),
    )

    local.run("submit-batch", exit_code=1)

    assert get_outcomes(local) == {
        "unrelated": ("Done", "Complete"),
        **dict.fromkeys(("direct", "through a script", "query"), ("Errored", "Nothing")),
    }


def test_logging_works_under_a_long_temporary_directory(local, tmp_path):
    directory = tmp_path / ("d" * 120)
    directory.mkdir()
    local.configure(build_process("extract", build_command(LOG_WATERMARK)))

    local.run("submit-batch", TMPDIR=str(directory))

    assert get_watermarks(local) == ["9"]


@pytest.mark.parametrize("is_same_execution", [True, False])
def test_logging_recovers_when_its_socket_is_removed(local, is_same_execution):
    clean = 'rm -r "${SPROCKIT_LOG%/*}"'
    script = f"{clean}\n{LOG_WATERMARK}" if is_same_execution else LOG_WATERMARK
    local.configure(
        build_process("clean", build_command(clean)),
        build_process("extract", build_command(script), after=["clean"]),
    )
    local.run("property", "set", "MaxConcurrentHandlers", 1)

    local.run("submit-batch")

    assert get_watermarks(local) == ["9"]


def test_batches_that_share_a_handler_keep_one_interpreter_each(fleet):
    fleet.write_file(
        "record.py",
        "import os\n"
        "def record_pid(group):\n"
        "    with open('pids', 'a') as file:\n"
        "        print(group, os.getpid(), file=file)\n"
        "    assert group == 'kept'\n",
    )
    fleet.write_processes(
        *(
            build_process(
                f"{group} {index}",
                build_python("record:record_pid") + build_parameters(group=group),
                group=group,
                priority=index,
            )
            for group in ("kept", "failing")
            for index in range(4)
        )
    )
    fleet.run("configure")
    fleet.start("coordinator").wait_for_output("leads")
    fleet.run("submit-batch", "--group", "kept", "--detach")
    fleet.run("submit-batch", "--group", "failing", "--detach")

    fleet.start_workers(1, "--concurrency", 1)

    wait_until(
        lambda: not fleet.run_query("SELECT 1 FROM sprockit.Batch WHERE EndDateTime IS NULL")
    )
    records = [line.split() for line in (fleet.root / "pids").read_text().splitlines()]
    assert len(list(groupby(group for group, _ in records))) > 2
    assert len({pid for group, pid in records if group == "kept"}) == 1


def test_a_misspelled_function_parameter_fails_instead_of_using_the_default(local):
    local.write_file("job.py", "def run(region='eu'): open('region', 'w').write(region)")
    local.configure(
        build_process("load", "<Python>job:run</Python>" + build_parameters(regoin="us"))
    )

    assert "'region' would keep its default" in local.run("submit-batch", exit_code=1).stdout
    assert not (local.root / "region").exists()


def test_a_misspelled_procedure_parameter_fails_instead_of_using_the_default(warehouse):
    warehouse.run_statements(
        postgresql=[
            "CREATE PROCEDURE dbo.p(region text = 'eu') LANGUAGE sql "
            "AS 'INSERT INTO dbo.t VALUES (region)'"
        ],
        sqlserver=["CREATE PROCEDURE dbo.p @region NCHAR(2) = 'eu' AS INSERT dbo.t SELECT @region"],
    )
    warehouse.configure(build_process("MyDb.dbo.p", build_parameters(regoin="us")))

    warehouse.run("submit-batch", exit_code=1)

    assert warehouse.read_rows() == []
