"""When a logged watermark takes effect, and the commands that change it."""

from tests.support.process_xml import build_command, build_parameters, build_process

WATERMARK = "SprockitProcessWatermark"
EXTRACT = build_command(
    'echo "$SPROCKIT_PARAM_SPROCKITPROCESSWATERMARK" >> marks; '
    f'orchestrator log-property {WATERMARK} "$SPROCKIT_EXECUTION_ID"; test ! -e fail-extract'
) + build_parameters(**{WATERMARK: "start"})


def read_watermarks(project):
    return (project.root / "marks").read_text().split()


def test_a_watermark_is_kept_on_success_and_is_fixed_within_a_batch(project):
    project.configure(build_process("extract", EXTRACT))
    project.run("submit-batch")
    project.inject_failure("extract")
    project.run("submit-batch", exit_code=1)
    project.clear_failure("extract")
    project.run("restart")
    project.run("rewind", "extract")
    project.run("restart")
    project.run("submit-batch")

    assert read_watermarks(project) == ["start", "1", "1", "1", "4"]


def test_watermarks_can_be_listed_set_and_cleared(local):
    local.configure(build_process("extract", EXTRACT), build_process("plain"))

    local.run("watermark", "set", "EXTRACT", "-5")
    assert local.run_json("watermark", "list") == [
        {"process": "extract", "target": None, "value": "-5", "default": "start"}
    ]
    local.run("submit-batch")
    local.run("watermark", "clear", "extract")
    local.run("submit-batch")

    assert read_watermarks(local) == ["-5", "start"]


def test_a_new_batch_is_rejected_while_rows_behind_a_watermark_are_not_loaded(local):
    local.configure(
        build_process("extract", EXTRACT, writes=["staged"]),
        build_process("load", reads=["staged"]),
        build_process("aside"),
    )
    local.inject_failure("aside")
    local.run("submit-batch", exit_code=1)
    local.inject_failure("load")
    local.run("submit-batch", exit_code=1)

    error_output = local.run("submit-batch", exit_code=3).stderr

    assert "watermark of extract, but did not finish load" in error_output
    local.run("submit-batch", "--abandon", exit_code=1)
    local.clear_failure("load")
    local.run("restart", exit_code=1)
    local.run("submit-batch", exit_code=1)
    assert len(read_watermarks(local)) == 4
