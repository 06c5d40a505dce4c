"""A batch runs with one version of the settings and of the project's Python code."""

import shutil

import pytest

from tests.support.process_xml import build_command, build_process, build_python, build_sql


def test_a_worker_whose_settings_name_another_warehouse_rejects_the_execution(
    fleet, create_database, tmp_path
):
    old_url, new_url = create_database("postgresql"), create_database("postgresql")
    for url in (old_url, new_url):
        fleet.run_query("CREATE TABLE fact (id integer)", url)
    retry = "[retry]\nattempts = 0"
    fleet.write_settings(retry, wh=old_url)
    stale_root = shutil.copytree(fleet.root, tmp_path / "stale")
    fleet.write_settings(retry, wh=new_url)
    fleet.write_processes(build_process("load", build_sql("INSERT INTO fact VALUES (1)")))
    fleet.run("configure")
    fleet.start("worker", ORCHESTRATOR_PROJECT=str(stale_root)).wait_for_output("is ready")

    output = fleet.run("submit-batch", exit_code=1).stdout

    assert "locate 'wh' in another database" in output
    assert fleet.run_query("SELECT id FROM fact", old_url) == []


@pytest.mark.parametrize("body", [build_python("job:run"), build_command("python3 job.py")])
def test_python_code_that_is_deployed_during_a_batch_fails_until_a_restart(local, body):
    local.write_file("job.py", "from library import version\ndef run(): version.save()\nrun()")
    source = "def save(): open('version', 'w').write('{}')"
    local.write_file("library/version.py", source.format("old"))
    local.configure(build_process("first"), build_process("second", body, after=["first"]))
    local.block_steps("first")
    batch = local.start("submit-batch")
    local.wait_until_steps_start("first")

    local.write_file("library/version.py", source.format("new"))
    local.unblock_steps("first")

    assert batch.wait() == 1
    assert "library/version.py" in batch.output
    assert not (local.root / "version").exists()
    local.run("restart")
    assert (local.root / "version").read_text() == "new"


def test_a_python_file_that_is_a_declared_output_may_change(local):
    local.configure(
        build_process("generate", build_command('echo "print($$)" > job.py'), writes=["./job.py"]),
        build_process("run", build_command("python3 job.py"), reads=["./job.py"]),
    )
    local.run("submit-batch")

    assert local.run_json("submit-batch")["batch"]["status"] == "Done"
