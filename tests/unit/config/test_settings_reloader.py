"""Reloading the settings in a long-running program."""

import os

import pytest

from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.errors import InvalidInputError

INVALID_SCHEDULE = 'max_follow_ons = 2\n[schedules.nightly]\ncron = "never"'


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    path = tmp_path / "orchestrator.toml"
    path.write_text("max_follow_ons = 1")
    # An edit then changes the modification time, however coarse the file system's clock is.
    os.utime(path, (0, 0))
    return Project.load(tmp_path)


def edit_settings(project, text):
    (project.root / "orchestrator.toml").write_text(text)


def test_an_edit_takes_effect(project):
    reloader = SettingsReloader(project)
    edit_settings(project, "max_follow_ons = 2")

    assert reloader.latest.max_follow_ons == 2


def test_the_store_and_the_lease_do_not_change(project):
    edit_settings(project, 'store = "sqlite:///other.db"\nlease_seconds = 5')

    latest = SettingsReloader(project).latest

    assert (latest.store, latest.lease_seconds) == (project.store, project.lease_seconds)


@pytest.mark.parametrize("text", ["max_follow_ons = -1", "[", INVALID_SCHEDULE])
def test_an_invalid_edit_keeps_the_last_valid_settings(project, text):
    reloader = SettingsReloader(project)
    edit_settings(project, text)

    assert reloader.latest is project
    assert "orchestrator.toml:" in reloader.error_message


def test_a_deleted_file_keeps_the_last_valid_settings(project):
    (project.root / "orchestrator.toml").unlink()

    assert SettingsReloader(project).latest is project


def test_an_invalid_schedule_does_not_block_a_program_that_ignores_schedules(project):
    edit_settings(project, INVALID_SCHEDULE)

    assert SettingsReloader(project, ignores_schedules=True).latest.max_follow_ons == 2


def test_require_latest_raises_while_the_settings_are_invalid(project):
    edit_settings(project, "[")

    with pytest.raises(InvalidInputError, match="not valid TOML"):
        SettingsReloader(project).require_latest()
