"""The parameters that a process receives."""

import pytest

from tests.support.process_xml import (
    build_command,
    build_parameters,
    build_process,
    build_python,
    build_sql,
)


def test_a_restart_keeps_the_precedence_of_the_four_parameter_levels(project):
    echo_command = build_command(
        "echo " + "".join(f"$SPROCKIT_PARAM_{name}" for name in "ABCDE") + "; false"
    )
    parameters = (
        build_parameters(b=2, c=2, d=2) + '<Parameters><Parameter name="e" from="C"/></Parameters>'
    )
    project.write_settings('[parameters]\na = 1\nb = 1\nc = 1\nd = "${NOT_SET_ANYWHERE}"')
    project.configure(
        build_process("x:y", echo_command + parameters),
        build_process("other", echo_command + build_parameters(d=2)),
    )

    project.run(
        "submit-batch", "--param", "C=3", "--param", "d=3", "--param", "X:Y:d=4=", exit_code=1
    )
    project.write_settings("[parameters]\na = 9")
    project.run("restart", exit_code=1)

    assert [attempt["output"] for attempt in project.run_json("logs", "x:y")] == ["1234=3\n"] * 2
    assert project.run_json("logs", "other")[0]["output"] == "1133\n"


def test_a_false_when_parameter_skips_the_process(local):
    local.write_settings("[parameters]\nfull = false")
    local.configure(
        build_process("rebuild", when="Full", writes=["t"]), build_process("next", reads=["t"])
    )

    local.run("submit-batch")
    local.run("submit-batch", "--param", "full=1")

    assert local.trace.starts == ["next", "rebuild", "next"]
    assert "true, false" in local.run("submit-batch", "--param", "full=maybe", exit_code=2).stderr
    local.write_settings()
    assert "has no value" in local.run("submit-batch", exit_code=2).stderr


@pytest.mark.parametrize(
    "body",
    [build_sql("SELECT :region, ':regoin'"), build_python("jobs:job"), build_command("sh job.sh")],
    ids=["sql", "python", "command"],
)
def test_an_unused_param_option_is_an_error(local, body):
    local.write_settings(db="sqlite:///db")
    local.write_file("job.sh", "echo $SPROCKIT_PARAM_REGION")
    local.write_file("jobs.py", "def job(region): pass")
    local.configure(build_process("a", body), build_process("b", build_command("true")))

    assert (
        "Did you mean 'region'?"
        in local.run("submit-batch", "--param", "regoin=eu", exit_code=2).stderr
    )
    assert (
        "'b' does not use"
        in local.run("submit-batch", "--param", "b:region=eu", exit_code=2).stderr
    )
    assert local.run_json("status")["batch"] is None
    local.run("submit-batch", "--param", "region=eu")
