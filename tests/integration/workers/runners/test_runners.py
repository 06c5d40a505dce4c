"""Commands and Python functions."""

import textwrap

from tests.support.process_xml import build_command, build_parameters, build_process, build_python

SHELL_METACHARACTERS = 'x\'; touch pwned; echo "$(touch pwned)" %s'


def get_outcomes(project):
    return {
        record["process"]: (record["status"], record["error"] and record["error"].splitlines()[0])
        for record in project.run_json("executions")
    }


def run_functions(project, source, *names, exit_code=0, extra=""):
    project.write_file("jobs.py", textwrap.dedent(source))
    project.configure(
        *(build_process(name, build_python(f"jobs:{name}") + extra) for name in names)
    )
    project.run("property", "set", "MaxConcurrentHandlers", 1)
    project.run("submit-batch", exit_code=exit_code)
    return get_outcomes(project)


def test_a_command_gets_its_id_and_parameters_as_text_in_the_project_directory(project):
    text = 'printf "%s|%s" "$SPROCKIT_EXECUTION_ID" "$SPROCKIT_PARAM_WHO" > said'
    project.configure(
        build_process("a", build_command(text) + build_parameters(who=SHELL_METACHARACTERS))
    )

    project.run("submit-batch")

    assert (project.root / "said").read_text() == f"1|{SHELL_METACHARACTERS}"
    assert not (project.root / "pwned").exists()


def test_a_failed_command_reports_its_exit_code_or_signal(local):
    local.configure(
        build_process("exit", build_command("echo working; echo disk full >&2; exit 3")),
        build_process("signal", build_command("kill -KILL $$")),
        build_process("binary", build_command(r"printf '\377\000\033[31mred'; exit 1")),
    )

    summary = local.run("submit-batch", exit_code=1).stdout

    outcomes = get_outcomes(local)
    assert outcomes["exit"] == ("Errored", "The command exited with code 3: disk full")
    assert "killed by signal 9" in outcomes["signal"][1]
    assert "\ufffd\ufffdred" in summary
    assert "\033" not in summary


def test_a_commands_background_jobs_finish_before_its_dependants_start(local):
    local.configure(
        build_process("a", build_command("(sleep 0.3; touch made) &"), writes=["t"]),
        build_process("b", build_command("test -e made"), reads=["t"]),
    )

    local.run("submit-batch")


def test_a_function_gets_its_declared_parameters_in_their_declared_types(local):
    source = """
        from __future__ import annotations
        import datetime, decimal
        def job(sprockit_execution_id, day: datetime.date, /, Size: int | None,
                rate: decimal.Decimal, note, full=True, other="kept", **rest):
            print(repr((sprockit_execution_id, day, Size, rate, note, full, other, rest)))
    """
    extra = build_parameters(
        day="2026-01-31", size=-5, rate="0.10", note="007", full="false", unused=1
    )

    run_functions(local, source, "job", extra=extra)

    assert local.run_json("logs", "job")[0]["output"] == (
        "(1, datetime.date(2026, 1, 31), -5, Decimal('0.10'), '007', False, 'kept', {})\n"
    )


def test_the_next_function_runs_after_any_type_of_exit(project):
    source = """
        import os, sys
        from concurrent.futures import ProcessPoolExecutor
        def raises(): raise ValueError("bad row")
        def exits_0(): sys.exit(0)
        def exits_2(): sys.exit(2)
        def crashes(): os._exit(3)
        def vanishes(): os._exit(0)
        def lacks(value): pass
        def forks():
            with ProcessPoolExecutor(2) as pool:
                assert sum(pool.map(abs, [-1, -2])) == 3
        async def awaits(): raise KeyError("ran")
        def yields():
            yield
            raise KeyError("ran")
    """
    expected = {
        "raises": "ValueError: bad row",
        "exits_0": None,
        "exits_2": "The function exited with code 2.",
        "crashes": "The Python process exited with code 3 before the function returned.",
        "vanishes": "The Python process exited with code 0 before the function returned.",
        "lacks": "The function needs the parameter 'value', which has no value.",
        "forks": None,
        "awaits": "KeyError: 'ran'",
        "yields": "KeyError: 'ran'",
    }

    outcomes = run_functions(project, source, *expected, exit_code=1)

    assert outcomes == {
        name: ("Errored" if error else "Done", error) for name, error in expected.items()
    }
    traceback = project.run("logs", "raises").stdout
    assert 'jobs.py", line 4' in traceback
    assert "python_child" not in traceback


def test_a_function_does_not_change_the_next_functions_directory_or_environment(local):
    source = """
        import os
        def first():
            os.chdir("/")
            os.environ["LEFT"] = "behind"
        def second():
            assert os.path.exists("jobs.py") and "LEFT" not in os.environ
    """

    assert run_functions(local, source, "first", "second")["second"] == ("Done", None)


def test_a_users_module_may_be_named_workers(project):
    project.write_file("workers.py", "def run(): print('mine')")
    project.configure(build_process("a", build_python("workers:run")))

    project.run("submit-batch")

    assert "mine" in project.run("logs", "a").stdout


def test_a_literal_secret_parameter_is_masked_at_every_level(project):
    project.write_settings('[parameters]\napi_key = "from-settings"\n')
    parameters = build_parameters(
        password="from-the-file", token="", db_pwd="", token_count="1000000"
    )
    project.configure(
        build_process("a", build_command("env | grep SPROCKIT_PARAM; exit 1") + parameters)
    )

    options = "--param", "token=from-the-batch", "--param", "a:db_pwd=from-a-process"
    output = (
        project.run("submit-batch", *options, exit_code=1).output + project.run("logs", "a").stdout
    )

    assert "from-" not in output
    for name in ("API_KEY", "PASSWORD", "TOKEN", "DB_PWD"):
        assert f"SPROCKIT_PARAM_{name}=***" in output
    assert "SPROCKIT_PARAM_TOKEN_COUNT=1000000" in output


def test_only_the_annotations_of_parameters_that_are_passed_must_resolve(local):
    source = """
        from typing import TYPE_CHECKING
        if TYPE_CHECKING:
            from absent import Frame
        lazy from decimal import Decimal
        def job(rate: Decimal, frame: Frame | None = None) -> list[Frame]:
            print(repr(rate))
        def unresolved(rate: Frame): pass
    """

    extra = build_parameters(rate="0.10")
    outcomes = run_functions(local, source, "job", "unresolved", exit_code=1, extra=extra)

    assert "'rate' cannot be converted, because name 'Frame'" in outcomes["unresolved"][1]
    assert local.run_json("logs", "job")[0]["output"] == "Decimal('0.10')\n"


def test_process_pool_workers_log_to_the_execution_that_started_them(local):
    source = """
        from concurrent.futures import ProcessPoolExecutor
        from orchestrator.log_client import log_property
        def first(sprockit_execution_id):
            with ProcessPoolExecutor(1) as pool:
                pool.submit(log_property, "Own", sprockit_execution_id).result()
        second = first
    """

    run_functions(local, source, "first", "second")

    assert [record["properties"] for record in local.run_json("executions")] == [
        {"Own": "1"},
        {"Own": "2"},
    ]


def test_the_output_of_process_pool_workers_is_captured(local):
    local.environment.pop("PYTHONUNBUFFERED", None)
    source = """
        from multiprocessing import Pool
        def job():
            with Pool(1) as pool:
                pool.map(print, ["from the pool"])
    """

    run_functions(local, source, "job")

    assert local.run_json("logs", "job")[0]["output"] == "from the pool\n"
