"""Watermarks and all other run state belong to one ORCHESTRATOR_ENV."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.incremental import IncrementalProject
from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture

DEV = {"ORCHESTRATOR_ENV": "dev"}


def create_incremental_project(local):
    """Return a project that has loaded 100 source rows, and has 50 more to load."""
    incremental = IncrementalProject(local)
    incremental.add_source_rows(100)
    local.run("submit-batch")
    incremental.add_source_rows(50)
    return incremental


@pytest.fixture
def incremental(local):
    return create_incremental_project(local)


@pytest.mark.installed
def test_a_dev_batch_does_not_change_the_production_watermark(local, incremental):
    local.run("submit-batch", **DEV)
    local.run("submit-batch")

    assert (
        incremental.get_loaded_ids("prod")
        == incremental.get_loaded_ids("dev")
        == incremental.source_ids
    )


@pytest.fixture(scope="module")
def separate_store(tmp_path_factory):
    """Two batches in the environment `dev`, after a property is set in the default one."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        incremental = create_incremental_project(local)
        local.run("property", "set", "MaxConcurrentHandlers", "7")

        local.run("submit-batch", **DEV)
        local.run("submit-batch", **DEV)

        recording.dev_property = local.run("property", "get", "MaxConcurrentHandlers", **DEV).stdout
        recording.source_ids = incremental.source_ids
        recording.dev_ids = incremental.get_loaded_ids("dev")
        recording.default_batch = local.run_json("status")["batch"]
    return recording


@pytest.mark.xdist_group("separate_store")
def test_a_separate_store_starts_with_the_properties(separate_store):
    assert separate_store.dev_property == "7\n"


@pytest.mark.xdist_group("separate_store")
def test_a_separate_store_keeps_its_own_state(separate_store):
    assert separate_store.dev_ids == separate_store.source_ids
    assert separate_store.default_batch["id"] == 1


@pytest.mark.parametrize(
    "arguments",
    ["submit-batch", "configure", "watermark clear extract", "rewind extract", "coordinator"],
)
def test_an_explicitly_named_store_rejects_another_environment(local, incremental, arguments):
    error = local.run(*arguments.split(), exit_code=2, ORCHESTRATOR_STORE=local.store, **DEV).stderr

    assert "own `store` in orchestrator.dev.toml" in error
    assert [watermark["value"] for watermark in local.run_json("watermark", "list")] == ["100"]


def test_an_inherited_server_store_rejects_another_environment(local, create_database):
    IncrementalProject(local, f'store = "{create_database("postgresql")}"')
    local.run("submit-batch")

    error = local.run("submit-batch", exit_code=2, **DEV).stderr

    assert "batches of the default environment" in error


@pytest.mark.parametrize("overlay", ["", '[parameters]\nwarehouse = "./prod.db"\nnotify = "ops"'])
def test_a_new_environment_with_the_same_databases_must_adopt_the_store(
    local, incremental, overlay
):
    local.write_file("orchestrator.prod.toml", overlay)

    error = local.run("submit-batch", exit_code=2, ORCHESTRATOR_ENV="prod").stderr
    local.run("adopt-store", ORCHESTRATOR_ENV="prod")
    local.run("submit-batch", ORCHESTRATOR_ENV="prod")

    assert "both write to connection wh" in error
    assert incremental.get_loaded_ids("prod") == incremental.source_ids
    assert "environment 'prod'" in local.run("submit-batch", exit_code=2).stderr


def test_a_renamed_environment_gets_instructions_to_adopt_its_store(local, incremental):
    local.run("submit-batch", **DEV)
    overlay = (local.root / "orchestrator.dev.toml").read_text()
    local.write_file("orchestrator.test.toml", overlay)

    error = local.run("submit-batch", exit_code=2, ORCHESTRATOR_ENV="test").stderr
    setting = 'store = "sqlite:///.orchestrator/store.dev.db"'
    local.write_file("orchestrator.test.toml", f"{setting}\n{overlay}")
    local.run("adopt-store", ORCHESTRATOR_ENV="test")
    local.run("submit-batch", ORCHESTRATOR_ENV="test")

    assert setting in error
    assert incremental.get_loaded_ids("dev", "staging") == []


LOG_WATERMARK = build_process(
    "extract", build_command("orchestrator log-property SprockitProcessWatermark 5")
)


def test_a_missing_orchestrator_env_starts_no_second_load(local):
    local.write_file("orchestrator.dev.toml", "")
    local.write_processes(LOG_WATERMARK)
    local.run("submit-batch", "processes", **DEV)

    error = local.run("submit-batch", "processes", exit_code=2).stderr

    assert "rows that environment 'dev' has loaded" in error


def test_environments_can_differ_in_a_variable_alone(local):
    local.write_settings(wh="sqlite:///${DATABASE}.db")
    local.write_file("orchestrator.dev.toml", "")
    local.configure(LOG_WATERMARK)
    local.run("submit-batch", DATABASE="prod")

    assert local.run_json("submit-batch", DATABASE="dev", **DEV)["batch"]["id"] == 1


def test_an_environment_whose_overlay_loses_its_connection_is_rejected(local, incremental):
    local.run("submit-batch", **DEV)
    local.write_file("orchestrator.dev.toml", "")

    assert "both write to connection wh" in local.run("submit-batch", exit_code=2, **DEV).stderr
