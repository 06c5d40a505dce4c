"""The `.env` files of a project."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from orchestrator.config.project import Project
from orchestrator.config.variables import expand_url
from orchestrator.model.errors import InvalidConfigurationError

CONTENT = """\
# A comment

export PLAIN=a b  # another
SPACED = é
SINGLE='pa$$ #${word}'
DOUBLE="two
lines"
EMPTY=
REFERENCE=${PLAIN}/${UNSET:-c}
"""


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path):
    with mock.patch.dict(os.environ, {"ORCHESTRATOR_PROJECT": str(tmp_path)}, clear=True):
        yield


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_values_are_read(tmp_path, encoding, newline):
    (tmp_path / ".env").write_text(CONTENT, encoding, newline=newline)
    expected = {
        "PLAIN": "a b",
        "SPACED": "é",
        "SINGLE": "pa$$ #${word}",
        "DOUBLE": "two\nlines",
        "EMPTY": "",
        "REFERENCE": "a b/c",
    }

    Project.find()

    assert {name: os.environ[name] for name in expected} == expected


def test_the_environment_overrides_the_overlay_which_overrides_the_file(tmp_path):
    (tmp_path / "orchestrator.dev.toml").touch()
    (tmp_path / ".env").write_text("ORCHESTRATOR_ENV=dev\nA=1\nB=1\nC=1\nALL=${A}-${B}-${C}")
    (tmp_path / ".env.dev").write_text("A=2\nB=2\nORCHESTRATOR_ENV=other")
    os.environ["A"] = ""

    assert Project.find().environment == "dev"
    assert [os.environ[name] for name in ("A", "B", "C", "ALL")] == ["", "2", "1", "-2-1"]


@pytest.mark.parametrize(
    "line", ["hush", "A='hush", 'A="a"hush', "set A=hush", "$env:A=hush", "A=${hush}", "A=${A}"]
)
def test_an_invalid_line_is_reported_without_its_text(tmp_path, line):
    (tmp_path / ".env").write_text(f"VALID=1\n\n\n{line}\n")

    with pytest.raises(InvalidConfigurationError, match=r"\.env:4") as error:
        Project.find()

    assert "hush" not in str(error.value)
    assert "VALID" not in os.environ


def test_a_password_in_the_store_url_is_percent_encoded(tmp_path):
    (tmp_path / ".env").write_text("ORCHESTRATOR_STORE=postgresql://u:${P}@db/etl\nP=a@b")

    assert expand_url(Project.find().store) == "postgresql://u:a%40b@db/etl"


def test_the_file_cannot_choose_another_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    del os.environ["ORCHESTRATOR_PROJECT"]
    (tmp_path / "orchestrator.toml").touch()
    (tmp_path / ".env").write_text("ORCHESTRATOR_PROJECT=/elsewhere")

    assert Project.find().root == Project.find().root == tmp_path


def test_the_file_can_be_skipped(tmp_path):
    (tmp_path / ".env").write_text("invalid line")
    os.environ["ORCHESTRATOR_SKIP_DOTENV"] = "1"

    assert Project.find().root == tmp_path


def test_a_nested_project_overrides_only_the_values_from_the_parent_file(tmp_path):
    (parent_root := tmp_path / "parent").mkdir()
    (parent_root / ".env").write_text("A=parent\nB=parent")
    (tmp_path / ".env").write_text("A=nested\nB=nested")
    os.environ.update(SPROCKIT_PROJECT=str(parent_root), A="parent", B="explicit")

    Project.find()

    assert (os.environ["A"], os.environ["B"]) == ("nested", "explicit")


def test_a_nested_project_uses_the_environment_that_the_parent_file_selects(tmp_path):
    (parent_root := tmp_path / "parent").mkdir()
    (parent_root / ".env").write_text("ORCHESTRATOR_ENV=dev\nDOMAIN=example")
    (tmp_path / "orchestrator.dev.toml").touch()
    (tmp_path / ".env").write_text("SERVER=production")
    (tmp_path / ".env.dev").write_text("SERVER=dev.${DOMAIN}")
    os.environ.update(SPROCKIT_PROJECT=str(parent_root), ORCHESTRATOR_ENV="dev", DOMAIN="example")

    assert (Project.find().environment, os.environ["SERVER"]) == ("dev", "dev.example")


def test_the_parser_is_not_imported_without_a_file(tmp_path):
    (tmp_path / ".env").mkdir()
    source = (
        "import sys; from orchestrator.config.project import Project; Project.find(); "
        "assert 'dotenv' not in sys.modules"
    )

    subprocess.run([sys.executable, "-c", source], check=True)
