"""docs/reference/commands.md agrees with the program's help text."""

import pytest
from typer.main import get_group
from typer.testing import CliRunner

from orchestrator.cli.help_sections import COMMANDS_BY_TASK
from orchestrator.cli.main import app
from scripts.generate_command_reference import (
    PAGE_PATH,
    RELATED_PAGES,
    iterate_commands,
    render_page,
)

COMMANDS = dict(iterate_commands(get_group(app)))


def test_the_page_is_current():
    page_text = PAGE_PATH.read_text(encoding="utf-8")

    assert page_text == render_page(page_text), "Run: python scripts/generate_command_reference.py"


def test_an_edit_of_the_generated_section_is_reverted():
    page_text = PAGE_PATH.read_text(encoding="utf-8")
    edited_text = page_text.replace("### restart", "### resume")

    assert edited_text != page_text
    assert render_page(edited_text) == render_page(page_text)


def test_a_page_without_the_markers_is_rejected():
    with pytest.raises(ValueError, match="must contain"):
        render_page("# Commands")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_command_and_all_its_parameters_have_help(name):
    command = COMMANDS[name]

    assert command.help
    assert [parameter.name for parameter in command.params if not parameter.help] == []


def test_related_pages_name_only_existing_commands():
    assert RELATED_PAGES.keys() <= get_group(app).commands.keys()


def test_help_lists_each_command_under_exactly_one_task():
    names = [name for task_names in COMMANDS_BY_TASK.values() for name in task_names]

    assert sorted(names) == sorted(get_group(app).commands)
    assert "Run batches:\n  submit-batch " in CliRunner().invoke(app, ["--help"]).output
